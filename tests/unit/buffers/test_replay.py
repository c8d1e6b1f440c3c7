from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import SCALAR_SPEC, make_experience, make_timestep

from jaxrl import EnvSpec, Linear, Replay, UserError
from jaxrl.buffers import sum_tree
from jaxrl.buffers.base_replay import SampleIds
from jaxrl.ops import frame_stacking
from jaxrl.ops.trees import index_tree
from jaxrl.runner.memory import select_replay_devices

KEY = jax.random.key(0)
STREAM_IDS = np.array([0])
IMAGE_SPEC = EnvSpec(jax.ShapeDtypeStruct((84, 84, 1), np.uint8), num_actions=2)

add = jax.jit(Replay.add, donate_argnums=1)
sample = jax.jit(Replay.sample)
reprioritize = jax.jit(Replay.reprioritize)


def add_timesteps(replay, experience, state=None):
    """Adds one timestep at a time to `state`, or to an empty buffer."""
    if state is None:
        state = replay.init(SCALAR_SPEC)
    for t in range(len(experience.first)):
        state = add(replay, state, STREAM_IDS, index_tree(experience, slice(t, t + 1)))
    return state


def sample_distinct_transitions(replay, state, gamma=1.0, steps=0.0):
    """Returns the set of sampled (observation, reward, discount, next observation) tuples."""
    batch, _ = sample(replay, state, KEY, gamma, steps)
    fields = [batch.observation[:, 0], batch.reward, batch.discount, batch.next_observation[:, 0]]
    return {tuple(transition) for transition in np.array(fields, float).T.round(5).tolist()}


def get_weights(state, count):
    return sum_tree.get_weights(state.weights, np.arange(count)).tolist()


def make_ids(*indices):
    return SampleIds(index=np.array(indices), generation=np.zeros(len(indices), int))


def test_reset_is_not_sampled_as_a_transition():
    replay = Replay(8)
    experience = make_experience([0, 1, 2, 0], discount=[1, 1, 0, 1], first=[0, 3])
    state = add_timesteps(replay, experience)
    assert sample_distinct_transitions(replay, state) == {(0, 0, 1, 1), (1, 0, 0, 2)}


@pytest.mark.parametrize(("final_discount", "expected_target"), [(1, 11), (0, 2)])
def test_only_truncation_bootstraps_from_final_observation(final_discount, expected_target):
    replay = Replay(8)
    experience = make_experience(  # each observation equals its value
        [0, 10, 100], reward=[0, 2, 0], discount=[1, final_discount, 1], first=[0, 2]
    )
    state = add_timesteps(replay, experience)
    [(_, reward, discount, next_value)] = sample_distinct_transitions(replay, state, gamma=0.9)
    assert reward + discount * next_value == pytest.approx(expected_target)


def test_next_observation_before_truncation_is_final_frame():
    replay = Replay(8)
    state = add_timesteps(replay, make_experience([1, 2, 3, 9], first=[0, 3]))
    assert sample_distinct_transitions(replay, state) == {(1, 0, 1, 2), (2, 0, 1, 3)}


def test_n_step_window_does_not_cross_write_head():
    replay = Replay(4, n_step=3)
    # The action at observation k earns k, which arrives with observation k + 1.
    state = add_timesteps(replay, make_experience([1, 2, 3, 4, 5, 6], reward=[0, 1, 2, 3, 4, 5]))
    assert sample_distinct_transitions(replay, state, gamma=0.5) == {(3, 6.25, 0.125, 6)}


def test_n_step_window_stops_at_episode_boundary():
    replay = Replay(8, n_step=3)
    experience = make_experience([0, 1, 8, 50, 51], reward=[0, 1, 2, 0, 100], first=[0, 3])
    state = add_timesteps(replay, experience)
    assert sample_distinct_transitions(replay, state, gamma=0.5) == {
        (0, 2, 0.25, 8),
        (1, 2, 0.5, 8),
    }


def test_zero_discount_within_episode_ends_return():
    replay = Replay(8, n_step=3)
    experience = make_experience([0, 1, 2, 3], reward=[0, 1, 2, 100], discount=[1, 1, 0, 1])
    assert sample_distinct_transitions(replay, add_timesteps(replay, experience)) == {(0, 3, 0, 3)}


@pytest.mark.parametrize(
    ("steps", "expected"),
    [(0, (0, 1.75, 0.125, 3)), (4, (0, 1.75, 0.5625, 2)), (8, (0, 1, 1, 1))],
)
def test_n_step_and_gamma_follow_their_schedules(steps, expected):
    replay = Replay(
        4, n_step=3, n_step_schedule=Linear(4.2, 0.0, 8.0), gamma_schedule=Linear(0.5, 1.0, 8.0)
    )
    state = add_timesteps(replay, make_experience([0, 1, 2, 3], reward=1))
    assert sample_distinct_transitions(replay, state, gamma=0.0, steps=steps) == {expected}
    assert replay.get_schedule_values(steps) == {"n_step": expected[-1], "gamma": 0.5 + steps / 16}


def test_extras_are_stored_only_on_request():
    extras = {"value": jax.ShapeDtypeStruct((), np.float32)}
    assert Replay(8).init(SCALAR_SPEC, extras).experience.extras is None
    replay = Replay(8, store_extras=True)
    experience = make_experience([0, 1, 2])._replace(extras={"value": np.float32([[5], [6], [7]])})
    state = add_timesteps(replay, experience, replay.init(SCALAR_SPEC, extras))
    batch, _ = sample(replay, state, KEY, 1.0)
    np.testing.assert_array_equal(batch.extras["value"], batch.observation[:, 0] + 5)


def test_gamma_can_be_vmapped():
    replay = Replay(4, n_step=3)
    state = add_timesteps(replay, make_experience([0, 1, 2, 3], reward=1))
    batch, _ = jax.vmap(partial(replay.sample, state, KEY))(jnp.array([0.5, 1.0]))
    assert batch.reward[:, 0].tolist() == [1.75, 3]
    assert batch.discount[:, 0].tolist() == [0.125, 1]


def test_sampled_frame_stacks_equal_those_seen_in_acting():
    """Streams advance at different rates, in chunks, across resets and many wraps of the ring."""
    num_streams = 3
    chunk_length = 2
    rng = np.random.default_rng(0)
    spec = replace(SCALAR_SPEC, frame_stack=4)
    replay = Replay(17 * num_streams, num_streams, batch_size=64, n_step=3, frame_stack=4)
    state = replay.init(spec)
    push_frame = jax.jit(frame_stacking.push_frame)
    histories = [frame_stacking.init_history(spec, 1)] * num_streams
    timestep_counts = [0] * num_streams
    expected_stacks = {}  # by label, which is a timestep's frame, reward and action
    checked_labels = set()

    for step in range(150):
        stream = rng.integers(num_streams)
        times = timestep_counts[stream] + np.arange(chunk_length)
        timestep_counts[stream] += chunk_length
        labels = 1000 * stream + times
        starts = [t for t in range(chunk_length) if times[t] == 0 or rng.random() < 0.15]
        chunk = make_experience(labels, reward=labels, first=starts, action=labels)
        for t, label in enumerate(labels):
            older_frames = [label] * 3 if t in starts else expected_stacks[label - 1][1:]
            expected_stacks[label] = [*older_frames, label]
            timestep = make_timestep(chunk.frame[t])._replace(first=chunk.first[t])
            histories[stream], timestep = push_frame(histories[stream], timestep)
            assert timestep.observation[0].tolist() == expected_stacks[label]

        state = add(replay, state, np.array([stream]), chunk)
        batch, _ = jax.device_get(sample(replay, state, jax.random.key(step), 1.0))
        for index in np.flatnonzero(batch.weight):
            label = batch.action[index]
            next_label = int(batch.next_observation[index, -1])
            assert batch.observation[index].tolist() == expected_stacks[label]
            assert batch.next_observation[index].tolist() == expected_stacks[next_label]
            assert batch.reward[index] == sum(range(label + 1, next_label + 1))
            checked_labels.add(label)
    assert len(checked_labels) > 220


def test_duplicate_index_gets_one_of_its_priorities():
    replay = Replay(8, prioritized=True, alpha=1.0)
    state = add_timesteps(replay, make_experience(range(5)))
    state = reprioritize(replay, state, make_ids(2, 2), np.array([5.0, 3.0]))
    assert get_weights(state, 4) in ([1, 1, 5, 1], [1, 1, 3, 1])
    assert sum_tree.get_total(state.weights) == sum(get_weights(state, 4))


@pytest.mark.parametrize("added_count", [3, 4], ids=["incomplete", "complete"])
def test_stale_priority_does_not_change_overwritten_slot(added_count):
    replay = Replay(4, prioritized=True)
    state = add_timesteps(replay, make_experience([0, 1]))
    _, ids = sample(replay, state, KEY, 1.0)
    state = add_timesteps(replay, make_experience(range(added_count), first=[]), state)
    updated = reprioritize(replay, state, ids, np.full(32, 100.0))
    assert get_weights(updated, 4) == get_weights(state, 4)
    assert updated.max_priority == 1


def test_alpha_is_applied_once_to_new_transition():
    replay = Replay(8, prioritized=True, alpha=0.5)
    state = add_timesteps(replay, make_experience([0, 1]))
    state = reprioritize(replay, state, make_ids(0), np.array([6.25]))
    state = add_timesteps(replay, make_experience([2], first=[]), state)
    assert get_weights(state, 2) == [2.5, 2.5]


@pytest.mark.parametrize(
    ("prioritized", "counts", "weights"), [(True, [8, 24], [1, 1 / 3]), (False, [16, 16], [1, 1])]
)
def test_samples_are_stratified_and_importance_weighted(prioritized, counts, weights):
    replay = Replay(4, prioritized=prioritized, alpha=1.0, beta=1.0)
    state = add_timesteps(replay, make_experience([0, 1, 2]))
    state = reprioritize(replay, state, make_ids(0, 1), np.array([1.0, 3.0]))
    batch, ids = sample(replay, state, KEY, 1.0)
    np.testing.assert_array_equal(ids.index, np.repeat([0, 1], counts))
    np.testing.assert_allclose(batch.weight, np.repeat(weights, counts), rtol=1e-6)


@pytest.mark.slow
def test_frames_past_two_gigabytes_are_read_back_and_added_in_place():
    replay = Replay(304_360, batch_size=1)
    state = replay.init(IMAGE_SPEC)._replace(head=jnp.array([304_349]))
    address = state.experience.frame.unsafe_buffer_pointer()
    images = np.random.default_rng(0).integers(256, size=(2, 1, 84, 84, 1), dtype=np.uint8)
    chunk = make_experience([0, 0])._replace(frame=images)

    state = add(replay, state, STREAM_IDS, chunk)
    batch, ids = sample(replay, state, KEY, 1.0)
    assert ids.index == 304_349
    np.testing.assert_array_equal([batch.observation, batch.next_observation], images)
    for _ in range(100):
        state = add(replay, state, STREAM_IDS, chunk)
        assert state.experience.frame.unsafe_buffer_pointer() == address


def select_devices(capacity):
    return select_replay_devices(Replay(capacity), IMAGE_SPEC, None, jax.devices()[:1], "auto")


def test_capacity_beyond_memory_raises_error_with_capacity_that_fits():
    with pytest.raises(UserError, match=r"needs [\d,.]+ GB.*--replay-capacity \d+ would") as error:
        select_devices(10**9)
    suggested_capacity = int(str(error.value).split()[-3])
    assert select_devices(suggested_capacity * 3 // 4) == jax.devices()[:1]


def test_capacity_beyond_int32_raises_user_error():
    with pytest.raises(UserError, match="--replay-capacity must be at most"):
        select_devices(10**12)


def test_capacity_below_n_step_window_raises_user_error():
    with pytest.raises(UserError, match="at least 32"):
        Replay(16, num_streams=8, n_step=3).init(SCALAR_SPEC)
