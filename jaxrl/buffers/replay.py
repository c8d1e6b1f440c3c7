"""The replay of n-step transitions."""

import jax
import jax.numpy as jnp
from flax import struct

from jaxrl.buffers import ring
from jaxrl.buffers.base_replay import BaseReplay, ReplayState, SampleIds
from jaxrl.ops.returns import n_step_return
from jaxrl.ops.schedules import Schedule, evaluate_schedule
from jaxrl.ops.trees import index_tree
from jaxrl.types import Array, Experience, Metrics, Scalar, Transition


class Replay(BaseReplay):
    """Replay of n-step transitions, uniform or prioritised.

    The remaining fields are those of `BaseReplay`.

    Attributes:
        n_step: Maximum number of rewards summed in a transition.
        n_step_schedule: If set, n is its value, rounded and clipped to [1, `n_step`].
        gamma_schedule: If set, its value replaces the agent's `gamma` in returns.
        future_steps: If positive, `Transition.future` holds this many following timesteps.
    """

    n_step: int = struct.field(pytree_node=False, default=1)
    n_step_schedule: Schedule | None = struct.field(default=None, kw_only=True)
    gamma_schedule: Schedule | None = struct.field(default=None, kw_only=True)
    future_steps: int = struct.field(pytree_node=False, default=0, kw_only=True)

    @property
    def lookahead(self) -> int:
        """Number of timesteps that a transition reads after its slot."""
        return max(self.n_step, self.future_steps)

    def sample(
        self, state: ReplayState, key: jax.Array, gamma: Scalar, steps: Scalar = 0.0
    ) -> tuple[Transition, SampleIds]:
        """Samples one transition from each of `batch_size` equal strata of the total weight.

        Args:
            state: The buffer's state.
            key: Random key.
            gamma: The discount factor of the n-step return, unless `gamma_schedule` is set.
            steps: Number of agent steps taken, for the schedules.

        Returns:
            B transitions, and their ids for `reprioritize`. Importance weights have a maximum of 1
            in each batch, or are all 0 if the buffer has no complete transition.
        """
        ids, weight = self._sample_ids(state, key, steps)
        stream, slot = jnp.divmod(ids.index, self.slots)
        return self._gather_transitions(state.experience, stream, slot, weight, gamma, steps), ids

    def get_newest_transitions(
        self, state: ReplayState, length: int, gamma: Scalar, steps: Scalar = 0.0
    ) -> Transition:
        """Reads the transitions that each stream's newest timesteps completed.

        Args:
            state: The buffer's state.
            length: Number of transitions from each stream.
            gamma: The discount factor of the n-step return, unless `gamma_schedule` is set.
            steps: Number of agent steps taken, for the schedules.

        Returns:
            Transitions [length * num_streams] in time-major order, oldest first.
        """
        slot = (state.head - self.lookahead - jnp.arange(length, 0, -1)[:, None]) % self.slots
        stream = jnp.broadcast_to(jnp.arange(self.num_streams), slot.shape)
        return self._gather_transitions(
            state.experience, stream.ravel(), slot.ravel(), jnp.ones(slot.size), gamma, steps
        )

    def get_schedule_values(self, steps: Scalar) -> Metrics:
        """Returns those of `beta`, `n_step` and `gamma` that are scheduled, after `steps`."""
        values = super().get_schedule_values(steps)
        if self.n_step_schedule is not None:
            n_step = jnp.round(evaluate_schedule(self.n_step_schedule, steps))
            values["n_step"] = jnp.clip(n_step, 1, self.n_step)
        if self.gamma_schedule is not None:
            values["gamma"] = evaluate_schedule(self.gamma_schedule, steps)
        return values

    def _gather_transitions(
        self,
        experience: Experience,
        stream: Array,
        slot: Array,
        weight: Array,
        gamma: Scalar,
        steps: Scalar,
    ) -> Transition:
        scheduled = self.get_schedule_values(steps)
        next_slots = (slot[:, None] + 1 + jnp.arange(self.n_step)) % self.slots
        window = (stream[:, None], next_slots)
        ends_window = experience.first[window]
        if "n_step" in scheduled:
            ends_window |= jnp.arange(self.n_step) >= scheduled["n_step"]
        reward, discount, step_count = n_step_return(
            experience.reward[window],
            experience.discount[window],
            ends_window,
            scheduled.get("gamma", gamma),
        )
        future = None
        if self.future_steps:
            future = ring.gather_sequences(
                experience, self.frame_stack, stream, slot, 0, self.future_steps
            )._replace(weight=weight)
        return Transition(
            observation=ring.gather_observations(experience, self.frame_stack, stream, slot),
            action=experience.action[stream, slot],
            reward=reward,
            discount=discount,
            next_observation=ring.gather_observations(
                experience, self.frame_stack, stream, slot + step_count
            ),
            weight=weight,
            extras=index_tree(experience.extras, (stream, slot)),
            future=future,
        )
