"""`kernels`, and through it `cpu_matmul` and `cpu_conv`."""

import re
from functools import partial
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gradient_checks import assert_matches_reference, sample_normal
from jax import lax

from jaxrl.networks import kernels
from jaxrl.networks.torsos import ImpalaTorso

pytestmark = pytest.mark.usefixtures("no_size_thresholds")

TOLERANCES = [("float32", 1e-4), ("bfloat16", 2e-2)]


@pytest.mark.parametrize(("precision", "tolerance"), TOLERANCES)
@pytest.mark.parametrize(
    ("size", "stride", "padding"),
    [(8, 4, 0), (4, 2, 0), (3, 1, 1), (5, 5, 0), (3, 2, 1), (2, 3, 0), (1, 1, 0)],
)
def test_conv_matches_lax(size, stride, padding, precision, tolerance):
    conv = partial(kernels.conv, stride=stride, padding=padding, precision=precision)
    reference = partial(
        lax.conv_general_dilated,
        window_strides=(stride, stride),
        padding=[(padding, padding)] * 2,
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
    )
    images = sample_normal(3, 21, 18, 4)
    filters = sample_normal(size, size, 4, 16)
    assert_matches_reference(conv, reference, images, filters, tolerance=tolerance)


@pytest.mark.parametrize(("precision", "tolerance"), TOLERANCES)
@pytest.mark.parametrize(("batch_size", "features"), [(4, 96), (96, 4), (32, 32), (1, 96), (96, 1)])
def test_dense_matches_lax(batch_size, features, precision, tolerance):
    assert_matches_reference(
        partial(kernels.dense, precision=precision),
        lambda x, weights: lax.dot(x, weights.T),
        sample_normal(batch_size, 50),
        sample_normal(features, 50),
        tolerance=tolerance,
    )


def test_layout_constraint_does_not_permute_other_gradients():
    def compute_loss(filters, weights):
        features = kernels.conv(sample_normal(2, 8, 8, 4), filters, 4, 0, "plain").reshape(2, -1)
        return jnp.sum(kernels.dense(features, weights, "float32") ** 2)

    compute_gradients = jax.jit(jax.grad(compute_loss, argnums=(0, 1)))
    for gradient in compute_gradients(sample_normal(4, 4, 4, 16), sample_normal(8, 64)):
        np.testing.assert_array_equal(gradient * 2, np.asarray(gradient) * 2)


def test_forward_and_backward_multiplications_compile_to_bfloat16():
    if kernels.detect_precision() != "bfloat16":
        pytest.skip("the CPU does not support bfloat16")

    def compute_loss(filters, weights, images):
        features = kernels.conv(images, filters, 2, 0, "bfloat16").reshape(-1, 64)
        return jnp.sum(kernels.dense(features, weights, "bfloat16") ** 2)

    arguments = (sample_normal(4, 4, 32, 64), sample_normal(128, 64), sample_normal(8, 20, 20, 32))
    hlo = jax.jit(jax.grad(compute_loss, argnums=(0, 1, 2))).lower(*arguments).compile().as_text()
    dtypes = dict(re.findall(r"%(\S+) = (\w+)\[", hlo))
    left_operands = re.findall(r" dot\(%(\S+),", hlo)
    assert [dtypes[operand] for operand in left_operands] == ["bf16"] * 6


def test_accelerator_conv_matches_lax(monkeypatch):
    monkeypatch.setattr(kernels, "get_platform", lambda: "gpu")
    conv = partial(kernels.conv, stride=2, padding=1, precision="bfloat16")
    assert_matches_reference(
        lambda *operands: conv(*operands).astype(jnp.float32),
        partial(kernels.conv, stride=2, padding=1, precision="plain"),
        sample_normal(2, 12, 12, 4),
        sample_normal(4, 4, 4, 8),
        tolerance=2e-2,
    )


@pytest.mark.parametrize(
    ("capability", "expected"),
    [("7.0", False), ("7.5", False), ("8.0", True), ("12.0", True), ("gfx90a", True), (None, True)],
)
def test_only_older_nvidia_cards_lack_bfloat16(capability, expected):
    attributes = {"compute_capability": capability} if capability else {}
    assert kernels.has_bfloat16(SimpleNamespace(**attributes)) == expected


def test_accelerator_keeps_activations_in_bfloat16_and_its_export_does_the_same(monkeypatch):
    images = jnp.zeros((2, 16, 16, 4), jnp.uint8)
    variables = jax.eval_shape(ImpalaTorso(cells=2).init, jax.random.key(0), images)

    def trace_torso(precision):
        torso = ImpalaTorso(cells=2, spectral_norm=False, precision=precision)
        return jax.make_jaxpr(torso.apply)(variables, images)

    with monkeypatch.context() as on_accelerator:
        on_accelerator.setattr(kernels, "get_platform", lambda: "gpu")
        program = trace_torso("bfloat16")
        portable_precision = kernels.get_portable_precision("bfloat16")
    pooling = [x for x in program.eqns if x.primitive.name == "reduce_window_max"]
    assert [x.outvars[0].aval.dtype for x in pooling] == [jnp.bfloat16] * 3
    assert program.out_avals[0].dtype == jnp.float32
    assert str(trace_torso(portable_precision)) == str(program)
