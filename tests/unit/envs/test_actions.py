from functools import partial

import fake_envs
import numpy as np
import pytest
from gymnasium import spaces
from mixed_envs import ActionRecorder
from rollouts import roll_out

from jaxrl import UserError, make_env


def test_continuous_actions_are_clipped_and_mapped_onto_bounds():
    env = make_env(fake_envs.Reach, 4)
    received = env.step(np.float32([[-1, -1], [0, 0], [1, 1], [9, -9]])).observation[:, 2:]
    assert received.tolist() == [[0, -5], [0.5, 5], [1, 15], [1, -5]]


@pytest.mark.parametrize("name", ["Pendulum-v1", "gymnasium:Pendulum-v1", "gymnax:Pendulum-v1"])
def test_every_backend_applies_the_same_torque(name):
    before, after = roll_out(make_env(name), 1, action=0.5).observation[:, 0]
    _, sine, speed = before
    assert after[2] == pytest.approx(speed + 0.05 * (15 * sine + 3), abs=1e-5)


def test_action_outside_space_is_refused():
    with pytest.raises(UserError, match="actions from 0 to 1"):
        make_env("CartPole-v1").step([2])


def test_unbounded_action_space_is_refused():
    with pytest.raises(UserError, match=r"Unbounded: The action space Box\(-inf.* is unbounded"):
        make_env("fake_envs:Unbounded")


def test_mixed_action_has_its_choices_first_and_is_nested_like_its_space():
    space = spaces.Dict(
        arm=spaces.Tuple([spaces.Box(0, 10, (2, 1)), spaces.Discrete(3, start=-1)]),
        flags=spaces.MultiBinary(2),
        speed=spaces.Box(-4, 0, (1,), np.float64),
    )
    actions = []
    env = make_env(partial(ActionRecorder, space, actions))
    assert env.spec.action_parts == (3, 2, 2)
    assert env.spec.action_bounds == ((0, 0, -4), (10, 10, 0))
    assert env.spec.num_actions == 7 + 3
    env.step(np.float32([[2, 0, 1, -1, 0.5, 0]]))
    expected = {"arm": (np.float32([[0], [7.5]]), 1), "flags": [0, 1], "speed": [-2]}
    np.testing.assert_equal(actions, [expected])
    with pytest.raises(UserError, match="actions from 0 to"):
        env.step(np.float32([[3, 0, 1, 0, 0, 0]]))


@pytest.mark.parametrize(
    ("part", "dtype", "expected"),
    [(spaces.Discrete(2), np.int32, (0, 1)), (spaces.Box(0, 4, (1,)), np.float32, ([2], [4]))],
)
def test_tuple_of_one_kind_is_not_mixed(part, dtype, expected):
    actions = []
    env = make_env(partial(ActionRecorder, spaces.Tuple([part, part]), actions))
    assert not env.spec.mixed
    assert env.spec.action.dtype == dtype
    env.step(np.array([[0, 1]], dtype))
    np.testing.assert_equal(actions, [expected])


@pytest.mark.parametrize(
    ("space", "message"),
    [(spaces.Dict(), "holds no action"), (spaces.Dict(name=spaces.Text(3)), "Text is not")],
)
def test_unsupported_nested_action_space_is_refused(space, message):
    with pytest.raises(UserError, match=message):
        make_env(partial(ActionRecorder, space, []))
