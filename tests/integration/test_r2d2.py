"""R2D2 on a task that needs memory, under each driver."""

from pathlib import Path

import jax
import numpy as np
import pytest
from delayed_cue import DelayedCue

import jaxrl

pytestmark = pytest.mark.slow

HOST_ENV = "delayed_cue:DelayedCue"
COMPILED_ENV = "gymnax:MemoryChain-bsuite"
STEPS = 8_000


def train_and_evaluate(algorithm, env, steps=STEPS, **settings):
    """Returns the final policy's mean return. Chance is 0, and the maximum is 1."""
    jaxrl.train(algorithm, env, steps=steps, run_dir="run", quiet=True, eval_episodes=0, **settings)
    return jaxrl.evaluate_run("run", 200, checkpoint="latest", seed=1234)["mean_return"]


@pytest.mark.parametrize("env", [HOST_ENV, COMPILED_ENV])
def test_rainbow_stays_at_chance_on_a_memory_task(env):
    assert abs(train_and_evaluate("rainbow", env)) < 0.25


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (COMPILED_ENV, {}),
        (HOST_ENV, {"actors": 2}),
    ],
    ids=["compiled", "ray"],
)
def test_r2d2_solves_a_memory_task(env, settings):
    assert train_and_evaluate("r2d2", env, **settings) > 0.95


def test_r2d2_solves_a_memory_task_in_one_process_across_a_resume_and_exports():
    train_and_evaluate("r2d2", HOST_ENV, steps=STEPS // 2)
    assert train_and_evaluate("r2d2", HOST_ENV) > 0.95

    jaxrl.export_policy("run", "policy.bin")
    exported = jax.export.deserialize(bytearray(Path("policy.bin").read_bytes()))
    env = DelayedCue()
    for seed in range(8):
        observation, _ = env.reset(seed=seed)
        memory = [np.zeros((1, *x.shape[1:]), x.dtype) for x in exported.in_avals[1:]]
        terminated = False
        while not terminated:
            action, *memory = exported.call(observation[None], *memory)
            observation, reward, terminated, _, _ = env.step(int(action[0]))
        assert reward == 1
