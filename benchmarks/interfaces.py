"""The cost of the research interfaces: `load_policy`, `predict`, callbacks and environments."""

import statistics
import sys
import time
import timeit
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from harness import Harness
from results import Result
from timing import compare_rates

import jaxrl
from jaxrl.workers.cancellation import CancellationToken

ENV_ID = "CartPole-v1"
ENV_COUNT = 8
WARMUP_STEPS = 2_048  # includes the first update, and so all compilation
TIMED_STEPS = 8_192
SMOKE_TIMED_STEPS = 1_024
REPEAT_COUNT = 15

# One cheap update for many timesteps makes the loop as sensitive to overhead as it can be.
_PPO_SETTINGS: dict[str, Any] = {"preset": "vector", "epochs": 1, "minibatches": 1}
_PREDICT_ONCE = "import jaxrl, sys; jaxrl.load_policy(sys.argv[1]).predict([0, 0, 0, 0])"


class NoOpCallback(jaxrl.Callback):
    """Overrides the methods that run on every step, since inherited ones are never called."""

    def on_step(self, run: jaxrl.Run, log: jaxrl.DriverLog) -> None:
        pass

    def on_episodes(self, run: jaxrl.Run, episodes: jaxrl.Episodes) -> None:
        pass

    def get_steps_until_due(self, run: jaxrl.Run) -> None:
        pass


class RateCallback(jaxrl.Callback):
    """Measures agent steps a second after `WARMUP_STEPS`. It includes the time of callbacks."""

    def __init__(self) -> None:
        self.rate = 0.0
        self._start: tuple[int, float] | None = None

    def on_step(self, run: jaxrl.Run, log: jaxrl.DriverLog) -> None:
        if self._start is None and run.progress.steps >= WARMUP_STEPS:
            self._start = (run.progress.steps, time.perf_counter())
        if self._start and not run.should_continue:
            start_steps, start_time = self._start
            self.rate = (run.progress.steps - start_steps) / (time.perf_counter() - start_time)


def measure_interfaces(harness: Harness) -> Iterator[Result]:
    """Times each interface on a small and a large input."""
    yield from _measure_policies(harness)
    yield from _measure_callback(harness)
    yield from _measure_env_forms(harness)


def _measure_policies(harness: Harness) -> Iterator[Result]:
    vector_run = _train(harness, "ppo", ENV_ID, steps=1)
    recurrent_run = _train(harness, "ppo", ENV_ID, steps=1, recurrent=True)
    atari_run = _train(harness, "rainbow", "Pong", steps=1, replay_capacity=1_000, num_envs=1)
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(1_024, 4)).astype(np.float32)
    screens = rng.integers(256, size=(64, 210, 160, 3), dtype=np.uint8)
    for policy_name, run_dir, observation in (
        ("vector", vector_run, vectors[0]),
        ("vector", vector_run, vectors),
        ("recurrent", recurrent_run, vectors[0]),
        ("Atari", atari_run, screens[0]),
        ("Atari", atari_run, screens),
    ):
        start_time = time.perf_counter()
        policy = jaxrl.load_policy(run_dir)
        load_time = time.perf_counter()
        policy.predict(observation)
        yield Result(
            {"policy": policy_name, "observation": str(list(observation.shape))},
            {
                "load_policy s": round(load_time - start_time, 3),
                "first predict s": round(time.perf_counter() - load_time, 3),
                "predict ms": round(1e3 * _time_call(partial(policy.predict, observation)), 3),
            },
        )
    seconds = harness.time_command([sys.executable, "-c", _PREDICT_ONCE, vector_run])
    yield Result({"new process": "import, load_policy and one predict"}, {"seconds": seconds})


def _measure_callback(harness: Harness) -> Iterator[Result]:
    """Whole runs vary by more than the callback costs, so its calls are also timed alone."""
    measure_rate = partial(_measure_rate, harness, ENV_ID, env_count=1)
    measurements = {"no-op callback": partial(measure_rate, callbacks=[NoOpCallback()])}
    measurements["none"] = measure_rate
    labels = {"steps a second": "PPO on one environment"}
    yield from compare_rates(labels, measurements, harness.rounds)

    added_seconds = _time_run_step([NoOpCallback()]) - _time_run_step([])
    step_seconds = 1 / measure_rate()
    metrics = {
        "added µs": round(1e6 * added_seconds, 2),
        "step µs": round(1e6 * step_seconds, 1),
        "overhead %": round(100 * added_seconds / step_seconds, 2),
    }
    yield Result({"one step": "no-op callback"}, metrics)


def _measure_env_forms(harness: Harness) -> Iterator[Result]:
    """Compares the ways to give `train` the same Python environment."""
    forms: dict[str, Callable[[], Any]] = {
        "id": lambda: f"gymnasium:{ENV_ID}",
        "factory": lambda: _make_env,
        "instance": _make_env,
        "vector environment": lambda: gymnasium.vector.SyncVectorEnv([_make_env] * ENV_COUNT),
    }
    rates: dict[str, list[float]] = {form: [] for form in forms}
    for _ in range(harness.rounds):
        for form, make_argument in forms.items():
            rates[form].append(_measure_rate(harness, make_argument(), ENV_COUNT))
            rate = statistics.median(rates[form])
            ratio = rate / statistics.median(rates["id"])
            yield Result({"env": form}, {"steps a second": round(rate), "ratio": round(ratio, 2)})


def _make_env() -> gymnasium.Env:
    return gymnasium.make(ENV_ID)


def _train(harness: Harness, algorithm: str, env: Any, **settings: Any) -> str:
    run_dir = str(harness.make_directory("interfaces"))
    jaxrl.train(algorithm, env, run_dir=run_dir, eval_episodes=0, quiet=True, **settings)
    return run_dir


def _measure_rate(
    harness: Harness, env: Any, env_count: int, callbacks: Sequence[jaxrl.Callback] = ()
) -> float:
    rate_callback = RateCallback()
    _train(
        harness,
        "ppo",
        env,
        num_envs=env_count,
        rollout_length=1_024 // env_count,
        steps=WARMUP_STEPS + (SMOKE_TIMED_STEPS if harness.smoke else TIMED_STEPS),
        callbacks=[*callbacks, rate_callback],
        **_PPO_SETTINGS,
    )
    return rate_callback.rate


def _time_run_step(callbacks: Sequence[jaxrl.Callback]) -> float:
    """Returns the seconds that `Run` spends on one step, with no driver and no other callback."""
    config = jaxrl.make_config("ppo", ENV_ID)
    absent: Any = None
    progress = jaxrl.Progress()
    run = jaxrl.Run(config, Path(), absent, absent, progress, callbacks, CancellationToken())
    log = jaxrl.DriverLog()

    def process_step() -> None:
        run.get_steps_until_due()
        run.process_log(log)

    return _time_call(process_step)


def _time_call(function: Callable[[], object]) -> float:
    """Returns the median seconds of a call, over batches of about 20 ms."""
    call_count = max(1, round(0.02 / timeit.timeit(function, number=1)))
    batch_seconds = timeit.repeat(function, number=call_count, repeat=REPEAT_COUNT)
    return statistics.median(batch_seconds) / call_count
