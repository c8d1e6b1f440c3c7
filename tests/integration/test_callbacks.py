"""A user's callback under each driver, and the examples."""

import functools
import runpy
from pathlib import Path

import numpy as np
import pytest
from dataset_files import write_npz_episode
from helpers import TINY, mark_slow, read_episodes, read_scalars

import jaxrl
from jaxrl.storage.arrays import load_arrays

EXAMPLES = Path(__file__).parents[2] / "examples"
ROLLOUT = {"env": "fake_envs:Choice", "num_envs": 4, "rollout_length": 8, "hidden_size": 16}
ALPHAZERO = {"channels": 8, "blocks": 0, "num_envs": 16, "rollout_length": 10, "simulations": 2}
ALPHAZERO |= {"gradient_steps": 1, "batch_size": 16, "arena_games": 2}


class StoppingCallback(jaxrl.Callback):
    """Keeps what it receives, logs a value of its own, and stops at the second evaluation."""

    def __init__(self):
        self.returns = []
        self.metrics = {}
        self.evaluations = []

    def on_start(self, run):
        self.driver_name = type(run.driver).__name__

    def on_episodes(self, run, episodes):
        self.returns += episodes.returns.tolist()

    def on_metrics(self, run, metrics):
        self.metrics |= metrics
        if "train/loss" in metrics:
            run.log_metrics({"own/steps": run.progress.steps})

    def on_evaluation(self, run, evaluation):
        self.evaluations.append(evaluation)
        if len(self.evaluations) == 2:
            run.request_stop()


@pytest.mark.parametrize(
    ("driver_name", "algorithm", "settings"),
    [
        ("HostDriver", "dqn", {**TINY, "env": "fake_envs:FaultInjectionEnv", "prioritized": True}),
        mark_slow("CompiledDriver", "dqn", {**TINY, "env": "gymnax:CartPole-v1"}),
        mark_slow("DistributedDriver", "impala", ROLLOUT),
        mark_slow("DistributedDriver", "ppo", {**ROLLOUT, "actors": 1}),
        mark_slow("BatchedInferenceDriver", "ga3c", {**ROLLOUT, "actors": 1}),
        mark_slow("OfflineDriver", "offline_dqn", {"env": "CartPole-v1", "dataset": "steps.npz"}),
        mark_slow("CompiledDriver", "alphazero", {**ALPHAZERO, "env": "pgx:tic_tac_toe"}),
    ],
)
def test_callback_observes_logs_and_stops_the_run(driver_name, algorithm, settings):
    if "dataset" in settings:
        write_npz_episode(np.random.default_rng(0).uniform(-0.2, 0.2, (100, 4)).astype(np.float32))
    callback = StoppingCallback()
    settings = settings | {"steps": 10**6, "log_every": 100, "eval_every": 200, "eval_episodes": 4}
    summary = jaxrl.train(algorithm, **settings, run_dir="run", callbacks=[callback], quiet=True)

    assert callback.driver_name == driver_name
    _, evaluation = callback.evaluations
    assert summary["finished"]
    assert 400 <= summary["steps"] == evaluation.step < 600
    assert summary["last_evaluation"]["mean_return"] == np.mean(evaluation.returns)
    assert callback.returns == pytest.approx([row["return"] for row in read_episodes()])
    assert bool(callback.returns) == ("dataset" not in settings)
    scalars = read_scalars()
    assert scalars.pop("own/steps") == [(step, step) for step, _ in scalars["train/loss"]]
    assert callback.metrics.keys() == scalars.keys()


@pytest.mark.slow
def test_optuna_example_prunes_a_trial_that_does_not_learn():
    import optuna

    train_trial = runpy.run_path(str(EXAMPLES / "optuna_pruning.py"))["train_trial"]
    study = optuna.create_study(direction="maximize", pruner=optuna.pruners.MedianPruner(1))
    for learning_rate in (1e-3, 1e-6):
        study.enqueue_trial({"learning_rate": learning_rate})
    study.optimize(functools.partial(train_trial, steps=20_000), n_trials=2)
    complete, pruned = study.trials
    assert complete.value == complete.intermediate_values[4]
    assert pruned.state is optuna.trial.TrialState.PRUNED
    assert len(pruned.intermediate_values) < 4


@pytest.mark.slow
def test_intrinsic_reward_example_learns_from_the_bonus_and_logs_raw_returns():
    build_agent = runpy.run_path(str(EXAMPLES / "intrinsic_reward.py"))["build_counting_agent"]

    def train(run_dir, steps, bonus_weight):
        settings = {"num_envs": 4, "rollout_length": 50, "eval_episodes": 0, "quiet": True}
        settings |= {"agent": build_agent, "agent_kwargs": {"bonus_weight": bonus_weight}}
        summary = jaxrl.train("ppo", "MountainCar-v0", run_dir=run_dir, steps=steps, **settings)
        arrays = load_arrays(Path(run_dir, "checkpoints", str(summary["steps"]), "learner"))
        return summary["updates"], arrays["agent.counts"]

    _, counts_without_bonus = train("plain", 2000, 0.0)
    _, counts = train("run", 2000, 10.0)
    assert (counts != counts_without_bonus).any()
    update_count, counts = train("run", 3000, 10.0)
    assert counts.sum() == update_count * 4 * 51  # the resume kept them
    assert min(value for _, value in read_scalars()["train/intrinsic_reward"]) > 0
    episodes = read_episodes()
    assert episodes
    assert all(row["return"] == -row["length"] for row in episodes)
