"""A ring buffer's experience on disk, in compressed chunks that checkpoints share.

A chunk is a range of slots over all streams. Its name holds the number of timesteps ever written
to it, so an unchanged chunk keeps its name and is never written twice.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from jaxrl.buffers.base_replay import ReplayState
from jaxrl.buffers.ring import Ring
from jaxrl.storage.arrays import load_tree, save_tree
from jaxrl.storage.files import (
    CorruptFileError,
    commit_atomically,
    verify_checksums,
    write_checksums,
)
from jaxrl.types import Experience

CHUNK_BYTES = 32 * 2**20

RingState = Ring | ReplayState


class BufferLoss(NamedTuple):
    """A part of a buffer's state that could not be read.

    Attributes:
        cause: Which file is missing or corrupt.
        slots: The slots that are lost in every stream of a ring, or None for any other part.
    """

    cause: str
    slots: range | None = None


# Receives each loss, after which reading continues. Without one, a loss raises `CorruptFileError`.
type LossHandler = Callable[[BufferLoss], None] | None


class _Chunk(NamedTuple):
    name: str
    first_slot: int
    slot_count: int


def is_append_only(buffer: object) -> bool:
    """Return whether a buffer is known never to change a stored timestep, as chunk names assume.

    A user's own method might relabel the timesteps of a state that looks like a built-in one.
    """
    methods = (getattr(buffer, name) for name in ("add", "reprioritize"))
    return all(getattr(method, "__module__", "").startswith("jaxrl.buffers.") for method in methods)


def count_slots_per_chunk(state: RingState) -> int:
    """Return the number of slots that fill `CHUNK_BYTES`."""
    slot_count = state.experience.first.shape[1]
    total_bytes = sum(array.nbytes for array in jax.tree.leaves(state.experience))
    return int(np.clip(CHUNK_BYTES * slot_count // total_bytes, 1, slot_count))


def save_chunks(directory: Path, state: RingState, slots_per_chunk: int) -> list[str]:
    """Write the chunks that `directory` lacks, and return the names of all that `state` has."""
    chunks = _list_chunks(state, slots_per_chunk)
    for chunk in chunks:
        if not (directory / chunk.name).exists():
            temporary_path = directory / f"{chunk.name}.partial"
            experience = _read_slots(state.experience, chunk.first_slot, chunk.slot_count)
            save_tree(temporary_path, experience)
            write_checksums(temporary_path)
            commit_atomically(temporary_path, directory / chunk.name)
    return [chunk.name for chunk in chunks]


def load_chunks(
    directory: Path, state: RingState, slots_per_chunk: int, on_loss: LossHandler = None
) -> RingState:
    """Fill in the experience of a state whose write heads are restored.

    `state.experience` is donated and overwritten in place, so the buffer is never held twice.
    """
    experience = state.experience
    for chunk in _list_chunks(state, slots_per_chunk):
        template = _read_slots.eval_shape(experience, chunk.first_slot, chunk.slot_count)
        try:
            verify_checksums(directory / chunk.name)
            stored = load_tree(directory / chunk.name, template)
        except CorruptFileError as error:
            if on_loss is None:
                raise
            slots = range(chunk.first_slot, chunk.first_slot + chunk.slot_count)
            on_loss(BufferLoss(str(error), slots))
            continue
        experience = jax.block_until_ready(_write_slots(experience, stored, chunk.first_slot))
    return state._replace(experience=experience)


def _list_chunks(state: RingState, slots_per_chunk: int) -> list[_Chunk]:
    """Return the chunks that hold any experience."""
    total_slots = state.experience.first.shape[1]
    head = np.array(state.head, np.int64)
    wrap_count = np.array(state.wrap_count, np.int64)
    chunks = []
    for first_slot in range(0, total_slots, slots_per_chunk):
        slot_count = min(slots_per_chunk, total_slots - first_slot)
        write_count = np.sum(wrap_count * slot_count + np.clip(head - first_slot, 0, slot_count))
        if write_count:
            chunks.append(_Chunk(f"{first_slot}-{write_count}", first_slot, slot_count))
    return chunks


@partial(jax.jit, static_argnames="slot_count")
def _read_slots(experience: Experience, first_slot: int, slot_count: int) -> Experience:
    return jax.tree.map(
        lambda array: jax.lax.dynamic_slice_in_dim(array, first_slot, slot_count, axis=1),
        experience,
    )


@partial(jax.jit, donate_argnames="experience")
def _write_slots(experience: Experience, chunk: Experience, first_slot: int) -> Experience:
    return jax.tree.map(
        lambda array, new: jax.lax.dynamic_update_slice_in_dim(array, new, first_slot, axis=1),
        experience,
        chunk,
    )
