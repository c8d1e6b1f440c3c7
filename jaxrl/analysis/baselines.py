"""Matching external scores to the tasks of runs, and finding where their protocols differ."""

import contextlib
import json
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from jaxrl.analysis.external_scores import ExternalCurve
from jaxrl.analysis.grouping import group_by
from jaxrl.analysis.runs import Run
from jaxrl.analysis.scoring import EVALUATION_STEP_TOLERANCE
from jaxrl.analysis.tasks import Task
from jaxrl.envs.atari import AtariProtocol

_ENV_ID = re.compile(
    r"(?:(?P<module>[^:]+):)?(?P<ale>ALE/)?(?P<name>.+?)(?:NoFrameskip|Deterministic)?"
    r"(?:-v(?P<version>\d+))?",
    re.IGNORECASE,
)
# Each pattern of a protocol's clause, and the `name=value` that it stands for.
_CLAUSE_SETTINGS = {
    r"no sticky( actions)?": "sticky_actions=0",
    r"sticky( actions)?": "sticky_actions=0.25",
    r"sticky( actions)? ([\d.]+)": r"sticky_actions=\2",
    r"life loss terminal": "life_loss_ends_return=true",
    r"no life signal": "life_loss_ends_return=false",
    r"evaluation( of \d+ episodes)?": "score=evaluation",
    r"(final )?training( returns?)?": "score=training",
    r"(gym |gymnasium )?v(\d+)": r"version=\2",
}
# What a protocol means by not mentioning a setting. Atari's others vary between papers.
_ASSUMED_SETTINGS = {
    "time_limit": None,
    "env_kwargs": None,
    "max_game_steps": AtariProtocol().max_game_steps,
    "full_action_space": False,
}


@dataclass(frozen=True)
class Baseline:
    """An external curve, beside the runs of one task.

    Attributes:
        curve: The external scores.
        task: The runs' task.
        compared_steps: The step count at which those runs are scored.
        differences: Where the curve's protocol differs from the runs', or may differ.
    """

    curve: ExternalCurve
    task: Task
    compared_steps: int
    differences: tuple[str, ...]

    @property
    def label(self) -> str:
        differences = f" [{'; '.join(self.differences)}]" if self.differences else ""
        return self.curve.method + differences

    @property
    def steps(self) -> int:
        """The curve's step count that is nearest to `compared_steps`."""
        return int(self.curve.steps[self.curve.find_nearest_index(self.compared_steps)])

    @property
    def scores(self) -> np.ndarray:
        """The scores [seed_count] at `steps`."""
        return self.curve.scores[:, self.curve.find_nearest_index(self.compared_steps)]

    @property
    def is_comparable(self) -> bool:
        """Whether the curve has seeds with the runs' protocol and step count."""
        tolerance = EVALUATION_STEP_TOLERANCE * self.compared_steps
        has_equal_steps = abs(self.steps - self.compared_steps) <= tolerance
        return self.curve.has_seeds and has_equal_steps and not self.differences


class _EnvId(NamedTuple):
    module: str | None
    name: str
    version: int | None
    has_ale_prefix: bool


def match_baselines(curves: Sequence[ExternalCurve], runs: list[Run]) -> list[Baseline]:
    """Pair each task of the runs with every external curve of its environment."""
    baselines = []
    for task_runs in group_by(runs, lambda run: run.task):
        run = max(task_runs, key=lambda run: run.score_steps)
        matches = [
            Baseline(curve, run.task, run.score_steps, tuple(_list_differences(curve, run)))
            for curve in curves
            if _parse_env_id(curve.env).name == _parse_env_id(run.task.env).name
        ]
        for group in group_by(matches, lambda baseline: baseline.label):
            baselines += group if len(group) == 1 else map(_add_whole_protocol, group)
    return baselines


def _add_whole_protocol(baseline: Baseline) -> Baseline:
    """Distinguish one of several curves that would have the same label."""
    parts = (baseline.curve.env, *baseline.curve.clauses, *baseline.differences)
    return replace(baseline, differences=tuple(dict.fromkeys(parts)))


def _list_differences(curve: ExternalCurve, run: Run) -> Iterator[str]:
    """Yield the parts of a curve's protocol that are not known to hold for a run."""
    task = run.task
    run_id = _parse_env_id(task.env)
    run_settings = {name: _parse_value(text) for name, text in task.variant}
    run_settings |= {"score": run.score_source, "version": run_id.version, "module": run_id.module}

    stated = {}
    for clause in curve.clauses:
        name, value = _parse_clause(clause)
        stated[name] = value
        if name not in run_settings or run_settings[name] != value:
            yield clause
    implied = _get_implied_settings(_parse_env_id(curve.env), task.is_atari)
    if any(run_settings[name] != implied[name] for name in implied.keys() - stated.keys()):
        yield curve.env

    known_names = stated.keys() | implied.keys()
    if task.is_atari and "sticky_actions" not in known_names:
        yield "sticky actions not stated"
    if run_id.version is not None and "version" not in known_names:
        yield "version not stated"
    for name, text in task.variant:
        is_assumed = name in _ASSUMED_SETTINGS and name not in known_names
        if is_assumed and run_settings[name] != _ASSUMED_SETTINGS[name]:
            yield f"without {name}={text}"


def _get_implied_settings(env_id: _EnvId, is_atari: bool) -> dict[str, object]:
    if not is_atari:
        # Gymnasium's ids mean the same task with or without that prefix.
        module = None if env_id.module == "gymnasium" else env_id.module
        settings = {"version": env_id.version, "module": module}
        return {name: value for name, value in settings.items() if value is not None}
    if env_id.has_ale_prefix or env_id.version == 0:
        return {"sticky_actions": 0.25}
    return {"sticky_actions": 0} if env_id.version == 4 else {}


def _parse_env_id(env: str) -> _EnvId:
    """Split an id without resolving it, which could import a module that a file names."""
    match = _ENV_ID.fullmatch(" ".join(unicodedata.normalize("NFKC", env).split()))
    assert match, env
    return _EnvId(
        module=match["module"],
        name=re.sub(r"[\W_]", "", match["name"].casefold()),
        version=int(match["version"]) if match["version"] else None,
        has_ale_prefix=bool(match["ale"]),
    )


def _parse_clause(clause: str) -> tuple[str, object]:
    """Return the setting that a clause states. Free text gives a name that no run has."""
    for pattern, template in _CLAUSE_SETTINGS.items():
        if match := re.fullmatch(pattern, clause, re.IGNORECASE):
            clause = match.expand(template)
            break
    name, _, text = clause.partition("=")
    return name.strip().lower().replace("-", "_"), _parse_value(text.strip())


def _parse_value(text: str) -> object:
    """Return a value that is equal for all spellings of a number or a boolean."""
    with contextlib.suppress(ValueError):
        return json.loads(text.lower() if text.isalpha() else text)
    return text
