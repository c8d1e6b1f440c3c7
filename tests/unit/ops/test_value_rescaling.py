import numpy as np
import pytest

from jaxrl.ops.value_rescaling import invert_value_rescaling, rescale_value


def test_rescaled_values_follow_the_published_formula():
    assert rescale_value(np.float32([-99, 0, 3])).tolist() == pytest.approx([-9.099, 0, 1.003])


@pytest.mark.parametrize("epsilon", [0.0, 1e-3])
def test_inverse_keeps_float32_precision_at_every_magnitude(epsilon):
    value = np.float32([-1e9, -1e-6, 0, 1e-3, 1, 1e5])
    restored = invert_value_rescaling(rescale_value(value, epsilon), epsilon)
    np.testing.assert_allclose(restored, value, rtol=1e-6)
