"""One contract, checked on every backend and on one task of each EnvPool family."""

import jax
import numpy as np
import pytest
from helpers import assert_trees_equal, mark_slow
from rollouts import roll_out, sample_legal_action

from jaxrl import UserError, make_env
from jaxrl.envs.backends.envpool import get_family, list_atari_ids, list_envpool_ids

TIME_LIMIT = 6
OTHER_BACKENDS = [
    "gymnasium:CartPole-v1",
    "gymnax:CartPole-v1",
    "fake_envs:Pair",
    "fake_envs:Team",
    "fake_backend:Countdown-v0",
    "RobotExploration-v0",
]
QUICK_ENVPOOL_TASKS = ["CartPole-v1", "CliffWalking-v1", "Play2048-v1", "MiniGrid-Empty-8x8-v0"]
SLOW_ENVPOOL_TASKS = [
    "Pong-v5",
    "LunarLander-v3",
    "Craftax-Classic-Symbolic-AutoReset-v1",
    "gfootball/academy_empty_goal-v1",
    "parking-v0",
    "Snake-v1",
    "MarlGrid-1AgentCluttered15x15-v0",
    "CartpoleSwingup-v1",
    "Hopper-v4",
    "DmcCmuHumanoidRunWalls-v1",
    "MetaWorld/Reach-v3",
    "myoElbowPose1D6MFixed-v0",
    "AlohaHandOver-v1",
    "FetchReach-v1",
    "BigfishEasy-v0",
]
REFUSED_ENVPOOL_TASKS = {
    "TicTacToe-v1": "several players",
    "D1Basic-v1": "unbounded",
    "Mjlab-Cartpole-Balance-v0": "unbounded",
    "Sudoku-v0": "holds integers",
}


def assert_episodes_are_consistent(spec, timesteps):
    first = timesteps.first
    last = timesteps.last
    frames = jax.tree.map(
        lambda array: jax.ShapeDtypeStruct(array.shape[2:], array.dtype), timesteps.observation
    )
    assert frames == spec.frame
    assert timesteps.reward.shape == first.shape
    assert timesteps.reward.dtype == timesteps.discount.dtype == np.float32
    assert all(values.shape == first.shape for values in (timesteps.info or {}).values())

    assert first[0].all()
    assert last.any()
    assert not (first & last).any()
    assert first[1:][last[:-1]].all()
    assert (timesteps.reward[first] == 0).all()
    assert (timesteps.discount[first] == 1).all()
    assert (timesteps.discount[~last] != 0).all()
    expected_lengths = np.where(first[1:], 0, timesteps.episode_length[:-1] + 1)
    assert_trees_equal(timesteps.episode_length[1:], expected_lengths)


@pytest.mark.parametrize(
    "name", [*OTHER_BACKENDS, *QUICK_ENVPOOL_TASKS, *map(mark_slow, SLOW_ENVPOOL_TASKS)]
)
def test_environment_obeys_contract(name):
    env = make_env(name, 2, time_limit=TIME_LIMIT)
    spec = env.spec
    timesteps = roll_out(env, 3 * TIME_LIMIT)
    assert_episodes_are_consistent(spec, timesteps)
    assert spec.time_limit == TIME_LIMIT
    assert timesteps.last[timesteps.episode_length == TIME_LIMIT].all()
    expected_returns = timesteps.episode_return[:-1] + timesteps.reward[1:]
    expected_returns[timesteps.first[1:]] = 0
    np.testing.assert_allclose(timesteps.episode_return[1:], expected_returns, atol=1e-4)
    if spec.num_agents == 1:
        assert_trees_equal(timesteps.first[1:], timesteps.last[:-1])
        is_termination = timesteps.last & (timesteps.episode_length < TIME_LIMIT)
        assert (timesteps.discount[is_termination] == 0).all()

    # The same seed gives the same episodes, also when one copy steps alone.
    with make_env(name, 2, time_limit=TIME_LIMIT) as env:
        action = sample_legal_action(env, env.reset(), np.random.default_rng(0))
        second_copy = np.arange(spec.num_agents, 2 * spec.num_agents)
        if env.jax_env is None:  # a JAX environment draws new keys at each reset
            env.send(action[second_copy], second_copy)
            expected = jax.tree.map(lambda array: array[1, second_copy], timesteps.observation)
            assert_trees_equal(env.recv().observation, expected)


@pytest.mark.parametrize("evaluation", [False, True])
def test_two_player_game_obeys_contract(evaluation):
    env = make_env("pgx:tic_tac_toe", 2, evaluation=evaluation)
    assert_episodes_are_consistent(env.spec, roll_out(env, 12))


@pytest.mark.parametrize("name", ["CartPole-v1", "gymnasium:CartPole-v1", "gymnax:CartPole-v1"])
def test_last_timestep_has_terminal_observation(name):
    timesteps = roll_out(make_env(name, 2), 40, action=0)
    assert timesteps.last.sum() >= 4
    assert_trees_equal(timesteps.first[1:], timesteps.last[:-1])
    assert_trees_equal(timesteps.discount == 0, timesteps.last)
    assert_trees_equal(timesteps.reward == 0, timesteps.first)
    pole_angles = timesteps.observation[timesteps.last][:, 2]
    assert (np.abs(pole_angles) > 0.2).all()


@pytest.mark.parametrize("name", ["Pendulum-v1", "gymnasium:Pendulum-v1", "gymnax:Pendulum-v1"])
@pytest.mark.parametrize(("time_limit", "length"), [(None, 200), (3, 3), (203, 203)])
def test_time_limit_replaces_environments_own(name, time_limit, length):
    timesteps = roll_out(make_env(name, time_limit=time_limit), length, action=0.0)
    assert np.flatnonzero(timesteps.last).tolist() == [length]
    assert timesteps.discount.all()


@pytest.mark.parametrize(
    ("name", "workers"),
    [("CartPole-v1", 0), ("gymnax:CartPole-v1", 0), mark_slow("CartPole-v1", 1)],
)
def test_environment_has_observation_space(name, workers):
    with make_env(name, workers=workers) as env:
        assert env.observation_space.shape == (4,)
        assert env.observation_space.high[0] == pytest.approx(4.8)


@pytest.mark.parametrize("name", ["Pong", "gymnax:CartPole", "fake_envs:Choice"])
def test_subset_steps_alone(name):
    with make_env(name, 4) as env:
        env.send([0, 0], np.array([1, 3]))
        assert env.recv().episode_length.tolist() == [1, 1]
        assert env.step([0] * 4).episode_length.tolist() == [1, 2, 1, 2]


@pytest.mark.parametrize("name", ["TicTacToe-v1", *map(mark_slow, list(REFUSED_ENVPOOL_TASKS)[1:])])
def test_task_that_cannot_obey_contract_is_refused_by_name(name):
    with pytest.raises(UserError, match=f"(?s){name}.*{REFUSED_ENVPOOL_TASKS[name]}"):
        make_env(name)


def test_every_envpool_family_is_covered():
    covered = [*QUICK_ENVPOOL_TASKS, *SLOW_ENVPOOL_TASKS, *REFUSED_ENVPOOL_TASKS]
    all_tasks = [*list_atari_ids(), *list_envpool_ids()]
    assert set(map(get_family, covered)) == set(map(get_family, all_tasks))
