"""The compiled driver, and learning on several devices."""

from functools import partial
from pathlib import Path

import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
import pytest
from helpers import assert_trees_equal, mark_slow, read_episodes, read_json
from learners import KEY, make_learner, start_host_driver

import jaxrl
from jaxrl import NonFiniteError, UserError
from jaxrl.envs.jax_adapter import JaxEnvAdapter
from jaxrl.runner.devices import make_placement
from jaxrl.runner.drivers.compiled import CompiledDriver
from jaxrl.runner.progress import Progress

SMALL = {"hidden_size": 8, "num_envs": 4}
REPLAY_SETTINGS = {**SMALL, "batch_size": 8, "warmup_steps": 30, "replay_capacity": 120}
ROLLOUT_SETTINGS = {**SMALL, "rollout_length": 5}
RUNS = {
    "rainbow": ("fake_jax_envs:Walk", {**REPLAY_SETTINGS, "steps_per_update": 3, "num_atoms": 11}),
    "ppo": (
        "fake_jax_envs:Walk",
        {**ROLLOUT_SETTINGS, "recurrent": True, "lstm_size": 4, "minibatches": 2},
    ),
    "sac": ("fake_jax_envs:ContinuousWalkEnv", REPLAY_SETTINGS),
}


def assert_close(a, b):
    jax.tree.map(partial(np.testing.assert_allclose, rtol=1e-3, atol=1e-4), a, b)


def train_on_host(loop, timestep_count, *devices):
    learner = make_learner(loop.agent, loop.buffer, loop.env.spec, devices)
    progress = Progress()
    driver = start_host_driver(learner, JaxEnvAdapter(loop.env, KEY), progress, loop.warmup_steps)
    for _ in range(timestep_count):
        driver.advance(1)
    return learner, progress


@pytest.mark.parametrize("algorithm", ["rainbow", mark_slow("ppo"), mark_slow("sac")])
def test_either_driver_on_one_device_or_two_learns_the_same(algorithm):
    env, settings = RUNS[algorithm]
    loop = jaxrl.build_loop(algorithm, env, **settings)
    reference, expected = train_on_host(loop, 40)
    assert expected.updates >= 8

    sharded, _ = train_on_host(loop, 40, *jax.devices())
    assert len(jax.tree.leaves(sharded.policy)[0].devices()) == 2
    assert_close(sharded.state.agent, reference.state.agent)

    learner = make_learner(loop.agent, loop.buffer, loop.env.spec)
    progress = Progress()
    driver = CompiledDriver(learner, loop, KEY)
    driver.start(progress)
    driver.advance(expected.steps)
    assert progress == expected
    assert_close(learner.state.agent, reference.state.agent)
    assert_close(learner.get_mean_metrics(), reference.get_mean_metrics())


@pytest.mark.parametrize("algorithm", RUNS)
def test_two_devices_each_take_half_of_the_batch(algorithm):
    env, settings = RUNS[algorithm]
    loop = jaxrl.build_loop(algorithm, env, **settings)
    state = jax.eval_shape(loop.init, KEY)
    with jax.set_mesh(make_placement(*jax.devices()).mesh):
        assert '[{"batch"}, {}]' in jax.jit(loop.round).lower(state).as_text()


def read_checkpoint_arrays(run_dir):
    """Every array of the newest checkpoint, as Orbax reads it."""
    directory = Path(run_dir, "checkpoints").absolute()
    newest = directory / str(read_json(f"{run_dir}/summary.json")["steps"])
    chunks = [directory / "replay" / name for name in read_json(newest / "progress.json")["chunks"]]
    paths = [newest / "policy", newest / "learner", *chunks]
    return [ocp.PyTreeCheckpointer().restore(path) for path in paths]


@pytest.mark.parametrize(("algorithm", "devices"), [("rainbow", 1), mark_slow("ppo", 2)])
def test_stopping_and_resuming_changes_no_bit(algorithm, devices):
    settings = {**RUNS[algorithm][1], "devices": devices, "eval_episodes": 2, "quiet": True}
    train = partial(jaxrl.train, algorithm, "gymnax:CartPole-v1", **settings)
    train(run_dir="whole", steps=200)
    train(run_dir="halves", steps=100, log_every=7)
    assert train(run_dir="halves", steps=200)["updates"] >= 10
    assert_trees_equal(read_checkpoint_arrays("halves"), read_checkpoint_arrays("whole"))
    whole, halves = (
        [{**row, "seconds": 0} for row in read_episodes(x)] for x in ("whole", "halves")
    )
    assert whole == halves != []
    if devices > 1:  # a checkpoint from two devices goes on with one
        assert train(run_dir="halves", steps=300, devices=1)["steps"] >= 300


@pytest.mark.slow
def test_each_vmapped_trial_equals_a_run_of_its_own():
    env, settings = RUNS["rainbow"]
    loop = jaxrl.build_loop("dqn", env, **settings, n_step=3, prioritized=True)

    def train(gamma, rate, key):
        trial = loop.replace(agent=loop.agent.replace(gamma=gamma, learning_rate=rate))
        state, log = trial.run(trial.init(key), 120)
        return state.policy, log

    trials = jnp.array([0.5, 0.99]), jnp.array([1e-2, 1e-3]), jax.random.split(KEY)
    swept, alone = jax.jit(jax.vmap(train))(*trials), jax.jit(train)
    for index in range(2):
        select_trial = partial(jax.tree.map, lambda x, index=index: x[index])
        assert_close(select_trial(swept), alone(*select_trial(trials)))
    assert (swept[1].updates[0] != swept[1].updates[1]).any()


def test_gymnax_plays_as_it_does_by_itself():
    simulator, params = gymnax.make("Breakout-MinAtar")
    env = jaxrl.GymnaxEnv(simulator, params)
    (state, timestep), step, ends = env.reset(KEY), jax.jit(env.step), 0
    for action in np.random.default_rng(0).integers(3, size=60):
        before, ended = jax.tree.map(lambda x: x[0], state), timestep.last[0]
        state, timestep = step(KEY, state, timestep, action[None])
        *_, reward, terminated, _, info = simulator.step(KEY, before, action, params)
        assert timestep.first == ended
        if not ended:
            assert_trees_equal(timestep.observation[0], info["final_observation"])
            assert (timestep.reward, timestep.last) == (reward, terminated)
        ends += ended
    assert ends >= 2


def test_nan_error_names_its_source():
    train = partial(jaxrl.train, "a2c", **ROLLOUT_SETTINGS, quiet=True)
    with pytest.raises(NonFiniteError, match="Environment 0 returned a NaN"):
        train("fake_jax_envs:Broken")

    def build_nan_agent(*parts):
        return jaxrl.build_agent(*parts).replace(value_weight=np.nan)

    with pytest.raises(NonFiniteError, match=r"learner's .*loss"):
        train("gymnax:Pendulum-v1", agent=build_nan_agent)


def test_build_loop_refuses_host_environments_and_run_settings():
    with pytest.raises(UserError, match="gymnax:CartPole-v1"):
        jaxrl.build_loop("ppo", "CartPole-v1")
    with pytest.raises(UserError, match="init_from is not one"):
        jaxrl.build_loop("ppo", "gymnax:CartPole-v1", init_from="run")
