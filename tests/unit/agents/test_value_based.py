"""The reward scale, in each agent that learns Q-values."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from agent_fixtures import (
    CONTINUOUS_SPEC,
    KEY,
    LinearCritics,
    make_constant_network,
)
from helpers import SCALAR_SPEC, make_timestep

from jaxrl import PQN, SAC, TD3, Trajectory, Transition
from jaxrl.agents.off_policy import RESCALING_UPDATES

OBSERVATION = np.zeros((2, 1), np.float32)


def make_transitions(reward, discount=0.5):
    ones = np.ones(2, np.float32)
    return Transition(OBSERVATION, OBSERVATION, reward * ones, discount * ones, OBSERVATION, ones)


class ConstantCritic(nn.Module):
    @nn.compact
    def __call__(self, observation, action):
        return make_constant_network(0)(observation).T


def test_a_change_of_scale_keeps_the_learned_values():
    agent = TD3(make_constant_network(0), ConstantCritic(), learning_rate=0.3, target_tau=0.1)

    def train(state, reward, discount, count):
        def update_once(state, _):
            state, info = agent.update(state, KEY, make_transitions(reward, discount))
            return state, info.metrics["mean_q"]

        return jax.lax.fori_loop(0, count, lambda _, carry: update_once(carry[0], 0), (state, 0.0))

    train = jax.jit(train)
    state, mean_q = train(agent.init(KEY, CONTINUOUS_SPEC), 10.0, 0.5, 600)
    assert mean_q == pytest.approx(10 / (1 - 0.5), rel=0.01)
    state, _ = train(state, 2e3, 0.5, 1)
    assert state.policy.reward_scale == 200
    # With no reward and no discounting, any value is a fixed point: only the old one can remain.
    state, mean_q = train(state, 0.0, 1.0, RESCALING_UPDATES + 100)
    assert mean_q == pytest.approx(20, rel=0.01)
    assert state.target_reward_scale == 200


@pytest.mark.parametrize("learn_temperature", [False, True])
def test_a_change_of_scale_keeps_the_temperature(learn_temperature):
    actor = make_constant_network(0, 0)
    agent = SAC(
        actor,
        LinearCritics(),
        temperature=2.0,
        learn_temperature=learn_temperature,
        learning_rate=0.0,
    )
    state = agent.init(KEY, CONTINUOUS_SPEC)
    update = jax.jit(agent.update)
    for reward in (1.0, 1e6):
        state, info = update(state, KEY, make_transitions(reward))
        assert info.metrics["temperature"] == pytest.approx(2, rel=1e-5)


@pytest.mark.parametrize("behavior_version", [1, 2])
def test_pqn_learns_in_the_scale_and_reports_in_the_environments_units(behavior_version):
    agent = PQN(make_constant_network(1, 3), gamma=0.5, behavior_version=behavior_version)
    ones = jnp.ones((2, 1))
    extras = {"max_q": 2e6 * ones}
    batch = Trajectory(ones[..., None], 1e6 * ones, ones, ones == 0, jnp.int32(0 * ones), extras)
    state, info = jax.jit(agent.update)(agent.init(KEY, SCALAR_SPEC), KEY, batch)
    divisor = 1 if behavior_version == 1 else 1e5
    assert info.metrics["loss"] == pytest.approx(0.5 * (2e6 / divisor - 1) ** 2, rel=1e-5)
    assert info.metrics["mean_q"] == pytest.approx(divisor)
    _, _, extras = jax.jit(agent.act)(state.policy, KEY, make_timestep(OBSERVATION))
    np.testing.assert_allclose(extras["max_q"], 3 * divisor, rtol=1e-5)
