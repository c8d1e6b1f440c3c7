"""Fitting a buffer into the memory of a device or of the host."""

import math
from pathlib import Path
from typing import Literal

import jax
import psutil

from jaxrl.config.fields import MAX_INT32
from jaxrl.errors import UserError
from jaxrl.protocols import Buffer
from jaxrl.runner.devices import find_devices
from jaxrl.runner.learn import init_buffer
from jaxrl.types import EnvSpec, Tree

# The fractions of free memory that buffers may take. The rest is for networks and checkpoints.
HOST_FRACTION = 0.85
ACCELERATOR_FRACTION = 0.6


def select_replay_devices(
    buffer: Buffer,
    spec: EnvSpec,
    extras: Tree,
    devices: list[jax.Device],
    choice: Literal["auto", "host", "device"],
) -> list[jax.Device]:
    """Return the learner's `devices` if a replay fits there, otherwise the host's, if it fits.

    `choice` is `--replay-device`. The error for a replay that is too large names one that fits.
    """
    if buffer.capacity > MAX_INT32:  # timesteps are indexed in int32
        raise UserError(
            f"--replay-capacity must be at most {MAX_INT32:,}, not {buffer.capacity:,}."
        )
    required_bytes = compute_buffer_bytes(buffer, spec, extras)
    locations = ["device", "host"] if choice == "auto" else [choice]
    for location in locations:
        candidates = find_devices("cpu") if location == "host" else devices
        available_bytes = get_available_bytes(candidates[0])
        if candidates[0].platform == "cpu":
            available_bytes /= len(candidates)  # CPU devices share the host's memory
        if required_bytes <= available_bytes:
            return candidates
    fitting_capacity = int(0.98 * buffer.capacity * available_bytes / required_bytes)
    raise UserError(
        f"A replay of {buffer.capacity:,} timesteps needs {required_bytes / 1e9:,.1f} GB, and "
        f"{candidates[0].platform.upper()} memory has {available_bytes / 1e9:.1f} GB available. "
        f"--replay-capacity {fitting_capacity} would fit."
    )


def check_rollout_fits(buffer: Buffer, spec: EnvSpec, device: jax.Device) -> None:
    """Raise `UserError` unless a rollout buffer and an update on all of it fit on `device`."""
    required_bytes = estimate_rollout_bytes(buffer, spec)
    available_bytes = get_available_bytes(device)
    if required_bytes > available_bytes:
        raise UserError(
            f"A rollout of {buffer.capacity:,} timesteps needs {required_bytes / 1e9:,.1f} GB, and "
            f"{available_bytes / 1e9:.1f} GB are available. Lower --rollout-length or --num-envs."
        )


def estimate_rollout_bytes(buffer: Buffer, spec: EnvSpec) -> int:
    """Return the memory for a rollout buffer and for an update on all of it."""
    frame_bytes = _count_bytes(spec.frame)
    # An update stacks the frames, and normalisation makes a float32 copy of each stack.
    update_bytes = 5 * frame_bytes * spec.frame_stack
    return buffer.capacity * (64 + frame_bytes + update_bytes)


def compute_buffer_bytes(buffer: Buffer, spec: EnvSpec, extras: Tree) -> int:
    """Return the size of a buffer's state without allocating it, given `make_dummy_extras`."""
    return _count_bytes(jax.eval_shape(lambda: init_buffer(buffer, extras, spec)))


def get_available_bytes(device: jax.Device) -> float:
    """Return the bytes that buffers may take on `device`."""
    if device.platform != "cpu":
        memory = device.memory_stats() or {"bytes_limit": 0, "bytes_in_use": 0}
        return ACCELERATOR_FRACTION * (memory["bytes_limit"] - memory["bytes_in_use"])
    used_bytes = psutil.Process().memory_info().rss
    remaining_bytes = [limit - used_bytes for limit in _read_cgroup_limits()]
    return HOST_FRACTION * min([psutil.virtual_memory().available, *remaining_bytes])


def _count_bytes(tree: Tree) -> int:
    return sum(math.prod(array.shape) * array.dtype.itemsize for array in jax.tree.leaves(tree))


def _read_cgroup_limits() -> list[int]:
    """Return the memory limits that Docker or SLURM set, which psutil does not see."""
    membership = Path("/proc/self/cgroup")
    lines = membership.read_text().splitlines() if membership.exists() else []
    groups = [Path(line.split(":", 2)[2]) for line in lines]
    patterns = ("/sys/fs/cgroup{}/memory.max", "/sys/fs/cgroup/memory{}/memory.limit_in_bytes")
    paths = [
        Path(pattern.format(level))
        for group in groups
        for level in (group, *group.parents)
        for pattern in patterns
    ]
    texts = [path.read_text().strip() for path in paths if path.exists()]
    return [int(text) for text in texts if text.isdigit()]
