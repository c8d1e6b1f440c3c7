import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl import (
    LossOutput,
    Munchausen,
    ScalarHead,
    Sequences,
    Transition,
    double_q_learning,
    q_learning,
)
from jaxrl.ops.losses import SPR


def make_transition(legal, action, reward):
    observation = {"x": np.zeros((1, 1)), "action_mask": np.array([legal], bool)}
    return Transition(
        observation=observation,
        action=np.array([action]),
        reward=np.float32([reward]),
        discount=np.float32([0.5]),
        next_observation=observation,
        weight=np.ones(1),
    )


def make_constant_network(q_values):
    return lambda observation: jnp.asarray(q_values, jnp.float32).reshape(1, -1, 1)


@pytest.mark.parametrize(
    ("loss", "legal", "next_value"),
    [
        (q_learning, [1, 1, 1], 30),
        (double_q_learning, [1, 1, 1], 10),
        (q_learning, [1, 1, 0], 20),
        (double_q_learning, [0, 1, 1], 20),
    ],
)
def test_target_bootstraps_from_best_legal_action(loss, legal, next_value):
    online = make_constant_network([3, 2, 1])
    target = make_constant_network([10, 20, 30])
    output = loss(ScalarHead(), online, target, make_transition(legal, action=1, reward=2))
    td_error = 2 + 0.5 * next_value - 2
    assert output.priority == td_error
    assert output.loss == td_error - 0.5
    assert output.metrics["mean_q"] == 2


@pytest.mark.parametrize(("action", "bonus"), [(1, np.log(0.75)), (0, -1)])
def test_munchausen_adds_clipped_log_policy_and_soft_value(action, bonus):
    online = make_constant_network([0, 0, 0])
    target = make_constant_network(np.log([1, 3, 99]))
    batch = make_transition([1, 1, 0], action, reward=9)
    output = Munchausen(scale=0.9, temperature=1.0)(ScalarHead(), online, target, batch)
    assert output.priority[0] == pytest.approx(9 + 0.9 * bonus + 0.5 * np.log(4), rel=1e-6)


def test_munchausen_online_bonus_uses_online_policy_without_its_gradient():
    target = make_constant_network(np.log([1, 3, 99]))
    batch = make_transition([1, 1, 0], action=1, reward=9)
    loss = Munchausen(scale=0.9, temperature=1.0, online_bonus=True)

    def compute_td_error(q_values):
        return loss(ScalarHead(), make_constant_network(q_values), target, batch).priority[0]

    td_error, gradient = jax.value_and_grad(compute_td_error)(jnp.zeros(3))
    assert td_error == pytest.approx(9 + 0.9 * np.log(0.5) + 0.5 * np.log(4), rel=1e-6)
    assert gradient.tolist() == [0, -1, 0]


def compute_spr(prediction, observation, is_valid):
    """Add SPR to a loss of 1. The target network's projection of an observation is itself."""
    zeros = np.zeros(is_valid.shape)
    actions = np.arange(is_valid.size).reshape(is_valid.shape)
    future = Sequences(observation, zeros, zeros, zeros, actions, is_valid, weight=zeros[:, 0])
    batch = Transition(observation[:, 0], *[zeros[:, 0]] * 5, future=future)

    def online(observation, actions, method):
        np.testing.assert_array_equal(actions, future.action[:, :-1])
        return jnp.ones(len(actions)), prediction

    def compute_base_loss(head, online, target, batch):
        # `online` fails without options, so this shows that the forward pass is shared.
        return LossOutput(online(batch.observation), priority=zeros[:, 0], metrics={})

    return SPR(weight=3.0)(compute_base_loss, None, online, lambda x, method: x, batch)


def test_spr_averages_cosine_distances_and_masks_timesteps_past_the_episodes_end():
    # Timestep 0 is no target. The cosines with the prediction are then 0, -1 and 0.6.
    observation = np.tile(np.float32([[9, 9], [0, 5], [-2, 0], [3, 4]]), (3, 1, 1))
    prediction = np.tile(np.float32([7, 0]), (3, 3, 1))
    is_valid = np.array([[1, 1, 1, 1], [1, 1, 1, 0], [1, 1, 0, 0]], bool)
    output = compute_spr(prediction, observation, is_valid)
    expected = np.array([2 + 4 + 0.8, 2 + 4, 2]) / 3
    np.testing.assert_allclose(output.loss, 1 + 3 * expected, rtol=1e-6)
    assert output.metrics["spr_loss"] == pytest.approx(expected.mean())
    assert not output.priority.any()


def test_spr_has_a_finite_gradient_at_zero_and_none_through_its_targets():
    def compute_loss(prediction, observation):
        return compute_spr(prediction, observation, np.ones((1, 2), bool)).loss.sum()

    compute_gradients = jax.jit(jax.grad(compute_loss, (0, 1)))
    assert np.isfinite(compute_gradients(np.zeros((1, 1, 2)), np.ones((1, 2, 2)))[0]).all()
    _, target_gradient = compute_gradients(np.float32([[[1, 0]]]), np.ones((1, 2, 2)))
    assert not target_gradient.any()
