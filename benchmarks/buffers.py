"""The cost of sampling sequences, and of checkpointing a user's buffer, at two sizes."""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import jax
import numpy as np
from harness import Harness
from results import Result
from timing import measure_call_rate

import jaxrl
from jaxrl.storage.array_blocks import BlockStore

NUM_ENVS = 32
FRAME_SHAPE = (42, 42, 1)
SPEC = jaxrl.EnvSpec(jax.ShapeDtypeStruct(FRAME_SHAPE, np.uint8), 6, frame_stack=4)
EXTRAS = {"memory": jax.ShapeDtypeStruct((128,), np.float32)}


def measure_buffers(harness: Harness) -> Iterator[Result]:
    """Times each replay and the block store with few and with many Pong-sized frames."""
    for capacity in (4_000,) if harness.smoke else (4_000, 400_000):
        labels: dict[str, object] = {"frames": capacity}
        for name, replay in _build_replays(capacity).items():
            yield Result(labels, {f"{name} (ms)": round(1e3 * _time_replay_step(replay), 2)})
        seconds = _time_block_store(capacity, harness.make_directory("blocks"))
        yield Result(labels, {f"{name} (s)": round(value, 2) for name, value in seconds.items()})


def _build_replays(capacity: int) -> dict[str, jaxrl.Replay | jaxrl.SequenceReplay]:
    """Each batch has 256 observations."""
    replay = jaxrl.Replay(capacity, NUM_ENVS, 128, frame_stack=4, prioritized=True)
    return {
        "transitions": replay,
        "future steps": replay.replace(batch_size=32, future_steps=5),
        "sequences": jaxrl.SequenceReplay(
            capacity, NUM_ENVS, 16, frame_stack=4, prioritized=True, length=11, burn_in=5, period=5
        ),
    }


def _time_replay_step(replay: jaxrl.Replay | jaxrl.SequenceReplay) -> float:
    """Returns the seconds to add a timestep to each stream, sample and reprioritize."""
    shape = (1, NUM_ENVS)
    chunk = jaxrl.Experience(
        frame=np.ones(shape + FRAME_SHAPE, np.uint8),
        reward=np.ones(shape, np.float32),
        discount=np.ones(shape, np.float32),
        first=np.zeros(shape, bool),
        action=np.ones(shape, np.int32),
        extras={"memory": np.ones(shape + EXTRAS["memory"].shape, np.float32)},
    )

    def add_chunk(_: int, state: jaxrl.ReplayState) -> jaxrl.ReplayState:
        return replay.add(state, np.arange(NUM_ENVS), chunk)

    @partial(jax.jit, donate_argnums=0)
    def advance_state(state: jaxrl.ReplayState) -> tuple[jaxrl.ReplayState, object]:
        state = add_chunk(0, state)
        batch, ids = replay.sample(state, jax.random.key(state.head[0]), 0.99)
        return replay.reprioritize(state, ids, batch.weight), batch

    def run_step() -> None:
        nonlocal state
        state, _ = jax.block_until_ready(advance_state(state))

    state = jax.jit(
        lambda: jax.lax.fori_loop(0, replay.slots, add_chunk, replay.init(SPEC, EXTRAS))
    )()
    return 1 / measure_call_rate(run_step, duration=0.3)


def _time_block_store(capacity: int, directory: Path) -> dict[str, float]:
    """The frames differ from each other and compress well, as Atari's do."""
    frames = np.zeros((capacity, *FRAME_SHAPE), np.uint8)
    frames[:, 0] = np.random.default_rng(0).integers(256, size=frames[:, 0].shape, dtype=np.uint8)
    array = jax.device_put(frames, may_alias=False)
    store = BlockStore(directory)
    seconds = {}
    for name in ("first save", "unchanged save"):
        start_time = time.perf_counter()
        index = store.save_array(array)
        seconds[name] = time.perf_counter() - start_time
    start_time = time.perf_counter()
    store.load_array(index, array, "frames")
    return seconds | {"restore": time.perf_counter() - start_time}
