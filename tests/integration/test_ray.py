"""Runs on a local Ray instance, which stays on loopback. The tests share one session."""

import contextlib
import os
import signal
import threading
import time
from functools import partial
from pathlib import Path

import fake_envs
import jax
import numpy as np
import psutil
import pytest
from helpers import TINY, assert_trees_equal, read_episodes, read_scalars

import jaxrl
from jaxrl.envs.factory import EnvFactory
from jaxrl.envs.remote import RemoteEnv
from jaxrl.ops.trees import concatenate_trees
from jaxrl.runner.drivers.consumers import RolloutConsumer
from jaxrl.storage.checkpoints import CheckpointStore
from jaxrl.workers.ray_pool import RayWorkerPool
from jaxrl.workers.ray_session import open_ray_session

pytestmark = pytest.mark.xdist_group("ray")

OPTIMAL_RETURN = 5
ENVS_PER_ACTOR = 4


@pytest.fixture(scope="module", autouse=True)
def ray_directory(tmp_path_factory):
    """The working directory of every actor."""
    directory = tmp_path_factory.mktemp("ray")
    with contextlib.chdir(directory), open_ray_session(None, cpus=2):
        yield directory


def train(algorithm, env, **settings):
    return jaxrl.train(algorithm, env, run_dir="run", log_every=500, **settings)


def evaluate_final_policy():
    return jaxrl.evaluate_run("run")["mean_return"]


def get_values(scalars, tag):
    return [value for _, value in scalars[tag]]


def read_returns_by_actor():
    returns = [[], []]
    for episode in read_episodes():
        returns[int(episode["env"]) // ENVS_PER_ACTOR].append(episode["return"])
    return returns


def find_actor_processes():
    processes = set()
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            if "_RayWorker" in process.name():
                processes.add(process)
    return processes


def wait_for_episodes_of_all_envs(start_index):
    def count_envs():
        episodes = read_episodes()[start_index:-1]  # the last CSV row may be incomplete
        return len({episode["env"] for episode in episodes})

    while not Path("run/episodes.csv").exists() or count_envs() < 2 * ENVS_PER_ACTOR:
        time.sleep(0.2)


def test_impala_learns_while_killed_actor_is_replaced(capfd):
    def inject_fault():
        wait_for_episodes_of_all_envs(start_index=0)
        original_actors = find_actor_processes()
        max(original_actors, key=psutil.Process.create_time).kill()
        while find_actor_processes() <= original_actors:
            time.sleep(0.5)
        wait_for_episodes_of_all_envs(start_index=len(read_episodes()))
        os.kill(os.getpid(), signal.SIGUSR1)

    threading.Thread(target=inject_fault, daemon=True).start()
    with pytest.raises(jaxrl.Interrupted):
        train("impala", "fake_envs:Choice", actors=2, steps=10**7, eval_every=0)
    assert "is being replaced" in capfd.readouterr().err
    assert evaluate_final_policy() == OPTIMAL_RETURN
    assert {episode["length"] for episode in read_episodes()} == {5}
    scalars = read_scalars()
    assert "train/kl" in scalars
    for name in "queue_depth", "policy_lag", "weight_syncs", "sampling_seconds", "learning_seconds":
        assert f"actors/{name}" in scalars
    for statistic in ("min", "mean", "max"):
        assert f"episode/return_{statistic}" in scalars
        assert f"episode/length_{statistic}" in scalars
    assert max(get_values(scalars, "actors/queue_depth")) < 4


def test_synchronous_actors_give_same_updates_as_one_process(monkeypatch):
    rollouts = []
    initial = {}

    add_rollout = RolloutConsumer.add

    def record_rollout(consumer, progress, env_ids, experience, priority):
        if not rollouts:
            initial["agent"] = consumer._learner.agent
            initial["state"] = jax.device_get(consumer._learner.state.agent)
        rollouts.append(experience)
        add_rollout(consumer, progress, env_ids, experience, priority)

    monkeypatch.setattr(RolloutConsumer, "add", record_rollout)
    settings = {"actors": 2, "num_envs": 5, "normalize_observations": False, "eval_episodes": 0}
    summary = train("a2c", "CartPole-v1", steps=1500, **settings)
    assert set(get_values(read_scalars(), "actors/policy_lag")) == {0}

    agent = initial["agent"]
    state = initial["state"]
    previous_frames = []  # a rollout omits its first frame, which ended the one before
    for update in range(summary["updates"]):
        experience = concatenate_trees(rollouts[2 * update : 2 * update + 2], axis=1)
        frames = np.concatenate([*previous_frames, experience.frame])
        previous_frames = [frames[-1:]]
        fields = experience._asdict()
        del fields["frame"]
        trajectory = jaxrl.Trajectory(frames, **fields)
        state, info = jax.jit(type(agent).update)(agent, state, jax.random.key(0), trajectory)
        assert info.metrics["kl"] < 1e-6  # the actors used exactly these weights
    saved_policy = CheckpointStore(Path("run")).load_policy(summary["steps"], state.policy)
    jax.tree.map(partial(np.testing.assert_allclose, atol=1e-5), saved_policy, state.policy)


@pytest.mark.slow
def test_ga3c_learns_without_waiting_for_slow_simulator():
    settings = {"num_envs": 8, "rollout_length": 5, "learning_rate": 0.01, "eval_episodes": 0}
    train("ga3c", "fake_envs:SlowEnv", steps=4000, **settings)
    Path("taken").touch()  # so that no evaluation environment is the slow one
    assert evaluate_final_policy() == OPTIMAL_RETURN
    episode_counts = [len(returns) for returns in read_returns_by_actor()]
    assert max(episode_counts) > 3 * min(episode_counts)


@pytest.mark.slow
def test_apex_dqn_learns_with_one_epsilon_for_each_actor():
    summary = train("apex_dqn", "fake_envs:Masked", steps=6000, hidden_size=32, eval_episodes=0)
    assert evaluate_final_policy() == OPTIMAL_RETURN
    assert summary["updates"] == pytest.approx((summary["steps"] - 1000) / 4, abs=4)
    exploring_returns, greedy_returns = read_returns_by_actor()
    # With epsilon 0.4, and half of the random actions correct, a fifth of the rewards is lost.
    assert np.mean(exploring_returns[-60:]) == pytest.approx(4, abs=0.5)
    assert np.mean(greedy_returns[-60:]) > 4.8


@pytest.mark.slow
def test_apex_ddpg_learns():
    settings = {"steps": 5000, "warmup_steps": 500, "hidden_size": 32, "batch_size": 64}
    # The observation omits the timestep, so a long horizon would only add noise.
    train("apex_ddpg", "fake_envs:Reach", actors=1, gamma=0.5, eval_episodes=0, **settings)
    assert evaluate_final_policy() > 4.3


@pytest.mark.slow
def test_alphazero_runs_self_play_and_arena_on_actors():
    settings = {"channels": 16, "blocks": 0, "num_envs": 32, "rollout_length": 16}
    settings |= {"gradient_steps": 16, "eval_episodes": 0}
    train("alphazero", "tic_tac_toe", actors=2, steps=3000, **settings)
    scalars = read_scalars()
    train("alphazero", "tic_tac_toe", steps=3600, **settings)  # resumes without Ray
    assert len(read_scalars()["arena/elo"]) > len(scalars["arena/elo"])
    outcomes = [get_values(scalars, f"arena/{name}") for name in ("wins", "draws", "losses")]
    assert set(np.sum(outcomes, axis=0)) == {64}
    assert max(get_values(scalars, "arena/elo")) > 0
    value_losses = get_values(scalars, "train/value_loss")
    assert value_losses[-1] < value_losses[0]


@pytest.mark.slow
def test_dqn_learns_from_remote_environments():
    train("dqn", "fake_envs:Masked", remote_envs=2, steps=2500, hidden_size=32, eval_episodes=0)
    assert evaluate_final_policy() == OPTIMAL_RETURN


def test_remote_env_matches_local_env_and_dead_actor_resets_only_its_shard():
    import ray

    factory = EnvFactory(fake_envs.Counter, 3, kwargs={"length": 4})
    pool = RayWorkerPool(factory.get_worker_factory(2), 2)
    local_env = factory.make()
    with RemoteEnv(pool, 3) as remote_env:
        assert_trees_equal(remote_env.reset(), local_env.reset())
        for env_ids in [None] * 6 + [np.array([0, 2])]:
            action = np.zeros(3 if env_ids is None else len(env_ids), int)
            remote_env.send(action, env_ids)
            local_env.send(action, env_ids)
            assert_trees_equal(remote_env.recv(), local_env.recv())
        ray.kill(pool.actors[1])
        time.sleep(0.5)
        timestep = remote_env.step(np.zeros(3, int))
    assert timestep.first.tolist() == [False, True, True]
    assert timestep.observation[:, 0].tolist() == [3, 0, 0]
    assert not timestep.last.any()


@pytest.mark.slow
def test_actor_with_hung_simulator_is_replaced(ray_directory, capfd):
    (ray_directory / "5.hang").touch()
    settings = {"env_kwargs": {"params": {"port": 5}}, "num_envs": 1, "eval_episodes": 0}
    summary = train("a2c", "carla-v0", actors=1, steps=9, simulator_timeout=1, **settings)
    assert summary["updates"] > 0
    assert "is being replaced" in capfd.readouterr().err


def test_repeated_actor_failure_ends_run_with_its_traceback(ray_directory, monkeypatch):
    monkeypatch.setattr("jaxrl.workers.pool.MAX_FAILURES", 2)
    (ray_directory / "raise").touch()
    with pytest.raises(RuntimeError, match=r"(?s)2 times.*fake_envs\.py.*the simulator broke"):
        train("ga3c", "fake_envs:FaultInjectionEnv", actors=1)
    (ray_directory / "raise").rename(ray_directory / "nan")
    with pytest.raises(jaxrl.NonFiniteError, match="NaN or infinite reward"):
        train("ga3c", "fake_envs:FaultInjectionEnv", actors=1)


def test_sweep_runs_trials_on_ray():
    settings = {**TINY, "env": "fake_envs:Choice", "agent": "custom_agents:build_failing_agent"}
    trials = jaxrl.sweep("dqn", **settings, steps=200, seed=[0, 1], out="out", ray=True)
    assert [trial["finished"] for trial in trials] == [True, False]
    assert "injected fault" in trials[1]["error"]
