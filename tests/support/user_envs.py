"""Factories, wrappers and environments as a user would pass them to `train`."""

import random
import threading

import fake_envs
import gymnasium


def make_counter(length=3):
    return fake_envs.Counter(length)


def make_choice(match_reward):
    env = fake_envs.Choice()
    env.match_reward = match_reward
    return env


def add_one(env):
    return gymnasium.wrappers.TransformReward(env, lambda reward: reward + 1)


class DoubleReward(gymnasium.RewardWrapper):
    def reward(self, reward):
        return 2 * reward


class Connected(fake_envs.Choice):
    """Holds a handle that cannot be copied."""

    def __init__(self):
        self.lock = threading.Lock()
        self.total_steps = 0
        self.is_closed = False

    def step(self, action):
        self.total_steps += 1
        return super().step(action)

    def close(self):
        self.is_closed = True


class Rebuilt(fake_envs.Choice, gymnasium.utils.EzPickle):
    """Is copied by calling its constructor again, as the Box2D and MuJoCo tasks are."""

    def __init__(self):
        gymnasium.utils.EzPickle.__init__(self)


class OwnGenerator(fake_envs.Counter):
    """Draws its rewards from a generator that `reset` does not seed."""

    def __init__(self):
        super().__init__()
        self.generator = random.Random()

    def step(self, action):
        self.reward = self.generator.random()
        return super().step(action)
