import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from agent_fixtures import (
    KEY,
    LinearCritics,
    make_constant_network,
    run_continuous_updates,
    run_updates,
)
from helpers import SCALAR_SPEC, assert_trees_equal

from jaxrl import DQN, TD3, Linear, StepDecay
from jaxrl.ops.trees import index_tree


class ScaledDense(nn.Module):
    """A dense layer times 2, which is either a variable in `constants` or a literal."""

    use_variable: bool

    @nn.compact
    def __call__(self, observation):
        scale = 2.0
        if self.use_variable:
            scale = self.variable("constants", "scale", lambda: jnp.float32(2)).value
        return scale * nn.Dense(2)(observation)


def test_gradients_are_clipped_and_the_learning_rate_follows_its_schedule():
    schedule = Linear(1.0, 0.5, 8.0)
    agent = DQN(nn.Dense(2), optimizer=optax.sgd, learning_rate=schedule, max_grad_norm=0.01)
    initial_state, states, infos = run_updates(agent, 4)
    change = optax.tree.sub(index_tree(states.policy.params, 0), initial_state.policy.params)
    assert infos.metrics["gradient_norm"][0] > 0.1
    assert optax.tree.norm(change) == pytest.approx(0.01, rel=1e-3)
    assert infos.metrics["learning_rate"].tolist() == [1, 0.75, 0.5, 0.5]


def test_weight_decay_scales_with_the_learning_rate_and_hard_targets_copy_the_result():
    agent = TD3(
        make_constant_network(0),
        LinearCritics(),
        optimizer=optax.sgd,
        learning_rate=StepDecay(0.1, 0.5, 2.0),
        weight_decay=1.0,
        target_tau=1.0,
        target_period=3.0,
    )
    states = run_continuous_updates(agent, 4, weight=0.0).states
    online = states.policy.params["critics"]["params"]["offsets"][:, 1, 0]
    target = states.target_params["critics"]["params"]["offsets"][:, 1, 0]
    np.testing.assert_allclose(online, np.cumprod([0.9, 0.9, 0.95, 0.95]), rtol=1e-6)
    assert_trees_equal(target, np.array([1, 1, online[2], online[2]]))


def test_a_constant_variable_trains_like_a_literal_and_is_not_in_the_gradient_norm():
    agent = DQN(ScaledDense(use_variable=True), weight_decay=0.5, learning_rate=0.1)
    actual = run_updates(agent, 3)
    expected = run_updates(agent.replace(network=ScaledDense(use_variable=False)), 3)
    assert actual.states.policy.params["constants"]["scale"].tolist() == [2, 2, 2]
    for name in ("gradient_norm", "loss"):
        actual_metric = actual.infos.metrics[name]
        np.testing.assert_allclose(actual_metric, expected.infos.metrics[name], rtol=1e-6)


@pytest.mark.parametrize("use_variable", [False, True])
def test_the_optimizer_state_has_the_stored_layout(use_variable):
    state = DQN(ScaledDense(use_variable)).init(KEY, SCALAR_SPEC)
    expected = optax.adam(1.0).init(state.policy.params)
    assert jax.tree.structure(state.optimizer) == jax.tree.structure(expected)
    assert_trees_equal(state.optimizer, expected)


def test_a_complete_transformation_alone_determines_the_step():
    optimizer = optax.chain(optax.clip(2.0), optax.sgd(0.25))
    agent = DQN(nn.Dense(2), optimizer=optimizer, max_grad_norm=0.01, weight_decay=100.0)
    params = jnp.array([1.0, 5.0])
    step = agent.take_gradient_step(
        lambda params: (0.5 * jnp.sum(params**2), None), params, agent.init_optimizer(params), 0
    )
    assert step.params.tolist() == [0.75, 4.5]
    assert step.metrics.keys() == {"loss", "gradient_norm"}
