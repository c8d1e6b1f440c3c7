"""Evaluation and whole runs on the kinds of environment that users bring."""

from functools import partial
from pathlib import Path

import fake_envs
import flax.linen as nn
import jax
import numpy as np
import pytest
from helpers import assert_trees_equal, read_episodes, read_json, read_scalars, run_script

import jaxrl
from jaxrl import DQN, AtariProtocol, CompactTorso, QNetwork, UserError, make_env
from jaxrl.algorithms.configure import make_config
from jaxrl.runner.collect import reset_decorrelated
from jaxrl.runner.episodes import iterate_episodes


def evaluate_untrained_agent(env, episode_count):
    agent = DQN(nn.Dense(2))
    key = jax.random.key(0)
    episodes = iterate_episodes(agent, agent.init(key, env.spec).policy, env, key, episode_count)
    return [episode.episode_return for episode in episodes]


@pytest.mark.parametrize(("episode_count", "returns"), [(2, [0, 10]), (3, [0, 10, 0])])
def test_evaluation_does_not_favor_short_episodes(episode_count, returns):
    kwargs = [{"length": 1, "reward": 0.0}, {"length": 10, "reward": 1.0}]
    env = make_env(fake_envs.Counter, 2, kwargs=kwargs)
    assert evaluate_untrained_agent(env, episode_count) == returns


def test_evaluation_truncates_endless_episode(monkeypatch):
    monkeypatch.setattr("jaxrl.runner.episodes.DEFAULT_TIME_LIMIT", 7)
    env = make_env(partial(fake_envs.Counter, length=-1))
    with pytest.warns(UserWarning, match="after 7"):
        assert evaluate_untrained_agent(env, 2) == [14, 14]


def test_evaluation_plays_whole_unclipped_atari_games_and_keeps_policy():
    protocol = AtariProtocol(life_loss_ends_return=True)
    env = make_env("SpaceInvaders", atari=protocol, evaluation=True)
    agent = DQN(QNetwork(CompactTorso(4), 6, hidden_size=8), normalize_observations=True)
    key = jax.random.key(0)
    policy = jax.jit(agent.init, static_argnums=1)(key, env.spec).policy
    policy_before = jax.tree.map(np.array, policy)
    timesteps = []
    (episode,) = iterate_episodes(agent, policy, env, key, 1, 1.0, on_timestep=timesteps.append)
    lost_life_count = np.count_nonzero([timestep.discount == 0 for timestep in timesteps])
    assert lost_life_count == 3
    assert episode.episode_return >= 5 * sum(timestep.reward for timestep in timesteps) > 0
    assert_trees_equal(policy, policy_before)


def test_decorrelation_staggers_episodes_and_keeps_their_returns():
    env = make_env(partial(fake_envs.Counter, length=50), 4)
    agent = DQN(nn.Dense(2))
    key = jax.random.key(0)
    start = reset_decorrelated(agent, agent.init(key, env.spec).policy, env, key, max_steps=8)
    assert start.first.all()
    assert env.step([0] * 4).episode_return.tolist() == [2, 6, 10, 14]


def test_setting_overrides_id_which_overrides_preset():
    assert make_config("rainbow", "Pong").atari.sticky_actions == 0
    assert make_config("rainbow", "ALE/Pong-v5").atari.sticky_actions == 0.25
    assert make_config("rainbow", "ALE/Pong-v5", sticky_actions=0.1).atari.sticky_actions == 0.1


def test_atari_setting_is_refused_for_other_environment():
    with pytest.raises(UserError, match="--sticky-actions is for Atari"):
        make_config("rainbow", "CartPole-v1", sticky_actions=0.25)


@pytest.mark.slow
def test_one_network_learns_for_all_agents():
    settings = {"steps": 2500, "gamma": 0.5, "hidden_size": 32, "num_envs": 2, "quiet": True}
    jaxrl.train("dqn", "fake_envs:Team", run_dir="run", **settings)
    assert jaxrl.evaluate_run("run", 10)["mean_return"] == 3
    lengths = {(episode["env"] % 3, episode["length"]) for episode in read_episodes()}
    assert lengths == {(0, 2), (1, 4), (2, 3)}


def test_driving_script_gives_each_server_one_client_and_resumes():
    flags = ["--env", "carla-v0", "--ports", "21, 23", "--eval-port", 27, "--run-dir", "run"]
    flags += ["--env-kwargs", '{"params": {"max_time_episode": 5}}', "--workers", 0]
    flags += ["--warmup-steps", 50, "--hidden-size", 8, "--log-every", 100, "--eval-episodes", 2]
    for steps in (100, 200):
        assert run_script("driving", *flags, "--steps", steps) == 0
    assert sorted(path.stem for path in Path().glob("*.pid")) == ["21", "23", "27"]
    assert {episode["length"] for episode in read_episodes()} == {5}
    scalars = read_scalars()
    assert scalars["info/port"] == [(100, 22), (200, 22)]
    assert scalars["final_info/lap"][0][1] == 7
    assert "info/road" not in scalars
    assert jaxrl.evaluate_run("run", 3)["lengths"] == [5, 5, 5]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--ports", "1,1", "--eval-port", 3], "its own port"),
        (["--ports", "1,2"], "--eval-env-kwargs"),
        (["--eval-port", 3], "--ports takes numbers"),
        (["--env-kwargs", "{port: 1}"], "is not JSON"),
        (["--env-kwargs", "[1]"], "must be a JSON object"),
        (["--env-kwargs", '{"prams": 1}'], "Cannot make gym_carla:carla-v0"),
    ],
)
def test_driving_script_refuses_invalid_flags(flags, message, capsys):
    assert run_script("driving", "--env", "carla-v0", *flags) == 2
    assert message in capsys.readouterr().err


@pytest.mark.slow
def test_default_driving_agent_stays_on_track():
    assert run_script("driving", "--run-dir", "run") == 0
    assert jaxrl.evaluate_run("run", 50)["lengths"].count(1500) >= 45


@pytest.mark.slow
def test_float_images_are_learned_through_pseudoslam_interface():
    flags = ["--env", "robotexploration-v0", "--steps", 3000, "--warmup-steps", 500, "--gamma", 0]
    flags += ["--epsilon-steps", 1000, "--replay-capacity", 3000, "--eval-epsilon", 0]
    assert run_script("exploration", *flags, "--steps-per-update", 32, "--run-dir", "run") == 0
    returns = read_json("run/summary.json")["return"]
    assert returns["agent"] == 3 > returns["random"]
    assert 0 < read_scalars()["info/is_success"][0][1] < 1
