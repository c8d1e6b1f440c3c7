"""The programs that training dispatches never make an accelerator wait for the host."""

import contextlib

import jax
import numpy as np
import pytest
from helpers import TINY, assert_trees_equal, make_experience, mark_slow
from learners import make_learner
from lowering import find_dynamic_control_flow

import jaxrl
from jaxrl.networks import kernels
from jaxrl.runner import learn
from jaxrl.runner.learner import Programs, compile_programs


class Traced(Exception):
    """Carries a traced program out of the run, which then compiles nothing more."""


@pytest.mark.parametrize(
    ("algorithm", "env", "settings"),
    [
        ("rainbow", "Pong", {"num_envs": 2, "warmup_steps": 20, "replay_capacity": 200}),
        ("ppo", "CartPole-v1", {"rollout_length": 2}),
        *(mark_slow(name, "Pong", {"num_envs": 2}) for name in ("a2c", "ppo", "pqn")),
        *(mark_slow(name, "Pendulum-v1", TINY) for name in ("sac", "td3", "ddpg")),
        mark_slow("dqn", "CartPole-v1", TINY),
        mark_slow("bbf", "Pong", {"num_envs": 2, "warmup_steps": 50, "replay_capacity": 400}),
    ],
)
def test_host_loop_programs_have_no_dynamic_control_flow(algorithm, env, settings, monkeypatch):
    programs = compile_programs(is_vectorized=False)
    traces = {}

    def act_and_store(*arguments):
        if not traces:
            traces["act_and_store"] = programs.act_and_store.trace(*arguments)
        return programs.act_and_store(*arguments)

    def make_tracer(name):
        def trace_and_stop(*arguments, **constants):
            traces[name] = getattr(programs, name).trace(*arguments, **constants)
            raise Traced

        return trace_and_stop

    spies = Programs(act_and_store, make_tracer("learn_from_replay"), make_tracer("finish_rollout"))
    monkeypatch.setattr("jaxrl.runner.learner.compile_programs", lambda is_vectorized: spies)
    monkeypatch.setattr(kernels, "get_platform", lambda: "gpu")
    with contextlib.suppress(Traced):
        jaxrl.train(algorithm, env, run_dir="run", quiet=True, precision="bfloat16", **settings)

    assert len(traces) == 2
    for name, traced in traces.items():
        assert not find_dynamic_control_flow(traced, "cuda"), name
        assert not find_dynamic_control_flow(traced, "tpu"), name
    if "learn_from_replay" in traces:  # a CPU makes only the updates that are due
        assert "stablehlo.while" in find_dynamic_control_flow(traces["learn_from_replay"], "cpu")


@pytest.mark.parametrize("algorithm", ["dqn", mark_slow("ppo")])
def test_compiled_round_has_no_dynamic_control_flow(algorithm):
    loop = jaxrl.build_loop(algorithm, "gymnax:CartPole-v1").bound_updates()
    state = jax.eval_shape(loop.init, jax.random.key(0))
    traced = jax.jit(jaxrl.Loop.round).trace(loop, state)
    assert not find_dynamic_control_flow(traced, "cuda")


def test_accelerator_route_makes_only_the_updates_that_are_due(monkeypatch):
    spec = jaxrl.EnvSpec(jax.ShapeDtypeStruct((1,), np.float32), num_actions=2)
    agent = jaxrl.DQN(jaxrl.Dense(2), target_period=8.0)
    learner = make_learner(agent, jaxrl.Replay(32, batch_size=4, prioritized=True), spec)
    learner.add(make_experience(np.arange(10, dtype=np.float32)[:, None], reward=1.0))

    def learn_three_updates():
        def run_updates(state, count):
            return learn.learn_from_replay(learner.agent, learner.buffer, state, count, 0.0, 5)

        state = jax.jit(run_updates)(learner.state, 3)
        return state._replace(key=jax.random.key_data(state.key))

    expected = learn_three_updates()
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda *x, cpu, default: default(*x))
    actual = learn_three_updates()
    assert actual.agent.updates == 3
    assert_trees_equal(actual, expected)
