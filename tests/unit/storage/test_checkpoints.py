from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct
from helpers import assert_trees_equal
from learners import start_host_driver

from jaxrl import DQN, EnvSpec, Replay, UserError, make_env
from jaxrl.runner.devices import make_placement
from jaxrl.runner.learner import Learner
from jaxrl.runner.progress import Progress
from jaxrl.storage import array_blocks, replay_chunks
from jaxrl.storage.checkpoints import CheckpointStore, TrainingState
from jaxrl.storage.files import CorruptFileError

AGENT = DQN(nn.Dense(2), normalize_observations=True, target_period=50.0)
REPLAY = Replay(400, 4, batch_size=8, n_step=3, frame_stack=2, prioritized=True)
SPEC = EnvSpec(jax.ShapeDtypeStruct((4,), np.float32), 2, frame_stack=2)
STORE = CheckpointStore(Path())


@pytest.fixture(autouse=True)
def _use_small_chunks(monkeypatch):
    monkeypatch.setattr(replay_chunks, "CHUNK_BYTES", 1500)
    monkeypatch.setattr(array_blocks, "BLOCK_BYTES", 400)


def make_learner(seed=0, device=0, replay_device=0, agent=AGENT, spec=SPEC):
    placements = [make_placement(x) for x in (jax.devices()[0], jax.devices("cpu")[1])]
    key = jax.random.key(seed)
    return Learner(agent, REPLAY, spec, key, placements[device], placements[replay_device])


def advance_learner(learner, progress, timestep_count):
    env = make_env("CartPole-v1", 4, seed=progress.steps, frame_stack=2)
    driver = start_host_driver(learner, env, progress, warmup_steps=40)
    for _ in range(timestep_count):
        driver.advance(1)
    return learner


def get_state(learner):
    return TrainingState(learner.state.agent, learner.state.buffer, learner.state.key)


def restore_learner(step, learner):
    state, progress = STORE.restore(step, get_state(learner))
    learner.state = learner.state._replace(agent=state.agent, buffer=state.buffer, key=state.key)
    return progress


def get_arrays(learner):
    state = learner.state
    return jax.tree.map(np.array, (state.agent, state.buffer, jax.random.key_data(state.key)))


def test_restored_learner_continues_bit_for_bit():
    progress = Progress()
    original = advance_learner(make_learner(), progress, 130)
    STORE.save(progress.steps, get_state(original), {"note": 1})
    restored = make_learner(seed=9)
    assert restore_learner(progress.steps, restored) == {"note": 1}
    assert_trees_equal(get_arrays(restored), get_arrays(original))
    for learner in (original, restored):
        advance_learner(learner, replace(progress), 30)
    assert_trees_equal(get_arrays(restored), get_arrays(original))
    assert restored.state.buffer.experience.first[:, 30].all()  # the open episodes were truncated
    assert_trees_equal(restored.state.buffer.experience.discount[:, 30], np.ones(4))


def test_replayed_stacks_across_a_resume_are_those_that_the_actor_saw():
    progress = Progress()
    seen_stacks = set()
    for is_resume in (False, True):
        learner = make_learner()
        if is_resume:
            restore_learner(progress.steps, learner)
        env = make_env("CartPole-v1", 4, seed=progress.steps, frame_stack=2)
        driver = start_host_driver(learner, env, progress, warmup_steps=40)
        [group] = driver._loop._groups
        timesteps = [group.timestep]
        for _ in range(10):
            driver.advance(1)
            [group] = driver._loop._groups
            timesteps.append(group.timestep)
        for previous, timestep in zip([timesteps[0], *timesteps], timesteps, strict=False):
            older = np.where(timestep.first[:, None], timestep.observation, previous.observation)
            seen_stacks |= {stack.tobytes() for stack in np.hstack([older, timestep.observation])}
        STORE.save(progress.steps, get_state(learner), {})
    batch, _ = REPLAY.replace(batch_size=500).sample(learner.state.buffer, jax.random.key(0), 1.0)
    sampled = {x.tobytes() for x in np.concatenate([batch.observation, batch.next_observation])}
    assert len(sampled) > 70
    assert sampled <= seen_stacks


def test_only_changed_chunks_are_written_and_unused_ones_are_removed():
    progress = Progress()
    learner = make_learner()
    chunks = []
    for timestep_count in (100, 5, 5):
        advance_learner(learner, progress, timestep_count)
        STORE.save(progress.steps, get_state(learner), {})
        paths = Path("checkpoints/replay").iterdir()
        chunks.append({(path.name, path.stat().st_mtime_ns) for path in paths})
    assert len(chunks[0]) == 9
    assert [len(chunks[1] - chunks[0]), len(chunks[2] - chunks[1]), len(chunks[2])] == [1, 1, 10]
    assert len(STORE.list_steps()) == 2


def test_replay_on_another_device_learns_the_same_and_its_checkpoint_moves():
    colocated = advance_learner(make_learner(), Progress(), 40)
    separate = advance_learner(make_learner(device=1, replay_device=0), Progress(), 40)
    state = separate.state
    assert state.buffer.experience.frame.devices() != state.agent.updates.devices()
    assert state.agent.updates > 20
    assert_close = partial(np.testing.assert_allclose, atol=1e-5)
    jax.tree.map(assert_close, get_arrays(separate), get_arrays(colocated))
    STORE.save(1, get_state(separate), {})
    restore_learner(1, colocated)
    assert_trees_equal(get_arrays(colocated), get_arrays(separate))


def test_other_shapes_are_refused_by_name():
    STORE.save(1, get_state(make_learner()), {})
    wider = make_learner(agent=AGENT.replace(network=nn.Dense(3)), spec=EnvSpec(SPEC.frame, 3, 2))
    with pytest.raises(UserError, match=r"bias is \(2,\) there and \(3,\) here"):
        restore_learner(1, wider)


@struct.dataclass
class CustomState:
    policy: Any
    counter: jax.Array


def make_custom_state(value):
    agent = CustomState({"weights": jnp.full(3, value)}, jnp.int32(value))
    return TrainingState(agent, {"data": jnp.full((2, 2), value)}, jax.random.key(int(value)))


def test_any_pytree_is_restored():
    STORE.save(1, make_custom_state(7.0), {})
    restored, _ = STORE.restore(1, make_custom_state(0.0))
    expected = make_custom_state(7.0)
    assert_trees_equal((restored.agent, restored.buffer), (expected.agent, expected.buffer))
    assert restored.key == expected.key


def make_large_state(data, device=0):
    """The buffer has one large array, whose 100 slices of 40 bytes fill 10 blocks."""
    buffer = CustomState({"data": data, "key": jax.random.key(int(data.sum()))}, jnp.int32(3))
    return make_custom_state(1.0)._replace(
        buffer=jax.device_put(buffer, jax.devices("cpu")[device])
    )


def list_blocks():
    return {(path.name, path.stat().st_mtime_ns) for path in Path("checkpoints/blocks").iterdir()}


def test_own_buffer_is_saved_incrementally_and_restored_onto_another_device():
    store = CheckpointStore(Path())
    data = np.arange(1000, dtype=np.int32).reshape(2, 50, 10)
    blocks = []
    for step in (1, 2, 3):
        data[1, 25, 0] = -step
        store.save(step, make_large_state(data), {})
        blocks.append(list_blocks())
    assert [len(blocks[0]), len(blocks[1] - blocks[0]), len(blocks[2])] == [10, 1, 11]

    restored, _ = store.restore(3, make_large_state(np.zeros_like(data), device=1))
    np.testing.assert_array_equal(restored.buffer.policy["data"], data)
    assert jax.random.key_data(restored.buffer.policy["key"])[-1] == data.sum()
    assert restored.buffer.counter == 3
    assert all(x.devices() == {jax.devices("cpu")[1]} for x in jax.tree.leaves(restored.buffer))
    with pytest.raises(UserError, match=r"is int32\[2, 50, 10\] there and int32\[2, 50, 9\] here"):
        store.restore(3, make_large_state(data[..., 1:]))


def test_corrupt_block_is_detected_and_replaced_by_the_next_process():
    data = np.arange(1000, dtype=np.int32)
    CheckpointStore(Path()).save(1, make_large_state(data), {})
    first_path, second_path, *_ = Path("checkpoints/blocks").iterdir()
    first_path.write_bytes(second_path.read_bytes())
    with pytest.raises(CorruptFileError, match=first_path.name):
        STORE.restore(1, make_large_state(np.zeros_like(data)))
    CheckpointStore(Path()).save(2, make_large_state(data), {})
    restored, _ = STORE.restore(2, make_large_state(np.zeros_like(data)))
    np.testing.assert_array_equal(restored.buffer.policy["data"], data)


def test_timesteps_that_a_subclass_relabels_in_place_are_saved():
    class RelabelingReplay(Replay):
        def add(self, state, stream_ids, chunk, priority=None):
            raise NotImplementedError

    assert replay_chunks.is_append_only(REPLAY)
    is_append_only = replay_chunks.is_append_only(RelabelingReplay(400))
    store = CheckpointStore(Path())
    state = get_state(make_learner())._replace(is_append_only=is_append_only)
    for step in (1, 2):
        experience = state.buffer.experience._replace(reward=jnp.full((4, 100), float(step)))
        buffer = state.buffer._replace(experience=experience, head=jnp.full(4, 50))
        store.save(step, state._replace(buffer=buffer), {})
    restored, _ = store.restore(2, get_state(make_learner()))
    assert_trees_equal(restored.buffer, buffer)


def test_flipped_bit_in_any_file_is_detected():
    STORE.save(1, make_custom_state(7.0), {})
    paths = [path for path in STORE.directory.rglob("*") if path.is_file() and path.stat().st_size]
    assert len(paths) > 10
    for path in paths:
        content = path.read_bytes()
        corrupt = bytearray(content)
        corrupt[len(content) // 2] ^= 1
        path.write_bytes(corrupt)
        with pytest.raises(CorruptFileError):
            STORE.restore(1, make_custom_state(0.0))
        path.write_bytes(content)
