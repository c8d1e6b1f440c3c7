from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import SCALAR_SPEC, make_timestep

from jaxrl import FlatTorso, Sequences, UserError
from jaxrl.agents.r2d2 import R2D2, R2D2Memory
from jaxrl.buffers.sequence_replay import SequenceReplay
from jaxrl.networks.recurrent_q_network import RecurrentQNetwork
from jaxrl.runner.collect import ActorState, act

KEY = jax.random.key(0)


class CumulativeNetwork(nn.Module):
    """Its state is the sum of its observations, and its Q-values are `scale` times that."""

    memory_size = 1

    @nn.compact
    def __call__(self, observation, first, memory, previous_action):
        scale = self.param("scale", lambda _: jnp.array([1.0, 2.0]))
        sums = memory + jnp.cumsum(observation.reshape(len(memory), -1), axis=1)
        return sums.reshape(-1, 1) * scale, sums[:, -1:]


def make_batch(discount, valid_count):
    """Returns one sequence of five timesteps, at which the state is 11, 12, 13, 14 and 15."""
    is_valid = np.arange(5)[None] < valid_count
    return Sequences(
        observation=np.ones((1, 5, 1), np.float32),
        reward=np.float32([[9, 9, 1, 2, 4]]) * is_valid,
        discount=np.float32([discount]) * is_valid,
        first=np.zeros((1, 5), bool),
        action=np.int32([[1, 0, 1, 0, 1]]),
        is_valid=is_valid,
        weight=np.float32([0.5]),
        memory=R2D2Memory(network=np.float32([[10]]), previous_action=np.int32([0])),
    )


@jax.jit
def update_with_other_target(agent, batch):
    """The online network prefers action 1, which the target network values at 4 times the state."""
    state = agent.init(KEY, SCALAR_SPEC)
    state = state._replace(target_params={"params": {"scale": jnp.array([7.0, 4.0])}})
    return agent.update(state, KEY, batch)


@pytest.mark.parametrize(
    ("discount", "valid_count", "targets"),
    [
        ([1, 1, 1, 1, 1], 5, [1 + 2 / 2 + 56 / 4, 2 + 4 / 2 + 60 / 4, 4 + 60 / 2]),
        ([1, 1, 1, 1, 1], 4, [1 + 2 / 2 + 56 / 4, 2 + 56 / 2]),
        ([1, 1, 1, 0, 1], 4, [1 + 2 / 2, 2]),
    ],
    ids=["sequence_end", "truncation", "termination"],
)
def test_loss_and_priority_are_those_of_n_step_double_q_learning(discount, valid_count, targets):
    agent = R2D2(CumulativeNetwork(), burn_in=1, n_step=2, gamma=0.5, value_rescaling=False)
    _, info = update_with_other_target(agent, make_batch(discount, valid_count))
    q = np.array([12, 26, 14])[: len(targets)]
    error = np.abs(targets - q)
    assert info.metrics["loss"] == pytest.approx(0.5 * np.sum(error**2) / 2)
    assert info.metrics["mean_q"] == pytest.approx(q.mean())
    assert info.priority[0] == pytest.approx(0.9 * error.max() + 0.1 * error.mean())


def test_targets_are_computed_on_the_scale_of_rewards_and_then_rescaled():
    agent = R2D2(CumulativeNetwork(), burn_in=1, n_step=2, gamma=0.5)
    _, info = update_with_other_target(agent, make_batch([1] * 5, valid_count=3))
    values = np.linspace(0, 1e4, 10**5)
    rescaled = np.sqrt(values + 1) - 1 + 1e-3 * values
    target = np.interp(1 + np.interp(52, rescaled, values) / 2, values, rescaled)
    assert info.priority[0] == pytest.approx(target - 12, rel=1e-5)


def test_replayed_q_values_equal_those_of_acting():
    """So the stored memory, the previous actions and the resets are aligned."""
    network = RecurrentQNetwork(FlatTorso(), num_actions=2, hidden_size=8, lstm_size=4)
    agent = R2D2(network, burn_in=3, learning_rate=0.0)
    replay = SequenceReplay(64, batch_size=40, length=3, burn_in=3, period=2, store_extras=True)

    @jax.jit
    def collect_and_update(observations, first):
        state = agent.init(KEY, SCALAR_SPEC)

        def act_once(actor, inputs):
            observation, is_first = inputs
            timestep = make_timestep(observation)._replace(first=is_first)
            actor, _, experience = act(agent, state.policy, actor, timestep, 0.0)
            return actor, jax.tree.map(lambda x: x[0], experience)

        actor = ActorState(KEY, jnp.zeros((1, 1, 1)), agent.init_memory(1))
        _, experience = jax.lax.scan(act_once, actor, (observations, first))
        extras = jax.tree.map(lambda x: x[0, 0], experience.extras)
        buffer_state = replay.add(replay.init(SCALAR_SPEC, extras), np.array([0]), experience)
        batch, _ = replay.sample(buffer_state, KEY, 1.0)
        return batch, agent.update(state, KEY, batch)[1].metrics["mean_q"]

    observations = np.random.default_rng(0).normal(0, 5, (40, 1, 1)).astype(np.float32)
    first = np.isin(np.arange(40), [0, 13, 15, 26])[:, None]
    batch, mean_q = jax.device_get(collect_and_update(observations, first))
    assert set(batch.action.flat) == {0, 1}
    acting_q = np.mean(batch.extras["max_q"][:, 3:-1], axis=1, where=batch.is_valid[:, 4:])
    assert mean_q == pytest.approx(acting_q.mean(), abs=1e-6)


def test_feed_forward_network_raises_user_error():
    with pytest.raises(UserError, match="Dense, has no memory_size"):
        jax.eval_shape(partial(R2D2(nn.Dense(2)).init, spec=SCALAR_SPEC), KEY)
