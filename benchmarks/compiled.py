"""Whole runs on gymnax's CartPole as one program, beside rejax. Compilation is not timed."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from harness import Harness
from results import Result
from speed import Workload, measure_limit_shares
from timing import compare_rates

import jaxrl

ENV = "gymnax:CartPole-v1"

# With these settings, the `vector` presets match peers/rejax_cartpole.py.
SETTINGS: dict[str, dict[str, Any]] = {
    "ppo": {"normalize_rewards": False, "rollout_length": 32, "minibatches": 4},
    "dqn": {"hidden_size": 64, "double": True},
}


class Case(NamedTuple):
    """`seed_count` runs of `steps` agent steps each, under `vmap` if there are several."""

    algorithm: str
    seed_count: int
    steps: int


CASES = {
    "ppo": Case("ppo", seed_count=1, steps=1_024_000),
    "ppo-32": Case("ppo", seed_count=32, steps=51_200),
    "dqn": Case("dqn", seed_count=1, steps=64_000),
    "dqn-32": Case("dqn", seed_count=32, steps=4_000),
}
SMOKE_CASES = {
    "ppo": Case("ppo", seed_count=1, steps=2_048),
    "dqn": Case("dqn", seed_count=2, steps=2_048),
}


def compare_with_rejax(harness: Harness) -> Iterator[Result]:
    """Compares agent steps a second, summed over the seeds."""
    for case in harness.select_parts(SMOKE_CASES if harness.smoke else CASES):
        peer_arguments = [case.algorithm, case.seed_count, case.steps]
        measurements = {
            "jaxrl steps/s": _compile_training(case),
            "peer steps/s": partial(harness.measure_peer_rate, "rejax_cartpole", *peer_arguments),
        }
        labels = {"agent": case.algorithm, "seeds": case.seed_count}
        rate = yield from compare_rates(labels, measurements, harness.rounds)
        workload = Workload(case.algorithm, "vector", ENV)
        shares = measure_limit_shares(harness, workload, rate, SETTINGS[case.algorithm])
        yield Result(labels, shares)


def _compile_training(case: Case) -> Callable[[], float]:
    """Returns a function that runs the compiled program, and returns its agent steps a second."""
    loop = jaxrl.build_loop(case.algorithm, ENV, **SETTINGS[case.algorithm])

    def train(key: jax.Array) -> tuple[object, jax.Array]:
        state, log = loop.run(loop.init(key), case.steps)
        # The policy is returned so that XLA cannot eliminate the last update.
        return state.policy, jnp.count_nonzero(log.episode_length)

    keys = jax.random.split(jax.random.key(0), case.seed_count)
    if case.seed_count == 1:
        keys = keys[0]
        program = jax.jit(train).lower(keys).compile()
    else:
        program = jax.jit(jax.vmap(train)).lower(keys).compile()

    def measure_rate() -> float:
        start_time = time.perf_counter()
        _, step_counts = jax.block_until_ready(program(keys))
        return int(step_counts.sum()) / (time.perf_counter() - start_time)

    return measure_rate
