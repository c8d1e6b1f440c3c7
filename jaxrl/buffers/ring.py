"""The storage of every buffer: a ring of slots for each stream, which holds each frame once."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.errors import UserError
from jaxrl.ops import frame_stacking
from jaxrl.ops.trees import index_tree
from jaxrl.types import Array, EnvSpec, Experience, Sequences, Tree


class Ring(NamedTuple):
    """A circular buffer of timesteps for each stream.

    Attributes:
        experience: The stored timesteps, [streams, slots, ...].
        head: The slot that each stream writes next, [streams].
        wrap_count: Number of times that each stream's head has returned to slot 0, [streams].
    """

    experience: Experience
    head: jax.Array
    wrap_count: jax.Array


def init(
    spec: EnvSpec, frame_stack: int, num_streams: int, slots: int, extras: Tree = None
) -> Ring:
    """Allocates a ring of zeros.

    Args:
        spec: The environment's specification.
        frame_stack: The buffer's number of stacked frames.
        num_streams: Number of streams.
        slots: Number of slots in each stream.
        extras: The shapes and dtypes of the agent's extras for one timestep of one stream.

    Returns:
        The empty ring.

    Raises:
        UserError: If `frame_stack` is not the environment's.
    """
    if spec.frame_stack != frame_stack:
        raise UserError(
            f"The buffer has frame_stack={frame_stack}, which differs from the environment's. "
            f"Construct the buffer with frame_stack={spec.frame_stack}."
        )

    experience = Experience(
        frame=allocate_slots(spec.frame, num_streams, slots),
        reward=jnp.zeros((num_streams, slots), jnp.float32),
        discount=jnp.zeros((num_streams, slots), jnp.float32),
        first=jnp.zeros((num_streams, slots), bool),
        action=allocate_slots(spec.action, num_streams, slots),
        extras=allocate_slots(extras, num_streams, slots),
    )
    return Ring(
        experience=experience,
        head=jnp.zeros(num_streams, jnp.int32),
        wrap_count=jnp.zeros(num_streams, jnp.int32),
    )


def allocate_slots(template: Tree, num_streams: int, slots: int) -> Tree:
    """Returns zeros [num_streams, slots, ...] for each shape and dtype in `template`."""
    return jax.tree.map(lambda x: jnp.zeros((num_streams, slots, *x.shape), x.dtype), template)


def append_chunk(ring: Ring, stream_ids: Array, chunk: Experience) -> Ring:
    """Appends timesteps to some streams, overwriting their oldest.

    Args:
        ring: The ring.
        stream_ids: Distinct stream indices, [S].
        chunk: Timesteps, [T, S, ...].

    Returns:
        The new ring.
    """
    length = len(chunk.first)
    slots = ring.experience.first.shape[1]
    head = ring.head[stream_ids]
    slot = (head + jnp.arange(length)[:, None]) % slots
    experience = jax.tree.map(
        lambda stored, new: stored.at[stream_ids, slot].set(new), ring.experience, chunk
    )
    new_wraps, new_head = jnp.divmod(head + length, slots)
    return Ring(
        experience=experience,
        head=ring.head.at[stream_ids].set(new_head),
        wrap_count=ring.wrap_count.at[stream_ids].add(new_wraps),
    )


def dilate_slots(is_selected: np.ndarray, before: int, after: int) -> np.ndarray:
    """Extends each range of selected slots [slots] in both directions, around the ring."""
    shifted = (np.roll(is_selected, shift) for shift in range(-before, after + 1))
    return functools.reduce(np.logical_or, shifted)


def cut_episodes(ring: Ring, is_cut: Array) -> Ring:
    """Marks timesteps as `first`, so that no transition leads into them.

    Args:
        ring: The ring.
        is_cut: The slots to mark, [streams, slots] or [slots].

    Returns:
        The new ring. Its `wrap_count` is increased, which tells checkpoints and sample ids that
        stored timesteps have changed. Slots that were never written are therefore marked too.
    """
    slot = jnp.arange(ring.experience.first.shape[1])
    is_unwritten = (ring.wrap_count[:, None] == 0) & (slot >= ring.head[:, None])
    first = ring.experience.first | is_cut | is_unwritten
    return Ring(ring.experience._replace(first=first), ring.head, ring.wrap_count + 1)


def gather_observations(
    experience: Experience, frame_stack: int, stream: Array, slot: Array
) -> Tree:
    """Rebuilds stacked observations. As in acting, an episode's first frame pads the stack.

    Args:
        experience: A ring's timesteps, [streams, slots, ...].
        frame_stack: Number of frames in an observation.
        stream: The stream of each observation, which is broadcast to the shape of `slot`.
        slot: The slot of each observation's newest frame, of any shape. It may exceed the number
            of slots.

    Returns:
        Observations, [*slot.shape, ...].
    """
    slots = experience.first.shape[1]
    batch_shape = slot.shape
    stream = jnp.broadcast_to(stream, batch_shape).reshape(-1, 1)
    slot = slot.reshape(-1, 1)
    if frame_stack > 1:
        age = jnp.arange(frame_stack)
        first = experience.first[stream, (slot - age) % slots]
        episode_age = jnp.min(jnp.where(first, age, frame_stack), axis=-1, keepdims=True)
        slot = slot - jnp.minimum(age[::-1], episode_age)
    history = jax.tree.map(lambda frames: frames[stream, slot % slots], experience.frame)
    observations = frame_stacking.stack_frames(history)
    return jax.tree.map(lambda x: x.reshape(*batch_shape, *x.shape[1:]), observations)


def gather_sequences(
    experience: Experience, frame_stack: int, stream: Array, slot: Array, before: int, after: int
) -> Sequences:
    """Reads the timesteps around some slots, padded where they are outside the slot's episode.

    Args:
        experience: A ring's timesteps, [streams, slots, ...].
        frame_stack: Number of frames in an observation.
        stream: The stream of each sequence, [B].
        slot: The slot of each sequence's timestep `before`, [B]. The write head must not be among
            the timesteps that the sequence reads.
        before: Number of timesteps before `slot`.
        after: Number of timesteps after `slot`.

    Returns:
        Sequences [B, before + 1 + after, ...] with weights of 1.
    """
    slots = experience.first.shape[1]
    stream = stream[:, None]
    slot = slot[:, None]
    offset = jnp.arange(-before, after + 1)
    first = experience.first[stream, (slot + offset) % slots]
    min_offset = jnp.where(first & (offset <= 0), offset, -before).max(axis=1, keepdims=True)
    max_offset = jnp.where(first & (offset > 0), offset - 1, after).min(axis=1, keepdims=True)
    valid_offset = jnp.clip(offset, min_offset, max_offset)
    is_valid = valid_offset == offset
    valid_slot = (slot + valid_offset) % slots
    return Sequences(
        observation=gather_observations(experience, frame_stack, stream, valid_slot),
        reward=jnp.where(is_valid, experience.reward[stream, valid_slot], 0.0),
        discount=jnp.where(is_valid, experience.discount[stream, valid_slot], 0.0),
        first=is_valid & first,
        action=experience.action[stream, valid_slot],
        is_valid=is_valid,
        weight=jnp.ones(len(slot)),
        extras=index_tree(experience.extras, (stream, valid_slot)),
    )
