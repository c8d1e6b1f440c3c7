"""Upper bounds on agent steps a second, from matrix multiplication and from the simulators.

`python limits.py ALGORITHM SETTINGS_JSON` prints both as JSON. Suites run it as a subprocess, so
that they hold no accelerator memory themselves.
"""

import json
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from timing import measure_call_rate

import jaxrl
from jaxrl.algorithms.builders import resolve_precision
from jaxrl.algorithms.configure import make_config
from jaxrl.algorithms.registry import load_recipe
from jaxrl.config.base import Config
from jaxrl.networks.kernels import Precision
from jaxrl.runner.learn import init_buffer, make_dummy_extras

MATRIX_SIZE = 2048
# A limit is the highest of this many measurements, since interference only lowers a rate.
SAMPLE_COUNT = 3


@cache
def measure_peak_flops(precision: Precision) -> float:
    """Returns the FLOP/s of a large matrix multiplication whose inputs have `precision`."""
    matrix = jnp.ones((MATRIX_SIZE, MATRIX_SIZE), precision)
    multiply = jax.jit(partial(jnp.dot, preferred_element_type=jnp.float32))
    call_rate = _measure_peak_call_rate(lambda: multiply(matrix, matrix).block_until_ready())
    return 2 * MATRIX_SIZE**3 * call_rate


def compute_matrix_limit(config: Any) -> float:
    """Returns the agent steps a second if all arithmetic ran at `measure_peak_flops`.

    The arithmetic is XLA's count for acting and updating with plain `lax` layers.
    """
    recipe = load_recipe(config.algorithm)
    single_env = recipe.probe_env(config)
    spec = single_env.spec
    key = jax.random.key(0)
    agent = recipe.build_agent(replace(config, precision="plain"), spec)
    buffer = recipe.build_buffer(config, spec)
    schedule = recipe.build_update_schedule(config, agent, buffer)

    agent_state = jax.eval_shape(lambda: agent.init(key, spec))
    extras = make_dummy_extras(agent, spec)
    batch, _ = jax.eval_shape(
        lambda: buffer.sample(init_buffer(buffer, extras, spec), key, config.gamma, 0.0)
    )
    update_flops = _count_flops(agent.update, agent_state, key, batch)
    if schedule.is_on_policy:
        # XLA counts a loop's body once, so `update_flops` is that of one minibatch.
        # IMPALA has no minibatches.
        update_flops *= config.epochs * getattr(config, "minibatches", 1)
        steps_per_update = config.rollout_length * config.num_envs
    else:
        steps_per_update = config.steps_per_update

    actor_state = jaxrl.init_actor(agent, single_env, key)
    act_flops = _count_flops(
        jaxrl.act, agent, agent_state.policy, actor_state, single_env.reset(), 0.0
    )
    peak_flops = measure_peak_flops(resolve_precision(config))
    return peak_flops / (act_flops + update_flops / steps_per_update)


def measure_simulator_limit(config: Config) -> float | None:
    """Returns the agent steps a second of the environments alone, under random actions.

    A gymnax environment is compiled into the training program and has no rate of its own, so the
    result for one is None.
    """
    if config.env.startswith("gymnax:"):
        return None
    rng = np.random.default_rng(0)
    with load_recipe(config.algorithm).make_env_factory(config).make() as batched_env:
        spec = batched_env.spec
        shape = (batched_env.num_envs, *spec.action.shape)

        def step_randomly() -> None:
            if spec.continuous:
                batched_env.step(rng.uniform(-1, 1, shape))
            else:
                batched_env.step(rng.integers(spec.num_actions, size=shape))

        return batched_env.num_envs * _measure_peak_call_rate(step_randomly)


def _count_flops(function: Callable[..., object], *arguments: object) -> float:
    costs = jax.jit(function).lower(*arguments).cost_analysis()
    assert costs is not None
    return costs["flops"]


def _measure_peak_call_rate(function: Callable[[], object]) -> float:
    return max(measure_call_rate(function, duration=0.5) for _ in range(SAMPLE_COUNT))


def main() -> None:
    config = make_config(sys.argv[1], **json.loads(sys.argv[2]))
    limits = {
        "matrix": compute_matrix_limit(config),
        "simulator": measure_simulator_limit(config),
        "flops": measure_peak_flops(resolve_precision(config)),
    }
    print(json.dumps(limits))


if __name__ == "__main__":
    main()
