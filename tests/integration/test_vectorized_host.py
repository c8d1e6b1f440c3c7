"""Sweeps whose trials share one program and one pool of host environments."""

from functools import partial
from pathlib import Path

import jax
import numpy as np
import pytest
from helpers import TINY, mark_slow, read_episodes
from sweep_helpers import make_sweep_trials

import jaxrl
from jaxrl.envs.shared import SharedEnv
from jaxrl.runner.stacked_learner import StackedLearner
from jaxrl.sweeps.vectorized import train_trials

DQN = TINY | {"algorithm": "dqn", "env": "CartPole-v1", "steps": 600, "num_envs": 4}
PPO = {"algorithm": "ppo", "env": "CartPole-v1", "steps": 600, "num_envs": 4, "hidden_size": 8}
PPO |= {"rollout_length": 8, "epochs": 1, "eval_episodes": 0}
SAC = TINY | {"algorithm": "sac", "env": "fake_envs:Reach", "steps": 300, "num_envs": 2}
PONG = DQN | {"algorithm": "rainbow", "env": "Pong", "preset": "fast", "time_limit": 40}

# Each copy fails after 30 steps, until the fault has occurred `fault_count` times.
FAULTY_ENV = """
import fake_envs

fault_count = {fault_count}

class Env(fake_envs.Choice):
    total_steps = 0

    def step(self, action):
        global fault_count
        self.total_steps += 1
        if self.total_steps > 30 and fault_count:
            fault_count -= 1
            raise RuntimeError("injected fault")
        return super().step(action)
"""

# Its callback writes to the learner's state, which a vectorized driver holds for all trials.
ZEROING_RECIPE = """
import jax, jaxrl

class ZeroPolicy(jaxrl.Callback):
    is_done = False

    def on_step(self, run, log):
        if run.config.seed == 1 and not self.is_done:
            run.learner.replace_policy(jax.tree.map(jax.numpy.zeros_like, run.learner.policy))
            self.is_done = True

class Recipe(jaxrl.DQNRecipe):
    def build_callbacks(self, config, components):
        return [ZeroPolicy()]
"""


@pytest.fixture
def pool_sizes(monkeypatch):
    """The number of trials in each `SharedEnv` that has been built."""
    sizes = []
    build = SharedEnv.__init__

    def record_size(self, factories):
        sizes.append(len(factories))
        build(self, factories)

    monkeypatch.setattr(SharedEnv, "__init__", record_size)
    return sizes


def read_episode_rows(run_dir):
    return [(row["steps"], row["return"], row["env"]) for row in read_episodes(run_dir)]


@pytest.mark.parametrize(
    "settings",
    [
        pytest.param(DQN | {"prioritized": True, "decorrelation_steps": 6}, id="replay"),
        mark_slow(PPO | {"env_groups": 2}),
        mark_slow(PPO | {"recurrent": True}),
        mark_slow(DQN | {"env_groups": 2, "steps_per_update": 0.7}),
        mark_slow(DQN | {"env": "fake_envs:Masked"}),
        mark_slow(DQN | {"env": "fake_envs:Team"}),
        mark_slow(PONG),
    ],
)
def test_trial_equals_single_run_and_resumes_alone(settings, pool_sizes):
    trials = make_sweep_trials(**settings, gamma=[0.99, 0.5], seed=[0, 1])
    assert train_trials(trials) == {}
    assert pool_sizes == [4]
    trial = trials[-1]
    train_alone = partial(jaxrl.train, **settings, gamma=0.5, seed=1, quiet=True)
    expected = train_alone(run_dir="run")
    assert trial.read_summary()["steps"] == expected["steps"]
    assert trial.read_summary()["updates"] == expected["updates"] > 0
    assert read_episode_rows(trial.run_dir) == read_episode_rows("run")
    policy = jaxrl.load_run(trial.run_dir).policy
    jax.tree.map(
        partial(np.testing.assert_allclose, atol=2e-3), policy, jaxrl.load_run("run").policy
    )
    policies = [jaxrl.load_run(trial.run_dir).policy for trial in trials]
    assert len({b"".join(x.tobytes() for x in jax.tree.leaves(tree)) for tree in policies}) == 4

    resumed = train_alone(run_dir=str(trial.run_dir), steps=settings["steps"] + 50)
    assert resumed["updates"] > expected["updates"]


@pytest.mark.parametrize("settings", [DQN, mark_slow(SAC)])
def test_diverging_trial_stops_no_other(settings, pool_sizes, capsys):
    trials = make_sweep_trials(**settings, weight_decay=[1e9, 0.0], seed=[0, 1])
    errors = train_trials(trials)
    assert pool_sizes == [4]
    assert [trial.is_finished() for trial in trials] == [False, False, True, True]
    assert sorted(errors) == [trial.name for trial in trials[:2]]
    assert all("NaN" in message for message in errors.values())
    jaxrl.train(**settings, seed=1, run_dir="run", quiet=True)
    returns = [[row["return"] for row in read_episodes(x)] for x in (trials[-1].run_dir, "run")]
    np.testing.assert_allclose(*returns, atol=1e-2)


@pytest.mark.slow
@pytest.mark.parametrize("fault_count", [1, 2])
def test_trials_resume_singly_after_a_fault_of_their_simulators(fault_count, pool_sizes):
    Path(f"faulty{fault_count}.py").write_text(FAULTY_ENV.format(fault_count=fault_count))
    trials = make_sweep_trials(**DQN | {"env": f"faulty{fault_count}:Env"}, seed=[0, 1, 2])
    errors = train_trials(trials)
    assert pool_sizes == [3]
    assert len(errors) == fault_count - 1
    assert all("injected fault" in message for message in errors.values())
    for trial in trials:
        assert trial.is_finished() == (trial.name not in errors)
        assert trial.read_summary()["steps"] >= 100  # the group's steps were saved


@pytest.mark.slow
def test_trials_resume_singly_if_their_program_fails(monkeypatch):
    def fail_to_allocate(*arguments):
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED")

    monkeypatch.setattr(StackedLearner, "learn_from_replay", fail_to_allocate)
    trials = make_sweep_trials(**DQN, seed=[0, 1])
    assert train_trials(trials) == {}
    assert all(trial.is_finished() for trial in trials)


@pytest.mark.slow
def test_callback_changes_only_its_own_trial(pool_sizes):
    Path("zeroing.py").write_text(ZEROING_RECIPE)
    settings = DQN | {"algorithm": "zeroing:Recipe", "learning_rate": 0.0}
    trials = make_sweep_trials(**settings, seed=[0, 1])
    assert train_trials(trials) == {}
    assert pool_sizes == [2]
    params = [jax.tree.leaves(jaxrl.load_run(trial.run_dir).policy.params) for trial in trials]
    assert [any(map(np.any, leaves)) for leaves in params] == [True, False]
