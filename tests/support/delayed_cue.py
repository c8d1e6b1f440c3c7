"""A task that cannot be solved without memory."""

import gymnasium
import numpy as np

DELAY = 8


class DelayedCue(gymnasium.Env):
    """The first observation shows which action earns 1, and not -1, `DELAY` steps later.

    An observation is the cue, or 0 after the first, and the fraction of the delay that has passed.
    """

    observation_space = gymnasium.spaces.Box(-1, 1, (2,), np.float32)
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._expected_action = self.np_random.integers(2)
        self._time = 0
        return np.float32([2 * self._expected_action - 1, 0]), {}

    def step(self, action):
        self._time += 1
        terminated = self._time == DELAY
        reward = 0.0
        if terminated:
            reward = 1.0 if action == self._expected_action else -1.0
        return np.float32([0, self._time / DELAY]), reward, terminated, False, {}
