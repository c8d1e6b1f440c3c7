"""The replay of sequences, for recurrent agents."""

import math
from collections.abc import Mapping

import jax
import jax.numpy as jnp
from flax import struct

from jaxrl.buffers import ring
from jaxrl.buffers.base_replay import BaseReplay, ReplayState, SampleIds
from jaxrl.errors import UserError
from jaxrl.types import MEMORY, Array, EnvSpec, Experience, Scalar, Sequences, Tree


class SequenceReplay(BaseReplay, kw_only=True):
    """Replay of overlapping sequences with stored recurrent state (Kapturowski et al. 2019).

    A sequence starts at each episode's first timestep and at every `period`-th slot. If the
    agent's extras are a dictionary with the key "memory", that entry is stored once for each
    period, and returned as `Sequences.memory`. The remaining fields are those of `BaseReplay`.

    Attributes:
        length: Number of timesteps from a sequence's start to its end, both included.
        burn_in: Number of timesteps before its start that a sequence also holds.
        period: Number of slots between the starts of two sequences.
    """

    length: int = struct.field(pytree_node=False)
    burn_in: int = struct.field(pytree_node=False, default=0)
    period: int = struct.field(pytree_node=False, default=1)

    def __post_init__(self) -> None:
        if self.burn_in < 0 or not 0 < self.period < self.length:
            raise UserError(
                f"SequenceReplay has length={self.length}, burn_in={self.burn_in} and "
                f"period={self.period}. It needs burn_in >= 0, and 0 < period < length so that "
                "every transition is in a sequence."
            )

    @property
    def slots(self) -> int:
        """Number of slots in each stream, which is a multiple of `period`."""
        return super().slots // self.period * self.period

    @property
    def lookback(self) -> int:
        """Number of timesteps that a sequence reads before its start."""
        return super().lookback + self.burn_in

    @property
    def lookahead(self) -> int:
        """Number of timesteps that a sequence reads after its start."""
        return self.length - 1

    def init(self, spec: EnvSpec, extras: Tree = None) -> ReplayState:
        """Allocates an empty buffer. See `BaseReplay.init`."""
        extras, memory = _split_memory(extras)
        memory = ring.allocate_slots(memory, self.num_streams, self.slots // self.period)
        return super().init(spec, extras)._replace(memory=memory)

    def add(
        self,
        state: ReplayState,
        stream_ids: Array,
        chunk: Experience,
        priority: Array | None = None,
    ) -> ReplayState:
        """Appends timesteps to some streams. See `BaseReplay.add`."""
        extras, memory = _split_memory(chunk.extras)
        # A timestep's memory belongs to the sequence that starts `burn_in` slots later.
        start = state.head[stream_ids] + jnp.arange(len(chunk.first))[:, None] + self.burn_in
        index, remainder = jnp.divmod(start % self.slots, self.period)
        index = jnp.where(remainder == 0, index, self.slots)  # out of bounds, so it is dropped
        memory = jax.tree.map(
            lambda stored, new: stored.at[stream_ids, index].set(new, mode="drop"),
            state.memory,
            memory,
        )
        state = super().add(state, stream_ids, chunk._replace(extras=extras), priority)
        return state._replace(memory=memory)

    def sample(
        self, state: ReplayState, key: jax.Array, gamma: Scalar, steps: Scalar = 0.0
    ) -> tuple[Sequences, SampleIds]:
        """Samples one sequence from each of `batch_size` equal strata of the total weight.

        Args:
            state: The buffer's state.
            key: Random key.
            gamma: Unused.
            steps: Number of agent steps taken, for the schedule of `beta`.

        Returns:
            Sequences [B, burn_in + length, ...], and their ids for `reprioritize`. Each is from
            the episode of its timestep `burn_in`. Importance weights are as in `Replay.sample`.
        """
        ids, weight = self._sample_ids(state, key, steps)
        stream, slot = jnp.divmod(ids.index, self.slots)
        batch = ring.gather_sequences(
            state.experience, self.frame_stack, stream, slot, self.burn_in, self.lookahead
        )
        has_first = batch.first.any(axis=1)

        def gather_memory(stored: jax.Array) -> jax.Array:
            memory = stored[stream, slot // self.period]
            is_reset = jnp.expand_dims(has_first, range(1, memory.ndim))
            return jnp.where(is_reset, jnp.zeros_like(memory), memory)

        return batch._replace(weight=weight, memory=jax.tree.map(gather_memory, state.memory)), ids

    def _starts_item(self, experience: Experience, stream: Array, slot: Array) -> jax.Array:
        is_start = (slot % self.period == 0) | experience.first[stream, slot % self.slots]
        return super()._starts_item(experience, stream, slot) & is_start

    def _count_required_slots(self, chunk_length: int) -> int:
        return math.ceil(super()._count_required_slots(chunk_length) / self.period) * self.period


def _split_memory(extras: Tree) -> tuple[Tree, Tree]:
    """Returns the extras without their recurrent state, and that state or None."""
    if not isinstance(extras, Mapping) or MEMORY not in extras:
        return extras, None
    return {name: value for name, value in extras.items() if name != MEMORY}, extras[MEMORY]
