"""The default presets of the agents that learn Q-values, on very large and very small rewards."""

import gymnasium
import numpy as np
import pytest

import jaxrl

EPISODE_LENGTH = 10


class MatchSign(gymnasium.Env):
    """Each step shows a target of -0.5 or 0.5, and pays `reward_scale` times 1 minus the error."""

    observation_space = gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self, reward_scale, continuous):
        self.reward_scale = reward_scale
        self.continuous = continuous
        self.action_space = self.observation_space if continuous else gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count = 0
        return self.sample_target(), {}

    def step(self, action):
        position = action.item() if self.continuous else action - 0.5
        reward = self.reward_scale * (1 - abs(position - self.target))
        self.step_count += 1
        return self.sample_target(), reward, self.step_count == EPISODE_LENGTH, False, {}

    def sample_target(self):
        self.target = self.np_random.choice([-0.5, 0.5])
        return np.float32([self.target])


gymnasium.register("MatchSign-v0", MatchSign)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "reward_scale"),
    [("dqn", 0.01), ("pqn", 1e-3), ("pqn", 1e6), ("sac", 1e-3), ("td3", 1e6)],
)
def test_default_preset_reaches_a_nearly_optimal_return(algorithm, reward_scale):
    env_kwargs = {"reward_scale": reward_scale, "continuous": algorithm in ("sac", "td3")}
    steps = 40_000 if algorithm == "pqn" else 6_000
    summary = jaxrl.train(
        algorithm, "gymnasium:MatchSign-v0", env_kwargs=env_kwargs, steps=steps, quiet=True
    )
    evaluation = jaxrl.evaluate_run(summary["run_dir"], episodes=10)
    # An action that ignores the observation earns at most half of the optimum.
    assert evaluation["mean_return"] / reward_scale > 0.85 * EPISODE_LENGTH
