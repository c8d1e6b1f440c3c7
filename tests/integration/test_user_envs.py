"""Whole runs on environments and wrappers that are given as Python objects."""

import subprocess
import sys
from functools import partial
from pathlib import Path

import fake_envs
import gymnasium
import pytest
import user_envs
from helpers import TINY, copy_trained_run, read_directory, read_episodes, read_json, train
from user_envs import make_choice

import jaxrl
from jaxrl import UserError
from jaxrl.analysis.stored_runs import read_stored_run
from jaxrl.analysis.tasks import extract_task
from jaxrl.cli import main
from jaxrl.envs.references import ObjectReference

SCRIPT = """
import sys
import fake_envs, gymnasium, jaxrl

class Scale(gymnasium.RewardWrapper):
    def reward(self, reward):
        return 3 * reward

def make_env():
    return fake_envs.Counter(length=4)

if __name__ == "__main__":
    steps = int(sys.argv[1])
    jaxrl.train("dqn", make_env, wrappers=[Scale], steps=steps, workers=1, run_dir="run", **{})
    print(jaxrl.evaluate_run("run", 1)["mean_return"])
"""


def read_returns(run_dir):
    return [episode["return"] for episode in read_episodes(run_dir)]


def test_run_on_an_object_resumes_with_that_task_only():
    train(env=make_choice(1.0), wrappers=[user_envs.DoubleReward])
    assert {2, 4} <= set(read_returns("run")) <= {0, 2, 4, 6, 8, 10}
    contents = read_directory()
    with pytest.raises(UserError, match=r"(?s)--env was <Choice \w+>, not <Ch.*ObjectReference"):
        train(env=make_choice(2.0), wrappers=[user_envs.DoubleReward], steps=500)
    with pytest.raises(UserError, match="--wrappers was"):
        train(env=make_choice(1.0), steps=500)
    for resume_or_load in (jaxrl.train, jaxrl.evaluate_run):
        with pytest.raises(UserError, match="pass that object again in env="):
            resume_or_load(run_dir="run")
    assert read_directory() == contents

    assert jaxrl.train(run_dir="run", env=make_choice(1.0), steps=500, quiet=True)["steps"] >= 500
    stated = ObjectReference(read_json("run/config.json")["config"]["env"], fake_envs.Choice)
    assert jaxrl.train(run_dir="run", env=stated, steps=600, quiet=True)["steps"] >= 600
    assert max(jaxrl.evaluate_run("run", 4, env=make_choice(50.0))["returns"]) >= 100


def test_run_directory_alone_resumes_like_the_whole_command():
    copy_trained_run()
    Path("run").rename("moved")
    assert main(["train", "--run-dir", "moved", "--steps", "600", "--quiet"]) == 0
    assert main(["train", "dqn", "--run-dir", "moved", "--quiet"]) == 0
    copy_trained_run()
    train(steps=600)
    assert read_returns("moved") == read_returns("run")
    with pytest.raises(UserError, match="--hidden-size was 32, not 8"):
        jaxrl.train(run_dir="moved", hidden_size=8)
    with pytest.raises(UserError, match="holds a dqn run"):
        jaxrl.train("ppo", run_dir="moved")
    with pytest.raises(UserError, match="holds no run to resume"):
        jaxrl.train(run_dir="nowhere")


@pytest.mark.slow
@pytest.mark.parametrize("is_vector", [False, True])
def test_evaluation_does_not_disturb_training(is_vector):
    env = make_choice(1.0)
    if is_vector:
        env = gymnasium.vector.SyncVectorEnv([partial(make_choice, x) for x in (1, 1, 1, 2)])
    train("evaluated", env, eval_every=100, eval_episodes=6)
    train("unevaluated", env, eval_episodes=0)
    assert read_returns("evaluated") == read_returns("unevaluated")


@pytest.mark.slow
def test_instance_that_cannot_be_copied_trains_resumes_and_is_evaluated_afterwards():
    env = user_envs.Connected()
    for steps in (400, 1500):
        jaxrl.train("dqn", env, steps=steps, warmup_steps=100, run_dir="run", quiet=True)
    assert env.total_steps == pytest.approx(1500, abs=2)
    assert jaxrl.evaluate_run("run", 3, env=env)["returns"] == [5, 5, 5]


@pytest.mark.slow
def test_script_with_its_own_factory_and_wrapper_resumes_and_evaluates():
    Path("script.py").write_text(SCRIPT.format(TINY))
    for steps in ("200", "400"):
        output = subprocess.check_output([sys.executable, "script.py", steps], text=True)
        assert float(output) == 4 * 2 * 3
    assert set(read_returns("run")) == {24}


@pytest.mark.slow
def test_sweep_of_objects_is_reported_by_task_exported_and_collected():
    envs = [make_choice(1.0), lambda: make_choice(2.0)]
    settings = {**TINY, "steps": 200, "jobs": 1, "quiet": True, "out": "sweep"}
    wrappers = [[], [lambda env: user_envs.DoubleReward(env)]]
    trials = jaxrl.sweep("dqn", env=envs, wrappers=wrappers, **settings)
    assert [trial["error"] for trial in trials] == [None] * 4
    for trial, step_reward in zip(trials, (1, 2, 2, 4), strict=True):
        assert min(set(read_returns(trial["run_dir"])) - {0}) == step_reward
    runs = [read_stored_run(Path(trial["run_dir"])) for trial in trials]
    assert len({extract_task(run, "training")[0] for run in runs}) == 4

    run_dir = trials[-1]["run_dir"]
    assert jaxrl.load_policy(run_dir).predict(0) in fake_envs.Choice.action_space
    with pytest.raises(UserError, match="again in wrappers="):
        jaxrl.export_policy(run_dir, "policy.jax", env=envs[1])
    jaxrl.export_policy(run_dir, "policy.jax", env=envs[1], wrappers=wrappers[1])
    jaxrl.collect_dataset(run_dir, 20, "dataset", env=envs[1], wrappers=wrappers[1])
    with pytest.raises(UserError, match="was recorded through <lambda"):
        jaxrl.make_config("offline_dqn", envs[1], dataset="dataset")


@pytest.mark.slow
@pytest.mark.xdist_group("ray")
def test_ray_actor_receives_a_lambda_and_its_wrapper():
    wrapper = partial(gymnasium.wrappers.TimeLimit, max_episode_steps=3)
    train(env=lambda: fake_envs.Counter(9, reward=5.0), wrappers=[wrapper], actors=1)
    assert set(read_returns("run")) == {15}
