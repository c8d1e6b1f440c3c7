"""What the replay buffers share: a ring, and a sampling weight for each of its slots.

An item is what a buffer samples: a transition or a sequence. It starts at one slot, and reads
`lookback` older and `lookahead` newer timesteps of that slot's stream.

All methods are pure functions of JAX arrays, so the same code serves host and accelerator memory.
Compile them with the state donated, or each call copies the whole buffer.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxrl.buffers import ring, sum_tree
from jaxrl.errors import UserError
from jaxrl.ops.schedules import Schedule, evaluate_schedule
from jaxrl.types import Array, EnvSpec, Experience, Metrics, Scalar, Tree

MIN_PRIORITY = 1e-6  # every complete item has a positive sampling probability


class ReplayState(NamedTuple):
    """The fields of a `Ring`, and the sampling weights.

    Attributes:
        experience: The stored timesteps, [streams, slots, ...].
        head: The slot that each stream writes next, [streams].
        wrap_count: Number of times that each stream's head has returned to slot 0, [streams].
        weights: `priority ** alpha` at index `stream * slots + slot`, or 0 if no complete item
            starts at that slot.
        max_priority: The highest priority that `reprioritize` has set, and at least 1.
        memory: A `SequenceReplay`'s recurrent states, [streams, slots / period, ...], or None.
    """

    experience: Experience
    head: jax.Array
    wrap_count: jax.Array
    weights: sum_tree.SumTree
    max_priority: jax.Array
    memory: Tree = None


class SampleIds(NamedTuple):
    """Identifiers of sampled items.

    Attributes:
        index: `stream * slots + slot`, [B].
        generation: The stream's `wrap_count` when the slot was written, [B]. It distinguishes a
            sampled item from one that has overwritten it.
    """

    index: jax.Array
    generation: jax.Array


class BaseReplay(struct.PyTreeNode):
    """Stratified replay, uniform or prioritised (Schaul et al. 2016).

    Attributes:
        capacity: Number of timesteps stored in all streams together.
        num_streams: Number of streams.
        batch_size: Number of items in a batch.
        frame_stack: The environment's number of stacked frames.
        prioritized: Whether to sample in proportion to `priority ** alpha`, instead of uniformly.
        alpha: The priority exponent.
        beta: The exponent of the importance weights.
        store_extras: Whether to store the extras of the agent's `act`, and return them in batches.
    """

    capacity: int = struct.field(pytree_node=False)
    num_streams: int = struct.field(pytree_node=False, default=1)
    batch_size: int = struct.field(pytree_node=False, default=32)
    frame_stack: int = struct.field(pytree_node=False, default=1, kw_only=True)
    prioritized: bool = struct.field(pytree_node=False, default=False, kw_only=True)
    alpha: Scalar = struct.field(default=0.5, kw_only=True)
    beta: Schedule = struct.field(default=0.5, kw_only=True)
    store_extras: bool = struct.field(pytree_node=False, default=False, kw_only=True)

    @property
    def slots(self) -> int:
        """Number of slots in each stream."""
        return self.capacity // self.num_streams

    @property
    def lookback(self) -> int:
        """Number of timesteps that an item reads before its slot."""
        return self.frame_stack - 1

    @property
    def lookahead(self) -> int:
        """Number of timesteps that an item reads after its slot."""
        raise NotImplementedError

    @property
    def rollout_length(self) -> int:
        """0, because an update waits for no new timesteps."""
        return 0

    @property
    def min_steps(self) -> int:
        """Number of agent steps after which there is a complete item to sample."""
        return self.num_streams * (self.lookahead + 1)

    def init(self, spec: EnvSpec, extras: Tree = None) -> ReplayState:
        """Allocates an empty buffer.

        Args:
            spec: The environment's specification.
            extras: The shapes and dtypes of the agent's extras for one timestep of one stream.

        Returns:
            The buffer's state.

        Raises:
            UserError: If `capacity` is too small for one item in each stream.
        """
        self._check_capacity(chunk_length=1)
        stored_extras = extras if self.store_extras else None
        storage = ring.init(spec, self.frame_stack, self.num_streams, self.slots, stored_extras)
        return ReplayState(
            **storage._asdict(),
            weights=sum_tree.init(self.num_streams * self.slots),
            max_priority=jnp.float32(1),
        )

    def add(
        self,
        state: ReplayState,
        stream_ids: Array,
        chunk: Experience,
        priority: Array | None = None,
    ) -> ReplayState:
        """Appends timesteps to some streams.

        Args:
            state: The buffer's state.
            stream_ids: Distinct stream indices, [S].
            chunk: Timesteps, [T, S, ...]. Each stream must begin with a `first` timestep.
            priority: Priorities [T, S] of the items that `chunk` completes, which start `lookahead`
                timesteps earlier. The default is `state.max_priority`.

        Returns:
            The new state.

        Raises:
            UserError: If `capacity` is too small for a chunk of this length.
        """
        if priority is None or not self.prioritized:
            priority = state.max_priority
        if not self.store_extras:
            chunk = chunk._replace(extras=None)
        length = len(chunk.first)
        self._check_capacity(chunk_length=length)
        head = state.head[stream_ids]
        has_wrapped = state.wrap_count[stream_ids] > 0
        storage = ring.Ring(state.experience, state.head, state.wrap_count)
        storage = ring.append_chunk(storage, stream_ids, chunk)

        # An item is invalid once its slot, or an older timestep that it reads, is overwritten.
        invalidated = head + jnp.arange(length + self.lookback)[:, None]
        # An item is complete once `lookahead` timesteps follow it.
        completed = head + jnp.arange(length)[:, None] - self.lookahead
        is_written = (completed >= 0) | has_wrapped
        starts_item = self._starts_item(storage.experience, stream_ids, completed)
        weight = jnp.maximum(priority, MIN_PRIORITY) ** self.alpha
        completed_weight = jnp.where(is_written & starts_item, weight, 0.0)

        index = stream_ids * self.slots + jnp.concatenate([invalidated, completed]) % self.slots
        new_weight = jnp.concatenate([jnp.zeros(invalidated.shape), completed_weight])
        weights = sum_tree.set_weights(state.weights, index.ravel(), new_weight.ravel())
        return state._replace(**storage._asdict(), weights=weights)

    def reprioritize(
        self, state: ReplayState, ids: SampleIds, priority: Array | None
    ) -> ReplayState:
        """Sets the priorities of sampled items, except those overwritten since.

        Args:
            state: The buffer's state.
            ids: The ids that `sample` returned.
            priority: New priorities [B], or None if the agent computes none.

        Returns:
            The new state, which is `state` for uniform replay.
        """
        if priority is None or not self.prioritized:
            return state
        priority = jnp.maximum(priority, MIN_PRIORITY)
        is_same_generation = self._get_generation(state, ids.index) == ids.generation
        is_valid = is_same_generation & (sum_tree.get_weights(state.weights, ids.index) > 0)
        index = jnp.where(is_valid, ids.index, -1)
        batch_max_priority = jnp.max(jnp.where(is_valid, priority, 0.0))
        return state._replace(
            weights=sum_tree.set_weights(state.weights, index, priority**self.alpha),
            max_priority=jnp.maximum(state.max_priority, batch_max_priority),
        )

    def discard_slots(self, state: ReplayState, is_lost: np.ndarray) -> ReplayState:
        """Stops sampling every item that reads a slot whose content is lost.

        Args:
            state: The buffer's state. Each of its streams must continue with a `first` timestep.
            is_lost: Whether each slot is lost in all streams, [slots].

        Returns:
            The new state.
        """
        reads_lost_slot = ring.dilate_slots(is_lost, before=self.lookahead, after=self.lookback)
        index = np.flatnonzero(np.tile(reads_lost_slot, self.num_streams))
        weights = sum_tree.set_weights(state.weights, index, jnp.zeros(len(index)))
        # Incomplete items have no weight yet. None gets one if a `first` timestep follows it.
        age = (state.head[:, None] - 1 - jnp.arange(self.slots)) % self.slots
        storage = ring.Ring(state.experience, state.head, state.wrap_count)
        storage = ring.cut_episodes(storage, is_lost | (age < self.lookahead - 1))
        return state._replace(**storage._asdict(), weights=weights)

    def get_schedule_values(self, steps: Scalar) -> Metrics:
        """Returns `beta` after `steps` agent steps, if replay is prioritised."""
        return {"beta": evaluate_schedule(self.beta, steps)} if self.prioritized else {}

    def _sample_ids(
        self, state: ReplayState, key: jax.Array, steps: Scalar
    ) -> tuple[SampleIds, jax.Array]:
        """Draws one item from each of B equal strata of the total weight, with its importance."""
        strata = jnp.arange(self.batch_size) + jax.random.uniform(key, (self.batch_size,))
        index = sum_tree.find_indices(state.weights, strata / self.batch_size)
        weight = sum_tree.get_weights(state.weights, index)
        importance = (weight.min() / weight) ** evaluate_schedule(self.beta, steps)
        ids = SampleIds(index=index, generation=self._get_generation(state, index))
        return ids, jnp.where(weight > 0, importance, 0.0)

    def _starts_item(self, experience: Experience, stream: Array, slot: Array) -> jax.Array:
        """An episode's final timestep starts no item, because its action had no effect."""
        return ~jnp.asarray(experience.first[stream, (slot + 1) % self.slots])

    def _get_generation(self, state: ReplayState, index: Array) -> jax.Array:
        stream, slot = jnp.divmod(index, self.slots)
        wrap_count = state.wrap_count[stream]
        return jnp.where(slot < state.head[stream], wrap_count, wrap_count - 1)

    def _count_required_slots(self, chunk_length: int) -> int:
        return self.lookback + chunk_length + self.lookahead

    def _check_capacity(self, chunk_length: int) -> None:
        min_capacity = self._count_required_slots(chunk_length) * self.num_streams
        if self.capacity < min_capacity:
            raise UserError(
                f"A replay capacity of {self.capacity:,} is too small for {self.num_streams} "
                f"environments and samples that span {self.lookback + 1 + self.lookahead} "
                f"timesteps. Set the capacity (--replay-capacity) to at least {min_capacity:,}."
            )
