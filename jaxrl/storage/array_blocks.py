"""Large arrays on disk, in compressed blocks that checkpoints share.

A block's name is the SHA-256 of its content. An unchanged block is therefore written only once,
whatever the array means, and its name is also its checksum.
"""

import hashlib
import math
import zlib
from functools import partial
from pathlib import Path
from typing import TypedDict

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.errors import UserError
from jaxrl.storage.files import CorruptFileError, write_atomically

BLOCK_BYTES = 4 * 2**20


class BlockIndex(TypedDict):
    """How one array is stored.

    Attributes:
        type: Its dtype and shape, such as `uint8[32, 1000]`.
        split_axis: A block is a range of indices of the axes up to this one, flattened.
        blocks: The name of each block, and the length of its range.
    """

    type: str
    split_axis: int
    blocks: list[tuple[str, int]]


class BlockStore:
    """The blocks in one directory."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._intact_names: set[str] = set()

    def save_array(self, array: jax.Array) -> BlockIndex:
        """Write the blocks of `array` that the directory lacks, or has only corrupt copies of."""
        self._directory.mkdir(parents=True, exist_ok=True)
        slice_bytes = [
            math.prod(array.shape[axis + 1 :]) * array.itemsize for axis in range(array.ndim)
        ]
        split_axis = next(axis for axis, size in enumerate(slice_bytes) if size <= BLOCK_BYTES)
        total_length = math.prod(array.shape[: split_axis + 1])
        block_length = BLOCK_BYTES // slice_bytes[split_axis]
        blocks = []
        for start in range(0, total_length, block_length):
            length = min(block_length, total_length - start)
            content = np.asarray(_read_block(array, start, split_axis, length)).tobytes()
            blocks.append((self._save_block(content), length))
        return BlockIndex(type=_format_type(array), split_axis=split_axis, blocks=blocks)

    def load_array(self, index: BlockIndex, template: jax.Array, name: str) -> jax.Array:
        """Overwrite `template`, which is donated, so that the array is never held twice.

        Args:
            index: What `save_array` returned.
            template: An array of the expected type, on the devices that the result is to be on.
            name: The array's name, for the error if `template` has another type.

        Raises:
            CorruptFileError: If a block is missing or has changed.
        """
        if index["type"] != _format_type(template):
            raise UserError(
                f"{self._directory} does not fit this buffer and environment: "
                f"{name} is {index['type']} there and {_format_type(template)} here."
            )
        array = template
        split_axis = index["split_axis"]
        start = 0
        for block_name, length in index["blocks"]:
            block = np.frombuffer(self._load_block(block_name), array.dtype)
            block = block.reshape(length, *array.shape[split_axis + 1 :])
            array = jax.block_until_ready(_write_block(array, block, start))
            start += length
        return array

    def prune(self, used_names: set[str]) -> None:
        """Remove every other block, and any incomplete one."""
        for path in self._directory.glob("*"):
            if path.name not in used_names:
                path.unlink()
        self._intact_names &= used_names

    def _save_block(self, content: bytes) -> str:
        name = hashlib.sha256(content).hexdigest()
        if name not in self._intact_names:
            try:
                self._load_block(name)
            except CorruptFileError:
                write_atomically(self._directory / name, zlib.compress(content, level=1))
            self._intact_names.add(name)
        return name

    def _load_block(self, name: str) -> bytes:
        path = self._directory / name
        try:
            content = zlib.decompress(path.read_bytes())
        except (FileNotFoundError, zlib.error) as error:
            raise CorruptFileError(f"Cannot read {path}: {error}.") from error
        if hashlib.sha256(content).hexdigest() != name:
            raise CorruptFileError(f"{path} is corrupt: it does not match its checksum.")
        return content


def is_large_array(array: jax.Array) -> bool:
    """Return whether an array is worth storing in blocks. Random keys never are."""
    is_key = jnp.issubdtype(array.dtype, jax.dtypes.prng_key)
    return not is_key and array.nbytes > BLOCK_BYTES


def _format_type(array: jax.Array) -> str:
    return f"{array.dtype}{list(array.shape)}"


@partial(jax.jit, static_argnames=("split_axis", "length"))
def _read_block(array: jax.Array, start: int, split_axis: int, length: int) -> jax.Array:
    slices = array.reshape(-1, *array.shape[split_axis + 1 :])
    return jax.lax.dynamic_slice_in_dim(slices, start, length)


@partial(jax.jit, donate_argnames="array")
def _write_block(array: jax.Array, block: jax.Array, start: int) -> jax.Array:
    slices = array.reshape(-1, *block.shape[1:])
    return jax.lax.dynamic_update_slice_in_dim(slices, block, start, axis=0).reshape(array.shape)
