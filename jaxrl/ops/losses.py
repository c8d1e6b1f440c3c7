"""Losses of the DQN family. `DQN` accepts any function with the signature `Loss`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct

from jaxrl.errors import UserError
from jaxrl.ops.distributions import Categorical, categorical
from jaxrl.ops.exploration import select_best_action
from jaxrl.ops.heads import Head
from jaxrl.types import Array, Metrics, Scalar, Transition, Tree, split_mask

NORM_EPSILON = 1e-12

# A network with its parameters and noise bound. It maps observations [B, ...] to outputs [B, A, K],
# and passes keyword arguments, such as `method`, to the network's `apply`.
type QFunction = Callable[..., Any]


class LossOutput(NamedTuple):
    """The result of a `Loss`.

    Attributes:
        loss: The loss of each transition before importance weighting, [B].
        priority: The replay priority of each transition, [B].
        metrics: Scalars to log.
    """

    loss: jax.Array
    priority: jax.Array
    metrics: Metrics


type Loss = Callable[[Head, QFunction, QFunction, Transition], LossOutput]


def q_learning(head: Head, online: QFunction, target: QFunction, batch: Transition) -> LossOutput:
    """Computes the loss for the target `r + discount * max_a Q_target(s', a)` (Mnih et al. 2015).

    Args:
        head: The representation of returns, and its regression loss.
        online: The network being trained.
        target: The target network, which both selects and evaluates the next action.
        batch: B transitions.

    Returns:
        The loss and priority of each transition, and the metric `mean_q`.
    """
    next_outputs = target(batch.next_observation)
    next_action = select_best_action(head.q_values(next_outputs), batch.next_observation)
    return _compute_td_loss(head, online, batch, gather_action_outputs(next_outputs, next_action))


def double_q_learning(
    head: Head, online: QFunction, target: QFunction, batch: Transition
) -> LossOutput:
    """Computes the double Q-learning loss (van Hasselt et al. 2016).

    The target is `r + discount * Q_target(s', argmax_a Q_online(s', a))`.

    Args:
        head: The representation of returns, and its regression loss.
        online: The network being trained, which selects the next action.
        target: The target network, which evaluates the next action.
        batch: B transitions.

    Returns:
        The loss and priority of each transition, and the metric `mean_q`.
    """
    online_next_outputs = online(batch.next_observation)
    next_outputs = target(batch.next_observation)
    next_action = select_best_action(head.q_values(online_next_outputs), batch.next_observation)
    return _compute_td_loss(head, online, batch, gather_action_outputs(next_outputs, next_action))


@dataclass(frozen=True)
class Munchausen:
    """A `Loss`: soft Q-learning with the log-policy added to the reward (Vieillard et al. 2020).

    With `pi = softmax(Q_target / tau)`, the target is

        r + alpha * max(tau * log pi(a | s), l_0)
          + discount * sum_a' pi(a' | s') * (Q_target(s', a') - tau * log pi(a' | s'))

    Attributes:
        scale: The weight alpha of the log-policy bonus.
        temperature: The softmax temperature tau.
        floor: The lower bound l_0 on `tau * log pi`.
        online_bonus: Whether `pi(a | s)` in the bonus comes from the online network, as in the IQN
            loss of Beyond The Rainbow's code (VIPTankz/BeyondTheRainbowICML, `Agent.py`).
    """

    scale: float = 0.9
    temperature: float = 0.03
    floor: float = -1.0
    online_bonus: bool = False

    def __call__(
        self, head: Head, online: QFunction, target: QFunction, batch: Transition
    ) -> LossOutput:
        next_outputs = target(batch.next_observation)
        if self.online_bonus:
            outputs = online(batch.observation)
            online = _reuse_outputs(online, batch.observation, outputs)
        else:
            outputs = target(batch.observation)
        policy = self._build_policy(head, jax.lax.stop_gradient(outputs), batch.observation)
        next_policy = self._build_policy(head, next_outputs, batch.next_observation)

        scaled_log_prob = self.temperature * policy.log_prob(batch.action)
        bonus = self.scale * jnp.maximum(scaled_log_prob, self.floor)
        reward = batch.reward + bonus + batch.discount * self.temperature * next_policy.entropy()
        next_outputs = head.mix_actions(next_outputs, jnp.exp(next_policy.log_probs).T)
        return _compute_td_loss(head, online, batch._replace(reward=reward), next_outputs)

    def _build_policy(self, head: Head, outputs: Array, observation: Tree) -> Categorical:
        return _build_softmax_policy(head.q_values(outputs) / self.temperature, observation)


@dataclass(frozen=True)
class Conservative:
    """A `Loss` with the penalty of conservative Q-learning added (Kumar et al. 2020).

    The penalty, `logsumexp_a' Q(s, a') - Q(s, a)`, lowers the values of actions that are absent
    from the data. It is logged as `cql_penalty`.

    Attributes:
        loss: The loss that the penalty is added to.
        weight: The weight of the penalty.
    """

    loss: Loss
    weight: float = 1.0

    def __call__(
        self, head: Head, online: QFunction, target: QFunction, batch: Transition
    ) -> LossOutput:
        outputs = online(batch.observation)
        output = self.loss(head, _reuse_outputs(online, batch.observation, outputs), target, batch)
        policy = _build_softmax_policy(head.q_values(outputs), batch.observation)
        penalty = -policy.log_prob(batch.action)
        metrics = {**output.metrics, "cql_penalty": penalty.mean()}
        loss = output.loss + self.weight * penalty
        return LossOutput(loss=loss, priority=output.priority, metrics=metrics)


class SPR(struct.PyTreeNode):
    """Self-predictive representations (Schwarzer et al. 2021): a term to add to any `Loss`.

    From `s_t` and the next K actions, the online network predicts the target network's projections
    `y` of the next K observations. The term, which is logged as `spr_loss`, is

        1 / K * sum_k is_valid_{t+k} * (2 - 2 * cosine(y_hat_{t+k}, y_{t+k}))

    It needs an `SPRNetwork`, and a `Replay` with `future_steps=K`. It does not affect priorities.

    Attributes:
        weight: The weight of the term.
    """

    weight: Scalar = 5.0

    def __call__(
        self, loss: Loss, head: Head, online: QFunction, target: QFunction, batch: Transition
    ) -> LossOutput:
        """Computes `loss` on the remaining arguments, and adds the weighted term."""
        future = batch.future
        if future is None:
            raise UserError(
                "The SPR loss needs the timesteps that follow each transition, and batch.future is "
                "None. Set --spr-weight, or sample from a Replay with future_steps of at least 1."
            )
        actions = future.action[:, :-1]
        outputs, prediction = online(batch.observation, actions=actions, method="predict_future")
        output = loss(head, _reuse_outputs(online, batch.observation, outputs), target, batch)

        observation = jax.tree.map(lambda x: jax.lax.collapse(x[:, 1:], 0, 2), future.observation)
        projection = target(observation, method="project_observation").reshape(prediction.shape)
        projection = jax.lax.stop_gradient(projection)
        error = jnp.square(_normalize_length(prediction) - _normalize_length(projection)).sum(-1)
        spr_loss = jnp.where(future.is_valid[:, 1:], error, 0.0).mean(axis=1)

        metrics = {**output.metrics, "spr_loss": spr_loss.mean()}
        return output._replace(loss=output.loss + self.weight * spr_loss, metrics=metrics)

    def check_network(self, network: object) -> None:
        """Raises `UserError` unless `network` has the methods of `SPRNetwork` that this calls."""
        for name in ("predict_future", "project_observation"):
            if not hasattr(network, name):
                raise UserError(
                    f"The SPR loss calls network.{name}, which {type(network).__name__} lacks. "
                    "Use jaxrl.SPRNetwork(jaxrl.QNetwork(torso, ...)), or --spr-weight 0."
                )


def gather_action_outputs(outputs: Array, action: Array) -> jax.Array:
    """Selects one action's outputs for each batch element.

    Args:
        outputs: Outputs for every action, [B, A, K].
        action: Actions, [B].

    Returns:
        Outputs, [B, K].
    """
    # A masked sum, because the gradient of a gather is a slow scatter.
    is_selected = jax.nn.one_hot(action, outputs.shape[1], dtype=bool)
    return jnp.sum(outputs, axis=1, where=is_selected[..., None])


def _compute_td_loss(
    head: Head, online: QFunction, batch: Transition, next_outputs: Array
) -> LossOutput:
    outputs = gather_action_outputs(online(batch.observation), batch.action)
    loss, priority = head.loss(outputs, batch.reward, batch.discount, next_outputs)
    metrics = {"mean_q": head.q_values(outputs).mean()}
    return LossOutput(loss=loss, priority=priority, metrics=metrics)


def _build_softmax_policy(logits: Array, observation: Tree) -> Categorical:
    _, legal = split_mask(observation)
    policy = categorical(logits, legal)
    assert isinstance(policy, Categorical)
    return policy


def _normalize_length(x: jax.Array) -> jax.Array:
    return x * jax.lax.rsqrt(jnp.square(x).sum(-1, keepdims=True) + NORM_EPSILON)


def _reuse_outputs(network: QFunction, cached_observation: Tree, outputs: jax.Array) -> QFunction:
    """Wraps `network` so that all uses of `cached_observation` share one forward pass."""

    def apply_network(observation: Tree, **options: object) -> jax.Array:
        if observation is cached_observation and not options:
            return outputs
        return network(observation, **options)

    return apply_network
