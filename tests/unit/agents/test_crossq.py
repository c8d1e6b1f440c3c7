import flax.linen as nn
import jax
import numpy as np
import pytest
from agent_fixtures import CONTINUOUS_SPEC, KEY, make_constant_network, run_continuous_updates

import jaxrl
from jaxrl.agents.crossq import CrossQ


class NormalizedCritic(nn.Module):
    """One critic: the batch-normalised observation, plus a trainable bias."""

    @nn.compact
    def __call__(self, observation, action):
        return nn.BatchNorm(momentum=0.0, epsilon=0.0, use_scale=False)(observation).T


def test_one_batch_normalizes_both_sides_and_the_target_has_no_gradient():
    actor = make_constant_network(0, 0)
    agent = CrossQ(actor, NormalizedCritic(), temperature=0.0, learn_temperature=False)
    _, states, infos = run_continuous_updates(agent)
    # The observations 0 and 10 have the joint mean 5 and variance 25, so Q is -1 and 1.
    td_error = 2 + 0.9 * 1 - (-1)
    np.testing.assert_allclose(infos.priority, td_error, rtol=1e-6)
    assert infos.metrics["gradient_norm"] == pytest.approx(td_error)
    statistics = states.policy.params["critics"]["batch_stats"]
    assert [leaf.item() for leaf in jax.tree.leaves(statistics)] == [5, 25]
    assert states.target_params is None


def test_the_paper_preset_has_the_authors_values():
    """The source is train.py and sbx/sac/{sac,policies}.py in adityab/CrossQ."""
    config = jaxrl.make_config("crossq", "Pendulum-v1", "paper")
    agent = jaxrl.build_agent(config, CONTINUOUS_SPEC)
    assert agent.actor.mlp.hidden_sizes == (256, 256)
    assert agent.critics.mlp.hidden_sizes == (2048, 2048)
    assert agent.critics.count == 2
    assert (agent.critics.mlp.momentum, agent.critics.mlp.warmup_updates) == (0.99, 100_000)
    assert (agent.policy_delay, agent.steps_per_update, agent.max_grad_norm) == (3, 1, 0)
    assert (agent.temperature, agent.target_entropy, agent.gamma) == (1, -1, 0.99)
    assert agent.optimizer.keywords == {"eps": 1e-8, "b1": 0.5}
    assert (config.learning_rate, config.batch_size, config.warmup_steps) == (1e-3, 256, 5000)
    assert agent == jaxrl.build_agent(config, CONTINUOUS_SPEC)

    params = jax.eval_shape(lambda: agent.init(KEY, CONTINUOUS_SPEC)).policy.params
    assert params["critics"]["params"].keys() == {"critic_0", "critic_1"}


@pytest.mark.parametrize(
    "settings", [{"target_tau": 0.1}, {"optimizer": "rmsprop", "adam_beta1": 0.9}]
)
def test_settings_without_effect_are_rejected(settings):
    with pytest.raises(jaxrl.UserError, match="has no effect"):
        jaxrl.make_config("crossq", "Pendulum-v1", "vector", **settings)
