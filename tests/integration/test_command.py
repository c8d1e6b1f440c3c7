"""The command line, and how its processes handle signals."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from helpers import (
    TINY,
    assert_processes_exited,
    has_episodes,
    read_episodes,
    read_json,
    read_scalars,
    wait_until,
)

from jaxrl.cli import main
from jaxrl.storage.checkpoints import CheckpointStore

SCRIPT = Path(__file__).parents[2] / "experiments" / "dqn.py"
FLAGS = [f"--{name}={value}" for name, value in TINY.items()]
FLAGS += ["--env", "fake_envs:FaultInjectionEnv", "--prioritised", "--run-dir", "run"]


@pytest.fixture
def start_training():
    processes = []

    def start_process(*flags):
        command = [sys.executable, SCRIPT, *FLAGS, "--steps", "1e9", *flags]
        processes.append(
            subprocess.Popen(command, stderr=subprocess.PIPE, text=True, process_group=0)
        )
        return processes[-1]

    yield start_process
    for process in processes:
        process.kill()
        process.communicate()


@pytest.mark.parametrize(
    ("signal_number", "flags", "is_ready"),
    [
        (signal.SIGINT, ["--workers", "1", "--eval-every", "0"], has_episodes),
        (signal.SIGTERM, ["--warmup-steps", "1e8"], has_episodes),
        (
            signal.SIGUSR1,
            ["--env", "fake_envs:EndlessEvaluation", "--eval-every", "200"],
            lambda: Path("evaluating").exists(),
        ),
    ],
    ids=["learning", "warm-up", "evaluation"],
)
def test_stop_signal_saves_a_checkpoint_and_exits(start_training, signal_number, flags, is_ready):
    process = start_training(*flags)
    wait_until(is_ready, process)
    os.killpg(process.pid, signal_number)
    _, stderr = process.communicate(timeout=60)
    assert process.returncode == 128 + signal_number
    assert "Traceback" not in stderr
    summary = read_json("run/summary.json")
    assert not summary["finished"]
    assert CheckpointStore(Path("run")).list_steps()[-1] == summary["steps"] > 0


def test_sigkill_during_a_save_loses_no_checkpoint(start_training):
    checkpoints = CheckpointStore(Path("run"))
    saved_step = 0
    for partial_pattern in ("replay/*.partial*", "*.partial/policy", "policies/*.partial*"):
        process = start_training("--checkpoint-seconds", "0.05", "--eval-every", "300")
        wait_until(lambda step=saved_step: max(checkpoints.list_steps(), default=0) > step, process)
        saved_step = checkpoints.list_steps()[-1]
        wait_until(
            lambda pattern=partial_pattern: any(checkpoints.directory.glob(pattern)), process
        )
        process.kill()
        process.wait()
        assert checkpoints.list_steps()[-1] >= saved_step
        saved_step = checkpoints.list_steps()[-1]
    assert main(["train", "dqn", *FLAGS, "--steps", str(saved_step + 200)]) == 0
    summary = read_json("run/summary.json")
    episodes = read_episodes()
    assert summary["episodes"] == len(episodes)
    assert summary["updates"] == pytest.approx((summary["steps"] - 100) / 4, abs=1)
    for column in ("steps", "seconds"):
        assert [row[column] for row in episodes] == sorted(row[column] for row in episodes)
    logged_steps = [step for step, _ in read_scalars()["train/loss"]]
    assert logged_steps == sorted(set(logged_steps))
    assert not list(checkpoints.directory.rglob("*.partial*"))


@pytest.mark.parametrize("fault", [pytest.param("exception", marks=pytest.mark.slow), "kill"])
def test_no_worker_outlives_its_learner(start_training, fault):
    process = start_training("--workers", "1", "--eval-every", "0")
    wait_until(has_episodes, process)
    children = psutil.Process(process.pid).children(recursive=True)
    assert children
    if fault == "kill":
        process.kill()
    else:
        Path("raise").touch()
    _, stderr = process.communicate(timeout=60)
    assert process.returncode != 0
    assert ("ZeroDivisionError: the simulator broke" in stderr) == (fault == "exception")
    assert_processes_exited(children)


def test_train_prints_progress_and_evaluate_prints_json(capsys, monkeypatch):
    monkeypatch.setattr("jaxrl.runner.callbacks.progress_bar.SECONDS_BETWEEN_LINES", 0)
    assert main(["train", "dqn", *FLAGS[:-2], "--steps", "2_00"]) == 0
    progress = capsys.readouterr().err
    assert "200/200 steps, score " in progress
    assert "\r" not in progress
    (run_dir,) = Path("runs").iterdir()
    assert main(["evaluate", str(run_dir), "--episodes", "3", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["mean_return"] == sum(result["returns"]) / 3


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train rainbow", "required: --env"),
        ("train rainbow --env Pnog", "Did you mean Pong?"),
        ("train rainbow --env Pong --lerning-rate 1", "Did you mean --learning-rate"),
        ("train rainbow --env Pong --preset papr", "Did you mean paper?"),
        ("train rainbow --env Pong --steps 1.5", "--steps"),
        ("train rainbow --env Pong --gamma 2", "--gamma must be a number from 0 to 1"),
        ("train rainbow --env Pong --learning-rate nan", "--learning-rate must be"),
        ("train rainbow --env Pong --device gpu", 'pip install ".[cuda]"'),
        ("train rainbow --env Pong --replay-capacity 1e9", "would fit"),
        ("train rainbow --env CartPole --preset paper", "--preset vector"),
        ("train dqn --env CartPole --init-from nowhere", "not a run directory"),
        ("train dqn --env Pendulum", "has the action space Box. Use sac"),
        ("train pqn --env fake_envs:Pair", "MultiDiscrete"),
        ("train SAC --env CartPole", "has discrete actions"),
        ("train ppo --env CartPole --batch-size 8", "Unknown argument --batch-size"),
        ("train ppo --env CartPole --devices 3", "JAX_NUM_CPU_DEVICES=3"),
        ("train ppo --env Pong --rollout-length 1e9", "Lower --rollout-length"),
        ("train a2c --env CartPole --entropy-schedule 0.1,0.2", "STEP:VALUE"),
        ("train a2c --env CartPole --learning-rate-schedule 9:1,0:2", "ascending"),
        ("evaluate nowhere", "not a run directory"),
    ],
)
def test_invalid_command_exits_with_status_2_and_at_most_two_lines(command, message, capsys):
    assert main(command.split()) == 2
    output = capsys.readouterr().err
    assert message in output
    assert output.count("\n") <= 2
    assert not list(Path().glob("runs/*"))


def test_import_and_help_load_neither_jax_nor_a_simulator():
    program = (
        "import atexit, sys, jaxrl.cli\n"
        "atexit.register(lambda: print({'jax', 'envpool', 'gymnasium'} & set(sys.modules)))\n"
        "jaxrl.cli.main(['train', 'rainbow', '--help'])"
    )
    output = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert "--sticky-actions" in output
    assert output.endswith("set()\n")
