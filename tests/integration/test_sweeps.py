"""Sweeps that train."""

import os
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import filelock
import jax
import numpy as np
import psutil
import pytest
from helpers import (
    TINY,
    assert_processes_exited,
    mark_slow,
    read_episodes,
    read_json,
    read_scalars,
    wait_until,
)
from sweep_helpers import list_trial_names, make_sweep_trials

import jaxrl
from jaxrl.cli import main
from jaxrl.storage.checkpoints import CheckpointStore
from jaxrl.sweeps.vectorized import train_trials

COMPILED = {**TINY, "env": "gymnax:CartPole-v1", "steps": 600, "n_step": 3, "prioritized": True}
TINY_FLAGS = [f"--{name}={value}" for name, value in TINY.items()] + ["--prioritized"]
ENV = "fake_envs:FaultInjectionEnv"

# JAX calls `initialize` when it starts its backends, which is when a real plugin takes its device.
FAKE_PLUGIN = """
import os

def initialize():
    with open("backend_pids", "a") as file:
        print(os.getpid(), file=file)
"""

HANGING_ENV = """
import pathlib, time, fake_envs

class Env(fake_envs.Choice):
    def step(self, action):
        pathlib.Path("started").touch()
        time.sleep(600)
"""


def get_run_dir(seed):
    return Path(f"out/dqn-fake_envs-FaultInjectionEnv-seed{seed}")


def read_returns(run_dir):
    return [episode["return"] for episode in read_episodes(run_dir)]


def read_last_loss(run_dir):
    _, loss = read_scalars(run_dir)["train/loss"][-1]
    return loss


@pytest.mark.slow
def test_vectorized_trial_equals_single_run():
    def make_trials(steps):
        return make_sweep_trials(**COMPILED | {"steps": steps}, gamma=[0.99, 0.5], seed=[0, 1])

    assert train_trials(make_trials(300)) == {}
    trials = make_trials(600)
    assert train_trials(trials) == {}  # they resume
    expected = jaxrl.train("dqn", **COMPILED, gamma=0.5, seed=1, run_dir="run", quiet=True)
    trial = trials[-1]
    assert trial.is_finished()
    assert trial.read_summary()["steps"] == expected["steps"]
    assert trial.read_summary()["updates"] == expected["updates"]
    assert read_returns(trial.run_dir) == read_returns("run")
    _, _, policy = jaxrl.load_run(trial.run_dir)
    _, _, expected_policy = jaxrl.load_run("run")
    jax.tree.map(partial(np.testing.assert_allclose, atol=1e-3), policy, expected_policy)
    assert len({read_last_loss(trial.run_dir) for trial in trials}) == 4
    assert read_last_loss(trial.run_dir) == pytest.approx(read_last_loss("run"), rel=0.5)


def test_diverging_trial_does_not_stop_its_group():
    trials = make_sweep_trials(**COMPILED, weight_decay=[0.0, 1e9], seed=[0, 1])
    errors = train_trials(trials)
    assert [trial.is_finished() for trial in trials] == [True, True, False, False]
    assert sorted(errors) == [trial.name for trial in trials[2:]]
    assert all("NaN" in message for message in errors.values())


def test_failures_are_reported_and_finished_trial_is_not_repeated(capsys):
    command = ["sweep", "dqn", *TINY_FLAGS, "--steps", "200", "--out", "out", "--jobs", "1"]
    command += ["--agent", "custom_agents:build_failing_agent"]
    assert main([*command, "--env", ENV, "Pnog", "--seed", "1", "2", "3"]) == 1
    output = capsys.readouterr().err
    assert "5 of 6 trials failed" in output
    for cause in ("Did you mean Pong", "injected fault", "process died"):
        assert cause in output
    assert "Traceback" in (get_run_dir(1) / "error.txt").read_text()

    summary_path = get_run_dir(3) / "summary.json"
    modified_time = summary_path.stat().st_mtime_ns
    assert main([*command, "--env", ENV, "--seed", "3"]) == 0
    assert summary_path.stat().st_mtime_ns == modified_time

    # The failed trial is tried again, since its error.txt is jaxrl's own.
    assert main([*command, "--env", ENV, "--seed", "1", "--index", "0"]) == 1


def test_array_index_trains_one_trial_and_larger_grid_keeps_it(monkeypatch, capsys):
    arguments = ["dqn", "--env", ENV, *TINY_FLAGS, "--steps", "200", "--seed", "0", "1"]
    arguments += ["--out", "out", "--agent", "custom_agents:build_scaled_rate_agent"]
    arguments += ["--agent-kwargs", '{"factor": 0.25}']
    monkeypatch.setenv("SLURM_ARRAY_TASK_ID", "1")
    assert main(["sweep", *arguments]) == 0
    [run_dir] = Path("out").glob("*/")
    config, agent, _ = jaxrl.load_run(run_dir)
    assert config.seed == 1
    assert agent.learning_rate == config.learning_rate / 4
    names = list_trial_names(capsys, *arguments, "--gamma", str(config.gamma), "0.5")
    assert names[1] == run_dir.name
    assert run_dir.name not in list_trial_names(capsys, *arguments, "--gamma", "0.5")


def test_recipe_of_user_is_swept_over_its_own_setting(capsys):
    arguments = ["sweep_recipe:ScaledRateRecipe", "--env", ENV, *TINY_FLAGS, "--steps", "200"]
    arguments += ["--rate-factor", "0.5", "0.25", "--out", "out"]
    assert main(["sweep", *arguments, "--index", "1"]) == 0
    [run_dir] = Path("out").glob("*/")
    assert run_dir.name.startswith("sweep_recipe-ScaledRateRecipe-")
    assert list_trial_names(capsys, *arguments)[1] == run_dir.name
    config, agent, _ = jaxrl.load_run(run_dir)
    assert agent.learning_rate == config.learning_rate / 4


@pytest.mark.slow
def test_hung_trial_of_killed_sweep_exits_and_releases_its_lock():
    Path("hanging.py").write_text(HANGING_ENV)
    command = [sys.executable, "-m", "jaxrl", "sweep", "dqn", "--env", "hanging:Env", *TINY_FLAGS]
    with subprocess.Popen([*command, "--simulator-timeout", "1", "--out", "out"]) as sweep:
        try:
            wait_until(Path("started").exists, sweep)
            descendants = psutil.Process(sweep.pid).children(recursive=True)
        finally:
            sweep.kill()
    assert_processes_exited(descendants, timeout=20)
    [lock_path] = Path("out").glob("*/.lock")
    filelock.FileLock(lock_path, blocking=False).acquire()


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, mark_slow(signal.SIGKILL)])
def test_stopped_sweep_saves_leaves_no_process_and_never_held_a_device(signal_number, monkeypatch):
    Path("jax_plugins").mkdir()
    Path("jax_plugins/fake.py").write_text(FAKE_PLUGIN)
    monkeypatch.delenv("JAX_PLATFORMS")
    command = [sys.executable, "-m", "jaxrl", "sweep", "dqn", "--env", ENV, *TINY_FLAGS]
    command += ["--seed", "0", "1", "2", "3", "--jobs", "1", "--group-size", "2"]
    command += ["--steps", "1e9", "--out", "out"]
    run_dir = get_run_dir(0)
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as sweep:
        try:
            wait_until(
                lambda: (run_dir / "episodes.csv").exists() and read_episodes(run_dir), sweep
            )
            descendants = psutil.Process(sweep.pid).children(recursive=True)
        finally:
            os.kill(sweep.pid, signal_number)
        assert_processes_exited(descendants, timeout=60)
        was_killed = signal_number == signal.SIGKILL
        assert sweep.wait() == (-signal.SIGKILL if was_killed else 128 + signal_number)
        output = sweep.stderr.read()
    assert "Traceback" not in output
    assert ("To resume" in output) != was_killed
    for run_dir in map(get_run_dir, [0, 1]):
        steps = read_json(run_dir / "summary.json")["steps"]
        assert CheckpointStore(run_dir).list_steps() == [steps]
    assert not get_run_dir(2).exists()
    backend_pids = Path("backend_pids").read_text().split()
    assert backend_pids
    assert str(sweep.pid) not in backend_pids
