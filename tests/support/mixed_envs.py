"""Environments whose action spaces are dictionaries or tuples."""

import gymnasium
import numpy as np
from gymnasium import spaces


class ActionRecorder(gymnasium.Env):
    """Appends each action to `actions`."""

    observation_space = spaces.Discrete(1)

    def __init__(self, action_space, actions):
        self.action_space = action_space
        self.actions = actions

    def reset(self, seed=None, options=None):
        return 0, {}

    def step(self, action):
        assert action in self.action_space
        self.actions.append(action)
        return 0, 0.0, False, False, {}


class AimAndFire(gymnasium.Env):
    """Each of five steps pays up to 1, for the shown weapon together with the shown angle.

    One of the other weapons is illegal.
    """

    observation_space = spaces.Dict(weapon=spaces.Discrete(3), angle=spaces.Box(2, 8, (1,)))
    action_space = spaces.Dict(angle=spaces.Box(0, 10, (1,)), weapon=spaces.Discrete(3, start=1))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count = 0
        return self.sample_target(), {}

    def step(self, action):
        assert action in self.action_space
        assert self.action_masks()[action["weapon"] - 1]
        self.step_count += 1
        accuracy = max(1 - abs(action["angle"] - self.target["angle"]).item() / 4, 0)
        reward = accuracy if action["weapon"] - 1 == self.target["weapon"] else 0
        return self.sample_target(), reward, self.step_count == 5, False, {}

    def action_masks(self):
        return np.arange(3) != self.illegal_weapon

    def sample_target(self):
        weapon, self.illegal_weapon, _ = self.np_random.permutation(3)
        self.target = {"weapon": weapon, "angle": np.float32(self.np_random.uniform(2, 8, 1))}
        return self.target
