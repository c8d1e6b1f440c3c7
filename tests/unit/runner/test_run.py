import jax.numpy as jnp
import numpy as np
import pytest
from callback_runs import RecordingCallback, advance_run, make_run

from jaxrl import Callback, UserError


class DoublingCallback(Callback):
    def on_metrics(self, run, metrics):
        run.log_metrics({f"double/{tag}": 2 * value for tag, value in metrics.items()})

    def on_message(self, run, message):
        run.log_message(2 * message)


def test_callback_may_log_from_the_events_that_logging_causes():
    recorder = RecordingCallback()
    run = make_run(recorder, DoublingCallback())
    for step in (1, 2):
        advance_run(run, step)
        run.log_metrics({"x": step})
    run.log_message("a")
    assert recorder.metrics == {1: {"double/x": 2}, 2: {"double/x": 4}}
    assert recorder.messages == ["a", "aa"]


def test_logged_scalars_become_floats():
    recorder = RecordingCallback()
    make_run(recorder).log_metrics({"a": jnp.bfloat16(2), "b": np.ones(1, int), "c": True})
    assert recorder.metrics == {0: {"a": 2, "b": 1, "c": 1}}
    assert {type(value) for value in recorder.metrics[0].values()} == {float}


@pytest.mark.parametrize("metrics", [{"a": np.ones(2)}, {"a": "1"}, {"a": None}, {1: 1.0}])
def test_invalid_metric_raises_user_error(metrics):
    with pytest.raises(UserError, match="one number for each string tag"):
        make_run().log_metrics(metrics)


def test_misspelled_event_is_refused():
    with pytest.raises(UserError, match=r"on_episode is not an event.*Did you mean on_episodes"):
        type("Misspelled", (Callback,), {"on_episode": lambda self, run, episodes: None})


def test_method_that_is_assigned_to_an_instance_is_called():
    steps = []
    callback = Callback()
    callback.on_step = lambda run, log: steps.append(run.progress.steps)
    advance_run(make_run(callback), 7)
    assert steps == [7]
