"""Tasks: an environment, and the settings that change what its score means."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

from jaxrl.analysis.curves import ScoreSource
from jaxrl.analysis.grouping import group_by
from jaxrl.analysis.stored_runs import Settings, StoredRun

# Pairs of a setting's name and its formatted value.
type Variant = tuple[tuple[str, str], ...]

# Frame size and reward clipping are absent: they change the agent's input, not the game's score.
ATARI_PROTOCOL_SETTINGS = (
    "sticky_actions",
    "noop_max",
    "life_loss_ends_return",
    "full_action_space",
    "max_game_steps",
)


@dataclass(frozen=True)
class Task:
    """Scores are comparable only within one task.

    Attributes:
        env: The environment's id, or an Atari game's bare name.
        is_atari: Whether scores can be human-normalized.
        variant: The Atari protocol or behavior version, and any time limit, wrappers and arguments.
    """

    env: str
    is_atari: bool
    variant: Variant

    def add_setting(self, name: str, value: object) -> Self:
        """Return a task that differs from this one by a further setting."""
        return replace(self, variant=(*self.variant, (name, str(value))))


def get_env_name(run: StoredRun) -> str:
    """Return the environment's id, without the parts that only spell an Atari protocol."""
    if run.has_atari_protocol:
        return re.sub(r"^ALE/|(NoFrameskip|Deterministic)?-v\d$", "", run.common.env)
    return run.common.env


def extract_task(run: StoredRun, source: ScoreSource) -> tuple[Task, Settings]:
    """Separate what a run was scored on from how it was trained.

    Args:
        run: A finished run.
        source: Whether the run is scored in its training or in its evaluation environment.

    Returns:
        The task, and the hyperparameters that are not part of it.
    """
    # Outside Atari, `behavior_version` changes the rewards and time limits of some environments.
    rule_names = ATARI_PROTOCOL_SETTINGS if run.has_atari_protocol else ("behavior_version",)
    variant = {name: run.settings.get(name) for name in (*rule_names, "time_limit", "wrappers")}
    task_names = {"env", *variant}

    training_kwargs = _format_kwargs(run.settings.get("env_kwargs"))
    variant["env_kwargs"] = training_kwargs
    if source == "evaluation":
        task_names.add("eval_env_kwargs")
        if (evaluation_kwargs := run.settings.get("eval_env_kwargs")) is not None:
            variant["env_kwargs"] = _format_kwargs(evaluation_kwargs)
    # Training on other arguments than those of evaluation is a property of the method.
    if variant["env_kwargs"] == training_kwargs:
        task_names.add("env_kwargs")

    task = Task(
        env=get_env_name(run),
        is_atari=run.has_atari_protocol,
        variant=tuple((name, str(value)) for name, value in variant.items() if value is not None),
    )
    hyperparameters = {
        name: value for name, value in run.hyperparameters.items() if name not in task_names
    }
    return task, hyperparameters


def name_tasks(tasks: Iterable[Task]) -> dict[Task, str]:
    """Name each task by its environment and by what distinguishes it from the others there."""
    names = {}
    for group in group_by(tasks, lambda task: task.env):
        shared = set.intersection(*(set(task.variant) for task in group))
        for task in group:
            labels = [f"{name}={text}" for name, text in task.variant if (name, text) not in shared]
            names[task] = " ".join([task.env, *labels])
    return names


def _format_kwargs(kwargs: object) -> str | None:
    """Return one spelling for all equivalent environment arguments, and None for no arguments."""
    if isinstance(kwargs, list) and all(item == kwargs[0] for item in kwargs):
        kwargs = next(iter(kwargs), None)
    if not kwargs:
        return None
    return json.dumps(json.loads(json.dumps(kwargs), parse_float=_parse_number), ensure_ascii=False)


def _parse_number(text: str) -> int | float:
    number = float(text)
    return int(number) if number.is_integer() else number
