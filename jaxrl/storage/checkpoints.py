"""Checkpoints: whole training states, and policy snapshots along the run.

    checkpoints/STEP/          policy/, learner/, progress.json, and any driver/
    checkpoints/replay/CHUNK/  a built-in buffer's experience, shared between checkpoints
    checkpoints/blocks/BLOCK   the large arrays of any other buffer, also shared
    checkpoints/policies/STEP/ the policy at each evaluation

A directory gets its name only when it is complete and has its checksums.
"""

import contextlib
import shutil
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

import jax

from jaxrl.errors import UserError
from jaxrl.storage import migrations, replay_chunks
from jaxrl.storage.array_blocks import BlockIndex, BlockStore, is_large_array
from jaxrl.storage.arrays import (
    NamedArrays,
    flatten_by_name,
    load_arrays,
    load_tree,
    save_arrays,
    save_tree,
    unflatten_by_name,
)
from jaxrl.storage.files import (
    CorruptFileError,
    commit_atomically,
    read_json,
    verify_checksums,
    write_checksums,
    write_json,
)
from jaxrl.storage.replay_chunks import BufferLoss, LossHandler
from jaxrl.types import Tree

KEPT_CHECKPOINTS = 2  # the older is the fallback if the newer becomes corrupt
_POLICY_PREFIX = "agent.policy"


class TrainingState(NamedTuple):
    """The arrays of a checkpoint.

    Attributes:
        agent: The agent's state, any pytree with a `policy` attribute.
        buffer: The buffer's state, any pytree.
        key: The learner's random key.
        driver: The driver's state, or None if it has none that can be saved.
        is_append_only: False if the buffer may change timesteps that a ring has stored.
    """

    agent: Tree
    buffer: Tree
    key: jax.Array
    driver: Tree = None
    is_append_only: bool = True


class CheckpointStore:
    """The checkpoints and policy snapshots of one run directory."""

    def __init__(self, run_dir: Path) -> None:
        self.directory = run_dir / "checkpoints"
        self._chunk_directory = self.directory / "replay"
        self._blocks = BlockStore(self.directory / "blocks")
        self._policy_directory = self.directory / "policies"

    def list_steps(self) -> list[int]:
        """Return the steps of the checkpoints, ascending."""
        return _list_steps(self.directory)

    def list_policy_steps(self) -> list[int]:
        """Return the steps that have a checkpoint or a policy snapshot, ascending."""
        return sorted({*self.list_steps(), *_list_steps(self._policy_directory)})

    def save(self, step: int, state: TrainingState, progress: dict[str, Any]) -> None:
        """Write a checkpoint with the JSON object `progress`, and prune older ones."""
        try:
            self._write_checkpoint(step, state, progress)
        finally:
            self.prune(step)  # after a failure too, which may have filled the disk

    def restore(
        self, step: int, template: TrainingState, on_loss: LossHandler = None
    ) -> tuple[TrainingState, dict[str, Any]]:
        """Load a checkpoint onto the devices of `template`, whose buffer is donated.

        Args:
            step: The checkpoint's step.
            template: A state of the expected structure and shapes.
            on_loss: If given, it receives each chunk or block of the buffer that cannot be read.
                The caller must then discard those parts of the returned state.

        Returns:
            The state, and the progress that was saved with it. The state's `driver` is None
            unless both `template` and the checkpoint have one.

        Raises:
            CorruptFileError: If any of the checkpoint's files is missing or has changed.
        """
        directory = self.directory / str(step)
        verify_checksums(directory)
        record = migrations.migrate_checkpoint_record(read_json(directory / "progress.json"))
        renames = record["array_renames"]

        block_indices = record.get("blocks", {})
        has_chunks = "chunk_slots" in record
        learner_template = _get_learner_tree(template, has_chunks, block_indices)
        arrays = migrations.rename_arrays(load_arrays(directory / "learner"), renames)
        policy = load_tree(directory / "policy", template.agent.policy)
        policy_arrays = flatten_by_name({"agent": {"policy": policy}})
        arrays |= {name: policy_arrays[name] for name in _find_policy_names(learner_template)}
        learner = unflatten_by_name(arrays, learner_template, directory / "learner")
        learner = _place_like(learner, learner_template)

        driver = None
        if record["driver_directory"] and template.driver is not None:
            driver_path = directory / record["driver_directory"]
            arrays = migrations.rename_arrays(load_arrays(driver_path), renames)
            driver = unflatten_by_name(arrays, template.driver, driver_path)
            driver = _place_like(driver, template.driver)

        buffer = learner["buffer"]
        if has_chunks:
            buffer = buffer._replace(experience=template.buffer.experience)
            slots = record["chunk_slots"]
            buffer = replay_chunks.load_chunks(self._chunk_directory, buffer, slots, on_loss)
        elif block_indices:
            arrays = _get_leaves_by_name(buffer)
            arrays |= self._load_blocks(block_indices, template.buffer, on_loss)
            leaves = [arrays.get(name) for name in _get_leaves_by_name(template.buffer)]
            buffer = jax.tree.structure(template.buffer).unflatten(leaves)
        return TrainingState(learner["agent"], buffer, learner["key"], driver), record["progress"]

    def save_policy(self, step: int, policy: Tree) -> None:
        """Write a policy snapshot, unless there is one for `step`."""
        path = self._policy_directory / str(step)
        if not path.exists():
            temporary_path = path.with_name(f"{step}.partial")
            save_tree(temporary_path, policy)
            write_checksums(temporary_path)
            commit_atomically(temporary_path, path)

    def load_policy(self, step: int, template: Tree) -> Tree:
        """Load the policy of `step` as NumPy arrays, from whichever copy of it is intact."""
        copies = [(self._policy_directory / str(step), ""), (self.directory / str(step), "policy")]
        corruption = None
        for directory, subdirectory in copies:
            if directory.exists():
                try:
                    verify_checksums(directory, subdirectory)
                    return load_tree(directory / subdirectory, template)
                except CorruptFileError as error:
                    corruption = error
        if corruption:
            raise corruption
        steps = ", ".join(map(str, self.list_policy_steps()))
        raise UserError(f"{self.directory} has no policy from step {step}. It has: {steps}.")

    def quarantine_checkpoint(self, step: int) -> None:
        """Take a corrupt checkpoint out of use. Its weights stay on disk, in STEP.damaged."""
        destination = self.directory / f"{step}.damaged"
        shutil.rmtree(destination, ignore_errors=True)
        (self.directory / str(step)).rename(destination)

    def prune(self, step: int) -> None:
        """Remove what is incomplete, too old, or from after the checkpoint at `step`."""
        for path in [*self.directory.glob("*.partial*"), *self.directory.glob("*/*.partial*")]:
            shutil.rmtree(path, ignore_errors=True)
        steps = self.list_steps()
        used_names = {
            name for kept in steps[-KEPT_CHECKPOINTS:] for name in self._list_shared_names(kept)
        }
        later_steps = [later for later in _list_steps(self._policy_directory) if later > step]
        stale_paths = [
            *(self.directory / str(old) for old in steps[:-KEPT_CHECKPOINTS]),
            *(path for path in self._chunk_directory.glob("*-*") if path.name not in used_names),
            *(self._policy_directory / str(later) for later in later_steps),
        ]
        for path in stale_paths:
            # Renamed first, so that a crash cannot leave half a directory under a valid name.
            shutil.rmtree(path.rename(path.with_name(f"{path.name}.partial")))
        self._blocks.prune(used_names)

    def _write_checkpoint(self, step: int, state: TrainingState, progress: dict[str, Any]) -> None:
        record: dict[str, Any] = {
            "format_version": migrations.FORMAT_VERSION,
            "progress": progress,
            "has_driver_state": state.driver is not None,
            "chunks": [],
        }
        has_chunks = state.is_append_only and isinstance(state.buffer, replay_chunks.RingState)
        if has_chunks:
            slots = replay_chunks.count_slots_per_chunk(state.buffer)
            record["chunks"] = replay_chunks.save_chunks(self._chunk_directory, state.buffer, slots)
            record["chunk_slots"] = slots
        else:
            record["blocks"] = {
                name: self._blocks.save_array(array)
                for name, array in _get_leaves_by_name(state.buffer).items()
                if is_large_array(array)
            }
        learner = _get_learner_tree(state, has_chunks, record.get("blocks", {}))

        temporary_path = self.directory / f"{step}.partial"
        save_tree(temporary_path / "policy", state.agent.policy)
        save_arrays(temporary_path / "learner", _get_learner_arrays(learner))
        if state.driver is not None:
            save_tree(temporary_path / "driver", state.driver)
        write_json(temporary_path / "progress.json", record)
        write_checksums(temporary_path)
        commit_atomically(temporary_path, self.directory / str(step))

    def _load_blocks(
        self, indices: dict[str, BlockIndex], template: Tree, on_loss: LossHandler
    ) -> NamedArrays:
        """Return the intact arrays of `indices`, each in place of that leaf of `template`."""
        template_arrays = _get_leaves_by_name(template)
        if unexpected_names := indices.keys() - template_arrays.keys():
            raise UserError(
                f"{self.directory} does not fit this buffer, whose state has no array "
                f"{min(unexpected_names)}."
            )
        arrays = {}
        for name, index in indices.items():
            try:
                arrays[name] = self._blocks.load_array(index, template_arrays[name], name)
            except CorruptFileError as error:
                if on_loss is None:
                    raise
                on_loss(BufferLoss(str(error)))
        return arrays

    def _list_shared_names(self, step: int) -> list[str]:
        """Return the names of a checkpoint's chunks and blocks."""
        with contextlib.suppress(CorruptFileError, AttributeError, KeyError, TypeError, ValueError):
            record = read_json(self.directory / str(step) / "progress.json")
            indices = record.get("blocks", {}).values()
            return record["chunks"] + [name for index in indices for name, _ in index["blocks"]]
        return []  # that checkpoint cannot be restored anyway


def _get_leaves_by_name(tree: Tree) -> NamedArrays:
    """Unlike `flatten_by_name`, this leaves random keys as they are."""
    return dict(zip(flatten_by_name(tree), jax.tree.leaves(tree), strict=True))


def _get_learner_tree(state: TrainingState, has_chunks: bool, block_names: Collection[str]) -> Tree:
    """Return all of a state but its driver and the arrays that chunks or blocks hold."""
    arrays = _get_leaves_by_name(state.buffer)
    leaves = [None if name in block_names else array for name, array in arrays.items()]
    buffer = jax.tree.structure(state.buffer).unflatten(leaves)
    if has_chunks and isinstance(buffer, replay_chunks.RingState):
        buffer = buffer._replace(experience=None)
    return {"agent": state.agent, "buffer": buffer, "key": state.key}


def _get_learner_arrays(tree: Tree) -> NamedArrays:
    """Return the arrays of learner/. The policy's are left out, because policy/ has them."""
    policy_names = _find_policy_names(tree)
    return {name: x for name, x in flatten_by_name(tree).items() if name not in policy_names}


def _find_policy_names(learner_tree: Tree) -> set[str]:
    """There are none if `policy` is a property, and not a field, of the agent's state."""
    names = flatten_by_name(learner_tree)
    return {name for name in names if f"{name}.".startswith(f"{_POLICY_PREFIX}.")}


def _place_like(tree: Tree, template: Tree) -> Tree:
    shardings = jax.tree.map(lambda array: array.sharding, template)
    return jax.device_put(tree, shardings, may_alias=False)


def _list_steps(directory: Path) -> list[int]:
    return sorted(int(path.name) for path in directory.glob("*") if path.name.isdecimal())
