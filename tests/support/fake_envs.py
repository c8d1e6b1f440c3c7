"""Small environments whose optimal behaviour is known."""

import contextlib
import os
import time
from pathlib import Path

import gymnasium
import numpy as np
import pettingzoo
from gymnasium import spaces


class Counter(gymnasium.Env):
    """Observes its step count, in a buffer that all copies share, and ends after `length` steps."""

    observation_space = spaces.Box(0, 100, (1,))
    action_space = spaces.Discrete(2)
    buffer = np.zeros(1, np.float32)

    def __init__(self, length=2, truncate=False, reward=2.0):
        self.length = length
        self.truncate = truncate
        self.reward = reward

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count = 0
        self.buffer[0] = 0
        return self.buffer, {}

    def step(self, action):
        self.step_count += 1
        self.buffer[0] = self.step_count
        done = self.step_count == self.length
        return self.buffer, self.reward, done and not self.truncate, done and self.truncate, {}


class Choice(gymnasium.Env):
    """Each of five steps shows a random target, and pays `match_reward` for the matching action."""

    observation_space = spaces.Discrete(3, start=-1)
    action_space = spaces.Discrete(3, start=10)
    match_reward = 1.0

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count = 0
        return self.sample_observation(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.step_count += 1
        reward = self.match_reward if action - 10 == self.target else 0.0
        return self.sample_observation(), reward, self.step_count == 5, False, {}

    def sample_observation(self):
        self.target = int(self.np_random.integers(3))
        return self.encode_target()

    def encode_target(self):
        return self.target - 1


class LargeRewardEnv(Choice):
    """Has large rewards."""

    match_reward = 1000.0


class ImageChoice(Choice):
    """The target is the position of a bar in a channels-first image."""

    observation_space = spaces.Box(0, 255, (3, 40, 48), np.uint8)
    match_reward = 50.0

    def encode_target(self):
        image = np.full((3, 40, 48), 80, np.uint8)
        image[:, :, 12 * self.target : 12 * self.target + 8] = 250
        return image


class FeatureTable(Choice):
    """An unbounded table whose first column is large noise. The others encode the target."""

    observation_space = spaces.Box(-np.inf, np.inf, (24, 20))

    def encode_target(self):
        table = np.tile(np.float32(0.01) * (np.arange(20) % 3 == self.target), (24, 1))
        table[:, 0] = self.np_random.uniform(0, 1e6, len(table))
        return table


class Masked(Choice):
    """Has a Dict observation, whose mask forbids one wrong action. That action raises."""

    observation_space = spaces.Dict(
        {
            "a/../b.c": spaces.Box(0, 1000, (1,), np.float64),
            "noise": spaces.MultiDiscrete([2, 3]),
            "action_mask": spaces.MultiBinary(3),
        }
    )

    def step(self, action):
        assert action - 10 != (self.target + 1) % 3, "an illegal action"
        return super().step(action)

    def encode_target(self):
        return {
            "a/../b.c": np.array([500.0 + 100 * self.target]),
            "noise": self.np_random.integers([2, 3]),
            "action_mask": (np.arange(3) != (self.target + 1) % 3).astype(np.int8),
        }


class FaultInjectionEnv(Choice):
    """Fails once a file named `raise`, `die` or `nan` exists in the working directory."""

    def step(self, action):
        observation, reward, terminated, truncated, info = super().step(action)
        if Path("raise").exists():
            raise ZeroDivisionError("the simulator broke")
        if Path("die").exists():
            os._exit(1)
        if Path("nan").exists():
            reward = float("nan")
        return observation, reward, terminated, truncated, info


class SlowEnv(Choice):
    """The first copy to take a step creates the file `taken`, and is slow from then on."""

    delay_seconds = 0.0

    def step(self, action):
        with contextlib.suppress(FileExistsError):
            Path("taken").touch(exist_ok=False)
            self.delay_seconds = 0.2
        time.sleep(self.delay_seconds)
        return super().step(action)


class EndlessEvaluation(Choice):
    """Under the odd seeds of evaluation, creates the file `evaluating` and never ends."""

    def step(self, action):
        if self.np_random_seed % 2 == 1:
            Path("evaluating").touch()
            time.sleep(0.01)
            self.step_count = 0
        return super().step(action)


class FrozenLake(Choice):
    """Has the name of one of Gymnasium's environments, and a required argument."""

    def __init__(self, size):
        self.size = size


class OldGym(Choice):
    """Is a `gymnasium.Env`, but has Gym's `reset`."""

    def reset(self):
        return 0


class TextObservationEnv(Choice):
    """Has an unsupported observation space."""

    observation_space = spaces.Dict({"mission": spaces.Text(10)})


class Pair(Choice):
    """Has two targets. `action_masks` forbids one wrong choice for each."""

    observation_space = spaces.MultiDiscrete([3, 3])
    action_space = spaces.MultiDiscrete([3, 4], start=[10, 0])

    def step(self, action):
        assert self.action_space.contains(action)
        choices = action - self.action_space.start
        assert all(mask[choice] for mask, choice in zip(self.action_masks(), choices, strict=True))
        self.step_count += 1
        reward = float(np.mean(choices == self.targets))
        return self.sample_observation(), reward, self.step_count == 5, False, {}

    def sample_observation(self):
        self.targets = self.np_random.integers(3, size=2)
        return self.targets

    def action_masks(self):
        pairs = zip(self.action_space.nvec, self.targets, strict=True)
        return tuple(np.arange(size) != (target + 1) % 3 for size, target in pairs)


class PairInDict(Pair):
    """Has the mask in its observation too."""

    observation_space = spaces.Dict(
        targets=Pair.observation_space,
        action_mask=spaces.Tuple([spaces.MultiBinary(3), spaces.MultiBinary(4)]),
    )

    def sample_observation(self):
        return {"targets": super().sample_observation(), "action_mask": self.action_masks()}


class Board(Choice):
    """The target is the position of a flag on a small board of bytes."""

    observation_space = spaces.Box(0, 1, (7, 7, 1), np.uint8)
    marker = 1

    def encode_target(self):
        board = np.zeros((7, 7, 1), np.uint8)
        board[self.target, self.target] = self.marker
        return board


class CodedBoard(Board):
    """Its marker is a code that needs normalisation."""

    observation_space = spaces.Box(0, 255, (7, 7, 1), np.uint8)
    marker = 200


class Reach(gymnasium.Env):
    """Each of five steps shows a target in an asymmetric Box, and the previous action."""

    observation_space = spaces.Box(-5, 15, (4,))
    action_space = spaces.Box(np.float32([0, -5]), np.float32([1, 15]))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count = 0
        return self.sample_observation(np.zeros(2)), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.step_count += 1
        reward = 1 - 2 * np.abs((action - self.target) / [1, 20]).mean()
        return self.sample_observation(action), reward, self.step_count == 5, False, {}

    def sample_observation(self, action):
        self.target = self.np_random.uniform([0, -5], [1, 15])
        return np.float32([*self.target, *action])


class ImageReach(Reach):
    """The target's first coordinate is the brightness of a grey image."""

    observation_space = spaces.Box(0, 255, (20, 20), np.uint8)

    def sample_observation(self, action):
        return np.full((20, 20), 255 * super().sample_observation(action)[0], np.uint8)


class Unbounded(Reach):
    """Has an unsupported action space."""

    action_space = spaces.Box(-np.inf, np.inf, (2,))


class Scripted(gymnasium.Env):
    """Replays `observations` and `infos`, one at the reset and one at each step, in a cycle."""

    def __init__(self, space=None, observations=(0,), infos=({},), reward=0.0, action_space=None):
        self.observation_space = spaces.Discrete(2) if space is None else space
        self.action_space = spaces.Discrete(2) if action_space is None else action_space
        self.observations = observations
        self.infos = infos
        self.reward = reward

    def reset(self, seed=None, options=None):
        self.step_count = 0
        return self.observations[0], self.infos[0]

    def step(self, action):
        self.step_count += 1
        observation = self.observations[self.step_count % len(self.observations)]
        return observation, self.reward, False, False, self.infos[self.step_count % len(self.infos)]


gymnasium.register("Choice-v0", Choice, max_episode_steps=5)
gymnasium.register("Scripted-v0", Scripted)


class Team(pettingzoo.ParallelEnv):
    """Each agent matches its own target. `short` has smaller spaces, and terminates early."""

    possible_agents = ("short", "long", "late")
    active_steps = (range(2), range(4), range(1, 4))

    def observation_space(self, agent):
        return spaces.Box(0, 1, (2 if agent == "short" else 3,))

    def action_space(self, agent):
        return spaces.Discrete(2, start=5) if agent == "short" else spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.rng = np.random.default_rng(seed)
        self.step_count = 0
        return self.sample_observations(previous_agents=[]), {}

    def step(self, actions):
        assert list(actions) == self.agents
        assert all(self.action_space(agent).contains(actions[agent]) for agent in actions)
        rewards = {agent: float(actions[agent] % 5 == self.targets[agent]) for agent in actions}
        self.step_count += 1
        observations = self.sample_observations(previous_agents=actions)
        terminations = {
            agent: agent == "short" and agent not in self.agents for agent in observations
        }
        truncations = dict.fromkeys(observations, self.step_count == 4)
        return observations, rewards, terminations, truncations, {}

    def sample_observations(self, previous_agents):
        pairs = zip(self.possible_agents, self.active_steps, strict=True)
        self.agents = [agent for agent, steps in pairs if self.step_count in steps]
        sizes = {agent: self.action_space(agent).n for agent in [*previous_agents, *self.agents]}
        self.targets = {agent: self.rng.integers(size) for agent, size in sizes.items()}
        return {
            agent: np.eye(sizes[agent], dtype=np.float32)[target]
            for agent, target in self.targets.items()
        }
