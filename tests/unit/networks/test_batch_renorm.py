import jax
import numpy as np
import pytest

from jaxrl.networks.batch_renorm import BatchRenorm

# By feature, the means are 1 and 20, and the standard deviations are 2 and 10.
INPUTS = np.float32([[-1, 10], [3, 30]])


def train_once(layer, inputs):
    variables = layer.init(jax.random.key(0), INPUTS)
    return layer.apply(variables, inputs, use_running_average=False, mutable="batch_stats")


@pytest.mark.parametrize(
    ("warmup_updates", "expected"),
    [(1, [[-1, -1], [1, 1]]), (0, [[-1, -3 + 5], [3, 3 + 5]])],
    ids=["batch normalisation", "renormalisation, clipped for the second feature"],
)
def test_training_outputs_and_running_statistics(warmup_updates, expected):
    layer = BatchRenorm(momentum=0.75, warmup_updates=warmup_updates, epsilon=0.0)
    outputs, updates = jax.jit(train_once, static_argnums=0)(layer, INPUTS)
    np.testing.assert_allclose(outputs, expected, rtol=1e-6)
    statistics = jax.tree.map(lambda leaf: leaf.tolist(), updates["batch_stats"])
    assert statistics == {"mean": [0.25, 5], "variance": [1.75, 25.75], "update_count": 1}


def test_the_gradient_flows_through_the_batch_statistics_but_not_the_corrections():
    def sum_outputs(inputs):
        outputs, _ = train_once(BatchRenorm(warmup_updates=0), inputs)
        return outputs.sum()

    np.testing.assert_allclose(jax.jit(jax.grad(sum_outputs))(INPUTS), 0, atol=1e-6)
