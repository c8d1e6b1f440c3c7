"""Evaluating during training."""

from collections.abc import Callable
from pathlib import Path
from statistics import fmean

from jaxrl.runner.callbacks.periodic import StepTrigger
from jaxrl.runner.drivers.base import DriverLog
from jaxrl.runner.episodes import EpisodeResult, average_final_info
from jaxrl.runner.run import Callback, Evaluation, Run
from jaxrl.storage.tables import get_evaluations_table
from jaxrl.types import Tree

RETURN_TAG = "evaluation/return"

# Takes a policy and the step that seeds its episodes, and returns each episode's result.
type Evaluator = Callable[[Tree, int], list[EpisodeResult]]


class EvaluationCallback(Callback):
    """Evaluates every `period` agent steps and at the end, and keeps each evaluated policy."""

    def __init__(self, run_dir: Path, period: int, evaluate: Evaluator | None) -> None:
        """With no `evaluate`, it only rewinds evaluations.csv."""
        self._table = get_evaluations_table(run_dir)
        self._evaluate = evaluate
        self._trigger = StepTrigger(period if evaluate else 0)
        columns = self._table.read_columns()
        self._stored_returns = dict(
            zip(columns["steps"].astype(int).tolist(), columns["mean_return"].tolist(), strict=True)
        )

    def on_start(self, run: Run) -> None:
        steps = run.progress.steps
        self._table.rewind(steps)
        self._trigger.last_step = max((x for x in self._stored_returns if x <= steps), default=0)
        if steps in self._stored_returns:
            # It was logged after the checkpoint, so the resume has cut it from TensorBoard's file.
            run.log_metrics({RETURN_TAG: self._stored_returns[steps]})

    def on_step(self, run: Run, log: DriverLog) -> None:
        if self._evaluate and self._trigger.is_due(run.progress.steps):
            self._run_evaluation(run, self._evaluate)

    def on_training_end(self, run: Run) -> None:
        is_evaluated = self._trigger.last_step == run.progress.steps
        if self._evaluate and not is_evaluated and not run.is_interrupted:
            self._run_evaluation(run, self._evaluate)

    def get_steps_until_due(self, run: Run) -> int | None:
        return self._trigger.get_steps_until_due(run.progress.steps)

    def _run_evaluation(self, run: Run, evaluate: Evaluator) -> None:
        steps = run.progress.steps
        run.save_checkpoint()  # so that a fault in evaluation costs no training
        results = evaluate(run.learner.policy, steps)
        returns = [result.episode_return for result in results]
        final_info = average_final_info(results)
        mean_return = fmean(returns)
        run.checkpoints.save_policy(steps, run.learner.policy)
        self._trigger.last_step = steps
        self._table.append([[steps, round(run.progress.seconds, 2), mean_return, len(returns)]])
        info_metrics = {f"evaluation/final_info/{name}": mean for name, mean in final_info.items()}
        run.log_metrics({RETURN_TAG: mean_return} | info_metrics)
        run.log_message(f"Evaluation at step {steps:,}: {mean_return:.1f}")
        run.log_evaluation(Evaluation(steps, mean_return, returns, final_info))
