"""One section of a report: runs whose scores share a scale, and the statistics of their methods."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from jaxrl.analysis import statistics
from jaxrl.analysis.baselines import Baseline, match_baselines
from jaxrl.analysis.external_scores import ExternalCurve
from jaxrl.analysis.grouping import group_by
from jaxrl.analysis.runs import Run
from jaxrl.analysis.statistics import Estimate
from jaxrl.analysis.tasks import Task, Variant, name_tasks
from jaxrl.envs.suites import RANDOM_AND_HUMAN, SCORES_SOURCE

MAX_METHODS_FOR_ALL_PAIRS = 6  # with more methods, each is compared only with the best
CURVE_POINTS = 100
PROFILE_POINTS = 200
# A few Atari scores are hundreds of times a human's, and would flatten the rest of a profile.
MAX_ATARI_THRESHOLD = 8

type CurveAxis = Literal["steps", "seconds"]


class _ScoreRange(NamedTuple):
    """The raw scores that normalize to 0 and to 1."""

    low: float
    high: float


class Comparison:
    """The runs of one Atari protocol, or of all other environments.

    Attributes:
        runs: The runs, at most one for each method, task and seed.
        atari_protocol: The settings that all the tasks share if they are Atari games, or empty.
        methods: The labels of the runs' methods, sorted.
        baselines: The external scores of each task.
        ranked_methods: `methods`, then the external methods that are comparable with them on
            every task that they share.
        task_names: The name of each task, sorted by name.
        is_normalized: Whether aggregates use normalized scores. Those of a lone task stay raw.
        aggregated_tasks: The tasks that every method has, and whose scores can be normalized.
    """

    def __init__(self, runs: list[Run], curves: Sequence[ExternalCurve], seed: int) -> None:
        """Index the runs, and the external `curves` that match them. `seed` seeds the bootstrap."""
        self.runs = runs
        self._seed = seed
        self._runs_by_method_and_task: dict[tuple[str, Task], list[Run]] = defaultdict(list)
        for run in sorted(runs, key=lambda run: run.seed):
            self._runs_by_method_and_task[run.method, run.task].append(run)

        self.atari_protocol = _get_atari_protocol(runs[0])
        self.methods = sorted({run.method for run in runs})
        task_names = name_tasks({run.task for run in runs})
        self.task_names = dict(sorted(task_names.items(), key=lambda item: item[1]))
        self.is_normalized = bool(self.atari_protocol) or len(task_names) > 1
        self.baselines = match_baselines(curves, runs)
        self._external_scores = self._index_comparable_scores()
        self.ranked_methods = self.methods + sorted({method for method, _ in self._external_scores})
        self._score_ranges = {task: self._get_score_range(task) for task in self.task_names}
        self.aggregated_tasks = [
            task
            for task in self.task_names
            if self._score_ranges[task] and self.has_every_method(task)
        ]

    @property
    def title(self) -> str:
        if self.atari_protocol:
            return f"Atari ({', '.join(f'{name}={text}' for name, text in self.atari_protocol)})"
        if self.is_normalized:
            return f"{len(self.task_names)} environments"
        return self.runs[0].task.env

    @property
    def score_unit(self) -> str:
        if self.atari_protocol:
            return "human-normalised score"
        return "min-max normalised score" if self.is_normalized else "score"

    @property
    def scale_description(self) -> str:
        if self.atari_protocol:
            return (
                f"0 is random play and 1 is a human tester, from {SCORES_SOURCE}. Those were "
                "measured with up to 30 no-ops, and games of at most 108,000 frames."
            )
        if self.is_normalized:
            return "In each environment, 0 is the worst run in this report and 1 is the best."
        return "Scores are not normalised."

    def get_runs(self, method: str, task: Task) -> list[Run]:
        """Return a method's runs on a task, in order of their seeds."""
        return self._runs_by_method_and_task.get((method, task), [])

    def get_baselines(self, task: Task) -> list[Baseline]:
        """Return the external scores of a task, in order of their labels."""
        baselines = (baseline for baseline in self.baselines if baseline.task == task)
        return sorted(baselines, key=lambda baseline: baseline.label)

    def get_scores(self, method: str, task: Task) -> np.ndarray:
        """Return the raw scores [seed_count] of one of `ranked_methods` on a task."""
        run_scores = np.array([run.score for run in self.get_runs(method, task)])
        return self._external_scores.get((method, task), run_scores)

    def has_every_method(self, task: Task) -> bool:
        """Return whether each method has a run on a task."""
        return all(self.get_runs(method, task) for method in self.methods)

    def normalize_score(self, run: Run) -> float:
        """Return a run's score on the scale of the aggregates, or NaN if its task has none."""
        return float(self._normalize_scores(np.array(run.score), run.task))

    def estimate_mean(self, scores: np.ndarray) -> Estimate:
        """Estimate the mean over the seeds of scores [seed_count, ...]."""
        return statistics.estimate_statistic(statistics.compute_mean, [scores], self._seed)

    def estimate_curve(
        self, method: str, task: Task, axis: CurveAxis
    ) -> tuple[np.ndarray, Estimate]:
        """Estimate the mean over seeds of a method's learning curve on a task.

        A seed that has ended keeps its final score: against seconds always, and against steps if
        `stop_at_return` ended it.

        Returns:
            Steps or seconds [CURVE_POINTS], and the mean score at each of them.
        """
        runs = self.get_runs(method, task)
        positions = [run.curve.steps if axis == "steps" else run.curve.seconds for run in runs]
        if axis == "steps" and not any(run.has_stopped_early for run in runs):
            end = min(values[-1] for values in positions)
        else:
            end = max(values[-1] for values in positions)
        start = min(max(values[0] for values in positions), end)
        grid = np.linspace(start, end, CURVE_POINTS)
        curves = zip(positions, runs, strict=True)
        scores = np.array([np.interp(grid, values, run.curve.scores) for values, run in curves])
        return grid, self.estimate_mean(scores)

    def estimate_profiles(self) -> tuple[np.ndarray, dict[str, Estimate]]:
        """Return thresholds [PROFILE_POINTS], and each method's fraction of runs above them."""
        scores = np.concatenate(list(itertools.chain.from_iterable(self._strata.values())))
        low = scores.min()
        high = scores.max()
        if self.atari_protocol:
            high = min(high, max(MAX_ATARI_THRESHOLD, np.median(scores)))
        margin = 0.02 * (high - low or 1)
        thresholds = np.linspace(low - margin, high + margin, PROFILE_POINTS)
        profiles = {
            method: statistics.estimate_profile(strata, thresholds, self._seed)
            for method, strata in self._strata.items()
        }
        return thresholds, profiles

    @cached_property
    def aggregates(self) -> dict[str, dict[str, Estimate]]:
        """Estimates by the statistic's name and the method; empty if no task is aggregated."""
        if not self.aggregated_tasks:
            return {}
        aggregates = {
            "IQM": self._estimate_for_each_method(statistics.compute_iqm),
            "Median": self._estimate_for_each_method(statistics.compute_median),
            "Mean": self._estimate_for_each_method(statistics.compute_mean),
        }
        if self.is_normalized:
            gaps = self._estimate_for_each_method(statistics.compute_optimality_gap)
            aggregates["Optimality gap"] = {
                method: gap.clip_interval(0, np.inf) for method, gap in gaps.items()
            }
        return aggregates

    @cached_property
    def improvements(self) -> dict[tuple[str, str], Estimate]:
        """For pairs of methods, the probability that the one with the higher IQM wins."""
        iqms = self.aggregates.get("IQM", {})
        ranking = sorted(iqms, key=lambda method: -iqms[method].value)
        pairs = list(itertools.combinations(ranking, 2))
        if len(ranking) > MAX_METHODS_FOR_ALL_PAIRS:
            pairs = [(ranking[0], baseline) for baseline in ranking[1:]]
        return {
            (method, baseline): statistics.estimate_improvement(
                self._strata[method], self._strata[baseline], self._seed
            )
            for method, baseline in pairs
        }

    @cached_property
    def _strata(self) -> dict[str, list[np.ndarray]]:
        """Each method's normalized scores [seed_count] on each aggregated task."""
        return {
            method: [
                self._normalize_scores(self.get_scores(method, task), task)
                for task in self.aggregated_tasks
            ]
            for method in self.ranked_methods
        }

    def _index_comparable_scores(self) -> dict[tuple[str, Task], np.ndarray]:
        """Return the scores [seed_count] of the external methods that can be ranked."""
        shared_tasks = set(filter(self.has_every_method, self.task_names))
        comparable = (baseline for baseline in self.baselines if baseline.is_comparable)
        return {
            (baseline.label, baseline.task): baseline.scores
            for group in group_by(comparable, lambda baseline: baseline.label)
            if shared_tasks <= {baseline.task for baseline in group}
            for baseline in group
        }

    def _normalize_scores(self, scores: np.ndarray, task: Task) -> np.ndarray:
        score_range = self._score_ranges[task]
        if score_range is None:
            return np.full_like(scores, np.nan)
        return (scores - score_range.low) / (score_range.high - score_range.low)

    def _estimate_for_each_method(self, statistic: statistics.Statistic) -> dict[str, Estimate]:
        return {
            method: statistics.estimate_statistic(statistic, strata, self._seed)
            for method, strata in self._strata.items()
        }

    def _get_score_range(self, task: Task) -> _ScoreRange | None:
        if not self.is_normalized:
            return _ScoreRange(low=0, high=1)
        if self.atari_protocol:
            if task.env not in RANDOM_AND_HUMAN:
                return None
            random_score, human_score = RANDOM_AND_HUMAN[task.env]
            return _ScoreRange(low=random_score, high=human_score)
        scores = np.concatenate([self.get_scores(method, task) for method in self.ranked_methods])
        return _ScoreRange(min(scores), max(scores)) if min(scores) < max(scores) else None


def make_comparisons(
    runs: list[Run], seed: int, curves: Sequence[ExternalCurve] = ()
) -> list[Comparison]:
    """Return a comparison for each Atari protocol, then one for all other environments."""
    runs = sorted(runs, key=_get_atari_protocol, reverse=True)
    return [Comparison(group, curves, seed) for group in group_by(runs, _get_atari_protocol)]


def _get_atari_protocol(run: Run) -> Variant:
    return run.task.variant if run.task.is_atari else ()
