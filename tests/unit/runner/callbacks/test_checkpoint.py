import math
from unittest import mock

import pytest
from callback_runs import RecordingCallback, advance_run, list_saved_steps, make_run

from jaxrl.errors import Interrupted, WorkerError
from jaxrl.runner.callbacks.checkpoint import CheckpointCallback
from jaxrl.runner.progress import Progress


@pytest.mark.parametrize(("interval_seconds", "expected"), [(0, [10, 20]), (math.inf, [20])])
def test_saves_after_each_interval_and_once_at_the_end(interval_seconds, expected):
    run = make_run(CheckpointCallback(interval_seconds, {}))
    with run.open():
        advance_run(run, 10)
        advance_run(run, 20)
    assert list_saved_steps(run) == expected


@pytest.mark.parametrize(
    ("error", "expected"), [(Interrupted(2), [10]), (WorkerError("exited"), [10]), (KeyError(), [])]
)
def test_saves_after_an_error_only_if_the_learner_state_is_valid(error, expected):
    run = make_run(CheckpointCallback(math.inf, {}))
    run.progress.steps = 10
    with pytest.raises(type(error)), run.open():
        raise error
    assert list_saved_steps(run) == expected
    assert not run.is_finished


def test_corrupt_checkpoint_is_quarantined_and_reported():
    recorder = RecordingCallback()
    callback = CheckpointCallback(math.inf, {80: "The cause."})
    run = make_run(callback, recorder, progress=Progress(steps=40))
    with run.open():
        pass
    assert run.checkpoints.mock_calls == [mock.call.quarantine_checkpoint(80), mock.call.prune(40)]
    assert recorder.messages == [
        "The checkpoint at step 80 is corrupt, and is not used. The cause."
    ]
