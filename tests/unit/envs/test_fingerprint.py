from functools import partial

import fake_envs
import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers

from jaxrl.envs.fingerprint import Fingerprint


def run_script(source):
    namespace = {"__name__": "__main__", "gymnasium": gymnasium, "fake_envs": fake_envs}
    exec(source, namespace)
    return namespace["target"]


def make_with_gravity(gravity):
    env = gymnasium.make("CartPole-v1")
    env.unwrapped.gravity = gravity
    return env


def make_with_table(last_value):
    return fake_envs.Scripted(observations=np.append(np.zeros(5000), last_value))


@pytest.mark.parametrize(
    "make_target",
    [
        make_with_gravity,
        make_with_table,
        lambda x: lambda: fake_envs.Counter(x),
        lambda x: partial(fake_envs.Counter, length=x),
        lambda x: gymnasium.make("Pendulum-v1", g=x),
        lambda x: wrappers.TransformReward(fake_envs.Counter(), lambda reward: reward * x),
        lambda x: gymnasium.make_vec("CartPole-v1", x),
        lambda x: run_script(f"target = lambda: gymnasium.make('CartPole-v{x}')"),
        lambda x: run_script(f"SIZE = {x}\ndef get(): return SIZE\ndef target(): return get()"),
        lambda x: run_script(f"class target(fake_envs.Choice):\n def step(self, a): return {x}"),
        lambda x: run_script(f"class Env(fake_envs.Choice): match_reward = {x}\ntarget = Env()"),
    ],
)
def test_digest_is_repeatable_and_differs_between_tasks(make_target):
    first, repeated, other = (Fingerprint(make_target(x)).digest for x in (1, 1, 2))
    assert first == repeated != other


def test_digest_ignores_line_numbers_and_unrelated_variables():
    source = "class target(fake_envs.Choice):\n def step(self, action): return self.steps"
    moved_source = f"steps = 5\n\n{source}"
    assert Fingerprint(run_script(source)).digest == Fingerprint(run_script(moved_source)).digest


@pytest.mark.parametrize("env_id", ["CartPole-v1", "Pendulum-v1", "Taxi-v4", "Blackjack-v1"])
def test_playing_an_episode_keeps_the_digest(env_id):
    env = wrappers.RecordEpisodeStatistics(gymnasium.make(env_id))
    digest = Fingerprint(env).digest
    env.reset()
    while "episode" not in env.step(env.action_space.sample())[-1]:
        repr((env.spec, env.observation_space))
    assert Fingerprint(env).digest == digest


def test_constructor_argument_counts_although_reset_assigns_it():
    class Maze(fake_envs.Choice):
        def __init__(self, size):
            self._size = size

        def reset(self, seed=None, options=None):
            self._size = (options or {}).get("size", self._size)

    assert Fingerprint(Maze(5)).digest != Fingerprint(Maze(6)).digest
