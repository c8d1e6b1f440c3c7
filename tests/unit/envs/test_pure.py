import fake_jax_envs
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from helpers import assert_trees_equal
from rollouts import roll_out

from jaxrl import GymnaxEnv, NonFiniteError, UserError, make_env
from jaxrl.envs.jax_adapter import JaxEnvAdapter
from jaxrl.envs.spaces import make_observation_encoder


class Constant(fake_jax_envs.Walk):
    """Always returns the given values, and ignores `max_steps_in_episode`."""

    def __init__(self, space, observation, reward=0.0, info=None):
        self.space = space
        self.observation = observation
        self.reward = reward
        self.info = info

    def observation_space(self, params):
        return self.space

    def reset_env(self, key, params):
        return jax.tree.map(jnp.asarray, self.observation), None

    def step_env(self, key, state, action, params):
        return *self.reset_env(key, params), self.reward, False, self.info

    def is_truncated(self, state, params):
        return False


def make_constant_env(*arguments, time_limit=None, **kwargs):
    simulator = Constant(*arguments, **kwargs)
    env = GymnaxEnv(simulator, simulator.default_params, time_limit=time_limit)
    return JaxEnvAdapter(env, jax.random.key(0))


def test_observations_are_encoded_as_on_host():
    space = spaces.Dict(
        camera=spaces.Box(0, 255, (2, 3, 20, 20), np.uint8),
        table=spaces.Box(-np.inf, np.inf, (20, 20, 2)),
        parts=spaces.Tuple([spaces.Discrete(3, start=5), spaces.MultiDiscrete([2, 3])]),
        flags=spaces.MultiBinary(3),
        seed=0,
    )
    observation = space.sample()
    expected = make_observation_encoder(space)(jax.tree.map(lambda x: x[None], observation))
    assert_trees_equal(make_constant_env(space, observation).reset().observation, expected)


@pytest.mark.parametrize(
    ("name", "kind", "shape"),
    [
        ("gymnax:Breakout-MinAtar", "grid", (10, 10, 4)),
        ("jaxrl.applications.lidar:Lidar", "image", (64, 64, 1)),
    ],
)
def test_minatar_and_lidar_are_read_alike_in_both_behavior_versions(name, kind, shape):
    old, new = (make_env(name, behavior_version=version) for version in (1, 2))
    assert old.spec == new.spec
    assert new.spec.observation_kind == kind
    assert new.spec.observation_note is None
    assert new.spec.frame.shape == shape
    assert_trees_equal(old.reset(), new.reset())


def test_time_limit_applies_to_simulator_that_ignores_it():
    timesteps = roll_out(make_constant_env(spaces.Discrete(2), 0, time_limit=2), 3)
    assert timesteps.last.ravel().tolist() == [False, False, True, False]
    assert timesteps.discount.all()


@pytest.mark.parametrize(
    ("space", "observation"),
    [(spaces.Discrete(2), 2), (spaces.Box(0, 2**30, (), np.int32), 2**24 + 1)],
)
def test_observation_that_would_lose_information_is_reported(space, observation):
    with pytest.raises(NonFiniteError, match="outside its discrete space, or an integer"):
        make_constant_env(space, observation)


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"reward": np.zeros(2)}, "reward must be one number"),
        ({"info": {"action_mask": np.ones(2)}}, "in a dictionary observation"),
    ],
)
def test_step_that_breaks_contract_is_refused(kwargs, message):
    with pytest.raises(UserError, match=message):
        make_constant_env(spaces.Discrete(2), 0, **kwargs).step([0])


def test_state_that_would_be_rounded_is_refused():
    with pytest.raises(UserError, match="position starts as an integer"):
        make_env("fake_jax_envs:Rounded").step([0])


def test_environments_whose_params_hold_an_array_share_compiled_code_only_if_equal():
    def build_env(**kwargs):
        return make_env("gymnax:Acrobot-v1", kwargs=kwargs).jax_env

    traced_envs = []
    trace = jax.jit(traced_envs.append)
    trace(build_env())
    trace(build_env())
    assert len(traced_envs) == 1
    trace(build_env(dt=0.1))
    trace(build_env(available_torque=jnp.float32([-2, 0, 2])))
    assert len(traced_envs) == 3
