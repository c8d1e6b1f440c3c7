import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from agent_fixtures import run_updates

from jaxrl import DQN, UserError
from jaxrl.agents.resets import ShrinkAndPerturb


def make_variables(value):
    return {
        "params": {
            "network": {"torso": {"kernel": value}, "hidden": {"kernel": value}},
            "transition_model": {"kernel": value},
            "predictor": {"kernel": value},
        },
        "batch_stats": {"network": {"hidden": {"mean": value, "count": int(value)}}},
        "constants": {"network": {"torso": value, "hidden": value}},
    }


def test_a_reset_shrinks_the_encoder_replaces_other_layers_and_keeps_constants():
    resets = ShrinkAndPerturb(shrink_factor=0.75)
    assert resets.reset_variables(make_variables(8.0), make_variables(4.0)) == {
        "params": {
            "network": {"torso": {"kernel": 7}, "hidden": {"kernel": 4}},
            "transition_model": {"kernel": 7},
            "predictor": {"kernel": 4},
        },
        "batch_stats": {"network": {"hidden": {"mean": 4, "count": 8}}},
        "constants": {"network": {"torso": 8, "hidden": 8}},
    }


def test_a_network_without_the_named_encoder_is_rejected_unless_there_are_no_names():
    variables = {"params": {"Dense_0": 1.0}}
    initial_variables = {"params": {"Dense_0": 2.0}}
    with pytest.raises(UserError, match="encoder_names"):
        ShrinkAndPerturb().reset_variables(variables, initial_variables)
    resets = ShrinkAndPerturb(encoder_names=())
    assert resets.reset_variables(variables, initial_variables) == initial_variables


@pytest.mark.parametrize(
    ("period", "steps_per_update", "expected"),
    [(10.0, 4.0, [3, 5, 8, 10]), (2.0, 0.5, [4, 8]), (100.0, 1.0, [])],
)
def test_a_reset_is_due_once_for_each_completed_period(period, steps_per_update, expected):
    is_due = ShrinkAndPerturb(period).is_due(np.arange(12), steps_per_update)
    assert np.flatnonzero(is_due).tolist() == expected


class TwoScalars(nn.Module):
    """Its torso is initially 1, and its head is random."""

    @nn.compact
    def __call__(self, observation):
        torso = self.param("torso", nn.initializers.ones, ())
        head = self.param("head", nn.initializers.normal(1.0), ())
        return jnp.full((len(observation), 2), torso + head)


def test_dqn_resets_both_networks_and_the_optimizer_before_the_due_updates():
    agent = DQN(
        TwoScalars(),
        resets=ShrinkAndPerturb(period=12.0, shrink_factor=0.25),
        steps_per_update=4.0,
        learning_rate=0.01,
        normalize_observations=True,
    )
    states = jax.device_get(run_updates(agent, 8).states)
    adam, _ = states.optimizer
    assert adam.count.tolist() == [1, 2, 3, 1, 2, 3, 1, 2]
    assert states.updates.tolist() == [1, 2, 3, 4, 5, 6, 7, 8]
    assert states.policy.statistics.count[-1] == 8 * 8

    # No target update is due, so only resets change the target network.
    online = states.policy.params["params"]
    target = states.target_params["params"]
    assert np.flatnonzero(np.diff(target["head"])).tolist() == [2, 5]
    assert (target["torso"] == 1).all()
    for index in (3, 6):
        # Adam's first step moves each weight by the learning rate.
        reset_torso = 0.25 * online["torso"][index - 1] + 0.75
        assert abs(online["torso"][index] - reset_torso) == pytest.approx(0.01, rel=1e-3)
        assert abs(online["head"][index] - target["head"][index]) == pytest.approx(0.01, rel=1e-3)
