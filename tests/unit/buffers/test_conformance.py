"""The behaviour that the runner relies on in every buffer."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from helpers import SCALAR_SPEC, assert_trees_equal

from jaxrl import Experience, Replay, Rollout, UserError
from jaxrl.buffers.sequence_replay import SequenceReplay
from jaxrl.protocols import Buffer

NUM_STREAMS = 2
SPEC = replace(SCALAR_SPEC, frame_stack=2)
EXTRAS = {"value": jax.ShapeDtypeStruct((), np.float32)}
BUFFERS = {
    "uniform_replay": Replay(10, NUM_STREAMS, frame_stack=2),
    "prioritized_replay": Replay(10, NUM_STREAMS, frame_stack=2, prioritized=True),
    "replay_with_futures": Replay(
        10, NUM_STREAMS, frame_stack=2, future_steps=1, store_extras=True
    ),
    "sequence_replay": SequenceReplay(10, NUM_STREAMS, frame_stack=2, length=2, store_extras=True),
    "rollout": Rollout(3, NUM_STREAMS, frame_stack=2),
}

pytestmark = pytest.mark.parametrize("buffer", BUFFERS.values(), ids=BUFFERS)


def make_chunk(start, length, stream_ids):
    """Returns timesteps whose frame, reward, action and extra are `100 * stream + time`."""
    time = np.arange(start, start + length)[:, None]
    label = np.float32(100 * stream_ids + time)
    return Experience(
        frame=label[..., None],
        reward=label,
        discount=np.ones_like(label),
        first=np.broadcast_to(time == 0, label.shape),
        action=np.int32(label),
        extras={"value": label},
    )


@jax.jit
def add_chunk(buffer, state, stream_ids, chunk):
    return buffer.add(state, stream_ids, chunk)


def sample(buffer, state):
    return jax.device_get(jax.jit(type(buffer).sample)(buffer, state, jax.random.key(0), 0.9))


def fill_buffer(buffer):
    """Adds six timesteps to each stream, which wraps its five slots."""
    state = buffer.init(SPEC, EXTRAS)
    stream_ids = np.arange(NUM_STREAMS)
    for start in (0, 3):
        state = add_chunk(buffer, state, stream_ids, make_chunk(start, 3, stream_ids))
    return state


def test_buffer_has_every_protocol_member(buffer):
    members = [name for name in dir(Buffer) if not name.startswith("_")]
    assert [name for name in members if not hasattr(buffer, name)] == []
    assert all(np.ndim(value) == 0 for value in buffer.get_schedule_values(0.0).values())


def test_add_advances_only_the_given_streams(buffer):
    stream_ids = np.array([1])
    state = add_chunk(buffer, fill_buffer(buffer), stream_ids, make_chunk(6, 2, stream_ids))
    assert state.experience.first.size == buffer.capacity
    assert state.head.tolist() == [1, 3]
    assert state.wrap_count.tolist() == [1, 1]
    assert state.experience.reward.tolist() == [[5, 1, 2, 3, 4], [105, 106, 107, 103, 104]]


def test_state_keeps_its_types_through_add_sample_and_reprioritize(buffer):
    def run_iteration(state):
        stream_ids = np.arange(NUM_STREAMS)
        state = buffer.add(state, stream_ids, make_chunk(0, 3, stream_ids))
        batch, ids = buffer.sample(state, jax.random.key(0), 0.9, 0.0)
        return buffer.reprioritize(state, ids, batch.reward)

    state = jax.eval_shape(lambda: buffer.init(SPEC, EXTRAS))
    assert jax.eval_shape(run_iteration, state) == state


def test_sampled_observations_are_stacked_and_aligned_with_actions(buffer):
    state = fill_buffer(buffer)
    if isinstance(buffer, Rollout):
        stream_ids = np.arange(NUM_STREAMS)
        state = buffer.write_bootstrap_step(state, stream_ids, make_chunk(6, 1, stream_ids))
    batch, _ = jax.jit(buffer.sample)(state, jax.random.key(0), 0.9)
    action = np.asarray(batch.action)
    np.testing.assert_array_equal(batch.observation, np.stack([action - 1, action], axis=-1))
    assert set((action // 100).flat) == set(range(NUM_STREAMS))


def test_experience_can_be_replaced_as_in_a_restore(buffer):
    state = fill_buffer(buffer)
    restored = state._replace(experience=None)._replace(experience=jax.device_get(state.experience))
    assert_trees_equal(restored, state)


@pytest.mark.parametrize("lost_slot", range(5))
def test_no_batch_reads_a_discarded_slot(buffer, lost_slot):
    state = fill_buffer(buffer)
    frame = state.experience.frame.at[:, lost_slot].set(np.nan)
    state = state._replace(experience=state.experience._replace(frame=frame))
    state = buffer.discard_slots(state, np.arange(5) == lost_slot)
    stream_ids = np.arange(NUM_STREAMS)
    chunk = make_chunk(0, 1, stream_ids)  # a new episode, as after a resume
    if isinstance(buffer, Rollout):
        batch, _ = sample(buffer, buffer.write_bootstrap_step(state, stream_ids, chunk))
        has_effect = ~batch.first[1:]
        observations = [batch.observation[:-1][has_effect], batch.observation[1:][has_effect]]
    else:
        batch, _ = sample(buffer, add_chunk(buffer, state, stream_ids, chunk))
        observations = [leaf[batch.weight > 0] for leaf in jax.tree.leaves(batch)]
    assert all(np.isfinite(array).all() for array in observations)


def test_frame_stack_mismatch_raises_user_error(buffer):
    with pytest.raises(UserError, match="with frame_stack=1"):
        buffer.init(SCALAR_SPEC, EXTRAS)
