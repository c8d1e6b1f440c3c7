"""A `Run` with a mock learner, driver and checkpoint store, to test callbacks without training."""

from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np

from jaxrl.runner.drivers.base import DriverLog, Episodes
from jaxrl.runner.progress import Progress
from jaxrl.runner.run import Callback, Run
from jaxrl.storage.checkpoints import CheckpointStore
from jaxrl.workers.cancellation import CancellationToken


class RecordingCallback(Callback):
    """Keeps the metrics, messages and evaluations that other callbacks log."""

    def __init__(self):
        self.metrics = {}  # by step
        self.messages = []
        self.evaluations = []

    def on_metrics(self, run, metrics):
        self.metrics[run.progress.steps] = dict(metrics)

    def on_message(self, run, message):
        self.messages.append(message)

    def on_evaluation(self, run, evaluation):
        self.evaluations.append(evaluation)


def make_run(*callbacks, progress=None):
    """Return a run of 100 steps in run/, which resumes from `progress` if that is given."""
    Path("run").mkdir(exist_ok=True)
    learner = mock.Mock()
    learner.get_mean_metrics.return_value = {"loss": 0.5}
    learner.agent.get_schedule_values.return_value = {"epsilon": 0.25}
    learner.buffer.get_schedule_values.return_value = {}
    run = Run(
        config=SimpleNamespace(steps=100),
        run_dir=Path("run"),
        learner=learner,
        driver=mock.Mock(),
        progress=progress or Progress(),
        callbacks=callbacks,
        cancellation=CancellationToken(),
    )
    run.checkpoints = mock.create_autospec(CheckpointStore, instance=True)
    return run


def advance_run(run, steps, returns=(), **log_fields):
    """Advance to agent step `steps`, where an episode of length 5 ends for each of `returns`."""
    run.progress.steps = steps
    episodes = None
    if count := len(returns):
        episodes = Episodes(
            returns=np.array(returns, float),
            lengths=np.full(count, 5),
            steps=np.full(count, steps),
            env_indices=np.arange(count),
        )
    run.process_log(DriverLog(episodes, **log_fields))


def list_saved_steps(run):
    """Return the step of each checkpoint that the run has saved."""
    return [call.args[0] for call in run.checkpoints.save.call_args_list]
