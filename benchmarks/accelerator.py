"""The goals for a GPU, sized to end within 10 minutes on an H100 with 16 cores.

Training that reaches its timeout gets SIGTERM, saves, and still reports its rate. A measurement
that fails is recorded, and the others still run. Each comparison has one round.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

import learning
import speed
import sweeps
from curves import find_time_to_score
from harness import BenchmarkError, Harness, Settings
from results import Result
from speed import PeerCase, Workload

# Leaves 40 of the 600 seconds for start-up, and for the last command to save and exit.
SUITE_TIMEOUT = 560

PONG_GOAL_SECONDS = 60
RAINBOW_STEPS = 16_384
VECTORIZED_SEED_COUNT = 8

SMOKE_PEER_STEPS = 64
SMOKE_REPLAY_SETTINGS = {
    "steps": 256,
    "warmup_steps": 128,
    "num_envs": 4,
    "batch_size": 2,
    "log_every": 32,  # a vectorized trial is timed between its callbacks
}
SMOKE_ROLLOUT_SETTINGS = {"steps": 256, "num_envs": 4, "rollout_length": 8}


class Measurement(NamedTuple):
    """A part of the suite, and the seconds after which its commands are stopped."""

    function: Callable[[Harness], Iterator[Result]]
    timeout: float


def measure_accelerator(harness: Harness) -> Iterator[Result]:
    """Measures each goal. The most important come first, in case the suite times out."""
    tianshou_cases = {
        "Tianshou": speed.TIANSHOU_RAINBOW,
        "Tianshou autocast": speed.TIANSHOU_RAINBOW_AUTOCAST,
    }
    compare_rainbow = partial(
        _compare_rate, peers=tianshou_cases, steps=RAINBOW_STEPS, peer_steps=2_048, goal=5_000
    )
    compare_ppo = partial(
        _compare_rate, peers={"SB3": speed.SB3_PPO}, steps=40_000, peer_steps=10_240, goal=14_000
    )
    compare_sac = partial(
        _compare_rate, peers={"SBX": speed.SBX_SAC}, steps=10_000, peer_steps=3_000, goal=3_000
    )
    measurements = {
        "rainbow": Measurement(compare_rainbow, timeout=110),
        "pong": Measurement(_measure_pong, timeout=120),
        "ppo": Measurement(compare_ppo, timeout=70),
        "sac": Measurement(compare_sac, timeout=60),
        "seeds": Measurement(_compare_vectorized_seeds, timeout=110),
        "pqn": Measurement(_measure_pqn, timeout=60),
        "btr": Measurement(partial(_measure_large_preset, preset="btr"), timeout=70),
        "large": Measurement(partial(_measure_large_preset, preset="large"), timeout=70),
    }
    if not harness.smoke:
        harness = harness.with_timeout(SUITE_TIMEOUT)
    failed_names = []
    for name in harness.select_parts({name: name for name in measurements}):
        measurement = measurements[name]
        part_harness = harness if harness.smoke else harness.with_timeout(measurement.timeout)
        try:
            yield from measurement.function(part_harness)
        except BenchmarkError as error:
            failed_names.append(name)
            yield Result({"part": name}, {"error": str(error)})
    if failed_names:
        raise BenchmarkError(f"These parts are incomplete: {', '.join(failed_names)}.")


def _measure_pong(harness: Harness) -> Iterator[Result]:
    """Times the default command. Start-up and compilation with an empty cache are included."""
    settings = {"env": "Pong", "stop_at_return": learning.PONG_TARGET, "quiet": True}
    run = learning.train(harness, "rainbow", settings)
    time_to_score = find_time_to_score(run.directory, learning.PONG_TARGET)
    metrics = {
        "steps to target": time_to_score["steps"],
        "minutes to target": time_to_score["minutes"],
        "goal minutes": PONG_GOAL_SECONDS / 60,
        "steps/s": run.steps_per_second and round(run.steps_per_second),
        "final step": run.steps,
        "final score": run.mean_return,
    }
    yield Result({"command": "rainbow.py --env Pong", "target": learning.PONG_TARGET}, metrics)


def _compare_rate(
    harness: Harness, peers: Mapping[str, PeerCase], steps: int, peer_steps: int, goal: int
) -> Iterator[Result]:
    """Both sides are in their steady state, so the slower one can time fewer steps."""
    first_case = next(iter(peers.values()))
    labels = speed.get_labels(first_case.workload)
    overrides = speed.make_same_work_settings(harness, first_case)
    rate = _measure_rate(harness, first_case.workload, steps, overrides)
    yield Result(labels, {"steps/s": round(rate), "goal steps/s": goal})
    for name, case in peers.items():
        timed_steps = SMOKE_PEER_STEPS if harness.smoke else peer_steps
        peer_rate = speed.measure_peer_rate(harness, case, timed_steps)
        metrics = {"peer steps/s": round(peer_rate), "ratio": round(rate / peer_rate, 2)}
        yield Result({**labels, "peer": name}, metrics)


def _compare_vectorized_seeds(harness: Harness) -> Iterator[Result]:
    """The goal is at most twice one seed's time. Start-up is in one ratio, and not in the other."""
    workload = speed.TIANSHOU_RAINBOW.workload
    settings = _make_settings(harness, workload, RAINBOW_STEPS)
    seed_count = sweeps.SMOKE_SEED_COUNT if harness.smoke else VECTORIZED_SEED_COUNT
    labels = {**speed.get_labels(workload), "seeds": seed_count}
    single = sweeps.time_run(harness, workload.algorithm, settings)
    single_rate = single.read_run_rate()
    yield Result(labels, {"one run s": single.seconds, "one run steps/s": round(single_rate)})
    settings = {**settings, "group_size": seed_count}
    vectorized = sweeps.time_sweep(harness, workload.algorithm, settings, seed_count)
    trial_rate = vectorized.read_run_rate()
    metrics = {
        "sweep s": vectorized.seconds,
        "trial steps/s": round(trial_rate),
        "time ratio, whole command": round(vectorized.seconds / single.seconds, 2),
        "time ratio, steady state": round(single_rate / trial_rate, 2),
    }
    yield Result(labels, metrics)


def _measure_pqn(harness: Harness) -> Iterator[Result]:
    """The goal is 90% of the simulators' own rate."""
    workload = Workload("pqn", "paper", "Pong")
    labels = speed.get_labels(workload)
    rate = _measure_rate(harness, workload, 120_000)
    yield Result(labels, {"steps/s": round(rate)})
    yield Result(labels, speed.measure_limit_shares(harness, workload, rate))


def _measure_large_preset(harness: Harness, preset: str) -> Iterator[Result]:
    workload = Workload("rainbow", preset, "Pong")
    rate = _measure_rate(harness, workload, 30_000)
    yield Result(speed.get_labels(workload), {"steps/s": round(rate), "goal steps/s": 8_000})


def _measure_rate(
    harness: Harness, workload: Workload, timed_steps: int, overrides: Settings | None = None
) -> float:
    settings = _make_settings(harness, workload, timed_steps, overrides)
    return harness.train(workload.algorithm, settings).get_rate()


def _make_settings(
    harness: Harness, workload: Workload, timed_steps: int, overrides: Settings | None = None
) -> Settings:
    settings = {**speed.make_timed_settings(workload, timed_steps), **(overrides or {})}
    if not harness.smoke:
        return settings
    has_replay = workload.algorithm in speed.REPLAY_ALGORITHMS
    return settings | (SMOKE_REPLAY_SETTINGS if has_replay else SMOKE_ROLLOUT_SETTINGS)
