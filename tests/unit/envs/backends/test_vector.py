from functools import partial

import fake_envs
import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import vector
from helpers import assert_trees_equal, mark_slow
from rollouts import roll_out

from jaxrl import UserError, make_config, make_env, train

LENGTHS = [{"length": 1}, {"length": 3}]


def make_counters(vector_type=SyncVectorEnv, **options):
    return vector_type([partial(fake_envs.Counter, **kwargs) for kwargs in LENGTHS], **options)


@pytest.mark.parametrize(
    "vector_type", [SyncVectorEnv, mark_slow(partial(AsyncVectorEnv, context="spawn"))]
)
def test_vector_environment_plays_like_separate_copies(vector_type):
    env = make_counters(vector_type)
    timesteps = roll_out(make_env(env, 2), 7)
    assert not env.closed
    env.close()
    expected = roll_out(make_env(fake_envs.Counter, 2, kwargs=LENGTHS), 7)
    assert_trees_equal(timesteps._replace(observation=0), expected._replace(observation=0))
    assert_trees_equal(timesteps.observation[:, 1], expected.observation[:, 1])


@pytest.mark.parametrize("mode", AutoresetMode)
def test_equal_copies_work_in_every_autoreset_mode(mode):
    env = SyncVectorEnv([fake_envs.Pair] * 3, autoreset_mode=mode)
    assert make_config("ppo", env).num_envs == 3
    assert_trees_equal(roll_out(make_env(env, 3), 12), roll_out(make_env(fake_envs.Pair, 3), 12))


def test_native_vector_environment_keeps_final_observations():
    timesteps = roll_out(make_env(gymnasium.make_vec("CartPole-v1", 3), 3), 40, action=0)
    assert timesteps.last.sum() >= 6
    assert (np.abs(timesteps.observation[timesteps.last][:, 2]) > 0.2).all()
    assert (np.abs(timesteps.observation[timesteps.first]) <= 0.05).all()


def test_vector_wrappers_change_rewards_but_not_logged_returns():
    env = vector.ClipReward(vector.RecordEpisodeStatistics(make_counters()), 0, 1)
    timesteps = roll_out(make_env(env, 2), 3)
    assert timesteps.reward[:, 1].tolist() == [0, 1, 1, 1]
    assert timesteps.episode_return[-1, 1] == 6


def test_mask_method_of_copies_is_read():
    env = make_env(vector.RecordEpisodeStatistics(SyncVectorEnv([fake_envs.Pair] * 2)), 2)
    assert env.reset().observation["action_mask"].sum(axis=1).tolist() == [5, 5]


def test_copy_that_missed_a_step_must_restart():
    env = make_env(make_counters(), 2)
    env.send([0], np.array([1]))
    assert env.recv().episode_length.tolist() == [1]
    with pytest.raises(UserError, match="must all step together"):
        env.step([0, 0])
    assert env.reset().observation.ravel().tolist() == [0, 0]


@pytest.mark.parametrize(
    ("mode", "options", "message"),
    [
        ("SameStep", {}, "autoreset mode is SAME_STEP"),
        ("Disabled", {}, "autoreset mode is DISABLED"),
        ("NextStep", {"time_limit": 2}, "cannot be given wrappers or a time_limit"),
        ("NextStep", {"num_envs": 3}, "num_envs must be 2, not 3"),
        ("NextStep", {"actors": 1}, "actors must be 0"),
    ],
)
def test_unsupported_use_is_refused(mode, options, message):
    with pytest.raises(UserError, match=message):
        train("ppo", make_counters(autoreset_mode=mode), **options)
