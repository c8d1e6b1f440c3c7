"""Sampled sequences, compared with a plain Python model of the streams."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from helpers import SCALAR_SPEC

from jaxrl import Experience, Replay, UserError
from jaxrl.buffers import sum_tree
from jaxrl.buffers.sequence_replay import SequenceReplay
from jaxrl.ops.trees import index_tree

NUM_STREAMS = 3
SLOTS = 24
FRAME_STACK = 3
CHUNK_LENGTH = 2
SPEC = replace(SCALAR_SPEC, frame_stack=FRAME_STACK)
EXTRAS = dict.fromkeys(["memory", "value"], jax.ShapeDtypeStruct((), np.float32))
OPTIONS = {
    "capacity": NUM_STREAMS * SLOTS,
    "num_streams": NUM_STREAMS,
    "batch_size": 16,
    "frame_stack": FRAME_STACK,
    "store_extras": True,
}


class StreamModel:
    """Every timestep of one stream. A timestep's label is its frame, reward, action and extras."""

    def __init__(self, stream, before, after, period):
        self.stream = stream
        self.before = before
        self.after = after
        self.period = period
        self.episode_starts = []  # for each timestep, the time at which its episode began

    def get_label(self, time):
        return 1000 * (self.stream + 1) + time

    def generate_chunk(self, rng):
        times = range(len(self.episode_starts), len(self.episode_starts) + CHUNK_LENGTH)
        for time in times:
            is_first = time == 0 or rng.random() < 0.12
            self.episode_starts.append(time if is_first else self.episode_starts[-1])
        label = np.float32([[self.get_label(time)] for time in times])
        return Experience(
            frame=label[..., None],
            reward=label,
            discount=np.ones_like(label),
            first=np.array([[self.episode_starts[time] == time] for time in times]),
            action=np.int32(label),
            extras={"memory": label, "value": label},
        )

    def list_start_times(self):
        """Returns the starts of the sequences that are complete and not overwritten."""
        count = len(self.episode_starts)
        oldest = max(0, count - SLOTS + self.before + FRAME_STACK - 1)
        return [
            time
            for time in range(oldest, count - self.after)
            if (time % self.period == 0 or self.episode_starts[time] == time)
            and self.episode_starts[time + 1] == self.episode_starts[time]
        ]

    def check_sequence(self, sequence, start):
        episode_start = self.episode_starts[start]
        episode = [t for t, begin in enumerate(self.episode_starts) if begin == episode_start]
        times = range(start - self.before, start + self.after + 1)
        nearest_times = [min(max(time, episode[0]), episode[-1]) for time in times]
        labels = [self.get_label(time) for time in nearest_times]
        stacks = [
            [self.get_label(max(time - age, episode_start)) for age in reversed(range(FRAME_STACK))]
            for time in nearest_times
        ]
        assert sequence.is_valid.tolist() == [time in episode for time in times]
        assert sequence.first.tolist() == [time == episode_start for time in times]
        assert sequence.observation.tolist() == stacks
        assert sequence.action.tolist() == labels
        assert sequence.extras["value"].tolist() == labels
        assert sequence.reward.tolist() == [self.get_label(t) if t in episode else 0 for t in times]
        assert sequence.discount.tolist() == [1 if time in episode else 0 for time in times]
        if sequence.memory is not None:
            assert sequence.memory == (0 if episode_start in times else labels[0])


@jax.jit
def add_and_sample(replay, state, stream_ids, chunk, seed):
    state = replay.add(state, stream_ids, chunk)
    batch, _ = replay.sample(state, jax.random.key(seed), 1.0)
    weights = sum_tree.get_weights(state.weights, np.arange(NUM_STREAMS * SLOTS))
    return state, batch.future if isinstance(replay, Replay) else batch, weights


@pytest.mark.parametrize(
    ("replay", "before", "after", "period"),
    [
        (SequenceReplay(**OPTIONS, length=7, burn_in=3, period=4), 3, 6, 4),
        (SequenceReplay(**OPTIONS, length=2), 0, 1, 1),
        (Replay(**OPTIONS, n_step=2, future_steps=5), 0, 5, 1),
    ],
    ids=["burn_in", "shortest", "future_steps"],
)
def test_sequences_never_cross_an_episode_start_or_the_write_head(replay, before, after, period):
    """Streams advance at different rates, in chunks, across resets and many wraps of the ring."""
    rng = np.random.default_rng(0)
    models = [StreamModel(stream, before, after, period) for stream in range(NUM_STREAMS)]
    state = jax.jit(lambda: replay.init(SPEC, EXTRAS))()
    checked_labels = set()
    for step in range(200):
        stream = rng.integers(NUM_STREAMS)
        chunk = models[stream].generate_chunk(rng)
        state, *outputs = add_and_sample(replay, state, np.array([stream]), chunk, step)
        batch, weights = jax.device_get(outputs)

        start_times = [model.list_start_times() for model in models]
        for stream_weights, times in zip(weights.reshape(-1, SLOTS), start_times, strict=True):
            assert set(np.flatnonzero(stream_weights)) == {time % SLOTS for time in times}
        assert batch.weight.all() == any(start_times)
        for index in np.flatnonzero(batch.weight):
            label = batch.action[index, before]
            stream, start = divmod(int(label) - 1000, 1000)
            assert start in start_times[stream]
            models[stream].check_sequence(index_tree(batch, index), start)
            checked_labels.add(label)
    assert len(checked_labels) > 300 / period


@pytest.mark.parametrize("lost_slots", [range(3), range(8, 10), range(13, 16)])
def test_discarding_slots_removes_the_sequences_that_read_them(lost_slots):
    """The head is at slot 16, so the last range is also read by incomplete sequences."""
    replay = SequenceReplay(**OPTIONS, length=7, burn_in=3, period=4)
    rng = np.random.default_rng(0)
    model = StreamModel(0, before=3, after=6, period=4)
    state = jax.jit(lambda: replay.init(SPEC, EXTRAS))()
    for _ in range(20):
        state, _, weights = add_and_sample(
            replay, state, np.array([0]), model.generate_chunk(rng), 0
        )
    frame = state.experience.frame.at[:, np.array(lost_slots)].set(np.nan)
    state = state._replace(experience=state.experience._replace(frame=frame))
    state = replay.discard_slots(state, np.isin(np.arange(SLOTS), lost_slots))
    assert set(np.flatnonzero(state.weights[-1])) == {
        slot
        for slot in np.flatnonzero(weights)
        if not any(read % SLOTS in lost_slots for read in range(slot - 5, slot + 7))
    }

    model = StreamModel(0, before=3, after=6, period=4)  # a new episode, as after a resume
    for seed in range(8):
        state, batch, _ = add_and_sample(
            replay, state, np.array([0]), model.generate_chunk(rng), seed
        )
        assert np.isfinite(batch.observation[batch.weight > 0]).all()
    assert batch.weight.all()


def test_memory_is_stored_once_for_each_period():
    replay = SequenceReplay(1_000, num_streams=2, length=80, burn_in=40, period=40)
    extras = {"memory": jax.ShapeDtypeStruct((1024,), np.float32)}
    state = jax.eval_shape(lambda: replay.init(SCALAR_SPEC, extras))
    assert state.experience.first.shape == (2, 480)
    assert state.experience.extras is None
    assert state.memory.shape == (2, 12, 1024)


def test_period_that_skips_transitions_raises_user_error():
    with pytest.raises(UserError, match="length=4, burn_in=0 and period=4"):
        SequenceReplay(100, length=4, period=4)


def test_capacity_in_error_message_is_sufficient():
    replay = SequenceReplay(20, num_streams=2, length=7, burn_in=3, period=4)
    with pytest.raises(UserError, match="at least 24"):
        replay.init(SCALAR_SPEC)
    assert jax.eval_shape(lambda: replay.replace(capacity=24).init(SCALAR_SPEC)).head.shape == (2,)
