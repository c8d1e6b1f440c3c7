from pathlib import Path

import pytest
from callback_runs import RecordingCallback, advance_run, list_saved_steps, make_run

from jaxrl.errors import Interrupted
from jaxrl.runner.callbacks.evaluation import RETURN_TAG, EvaluationCallback
from jaxrl.runner.episodes import EpisodeResult
from jaxrl.runner.progress import Progress
from jaxrl.runner.run import Evaluation
from jaxrl.storage.tables import get_evaluations_table

TABLE = get_evaluations_table(Path("run"))


def make_callback():
    def evaluate(policy, step):
        return [EpisodeResult(step + offset, 5, {}) for offset in (-1, 1)]

    return EvaluationCallback(Path("run"), 40, evaluate)


def test_evaluates_each_period_and_at_the_end():
    recorder = RecordingCallback()
    run = make_run(make_callback(), recorder)
    with run.open():
        advance_run(run, 30)
        assert run.get_steps_until_due() == 10
        advance_run(run, 42)
        advance_run(run, 50)
    assert recorder.evaluations == [Evaluation(42, 42, [41, 43]), Evaluation(50, 50, [49, 51])]
    assert recorder.metrics == {42: {RETURN_TAG: 42}, 50: {RETURN_TAG: 50}}
    assert TABLE.read_columns()["mean_return"].tolist() == list_saved_steps(run) == [42, 50]
    run.checkpoints.save_policy.assert_called_with(50, run.learner.policy)


def test_resume_drops_later_evaluations_and_does_not_repeat_the_last():
    Path("run").mkdir()
    TABLE.append([[40, 0, 7, 2], [80, 0, 9, 2]])
    recorder = RecordingCallback()
    with make_run(make_callback(), recorder, progress=Progress(steps=40)).open():
        pass
    assert TABLE.read_columns()["mean_return"].tolist() == [7]
    assert recorder.metrics == {40: {RETURN_TAG: 7}}
    assert not recorder.evaluations


def test_interrupted_run_is_not_evaluated():
    run = make_run(make_callback(), progress=Progress(steps=10))
    with pytest.raises(Interrupted), run.open():
        raise Interrupted(2)
    assert not TABLE.read()
