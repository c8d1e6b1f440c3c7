"""Runs whose observations or rewards have extreme magnitudes, and runs from before rescaling."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import flax.linen as nn
import gymnasium
import numpy as np
import pytest
from helpers import SCALAR_SPEC, assert_trees_equal

import jaxrl
from jaxrl.algorithms.agent_builder import get_agent_builder
from jaxrl.algorithms.configure import make_config
from jaxrl.api.load import load_initial_policy

FIXTURES = Path(__file__).parents[1] / "fixtures"


class MatchBit(gymnasium.Env):
    """Each of 10 steps shows a random bit, and pays double for the action that equals it."""

    observation_space = gymnasium.spaces.Box(0, np.inf, (2,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, reward_scale=1.0, max_distance=1.0):
        self.reward_scale = reward_scale
        self.max_distance = max_distance

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count = 0
        return self.sample_observation(), {}

    def step(self, action):
        reward = self.reward_scale * (2 if action == self.bit else 1)
        self.step_count += 1
        return self.sample_observation(), reward, self.step_count == 10, False, {}

    def sample_observation(self):
        self.bit = self.np_random.integers(2)
        distance = self.max_distance if self.np_random.random() < 0.1 else 1.0
        return np.float32([self.bit, distance])


gymnasium.register("ScaledMatchBit-v0", MatchBit)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "reward_scale", "max_distance"),
    [
        ("rainbow", 2e6, 1.0),
        ("rainbow", 1e12, 1.0),
        ("rainbow", 1e-6, 1.0),
        ("dqn", 2e6, 1.0),
        ("ppo", 1e25, 1.0),
        ("ppo", 1.0, float(np.finfo(np.float32).max)),
    ],
)
def test_default_preset_reaches_optimal_return(algorithm, reward_scale, max_distance):
    env_kwargs = {"reward_scale": reward_scale, "max_distance": max_distance}
    summary = jaxrl.train(
        algorithm, "gymnasium:ScaledMatchBit-v0", env_kwargs=env_kwargs, steps=5000, quiet=True
    )
    evaluation = jaxrl.evaluate_run(summary["run_dir"], episodes=10)
    assert evaluation["mean_return"] / reward_scale == pytest.approx(20, rel=1e-4)


@pytest.mark.parametrize(
    ("settings", "clipped_rewards", "expected"),
    [
        ({}, False, 1e4),
        ({"gamma": 0.999}, False, 1e3),
        ({"gamma": 1.0}, False, 100),
        ({"categorical": False}, False, 1e3),
        ({"value_limit": 50}, False, None),
        ({}, True, None),
    ],
)
def test_rewards_are_rescaled_unless_their_range_is_given(settings, clipped_rewards, expected):
    config = make_config("rainbow", "CartPole-v1", preset="vector", **settings)
    agent = jaxrl.build_agent(config, replace(SCALAR_SPEC, clipped_rewards=clipped_rewards))
    assert agent.max_reward == pytest.approx(expected)


def test_directly_constructed_agent_gets_behavior_version_of_its_run():
    config = replace(make_config("dqn", "CartPole-v1", preset="vector"), behavior_version=1)
    build_agent = get_agent_builder(config, lambda config, spec: jaxrl.DQN(nn.Dense(2)))
    assert build_agent(config, SCALAR_SPEC).behavior_version == 1


def test_version_1_policy_initializes_new_run_with_unit_scales(tmp_path):
    shutil.unpack_archive(FIXTURES / "format_1.tar.xz", tmp_path)
    settings = json.loads((FIXTURES / "format_1.json").read_text())["replay"]["settings"]
    config = make_config(**settings, init_from="replay")
    with jaxrl.make_env(config.env) as env:
        spec = env.spec

    policy = load_initial_policy(Path("replay"), config, jaxrl.build_agent(config, spec), spec)

    _, _, stored_policy = jaxrl.load_run("replay")
    assert_trees_equal(policy.params, stored_policy.params)
    assert_trees_equal(policy.statistics._replace(max_magnitude=None), stored_policy.statistics)
    assert policy.statistics.divisor.tolist() == [1] * 4
    assert policy.reward_scale == 1
