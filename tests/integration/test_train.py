"""Whole runs in this process, from their first step."""

import multiprocessing
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pytest
from helpers import read_directory, read_episodes, read_json, read_scalars, train

import jaxrl
from jaxrl import UserError, evaluate_run
from jaxrl.algorithms.configure import make_config
from jaxrl.algorithms.registry import ALGORITHMS, get_presets, load_recipe
from jaxrl.runner import learn
from jaxrl.storage.checkpoints import CheckpointStore
from jaxrl.storage.tables import get_evaluations_table


def read_untimed_logs(run_dir):
    episodes = [row | {"seconds": 0} for row in read_episodes(run_dir)]
    return episodes, read_scalars(run_dir)["train/loss"]


def test_run_directory_holds_summary_config_logs_and_evaluated_policies():
    summary = train(steps=600, eval_every=200)
    assert read_json("run/summary.json") | {"run_dir": "run"} == summary
    assert summary["finished"]
    assert 600 <= summary["steps"] < 604
    assert summary["updates"] == pytest.approx((600 - 100) / 4, abs=1)
    assert summary["steps_per_second"] > 0
    record = read_json("run/config.json")
    assert record["format_version"] == 2
    assert record["config"]["preset"] == "vector"
    assert record["versions"]["envpool"]
    episodes = read_episodes()
    assert list(episodes[0]) == ["steps", "seconds", "return", "length", "env"]
    assert sum(row["length"] for row in episodes) == 600  # a reset is not an agent step
    assert set(read_scalars()) == {
        *("train/loss", "train/mean_q", "train/gradient_norm", "train/learning_rate"),
        *("schedule/epsilon", "schedule/beta", "speed/steps_per_second"),
        *("episode/return", "evaluation/return"),
        *("episode/return_min", "episode/return_mean", "episode/return_max"),
        *("episode/length_min", "episode/length_mean", "episode/length_max"),
    }
    assert Path("run/curve.png").read_bytes().startswith(b"\x89PNG")

    evaluations = get_evaluations_table(Path("run")).read()
    assert [row["steps"] for row in evaluations] == [200, 400, 600]
    best = evaluate_run("run", 4, checkpoint="best")
    assert best["mean_return"] == max(row["mean_return"] for row in evaluations)
    assert evaluate_run("run", 4, checkpoint="2e2")["mean_return"] == evaluations[0]["mean_return"]
    assert len(evaluate_run("run", 35, env="fake_envs:LargeRewardEnv")["returns"]) == 35
    with pytest.raises(UserError, match="It has: 200, 400, 600"):
        evaluate_run("run", checkpoint=5)
    with pytest.raises(UserError, match="does not fit"):
        evaluate_run("run", env="CartPole-v1")


def test_seed_determines_the_run_however_often_it_saves_and_evaluates():
    train("default")
    train("frequent", eval_every=100, checkpoint_seconds=0.05)
    train("other_seed", seed=1)
    assert read_untimed_logs("default") == read_untimed_logs("frequent")
    assert read_untimed_logs("default") != read_untimed_logs("other_seed")


def test_directory_of_foreign_files_is_refused_unchanged():
    Path("run").mkdir()
    Path("run/episodes.csv").write_text("the user's data")
    with pytest.raises(UserError, match=r"episodes\.csv but no config"):
        train()
    assert read_directory() == {Path("run/episodes.csv"): b"the user's data"}


@pytest.mark.parametrize("run_dir", ["existing", "existing/new/run"])
@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"init_from": "nowhere"}, "not a run directory"),
        ({"callbacks": [print]}, r"must be a jaxrl\.Callback"),
        ({"learning_rate_schedule": "0:1e-3,100:0"}, "--learning-rate-schedule"),
    ],
)
def test_refused_new_run_changes_nothing_on_disk(run_dir, settings, message):
    Path("existing").mkdir()
    Path("existing/notes.txt").write_text("the user's data")
    contents = read_directory(".")
    with pytest.raises(UserError, match=message):
        train(run_dir, **settings)
    assert read_directory(".") == contents


def test_exception_in_evaluation_loses_no_training(monkeypatch):
    monkeypatch.setattr("jaxrl.api.assemble.play_episodes", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        train()
    assert CheckpointStore(Path("run")).list_steps() == [400]
    assert not read_json("run/summary.json")["finished"]


def test_exception_in_the_learner_leaves_no_worker():
    def build_failing_agent(config, spec):
        return jaxrl.build_agent(config, spec).replace(loss=lambda *_: 1 / 0)

    with pytest.raises(ZeroDivisionError):
        train(agent=build_failing_agent, workers=1)
    assert not multiprocessing.active_children()


def test_run_stops_at_target_return_and_initializes_another():
    summary = train(steps=20_000, stop_at_return=4.5, epsilon_steps=500)
    assert summary["finished"]
    assert summary["steps"] < 20_000
    assert sum(row["return"] for row in read_episodes()[-20:]) >= 90
    train("warm", init_from=Path("run"), steps=20)
    train("warm", init_from="run/", steps=40)
    train("cold", steps=20)
    assert evaluate_run("warm")["mean_return"] == 5
    assert evaluate_run("cold")["mean_return"] < 5


def test_user_callback_observes_the_run_and_stops_it():
    class RecordingCallback(jaxrl.Callback):
        def __init__(self):
            self.returns = []
            self.metrics = {}
            self.evaluations = []

        def on_episodes(self, run, episodes):
            self.returns += episodes.returns.tolist()

        def on_metrics(self, run, metrics):
            self.metrics |= metrics

        def on_evaluation(self, run, evaluation):
            self.evaluations.append(evaluation)
            run.request_stop()

    callback = RecordingCallback()
    summary = train(steps=10_000, eval_every=200, callbacks=[callback])
    assert summary["steps"] == 200
    assert summary["finished"]
    assert callback.returns == [row["return"] for row in read_episodes()]
    assert callback.metrics.keys() == read_scalars().keys()
    (evaluation,) = callback.evaluations
    assert evaluation.step == 200
    assert evaluation.mean_return == np.mean(evaluation.returns) == summary["best_evaluation"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "preset"),
    [("rainbow", "paper"), ("rainbow", "data-efficient"), ("rainbow", "btr"), ("dqn", "paper")],
)
def test_published_preset_trains(algorithm, preset):
    settings = {"batch_size": 2, "num_envs": 2, "steps": 180, "decorrelation_steps": 4}
    summary = train("run", "Breakout", algorithm, preset=preset, eval_episodes=0, **settings)
    assert summary["updates"] > 0
    _, gradient_norm = read_scalars()["train/gradient_norm"][-1]
    assert gradient_norm > 0


@pytest.mark.parametrize("algorithm", sorted({*ALGORITHMS} - {"alphazero", "offline_dqn"}))
def test_every_preset_traces_an_update(algorithm):
    envs = {"vector": "CartPole", "continuous": "Pendulum", "grid": "gymnax:Breakout-MinAtar"}
    fallback_env = "Pong"
    if algorithm in ("sac", "crossq", "td3", "ddpg", "apex_ddpg"):
        envs = {"vector": "Pendulum", "fast": "fake_envs:ImageReach"}
        fallback_env = "Pendulum"
    recipe = load_recipe(algorithm)
    for preset in get_presets(algorithm):
        config = make_config(algorithm, envs.get(preset, fallback_env), preset)
        if preset in envs:
            assert make_config(algorithm, config.env).preset == preset
        spec = recipe.probe_env(config).spec
        agent = jaxrl.build_agent(config, spec)
        buffer = recipe.build_buffer(config, spec)
        extras = learn.make_dummy_extras(agent, spec)
        agent_state = jax.eval_shape(partial(agent.init, spec=spec), jax.random.key(0))
        buffer_state = jax.eval_shape(partial(learn.init_buffer, buffer, extras, spec))
        assert "loss" in learn.init_metrics(agent, buffer, agent_state, buffer_state)
