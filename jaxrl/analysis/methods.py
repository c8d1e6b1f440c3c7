"""Deciding which runs are seeds of one method, and naming the methods."""

from collections.abc import Callable, Hashable
from dataclasses import replace

from jaxrl.analysis.grouping import group_by
from jaxrl.analysis.runs import Run

# These may change on resume, so they distinguish only runs that would otherwise be duplicates.
_RUNTIME_SETTINGS = (
    "precision",
    "device",
    "devices",
    "replay_device",
    "workers",
    "actors",
    "remote_envs",
    "queue_size",
    "broadcast_every",
)


def name_methods(runs: list[Run]) -> tuple[list[Run], list[str]]:
    """Label each run with its method, and drop duplicates.

    Args:
        runs: Runs of any algorithms and tasks.

    Returns:
        At most one run for each method, task and seed, and a note on each duplicate.
    """
    runs = _name_datasets(runs)
    for add_labels in (_label_by_settings, _label_by_directories, _label_by_runtime_settings):
        runs = [run for group in _group_by_method(runs) for run in add_labels(group)]

    unique_runs = []
    notes = []
    for duplicates in group_by(runs, _get_run_key):
        *older_runs, newest = sorted(duplicates, key=lambda run: run.stored.finish_time)
        unique_runs.append(newest)
        notes += [
            f"{run.directory.name} is left out: {newest.directory.name} repeats it."
            for run in older_runs
        ]
    return unique_runs, notes


def describe_unlabeled_settings(runs: list[Run]) -> list[str]:
    """Return a note for each method whose settings differ between environments."""
    notes = []
    for group in _group_by_method(runs):
        unlabeled = [
            name
            for name in _list_setting_names(group)
            if name != "preset" and len(set(_format_labels(group, name))) > 1
        ]
        if unlabeled:
            notes.append(
                f"{group[0].method} differs between environments in {', '.join(unlabeled)}."
            )
    return notes


def _name_datasets(runs: list[Run]) -> list[Run]:
    """Replace each dataset's checksum by one path, however each run spelled it."""
    paths: dict[str, str] = {}
    for run in runs:
        if checksum := run.stored.common.dataset_checksum:
            paths.setdefault(checksum, str(run.stored.settings.get("dataset")))

    def name_dataset(run: Run) -> Run:
        checksum = run.stored.common.dataset_checksum
        if not checksum:
            return run
        path = paths[checksum]
        is_ambiguous = list(paths.values()).count(path) > 1
        settings = run.settings | {"dataset": f"{path}@{checksum}" if is_ambiguous else path}
        settings.pop("dataset_checksum", None)
        return replace(run, settings=settings)

    return list(map(name_dataset, runs))


def _label_by_settings(runs: list[Run]) -> list[Run]:
    """Label one algorithm's runs with their agent, and with what differs within any task."""
    varied = _find_varied_settings(runs, lambda run: (run.task, run.stored.common.preset))
    varied |= _find_varied_settings(runs, lambda run: run.task) & {"preset"}
    varied |= _find_varied_settings(runs, lambda _: None) & {"agent", "agent_kwargs"}
    for name in _list_setting_names(runs):
        if name in varied:
            runs = _append_labels(runs, _format_labels(runs, name))
    return runs


def _label_by_directories(runs: list[Run]) -> list[Run]:
    """Label runs that no setting distinguishes, as when only their code differed."""
    if not _has_duplicates(runs):
        return runs
    is_single_trial = len({(run.task.env, run.seed) for run in runs}) == 1
    paths = [(run.directory if is_single_trial else run.directory.parent).parts for run in runs]
    if len(set(paths)) == 1:
        return runs
    depth = 1
    while len({path[-depth:] for path in paths}) < len(set(paths)):
        depth += 1
    return [
        replace(run, method=f"{'/'.join(path[-depth:])}: {run.method}")
        for run, path in zip(runs, paths, strict=True)
    ]


def _label_by_runtime_settings(runs: list[Run]) -> list[Run]:
    """Label runs that differ only in how they were executed, as in a sweep over `actors`."""
    if not _has_duplicates(runs):
        return runs
    for name in _RUNTIME_SETTINGS:
        labels = [_format_label(name, run.stored.settings.get(name)) for run in runs]
        if len(set(labels)) > 1:
            runs = _append_labels(runs, labels)
    return runs


def _format_labels(runs: list[Run], name: str) -> list[str]:
    """Return each run's `name=value`. A preset's own value is blank if that unites more runs."""
    labels = [_format_label(name, run.settings.get(name)) for run in runs]
    if name == "preset":
        return labels
    override_labels = [
        "" if _has_preset_value(run, name) else label
        for run, label in zip(runs, labels, strict=True)
    ]
    return override_labels if len(set(override_labels)) < len(set(labels)) else labels


def _format_label(name: str, value: object) -> str:
    if value in (None, "default"):
        return ""
    return f"{name}={value:.10g}" if isinstance(value, float) else f"{name}={value}"


def _has_preset_value(run: Run, name: str) -> bool:
    preset_settings = run.stored.preset_settings
    return name in preset_settings and run.settings.get(name) == preset_settings[name]


def _append_labels(runs: list[Run], labels: list[str]) -> list[Run]:
    return [
        replace(run, method=f"{run.method} {label}") if label else run
        for run, label in zip(runs, labels, strict=True)
    ]


def _find_varied_settings(runs: list[Run], get_key: Callable[[Run], Hashable]) -> set[str]:
    """Return the names of the settings that differ between any two runs with equal keys."""
    return {
        name
        for group in group_by(runs, get_key)
        for name in _list_setting_names(group)
        if any(run.settings.get(name) != group[0].settings.get(name) for run in group)
    }


def _list_setting_names(runs: list[Run]) -> list[str]:
    return list(dict.fromkeys(name for run in runs for name in run.settings))


def _has_duplicates(runs: list[Run]) -> bool:
    return len(set(map(_get_run_key, runs))) < len(runs)


def _get_run_key(run: Run) -> Hashable:
    return run.method, run.task, run.seed


def _group_by_method(runs: list[Run]) -> list[list[Run]]:
    return group_by(runs, lambda run: run.method)
