import jax
import numpy as np
import pytest
import scipy.stats

from jaxrl import categorical, gaussian
from jaxrl.ops.distributions import mixed, squash_sample


def test_saturated_tanh_has_finite_log_prob_and_gradient():
    def compute_log_prob(outputs):
        distribution = gaussian(outputs)
        _, log_prob = squash_sample(distribution, distribution.mode())
        return log_prob[0]

    log_prob, gradient = jax.value_and_grad(compute_log_prob)(np.float32([[20, 0]]))
    assert log_prob == pytest.approx(37.6948, abs=1e-4)
    np.testing.assert_allclose(gradient, [[2, -1]], atol=1e-5)


def test_gaussian_matches_scipy():
    distribution = gaussian(np.float32([[1, -2, 0.5, -1]]))
    reference = scipy.stats.norm([1, -2], np.exp([0.5, -1]))
    action = np.float32([[0, 1]])
    expected_log_prob = reference.logpdf(action).sum()
    assert distribution.log_prob(action)[0] == pytest.approx(expected_log_prob, rel=1e-5)
    assert distribution.entropy()[0] == pytest.approx(reference.entropy().sum(), rel=1e-5)


def test_masked_multi_categorical_matches_scipy():
    batch_size = 4000
    logits = np.log([[1, 3, 1, 9, 4]] * batch_size)
    legal = np.array([True, True, True, False, True])
    distribution = categorical(logits, legal, parts=(2, 3))

    log_prob = distribution.log_prob(np.array([[1, 0]] * batch_size))
    assert log_prob[0] == pytest.approx(np.log(0.75 * 0.2))
    expected_entropy = scipy.stats.entropy([1, 3]) + scipy.stats.entropy([1, 4])
    assert distribution.entropy()[0] == pytest.approx(expected_entropy, rel=1e-5)
    assert distribution.mode()[0].tolist() == [1, 2]
    samples = np.asarray(distribution.sample(jax.random.key(0)))
    assert set(samples[:, 1]) == {0, 2}
    np.testing.assert_allclose(samples.mean(axis=0), [0.75, 1.6], atol=0.04)


@pytest.mark.parametrize("offset", [-1e9, -1e12, -1e30, 1e30])
def test_illegal_action_has_zero_probability_for_logits_of_any_scale(offset):
    logits = np.float32([[-np.inf, offset, offset]])
    legal = np.array([[False, True, True]])
    np.testing.assert_allclose(np.exp(categorical(logits, legal).log_probs).T, [[0, 0.5, 0.5]])
    gradient = jax.grad(lambda x: categorical(x, legal).entropy().sum())(logits)
    np.testing.assert_allclose(gradient, 0, atol=1e-6)


def test_mixed_distribution_is_the_product_of_its_parts():
    logits = np.log([0.2, 0.3, 0.5, 0.9, 0.1])
    outputs = np.float32([[*logits, 0.4, np.log(2)]])
    legal = np.array([[True, True, False, True, True]])
    distribution = mixed(outputs, legal, parts=(3, 2))
    normal = scipy.stats.norm(0.4, 2)
    log_prob = distribution.log_prob(np.float32([[0, 1, -1.5]]))
    assert log_prob[0] == pytest.approx(np.log(0.4 * 0.1) + normal.logpdf(-1.5))
    entropy = scipy.stats.entropy([0.4, 0.6]) + scipy.stats.entropy([0.9, 0.1]) + normal.entropy()
    assert distribution.entropy()[0] == pytest.approx(entropy)
    np.testing.assert_allclose(distribution.mode(), [[1, 0, 0.4]])
