from functools import partial

import fake_envs
import jax
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import FrameStackObservation
from helpers import assert_trees_equal
from rollouts import roll_out

from jaxrl import EnvSpec, FlatTorso, UserError, make_env
from jaxrl.envs.spaces import describe_observation_space, make_observation_encoder
from jaxrl.ops.trees import index_tree
from jaxrl.types import is_image

COLUMN_BOUNDS = np.tile(np.arange(1, 21, dtype=np.float32) / 20, (24, 1))


def make_byte_space(*shape):
    return spaces.Box(0, 255, shape, np.uint8)


def encode_sample(space, **options):
    return make_observation_encoder(space, **options)(space.sample()[None])[0]


@pytest.mark.parametrize(
    ("space", "batch", "expected"),
    [
        (spaces.Discrete(3, start=-1), [0], [[0, 1, 0]]),
        (spaces.MultiDiscrete([2, 3], start=[0, 5]), [[1, 5]], [[0, 1, 1, 0, 0]]),
        (spaces.Box(0, 9, ()), [4.0], [[4.0]]),
        (spaces.Box(0, 1, (1,)), [[7.0]], [[7.0]]),
        (spaces.Box(0, 9, (1,), np.int64), [[0.5]], [[0.5]]),
        (spaces.Box(2**60, 2**60 + 4, (1,), np.int64), [[2**60 + 1]], [[0.25]]),
        (spaces.Box(1.7e9, 1.7e9 + 2, (1,), np.float64), [[1.7e9 + 1]], [[0.5]]),
    ],
)
def test_values_are_encoded(space, batch, expected):
    assert make_observation_encoder(space)(batch).tolist() == expected


@pytest.mark.parametrize(
    ("space", "kind", "shape", "is_ambiguous"),
    [
        (make_byte_space(20, 30), "image", (20, 30, 1), False),
        (make_byte_space(3, 20, 30), "image", (20, 30, 3), False),
        (make_byte_space(2, 20, 30, 3), "image", (20, 30, 6), False),
        (make_byte_space(2, 3, 64, 64), "image", (64, 64, 6), False),
        (make_byte_space(4, 1, 84, 84), "image", (84, 84, 4), False),
        (make_byte_space(84, 84, 3, 3), "image", (84, 84, 9), False),
        (spaces.Box(0, 1, (64, 64, 1)), "image", (64, 64, 1), False),
        (spaces.Box(0, 1, (20, 30)), "image", (20, 30, 1), True),
        (spaces.Box(0, 10, (20, 30, 1)), "image", (20, 30, 1), True),
        (spaces.Box(-np.inf, np.inf, (24, 20)), "vector", (24, 20), True),
        (spaces.Box(-np.inf, np.inf, (4, 24, 20)), "vector", (4, 24, 20), True),
        (spaces.Box(0, 1e6, (24, 20, 5)), "vector", (2400,), True),
        (spaces.Box(0, 100, (24, 20)), "vector", (24, 20), True),
        (spaces.Box(0, COLUMN_BOUNDS), "vector", (24, 20), True),
        (spaces.MultiBinary((20, 20)), "vector", (20, 20), True),
        (spaces.Box(0, 1, (10, 10, 4)), "grid", (10, 10, 4), False),
        (spaces.Box(0, 1, (6, 10, 10)), "grid", (10, 10, 6), False),
        (spaces.MultiBinary((6, 7, 2)), "grid", (6, 7, 2), False),
        (make_byte_space(7, 7, 3), "vector", (7, 7, 3), False),
    ],
)
def test_layout_follows_declared_space(space, kind, shape, is_ambiguous):
    fields = describe_observation_space(space)
    assert fields["observation_kind"] == kind
    assert ("--observation-layout" in (fields["observation_note"] or "")) == is_ambiguous
    assert encode_sample(space).shape == shape


@pytest.mark.parametrize(
    ("space", "layout", "shape"),
    [
        (spaces.Box(-np.inf, np.inf, (24, 20)), "image", (24, 20, 1)),
        (make_byte_space(24, 20, 3), "vector", (1440,)),
        (spaces.Box(0, 1, (10, 10, 4)), "vector", (10, 10, 4)),
    ],
)
def test_layout_option_overrides_declared_space(space, layout, shape):
    fields = describe_observation_space(space, layout)
    assert fields == {"observation_kind": layout, "observation_note": None}
    assert encode_sample(space, layout=layout).shape == shape


def test_image_layout_is_refused_without_spatial_axes():
    with pytest.raises(UserError, match="--observation-layout image needs"):
        make_env("CartPole-v1", observation_layout="image")


def test_stacked_channels_first_frames_are_concatenated_oldest_first():
    frames = roll_out(make_env(fake_envs.ImageChoice), 1).observation[:, 0]
    env = make_env(lambda: FrameStackObservation(fake_envs.ImageChoice(), 2))
    assert env.spec.observation_kind == "image"
    assert_trees_equal(env.step([0]).observation[0], np.concatenate(frames, axis=-1))


@pytest.mark.parametrize(
    ("high", "dtype", "expected"), [(1, np.uint8, 255), (255, np.float32, 1), (255, np.int64, 1)]
)
def test_image_is_scaled_to_range_of_its_dtype(high, dtype, expected):
    space = spaces.Box(0, high, (20, 20, 1), dtype)
    assert make_observation_encoder(space)(space.high[None]) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("space", "observation", "message"),
    [
        (spaces.Box(0, 2**40, (1,), np.int64), [2**24 + 1], "holds 16777217"),
        (spaces.Box(-np.inf, np.inf, (1,), np.float64), [1e300], "overflows float32"),
        (make_byte_space(1), [300], "holds 300"),
        (make_byte_space(20, 20), np.full((20, 20), 0.5), "holds 0.5"),
        (spaces.Box(0, 1, (20, 20), np.uint8), np.full((20, 20), 2, np.uint8), "holds 2"),
        (spaces.MultiBinary(1), [2], "holds 2"),
        (spaces.Discrete(3), 3, "outside its space"),
        (spaces.Discrete(3), 1.5, "outside its space"),
        (make_byte_space(20, 20, 3), np.zeros((3, 20, 20), np.uint8), r"shape \(3, 20, 20\)"),
        (spaces.Dict(speed=make_byte_space(1)), {"sped": [0]}, "does not fit"),
        (spaces.Box(0, 1, (1,)), None, "does not fit"),
    ],
)
def test_observation_that_would_lose_information_is_refused(space, observation, message):
    with pytest.raises(UserError, match=message):
        make_env(partial(fake_envs.Scripted, space, [observation]))


def test_narrow_integer_dtype_does_not_wrap_value():
    env = make_env(partial(fake_envs.Scripted, spaces.Box(0, 9, (1,), np.int8), [[200]]))
    assert env.reset().observation.tolist() == [[200]]


def test_large_float64_is_refused_only_if_its_variation_is_erased():
    space = spaces.Box(-np.inf, np.inf, (1,), np.float64)
    variation = np.random.default_rng(0).uniform(size=(300, 1))
    assert len(np.unique(make_observation_encoder(space)(1.7e9 + 1e9 * variation))) == 300
    with pytest.raises(UserError, match="which float32 cannot resolve"):
        make_observation_encoder(space)(1.7e9 + variation)


def test_unsupported_space_is_refused_with_its_path():
    with pytest.raises(UserError, match=r"observation\['mission'\] space Text"):
        make_env("fake_envs:TextObservationEnv")


@pytest.mark.parametrize(
    ("shape", "arrange"),
    [
        ((24, 20), lambda array: array[..., None]),
        ((3, 24, 20), lambda array: np.moveaxis(array, 0, -1)),
        ((2, 24, 20, 3), lambda array: np.concatenate(array, axis=-1)),
        ((24, 20, 5), np.asarray),
        ((2, 3, 24, 20), np.asarray),
        ((6, 10, 10), np.asarray),
    ],
)
def test_behavior_version_1_reads_shape_alone(shape, arrange):
    space = spaces.Box(0, 200, shape, seed=0)
    observation = space.sample()
    encoded = make_observation_encoder(space, behavior_version=1)(observation[None])[0]
    np.testing.assert_array_equal(encoded, arrange(observation), strict=True)


@pytest.mark.parametrize(
    ("shape", "kind"), [((84, 84, 1), "image"), ((10, 10, 4), "grid"), ((4,), "vector")]
)
def test_spec_built_by_hand_infers_kind_from_shape(shape, kind):
    assert EnvSpec(jax.ShapeDtypeStruct(shape, np.float32), 2).observation_kind == kind


SHAPES = [(), (0,), (1,), (7,), (3, 4), (24, 20), (6, 6, 3), (7, 9, 9), (20, 22, 3), (2, 20, 22)]
SHAPES += [(21, 20, 22), (2, 3, 20, 20), (2, 20, 20, 3), (20, 20, 2, 2), (2, 2, 20, 20, 1)]
FLOAT_BOUNDS = [(0, 1), (-1, 1), (0, 255), (-50, 1e4), (0, np.inf), (-np.inf, np.inf)]
INTEGER_BOUNDS = [(0, 1), (0, 9), (0, 127)]
BOUNDS = {
    np.float16: FLOAT_BOUNDS,
    np.float32: FLOAT_BOUNDS,
    np.float64: [*FLOAT_BOUNDS, (1.7e9, 1.7e9 + 1), (0, 1e-60), (0, 1e300)],
    np.bool: [(0, 1)],
    np.uint8: [*INTEGER_BOUNDS, (0, 255)],
    np.int8: [*INTEGER_BOUNDS, (-100, 100)],
    np.uint16: [*INTEGER_BOUNDS, (0, 65535)],
    np.int32: [*INTEGER_BOUNDS, (0, 2**30), (2**30, 2**30 + 9)],
    np.int64: [*INTEGER_BOUNDS, (-(2**50), 2**50), (2**50, 2**50 + 9)],
}


def choose_option(rng, options):
    return options[rng.integers(len(options))]


def generate_space(rng, depth=0):
    kinds = ["box"] * 8 + ["discrete", "multi_discrete", "multi_binary"]
    if depth < 2:
        kinds += ["dict", "dict", "tuple", "unsupported"]
    match choose_option(rng, kinds):
        case "box":
            dtype = choose_option(rng, list(BOUNDS))
            return spaces.Box(*choose_option(rng, BOUNDS[dtype]), choose_option(rng, SHAPES), dtype)
        case "discrete":
            return spaces.Discrete(
                choose_option(rng, [1, 5, 10**6]), start=choose_option(rng, [-2, 0, 7])
            )
        case "multi_discrete":
            sizes = rng.integers(1, 6, choose_option(rng, [(3,), (2, 2)]))
            return spaces.MultiDiscrete(sizes, start=rng.integers(-2, 3, sizes.shape))
        case "multi_binary":
            return spaces.MultiBinary(choose_option(rng, [3, (24, 20), (20, 20, 2)]))
        case "dict":
            return spaces.Dict({key: generate_space(rng, depth + 1) for key in "ab"})
        case "tuple":
            return spaces.Tuple(generate_space(rng, depth + 1) for _ in range(rng.integers(3)))
    return choose_option(rng, [spaces.Text(3), spaces.Sequence(spaces.Discrete(2))])


def change_one_element(observation, other, leaf_index, rng):
    """Copies one differing element of `other` into `observation`; None if that leaf has none."""
    leaves, structure = jax.tree.flatten(observation)
    leaf = np.array(leaves[leaf_index])
    other_leaf = np.asarray(jax.tree.leaves(other)[leaf_index])
    differing = np.flatnonzero(leaf != other_leaf)
    if not differing.size:
        return None
    index = rng.choice(differing)
    if leaf.dtype.kind in "iu":  # the smallest possible change
        leaf.flat[index] = int(leaf.flat[index]) + (
            1 if other_leaf.flat[index] > leaf.flat[index] else -1
        )
    else:
        leaf.flat[index] = other_leaf.flat[index]
    leaves[leaf_index] = leaf
    return jax.tree.unflatten(structure, leaves)


@pytest.mark.parametrize("seed", range(4))
def test_generated_space_reaches_network_intact_or_is_refused_by_name(seed):
    rng = np.random.default_rng(seed)
    accepted_count = 0
    refusals = []
    for index in range(60):
        space = generate_space(rng)
        space.seed(index)
        original = space.sample()
        other = space.sample()
        try:
            make_observation_encoder(space)
            leaf_indices = range(len(jax.tree.leaves(original)))
            variants = [change_one_element(original, other, leaf, rng) for leaf in leaf_indices]
            observations = [original, *(variant for variant in variants if variant is not None)]
            env = make_env(partial(fake_envs.Scripted, space, observations))
            encoded = index_tree(roll_out(env, len(observations) - 1).observation, np.s_[:, 0])
        except UserError as error:
            refusals.append(str(error))
            continue
        accepted_count += 1
        arrays = jax.tree.leaves(encoded)
        assert {array.dtype.type for array in arrays} <= {np.bool, np.uint8, np.float32}, space
        features = np.hstack([array.reshape(len(array), -1) for array in arrays])
        assert (features[1:] != features[0]).any(axis=1).all(), space
        if isinstance(encoded, np.ndarray):
            assert is_image(encoded.shape[1:]) == (env.spec.observation_kind == "image"), space
        if index % 6 == 0:  # tracing is the slow part
            output, _ = jax.eval_shape(FlatTorso().init_with_output, jax.random.key(0), encoded)
            assert len(output) == len(observations)
    assert all("The observation" in refusal for refusal in refusals), refusals
    assert accepted_count >= 35
