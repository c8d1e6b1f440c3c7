"""Giving methods the names that a user chooses."""

from collections.abc import Mapping
from dataclasses import replace

from jaxrl.analysis.external_scores import ExternalCurve
from jaxrl.analysis.grouping import group_by
from jaxrl.analysis.runs import Run
from jaxrl.errors import UserError


def rename_methods(
    runs: list[Run], curves: list[ExternalCurve], new_names: Mapping[str, str]
) -> tuple[list[Run], list[ExternalCurve]]:
    """Rename methods, and keep those of runs and of external scores distinct.

    Args:
        runs: Runs that are labeled with their methods.
        curves: External scores. A method with the name of a run's gets a suffix, before renaming.
        new_names: The new name of any method, by its present one.

    Returns:
        The renamed runs and curves.

    Raises:
        UserError: There is no such method, a name is blank, or two methods would have one name.
    """
    run_methods = {run.method for run in runs}
    curves = [
        replace(curve, method=f"{curve.method} (external)")
        if curve.method in run_methods
        else curve
        for curve in curves
    ]
    methods = sorted(run_methods) + sorted({curve.method for curve in curves})
    for method, new_name in new_names.items():
        if method not in methods:
            raise UserError(
                f"--rename: there is no method {method!r}. "
                f"The methods are {', '.join(map(repr, methods))}."
            )
        if not isinstance(new_name, str) or not new_name.strip():
            raise UserError(f"--rename: {method!r} needs a new name, not {new_name!r}.")

    names = {method: new_names.get(method, method) for method in methods}
    for group in group_by(methods, names.get):
        if len(group) > 1:
            raise UserError(
                f"--rename would pool {group[0]!r} and {group[1]!r} as {names[group[0]]!r}. "
                "Give each method its own name."
            )
    return (
        [replace(run, method=names[run.method]) for run in runs],
        [replace(curve, method=names[curve.method]) for curve in curves],
    )
