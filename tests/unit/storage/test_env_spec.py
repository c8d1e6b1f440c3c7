import json
from pathlib import Path

import jax
import numpy as np
import pytest
from gymnasium import spaces

from jaxrl import EnvSpec
from jaxrl.storage.env_spec import encode_env_spec, read_env_spec
from jaxrl.storage.files import CorruptFileError

FRAME = {"a": (jax.ShapeDtypeStruct((2,), bool), None), "b": jax.ShapeDtypeStruct((), np.uint8)}


def write_spec(space):
    spec = EnvSpec(
        FRAME, 2, action_bounds=((0.0,), (1.0,)), observation_space=space, action_space=space
    )
    content = json.dumps({"environment": encode_env_spec(spec)}, allow_nan=False)
    Path("config.json").write_text(content)
    return spec


@pytest.mark.parametrize(
    "space",
    [
        spaces.Box(np.float32([-np.inf, 0.1]), np.float32([0.3, np.inf])),
        spaces.Box(-np.inf, np.inf, (), np.float64),
        spaces.Box(2**60 + 1, 2**60 + 9, (2,), np.int64),
        spaces.Box(0, 1, (3,), np.bool),
        spaces.Box(0, 1, (2, 0)),
        spaces.MultiDiscrete([[2, 3]], np.int8, start=[[-1, 4]]),
        spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiBinary([2, 2])]),
        spaces.Dict([("z", spaces.Discrete(2)), ("a", spaces.Discrete(3))]),
    ],
    ids=repr,
)
def test_spec_and_spaces_are_read_back_exactly(space):
    spec = write_spec(space)
    stored = read_env_spec(Path())
    assert stored == spec
    assert stored.action_space == space
    assert repr(stored.observation_space) == repr(space)
    if isinstance(space, spaces.Box):  # which compares its bounds with a tolerance
        np.testing.assert_array_equal(stored.action_space.low, space.low, strict=True)


def test_bounds_of_an_image_take_one_number_for_each_channel():
    high = np.broadcast_to(np.uint8([10, 5, 2]), (84, 84, 3))
    write_spec(spaces.Box(0, high, dtype=np.uint8))
    assert Path("config.json").stat().st_size < 1000
    np.testing.assert_array_equal(read_env_spec(Path()).observation_space.high, high)


def test_record_without_spaces_has_no_spec_and_an_invalid_one_is_refused():
    write_spec(None)
    assert read_env_spec(Path()) is None
    Path("config.json").write_text('{"environment": {"observation_space": {"type": "Box"}}}')
    with pytest.raises(CorruptFileError, match="invalid `environment`"):
        read_env_spec(Path())
