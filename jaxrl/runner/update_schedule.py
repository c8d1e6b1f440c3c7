"""When updates are due. Every driver asks the same `UpdateSchedule`."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxrl.protocols import Agent, Buffer, RolloutBuffer
from jaxrl.types import Array, Scalar


class UpdateSchedule(struct.PyTreeNode):
    """Off-policy, an update for every `steps_per_update` agent steps; on-policy, one a rollout.

    The methods take Python numbers, traced arrays, or NumPy arrays with an element for each trial.

    Attributes:
        warmup_steps: Agent steps before the first update from replay.
        steps_per_update: Agent steps that each update from replay accounts for.
        random_warmup: Whether the warm-up's actions are uniformly random.
        rollout_length: Timesteps of each environment between on-policy updates; None for replay.
    """

    warmup_steps: Scalar = 0.0
    steps_per_update: Scalar = 0.0
    random_warmup: bool = struct.field(pytree_node=False, default=True)
    rollout_length: int | None = struct.field(pytree_node=False, default=None)

    @property
    def is_on_policy(self) -> bool:
        """Whether each update needs a fresh rollout, and the timestep that follows it."""
        return self.rollout_length is not None

    def acts_at_random(self, steps: Scalar | np.ndarray) -> bool | Array:
        """Return whether actions are uniformly random after `steps` agent steps."""
        return (steps < self.warmup_steps) & self.random_warmup

    def get_pending_steps(self, steps: int | np.ndarray, updates: int | np.ndarray) -> Any:
        """Return the agent steps that no update accounts for yet; negative during the warm-up."""
        return np.float64(steps) - updates * self.steps_per_update - self.warmup_steps

    def count_replay_updates(self, pending_steps: Scalar) -> Scalar:
        """Return the number of updates from replay that are due; negative during the warm-up."""
        return pending_steps / self.steps_per_update // 1

    def get_max_updates(self, env_count: int) -> int:
        """Return the most updates from replay that a step of `env_count` environments makes due.

        Unlike the other methods, it cannot be traced.
        """
        return 0 if self.is_on_policy else math.ceil(env_count / np.min(self.steps_per_update))

    def is_rollout_complete(self, timesteps: int) -> bool:
        """Return whether an on-policy update is due after each environment's `timesteps`."""
        return self.rollout_length is not None and timesteps % self.rollout_length == 0


def make_update_schedule(
    agent: Agent,
    buffer: Buffer,
    warmup_steps: Scalar = 0.0,
    steps_per_update: Scalar = 1.0,
    random_warmup: bool = True,
) -> UpdateSchedule:
    """Return the schedule that suits a buffer.

    Args:
        agent: If it has a `steps_per_update` of its own, by which it counts its target period,
            that one applies.
        buffer: A `RolloutBuffer` gives an on-policy schedule, which ignores the other arguments.
        warmup_steps: It is raised to the buffer's `min_steps`.
        steps_per_update: Agent steps for each update from replay.
        random_warmup: Whether the warm-up's actions are uniformly random.
    """
    if isinstance(buffer, RolloutBuffer):
        return UpdateSchedule(rollout_length=buffer.rollout_length)
    maximum = jnp.maximum if isinstance(warmup_steps, jax.Array) else max
    return UpdateSchedule(
        warmup_steps=maximum(warmup_steps, float(buffer.min_steps)),
        steps_per_update=getattr(agent, "steps_per_update", steps_per_update),
        random_warmup=random_warmup,
    )
