"""How well simulation and learning overlap, when each waits for a set time and uses no core.

With perfect overlap, training runs at the slower one's own rate. Without any, it runs at the rate
that their summed times give. Runs are on the CPU, and are timed by the simulator's clock.
"""

import ctypes
import dataclasses
import threading
import time
from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple

import gymnasium
import jax
import numpy as np
from harness import Harness
from results import Result

import jaxrl
from jaxrl.agents.dqn import DQN
from jaxrl.agents.impala import IMPALA

NUM_ENVS = 4
ROLLOUT_LENGTH = 4
STEPS = 600
SMOKE_STEPS = 200
# Steps before this one include the warm-up and compilation.
FIRST_TIMED_STEP = 150


class Mix(NamedTuple):
    """The milliseconds that the simulator and the learner each wait, for one agent step."""

    simulator_ms: float
    learner_ms: float


class Case(NamedTuple):
    """An algorithm, its agent class with a delayed update, and its agent steps for each update."""

    algorithm: str
    agent_class: type
    steps_per_update: int
    settings: dict[str, Any]


MIXES = [Mix(10, 2.5), Mix(10, 5), Mix(10, 10), Mix(5, 10), Mix(2.5, 10)]


class DelayedEnv(gymnasium.Env):
    """A simulator whose copies take turns, however many threads step them.

    Attributes:
        step_seconds: The time that each step waits.
        step_times: The `time.perf_counter()` of each step, over all copies.
    """

    observation_space = gymnasium.spaces.Box(-1, 1, (4,))
    action_space = gymnasium.spaces.Discrete(2)
    step_seconds: ClassVar[float] = 0.0
    step_times: ClassVar[list[float]] = []
    _lock = threading.Lock()

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        return np.zeros(4, np.float32), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        with self._lock:
            time.sleep(self.step_seconds)
            self.step_times.append(time.perf_counter())
        return np.zeros(4, np.float32), 0.0, False, False, {}


class DelayedUpdate:
    """An agent mixin whose update also waits on the device for `update_seconds`."""

    update_seconds: ClassVar[float] = 0.0

    def update(self: Any, state: Any, key: jax.Array, batch: Any) -> tuple[Any, jaxrl.UpdateInfo]:
        state, info = super().update(state, key, batch)
        return state, info._replace(metrics=_delay_metric(info.metrics))


class DelayedDQN(DelayedUpdate, DQN):
    """DQN with a delayed update."""


class DelayedIMPALA(DelayedUpdate, IMPALA):
    """IMPALA with a delayed update."""


CASES = {
    "dqn": Case(
        "dqn", DelayedDQN, NUM_ENVS, {"steps_per_update": NUM_ENVS, "warmup_steps": 16 * NUM_ENVS}
    ),
    "impala": Case(
        "impala", DelayedIMPALA, NUM_ENVS * ROLLOUT_LENGTH, {"rollout_length": ROLLOUT_LENGTH}
    ),
}


def measure_overlap(harness: Harness) -> Iterator[Result]:
    """Measures each mix's rate as a share of the slower one's own, which is its nominal rate."""
    # Unlike `jax.pure_callback`, a custom call leaves dispatch asynchronous, as real work does.
    jax.ffi.register_ffi_target(
        "wait", jax.ffi.pycapsule(_wait_for_delay), platform="cpu", api_version=0
    )
    for case in harness.select_parts(CASES):
        for mix in MIXES[-1:] if harness.smoke else MIXES:
            rate = _measure_rate(harness, case, mix)
            metrics = {
                "steps/s": round(rate, 1),
                "of the slower one's rate": f"{rate * max(mix) / 1_000:.0%}",
                "without overlap": f"{max(mix) / sum(mix):.0%}",
            }
            labels = {"simulator ms": mix.simulator_ms, "learner ms": mix.learner_ms}
            yield Result({"agent": case.algorithm, **labels}, metrics)


def _measure_rate(harness: Harness, case: Case, mix: Mix) -> float:
    def build_agent(config: Any, spec: jaxrl.EnvSpec) -> Any:
        agent = jaxrl.build_agent(config, spec)
        fields = {field.name: getattr(agent, field.name) for field in dataclasses.fields(agent)}
        return case.agent_class(**fields)

    DelayedEnv.step_seconds = mix.simulator_ms / 1_000
    DelayedEnv.step_times.clear()
    DelayedUpdate.update_seconds = mix.learner_ms * case.steps_per_update / 1_000
    steps = SMOKE_STEPS if harness.smoke else STEPS
    jaxrl.train(
        case.algorithm,
        "overlap:DelayedEnv",
        agent=build_agent,
        steps=steps,
        num_envs=NUM_ENVS,
        hidden_size=16,
        time_limit=steps,
        device="cpu",
        eval_episodes=0,
        quiet=True,
        run_dir=str(harness.make_directory("overlap")),
        **case.settings,
    )
    # Steps come in bursts, which would bias a rate from the first and last times alone.
    step_times = DelayedEnv.step_times[FIRST_TIMED_STEP:steps]
    seconds_per_step, _ = np.polyfit(np.arange(len(step_times)), step_times, deg=1)
    return float(1 / seconds_per_step)


@ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)
def _wait_for_delay(output_pointer: int, input_pointers: int) -> None:
    time.sleep(DelayedUpdate.update_seconds)


def _delay_metric(metrics: dict[str, jax.Array]) -> dict[str, jax.Array]:
    """Passes one metric through `_wait_for_delay`, so that XLA runs it for each update."""
    name, value = next(iter(metrics.items()))
    wait = jax.ffi.ffi_call(
        "wait",
        jax.ShapeDtypeStruct(value.shape, value.dtype),
        input_output_aliases={0: 0},
        custom_call_api_version=1,
        vmap_method="expand_dims",
    )
    return {**metrics, name: wait(value)}
