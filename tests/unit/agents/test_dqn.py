import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from agent_fixtures import DISCRETE_BATCH, KEY, make_constant_network, run_updates
from flax import nnx
from helpers import SCALAR_SPEC, assert_trees_equal, make_timestep
from stateful_networks import LinenTorso, NNXTorso

import jaxrl
from jaxrl import DQN, QNetwork, VectorTorso

OBSERVATION = DISCRETE_BATCH.observation
NOISY_AGENT = DQN(QNetwork(VectorTorso(8), 2, hidden_size=8, noise_scale=0.5))


@pytest.mark.parametrize("training", [True, False])
def test_noise_is_on_in_training_and_off_in_evaluation(training):
    policy = jax.jit(NOISY_AGENT.init, static_argnums=1)(KEY, SCALAR_SPEC).policy

    @jax.jit
    def compute_max_q(key):
        _, _, extras = NOISY_AGENT.act(policy, key, make_timestep(OBSERVATION), training=training)
        return extras["max_q"]

    first_draw = compute_max_q(jax.random.key(1))
    second_draw = compute_max_q(jax.random.key(2))
    assert np.array_equal(first_draw, second_draw) != training


def test_evaluation_does_not_continue_an_action_repeat():
    agent = DQN(make_constant_network(1, 0), max_action_repeat=10)
    policy = agent.init(KEY, SCALAR_SPEC).policy
    memory = jax.tree.map(jnp.ones_like, agent.init_memory(8))  # repeating action 1
    for training, expected_action in [(True, 1), (False, 0)]:
        act = jax.jit(agent.act, static_argnames="training")
        action, _, _ = act(policy, KEY, make_timestep(OBSERVATION), memory, training=training)
        assert action.tolist() == [expected_action] * 8


def test_the_target_network_draws_independent_noise():
    def report_outputs(head, online, target, batch):
        metrics = {
            "online": online(OBSERVATION).sum(),
            "online_again": online(OBSERVATION).sum(),
            "target": target(OBSERVATION).sum(),
        }
        return jaxrl.LossOutput(jnp.zeros(8), jnp.zeros(8), metrics)

    metrics = run_updates(NOISY_AGENT.replace(loss=report_outputs), 2).infos.metrics
    assert len({*metrics["online"].tolist(), *metrics["target"].tolist()}) == 4
    assert_trees_equal(metrics["online"], metrics["online_again"])


def test_importance_weights_scale_the_loss_but_not_the_priority():
    agent = DQN(nn.Dense(2))
    full = run_updates(agent).infos
    half = run_updates(agent, batch=DISCRETE_BATCH._replace(weight=np.full(8, 0.5))).infos
    assert half.metrics["loss"] == full.metrics["loss"] / 2
    assert_trees_equal(half.priority, full.priority)


def test_a_vmapped_hyperparameter_sweep_matches_a_single_run():
    def compute_losses(learning_rate):
        agent = NOISY_AGENT.replace(learning_rate=learning_rate)
        return run_updates(agent, 3).infos.metrics["loss"]

    losses = jax.jit(jax.vmap(compute_losses))(jnp.array([1e-3, 1e-1]))
    np.testing.assert_allclose(losses[1], jax.jit(compute_losses)(1e-1), rtol=1e-4)
    assert losses[0, -1] != losses[1, -1]


def test_dueling_outputs_average_to_the_value_stream():
    network = QNetwork(VectorTorso(8), 3, outputs_per_action=5, hidden_size=8, dueling=True)
    variables = network.init(KEY, OBSERVATION)
    outputs, captured = network.apply(variables, OBSERVATION, capture_intermediates=True)
    (value,) = captured["intermediates"]["value"]["__call__"]
    np.testing.assert_allclose(outputs.mean(axis=1), value, atol=1e-6)


def test_a_network_that_does_not_fit_its_head_is_rejected():
    with pytest.raises(jaxrl.UserError, match=r"\(1, 2, 1\).*head\.size.*\(1, 2, 51\)"):
        DQN(nn.Dense(2), jaxrl.CategoricalHead(51)).init(KEY, SCALAR_SPEC)


@pytest.mark.parametrize("build_torso", [LinenTorso, lambda: NNXTorso(1, nnx.Rngs(0))])
def test_only_the_online_network_of_an_update_runs_in_training_mode(build_torso):
    def compare_passes(head, online, target, batch):
        metrics = {
            name: jnp.abs(network(batch.observation) - network(batch.observation)).sum()
            for name, network in {"online": online, "target": target}.items()
        }
        return jaxrl.LossOutput(jnp.zeros(8), jnp.zeros(8), metrics)

    agent = DQN(QNetwork(build_torso(), 2, hidden_size=8), loss=compare_passes)
    history = run_updates(agent, batch=DISCRETE_BATCH._replace(observation=OBSERVATION + 4))
    assert history.infos.metrics["online"] > 0
    assert history.infos.metrics["target"] == 0
    # Two passes each move the running mean halfway to 4.
    mean, _ = jax.tree.leaves(history.states.policy.params["batch_stats"])
    np.testing.assert_allclose(mean, 3.0, rtol=1e-6)
