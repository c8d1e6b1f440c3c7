import gc
import multiprocessing
import pickle

import fake_envs
import fake_jax_envs
import gymnasium
import numpy as np
import pytest
import user_envs
from gymnasium import wrappers
from helpers import assert_trees_equal
from rollouts import roll_out

from jaxrl import UserError, make_config, make_env
from jaxrl.envs.names import get_env_reference


def make_changed_ez_pickle():
    env = user_envs.Rebuilt()
    env.match_reward = 7.0
    return env


def make_closure_over_inner_env():
    inner = fake_envs.Choice()
    return wrappers.TransformReward(inner, lambda reward: inner.step_count)


@pytest.mark.parametrize(
    ("env", "reference"),
    [
        (user_envs.make_counter, "user_envs:make_counter"),
        (fake_envs.Counter, "fake_envs:Counter"),
        (fake_jax_envs.Walk, "fake_jax_envs:Walk"),
        (gymnasium.make("CartPole-v1"), "gymnasium:CartPole-v1"),
        (gymnasium.make("CartPole-v1", max_episode_steps=9), "<CartPole-v1 "),
        (fake_envs.Choice, "<Choice "),  # fake_envs:Choice is the registered Choice-v0
        (lambda: fake_envs.Counter(), "<lambda "),
    ],
)
def test_object_is_recorded_by_name_only_if_that_builds_the_same(env, reference):
    assert get_env_reference(env).startswith(reference)


def test_instance_plays_like_its_factory_and_is_left_untouched():
    env = gymnasium.make("Pendulum-v1", g=3.0)
    expected = roll_out(make_env("gymnasium:Pendulum-v1", 3, kwargs={"g": 3.0}), 5)
    assert_trees_equal(roll_out(make_env(env, 3), 5), expected)
    assert not hasattr(env.unwrapped, "state")


def test_copies_of_an_instance_do_not_share_a_random_sequence():
    first, repeated = (roll_out(make_env(user_envs.OwnGenerator(), 3), 1) for _ in range(2))
    assert len(set(first.reward[1])) == 3
    assert_trees_equal(first, repeated)


def test_registered_instance_that_is_rebuilt_from_its_arguments_is_copied():
    env = gymnasium.make(gymnasium.envs.registration.EnvSpec("Rebuilt-v0", user_envs.Rebuilt))
    assert make_config("ppo", env).num_envs > 1


def test_jax_instance_is_compiled():
    assert make_env(fake_jax_envs.Walk(), 2).jax_env.num_envs == 2


@pytest.mark.parametrize(
    "make_instance", [user_envs.Connected, make_changed_ez_pickle, make_closure_over_inner_env]
)
def test_instance_without_faithful_copy_is_the_only_environment(make_instance, capsys):
    config = make_config("ppo", make_instance())
    assert (config.num_envs, config.eval_episodes) == (1, 0)
    assert "cannot be copied" in capsys.readouterr().err
    for name in ("num_envs", "eval_episodes", "workers"):
        with pytest.raises(UserError, match=f"cannot be copied, so {name} must be"):
            make_config("ppo", make_instance(), **{name: 2})


def test_instance_that_cannot_be_copied_is_stepped_but_not_closed():
    env = wrappers.TimeLimit(user_envs.Connected(), 2)
    timesteps = roll_out(make_env(env, time_limit=4), 4)
    assert np.flatnonzero(timesteps.last).tolist() == [4]
    assert env.unwrapped.total_steps == 4
    assert not env.unwrapped.is_closed
    assert env._max_episode_steps == 2


def test_no_copy_closes_the_pipe_of_an_instance():
    env = fake_envs.Choice()
    receiver, env.sender = multiprocessing.Pipe()
    assert make_config("ppo", env).num_envs == 1
    gc.collect()
    env.sender.send_bytes(b"open")
    assert receiver.recv_bytes() == b"open"


def test_one_object_cannot_be_two_copies():
    env = fake_envs.Choice()
    with pytest.raises(UserError, match="must build a new one"):
        make_env(lambda: env, 2)
    with make_env(lambda: env), pytest.raises(UserError, match="must build a new one"):
        make_env(lambda: env, evaluation=True)


def test_reference_carries_its_object_through_pickle_or_refuses():
    reference = get_env_reference(lambda: fake_envs.Counter(7))
    restored = pickle.loads(pickle.dumps(reference))
    assert restored == reference
    assert restored.target().length == 7
    with pytest.raises(UserError, match=r"Cannot send <Connected .*lock"):
        pickle.dumps(get_env_reference(user_envs.Connected()))
    with pytest.raises(UserError, match="loses some of its attributes"):
        make_env(pickle.loads(pickle.dumps(get_env_reference(make_changed_ez_pickle()))))


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        (5, {}, "env must be a name"),
        (lambda: None, {}, "Expected an environment"),
        (lambda size: None, {}, "missing a required argument: 'size'"),
        (lambda: gymnasium.make_vec("CartPole-v1", 2), {}, "is a batch of environments"),
        (fake_envs.Counter(), {"kwargs": {"length": 1}}, "An instance takes no --env-kwargs"),
        ("<Maze 0123>", {}, "pass that object again in env="),
        ("Pong", {"wrappers": [user_envs.add_one]}, "ale_py:ALE/Pong-v5"),
        ("CartPole-v1", {"wrappers": [wrappers.TimeLimit]}, "functools.partial"),
        ("CartPole-v1", {"wrappers": [print]}, "must return an environment"),
        ("CartPole-v1", {"wrappers": ["DoubleReward"]}, "takes module:Wrapper"),
        ("CartPole-v1", {"wrappers": ["user_envs:DoubleRward"]}, "Did you mean DoubleReward"),
    ],
)
def test_invalid_environment_or_wrapper_is_refused(env, options, message):
    with pytest.raises(UserError, match=message):
        make_env(env, **options)


@pytest.mark.parametrize(
    ("env", "reward"), [("CartPole-v1", 1), ("user_envs:make_counter", 2), (fake_envs.Counter(), 2)]
)
def test_wrappers_apply_innermost_first(env, reward):
    wrapped = make_env(env, wrappers=["user_envs:add_one", user_envs.DoubleReward])
    assert wrapped.step([0]).reward.tolist() == [2 * (reward + 1)]
