import flax.linen as nn
import jax
import numpy as np
import pytest
from learners import KEY, make_learner

from jaxrl import DQN, Replay, UserError, make_config, make_env
from jaxrl.runner.drivers.host import HostDriver
from jaxrl.runner.progress import Progress
from jaxrl.runner.update_schedule import UpdateSchedule


def start_recorded_driver(group_count):
    """Return a driver on four environments, its learner, and a list of its calls."""
    calls = []

    def record_calls(name, function):
        def call_function(*arguments):
            calls.append(name)
            return function(*arguments)

        return call_function

    env = make_env("CartPole-v1", 4)
    learner = make_learner(DQN(nn.Dense(2)), Replay(800, 4), env.spec)
    for name in ("send", "recv"):
        setattr(env, name, record_calls(name, getattr(env, name)))
    learner.act_and_store = record_calls("act", learner.act_and_store)
    learner.learn_from_replay = record_calls("learn", learner.learn_from_replay)
    driver = HostDriver(learner, UpdateSchedule(20.0, 2.0), env, KEY, group_count=group_count)
    return driver, learner, calls


@pytest.mark.parametrize(
    ("group_count", "expected_calls"),
    [(1, "act send learn recv"), (2, "act learn recv send act learn recv send")],
)
def test_device_work_is_dispatched_before_the_host_waits(group_count, expected_calls):
    driver, _, calls = start_recorded_driver(group_count)
    driver.start(Progress())
    driver.advance(1)
    calls.clear()
    driver.advance(1)
    assert calls == expected_calls.split()


def test_two_groups_store_and_log_each_environment_in_its_own_stream():
    driver, learner, _ = start_recorded_driver(group_count=2)
    progress = Progress()
    driver.start(progress)
    logs = [driver.advance(1) for _ in range(100)]
    stored = jax.device_get(learner.state.buffer.experience)
    assert learner.state.agent.updates == progress.updates
    assert progress.updates == pytest.approx((progress.steps - 20) / 2, abs=2)

    # The stored actions reproduce the stored frames in environments with the same seeds.
    env = make_env("CartPole-v1", 4)
    timestep = env.reset()
    expected_episodes = []
    for index in range(99):
        np.testing.assert_array_equal(stored.frame[:, index], timestep.observation)
        timestep = env.step(stored.action[:, index])
        expected_episodes += [
            (i, timestep.episode_return[i]) for i in np.flatnonzero(timestep.last)
        ]
    episodes = [
        pair
        for log in logs
        if log.episodes
        for pair in zip(log.episodes.env_indices, log.episodes.returns, strict=True)
    ]
    assert len(expected_episodes) > 8
    assert episodes[: len(expected_episodes)] == expected_episodes


@pytest.mark.parametrize(
    ("algorithm", "env", "settings"),
    [
        ("dqn", "CartPole-v1", {"num_envs": 3}),
        ("dqn", "CartPole-v1", {"actors": 2}),
        ("dqn", "gymnax:CartPole-v1", {}),
        ("impala", "CartPole-v1", {}),
    ],
)
def test_two_groups_are_refused_where_they_cannot_apply(algorithm, env, settings):
    with pytest.raises(UserError, match="--env-groups 2 needs"):
        make_config(algorithm, env, preset="vector", env_groups=2, **settings)
