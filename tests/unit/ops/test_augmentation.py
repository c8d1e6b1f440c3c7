import itertools

import jax
import numpy as np
import pytest

from jaxrl import UserError
from jaxrl.ops.augmentation import RandomIntensity, RandomShift

KEY = jax.random.key(0)


def test_shift_crops_an_edge_padded_image_at_every_offset_within_the_limit():
    image = np.random.default_rng(0).integers(256, size=(20, 24, 2), dtype=np.uint8)
    padded = np.pad(image, [(2, 2), (2, 2), (0, 0)], mode="edge")
    expected = {
        padded[top : top + 20, left : left + 24].tobytes()
        for top, left in itertools.product(range(5), repeat=2)
    }
    shifted = jax.jit(RandomShift(2))(KEY, np.broadcast_to(image, (400, *image.shape)))
    assert {image.tobytes() for image in np.asarray(shifted)} == expected


def test_intensity_multiplies_each_image_by_one_clipped_normal_factor():
    images = np.full((2000, 20, 20, 1), 2, np.float32)
    factors = np.asarray(RandomIntensity(0.1)(KEY, images)).reshape(2000, -1) / 2
    assert (factors == factors[:, :1]).all()
    np.testing.assert_allclose([factors.min(), factors.max()], [0.8, 1.2], rtol=1e-6)
    # A standard normal that is clipped to +-2 has a standard deviation of 0.959.
    assert factors[:, 0].std() == pytest.approx(0.0959, rel=0.05)


def test_intensity_saturates_bytes():
    images = np.full((200, 20, 20, 1), 250, np.uint8)
    scaled = np.asarray(RandomIntensity(0.1)(KEY, images))
    assert scaled.dtype == np.uint8
    assert (scaled.min(), scaled.max()) == (200, 255)


@pytest.mark.parametrize("augment", [RandomShift(), RandomIntensity()])
def test_only_the_images_of_a_dictionary_change(augment):
    image = np.random.default_rng(0).random((8, 20, 20, 1), np.float32)
    speed = np.ones((8, 3))
    observation = jax.jit(lambda: augment(KEY, {"left": image, "right": image, "speed": speed}))()
    np.testing.assert_array_equal(observation["speed"], speed)
    assert not np.array_equal(observation["left"], observation["right"])


@pytest.mark.parametrize(
    ("augment", "shape", "message"),
    [
        (RandomShift(), (4,), r"--max-shift\) needs images.*\(4,\)"),
        (RandomIntensity(), (10, 10, 4), r"--intensity-scale\) needs images.*\(10, 10, 4\)"),
        (RandomShift(20), (20, 30, 1), r"--max-shift\) is 20.*20 x 30"),
    ],
)
def test_unsuitable_observations_are_rejected(augment, shape, message):
    with pytest.raises(UserError, match=message):
        augment(KEY, np.zeros((2, *shape)))
