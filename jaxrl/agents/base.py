"""What all agents share: the policy record, observation statistics and the gradient step."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import struct

from jaxrl.agents.forward import TrainingNetwork
from jaxrl.agents.variables import Network, mask_frozen, merge_variables
from jaxrl.networks.torsos import accepts_standardized_images
from jaxrl.ops import frame_stacking, normalization
from jaxrl.ops.schedules import Schedule, evaluate_schedule
from jaxrl.types import EnvSpec, Metrics, Scalar, Tree, split_mask


class Policy(NamedTuple):
    """The part of an agent's state that acting needs.

    Attributes:
        params: The network's variables, as its `init` returns them.
        statistics: `Moments` of each observation array, or None without normalisation.
        return_statistics: `Moments` of discounted returns, or None without reward normalisation.
        reward_scale: The state of `reward_scaling`, or None if the agent does not use it.
    """

    params: Tree
    statistics: Tree
    return_statistics: normalization.Moments | None = None
    reward_scale: jax.Array | None = None


class GradientStep(NamedTuple):
    """The result of one optimiser step.

    Attributes:
        params: The variables after the step.
        optimizer: The optimiser state after the step.
        auxiliary: The loss function's second output, computed before the step.
        metrics: `loss`, `gradient_norm` (before clipping) and, unless the optimiser is a
            complete transformation, `learning_rate`.
    """

    params: Tree
    optimizer: optax.OptState
    auxiliary: Tree
    metrics: Metrics


# Maps variables to a scalar loss and an auxiliary output.
type LossFunction = Callable[[Tree], tuple[jax.Array, Tree]]
# The same, as a function of a network that is bound to those variables.
type NetworkLossFunction = Callable[[TrainingNetwork], tuple[jax.Array, Tree]]
type Optimizer = optax.GradientTransformation | Callable[[jax.Array], optax.GradientTransformation]


def static_field[T](default: T) -> T:
    """Declare a field that is a compile-time constant, not a pytree leaf that `vmap` can sweep."""
    return struct.field(pytree_node=False, default=default)


class GradientAgent(struct.PyTreeNode, kw_only=True):
    """The base class of agents that learn by gradient descent.

    Schedules are functions of the number of agent steps.

    Attributes:
        optimizer: A function from a learning rate to an Optax transformation, such as `optax.adam`.
            Or a complete transformation, such as `optax.chain(...)`, which alone determines the
            step: `learning_rate`, `max_grad_norm` and `weight_decay` then do not apply.
        normalize_observations: Whether to standardise observations by running statistics. It
            applies to images only if the networks have a true `accepts_standardized_images`.
        gamma: The discount factor.
        learning_rate: A constant or a schedule.
        max_grad_norm: Upper bound on the gradient's global norm. 0 disables clipping.
        weight_decay: Decoupled weight decay, per unit of learning rate, as in AdamW.
        behavior_version: 1 reproduces runs of format version 1, which standardised images for
            every network, and did not rescale very large or small features and rewards.
    """

    optimizer: Optimizer | optax.MultiSteps = static_field(optax.adam)
    normalize_observations: bool = static_field(False)
    gamma: Scalar = 0.99
    learning_rate: Schedule = 1e-4
    max_grad_norm: Scalar = 10.0
    weight_decay: Scalar = 0.0
    behavior_version: int = static_field(2)

    def init_memory(self, num_envs: int, training: bool = True) -> Tree:
        """Return what `act` carries from one timestep to the next; by default, nothing.

        Args:
            num_envs: N, the leading dimension of every leaf.
            training: If false, the result has only the leaves that evaluation actions depend on.
                `act(..., training=False)` accepts either form and returns the one it was given.
        """
        return None

    def get_schedule_values(self, steps: Scalar) -> Metrics:
        """Return the scheduled values to log after `steps` agent steps; by default, none."""
        return {}

    def make_dummy_input(self, spec: EnvSpec, batch_size: int = 1) -> tuple[Tree, Tree]:
        """Return a batch of network inputs, and the initial observation statistics."""
        history = frame_stacking.init_history(spec, batch_size)
        observation, _ = split_mask(frame_stacking.stack_frames(history))
        statistics = None
        if self.normalize_observations:
            statistics = self._init_statistics(observation)
        return normalization.preprocess_observation(statistics, observation), statistics

    def get_networks(self) -> list[Network]:
        """Return the networks that read normalised observations."""
        return []

    def _init_statistics(self, example: Tree) -> Tree:
        """Return statistics with no samples, for batches like `example`."""
        if self.behavior_version == 1:
            return normalization.init_statistics(example, rescale=False)
        include_images = all(map(accepts_standardized_images, self.get_networks()))
        return normalization.init_statistics(example, include_images=include_images)

    def update_statistics(self, policy: Policy, observation: Tree) -> Policy:
        """Add observations [B, ...] to the policy's statistics."""
        if not self.normalize_observations:
            return policy
        observation, _ = split_mask(observation)
        statistics = normalization.update_statistics(policy.statistics, observation)
        return policy._replace(statistics=statistics)

    def init_optimizer(self, params: Tree) -> optax.OptState:
        """Return the optimiser's initial state for the variables `params`."""
        transformation = self._get_optimizer()
        if not isinstance(transformation, optax.GradientTransformation):
            transformation = transformation(evaluate_schedule(self.learning_rate, 0.0))
        return transformation.init(mask_frozen(params))

    def train_network(
        self,
        network: Network,
        key: jax.Array,
        compute_loss: NetworkLossFunction,
        params: Tree,
        optimizer: optax.OptState,
        steps: Scalar,
    ) -> GradientStep:
        """Take one gradient step on a network in training mode, and keep its mutable collections.

        Args:
            network: A Flax linen or NNX module.
            key: The source of the dropout keys. The caller may also split it or sample with it.
            compute_loss: Maps the bound network to a scalar loss and an auxiliary output.
            params: The network's variables.
            optimizer: The optimiser state.
            steps: Agent steps so far, for the learning-rate schedule.

        Returns:
            The step, whose `params` have the mutable collections as `compute_loss` left them.
        """

        def compute_bound_loss(params: Tree) -> tuple[jax.Array, tuple[Tree, Tree]]:
            bound_network = TrainingNetwork(network, params, key)
            loss, auxiliary = compute_loss(bound_network)
            return loss, (auxiliary, bound_network.variables)

        step = self.take_gradient_step(compute_bound_loss, params, optimizer, steps)
        auxiliary, variables = step.auxiliary
        return step._replace(params=merge_variables(step.params, variables), auxiliary=auxiliary)

    def take_gradient_step(
        self, compute_loss: LossFunction, params: Tree, optimizer: optax.OptState, steps: Scalar
    ) -> GradientStep:
        """Differentiate, clip, step and decay the trainable part of `params`.

        Args:
            compute_loss: Maps variables to a scalar loss and an auxiliary output.
            params: Any pytree of variables. Collections other than `params` stay as they are.
            optimizer: The optimiser state.
            steps: Agent steps so far, for the learning-rate schedule.

        Returns:
            The variables and the optimiser state after the step, and the step's outputs.
        """

        def compute_trainable_loss(trainable: Tree) -> tuple[jax.Array, Tree]:
            return compute_loss(merge_variables(trainable, params))

        trainable = mask_frozen(params)
        compute_gradient = jax.value_and_grad(compute_trainable_loss, has_aux=True)
        (loss, auxiliary), gradient = compute_gradient(trainable)
        norm = optax.tree.norm(gradient)
        metrics = {"loss": loss, "gradient_norm": norm}

        transformation = self._get_optimizer()
        if isinstance(transformation, optax.GradientTransformation):
            transformation = optax.with_extra_args_support(transformation)
            updates, optimizer = transformation.update(gradient, optimizer, trainable, value=loss)
            trainable = optax.apply_updates(trainable, updates)
        else:
            is_clipped = (self.max_grad_norm > 0) & (norm > self.max_grad_norm)
            clip_factor = jnp.where(is_clipped, self.max_grad_norm / norm, 1.0)
            gradient = optax.tree.scale(clip_factor, gradient)
            learning_rate = evaluate_schedule(self.learning_rate, steps)
            transformation = transformation(learning_rate)
            updates, optimizer = transformation.update(gradient, optimizer, trainable)
            decay_factor = 1 - learning_rate * self.weight_decay
            trainable = optax.tree.add_scale(updates, decay_factor, trainable)
            metrics["learning_rate"] = learning_rate

        return GradientStep(merge_variables(trainable, params), optimizer, auxiliary, metrics)

    def _get_optimizer(self) -> Optimizer:
        optimizer = self.optimizer
        if isinstance(optimizer, optax.MultiSteps):  # Optax's one wrapper that is a class
            return optimizer.gradient_transformation()
        return optimizer
