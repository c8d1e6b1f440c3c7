"""Environments for tests of `load_policy`. They record the actions that they receive."""

import fake_envs
import gymnasium
import numpy as np
from gymnasium import spaces

actions = []


class Signal(gymnasium.Env):
    """Shows random vectors far from zero for eight steps. A last action of 10 succeeds."""

    observation_space = spaces.Box(-1000, 1000, (3,))
    action_space = spaces.Discrete(4, start=10)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count = 0
        return self.make_observation()

    def step(self, action):
        assert self.action_space.contains(action)
        actions.append(action)
        self.step_count += 1
        observation, info = self.make_observation()
        is_last = self.step_count == 8
        if is_last:
            info["is_success"] = bool(action == 10)
        return observation, 1.0, is_last, False, info

    def make_observation(self):
        return np.float32(self.np_random.normal(100, 20, 3)), {"step": self.step_count}


class MaskedSignal(Signal):
    """Its `info` forbids two random actions."""

    def step(self, action):
        assert self.mask[action - 10], "an illegal action"
        return super().step(action)

    def make_observation(self):
        observation, info = super().make_observation()
        self.mask = self.np_random.permutation(np.int8([0, 0, 1, 1]))
        return observation, info | {"action_mask": self.mask}


class CenteredSignal(Signal):
    """Its observations do not saturate a network that has no statistics yet."""

    def make_observation(self):
        return np.float32(self.np_random.normal(size=3)), {}


class ContinuousSignal(CenteredSignal):
    action_space = spaces.Box(np.float64([[0, -5]]), np.float64([[1, 15]]), dtype=np.float64)

    def step(self, action):
        assert self.action_space.contains(action)
        actions.append(action)
        self.step_count += 1
        return self.make_observation()[0], 1.0, self.step_count == 8, False, {}


class MixedSignal(ContinuousSignal):
    action_space = spaces.Dict(
        gear=spaces.Discrete(3, start=-1), pedals=spaces.Tuple([spaces.Box(2, 5, (2,))])
    )


class ScaledSignal(Signal):
    observation_space = spaces.Box(-1, 1, (3,))


class UnboundedSignal(Signal):
    observation_space = spaces.Box(-np.inf, np.inf, (3,), np.float64)


class ByteSignal(Signal):
    observation_space = spaces.Box(0, 255, (3,), np.uint8)

    def make_observation(self):
        return np.zeros(3, np.uint8), {}


class ScaledCartPole(fake_envs.Scripted):
    """Has CartPole's shapes, and other bounds."""

    def __init__(self):
        super().__init__(spaces.Box(0, 255, (4,)), [np.zeros(4)])


class MaskedDict(fake_envs.Masked):
    def step(self, action):
        actions.append(action)
        return super().step(action)


class MaskedPair(fake_envs.Pair):
    def step(self, action):
        actions.append(action)
        return super().step(action)
