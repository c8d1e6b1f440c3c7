"""Timing of functions, and comparisons that are fair on a machine whose speed drifts."""

import statistics
import time
from collections.abc import Callable, Generator, Mapping

from results import Result

ROUNDS = 3


def measure_call_rate(function: Callable[[], object], duration: float = 1.0) -> float:
    """Returns calls of `function` a second over `duration` seconds, after one untimed call."""
    function()
    call_count = 0
    start_time = time.perf_counter()
    while time.perf_counter() - start_time < duration:
        function()
        call_count += 1
    return call_count / (time.perf_counter() - start_time)


def compare_rates(
    labels: Mapping[str, object],
    measurements: Mapping[str, Callable[[], float]],
    rounds: int,
) -> Generator[Result, None, float]:
    """Alternates several measurements of a rate, so that drift affects all of them equally.

    Args:
        labels: The labels of the results.
        measurements: A function that returns a rate, for each column name. The first is the
            subject of the comparison.
        rounds: How many times to call each function.

    Yields:
        A column's rates so far after each call. After each round, the first column's median
        divided by the highest median of the others.

    Returns:
        The first column's median.
    """
    rates: dict[str, list[float]] = {column: [] for column in measurements}
    for _ in range(rounds):
        for column, measure_rate in measurements.items():
            rates[column].append(measure_rate())
            yield Result(labels, {column: [round(rate) for rate in rates[column]]})
        subject_median, *other_medians = map(statistics.median, rates.values())
        yield Result(labels, {"ratio of medians": round(subject_median / max(other_medians), 2)})
    return subject_median
