import numpy as np
import pytest

from jaxrl.ops.reward_scaling import get_divisor, init_reward_scale, update_reward_scale

MAX_REWARD = 3e3


def compute_divisors(*rewards):
    """Returns the divisor after each of a sequence of batches, given by their largest reward."""
    scale = init_reward_scale()
    divisors = []
    for reward in rewards:
        scale = update_reward_scale(scale, np.float32([0, reward]), MAX_REWARD)
        divisors.append(float(get_divisor(scale)))
    return divisors


def test_rewards_in_range_are_not_scaled():
    assert compute_divisors(0, -0.1, 1e-9, 0, MAX_REWARD) == [1] * 5


@pytest.mark.parametrize("reward", [1e-30, -1e-6, 0.02, 4e6, -1e12, 3e38])
def test_rewards_out_of_range_are_scaled_into_it(reward):
    _, divisor = compute_divisors(0, reward)
    assert abs(reward) / divisor == pytest.approx(10)


@pytest.mark.parametrize("first_reward", [1e-12, 1.0, 1e9])
def test_scale_changes_only_when_a_reward_exceeds_the_range(first_reward):
    divisors = compute_divisors(*np.multiply(first_reward, [1, 9, 1e-3, 1e6, 1]))
    assert divisors[0] == divisors[1] == divisors[2]
    assert divisors[3] == divisors[4] == pytest.approx(first_reward * 1e6 / 10, rel=1e-6, abs=0)


def test_an_ordinary_reward_ends_the_scaling_of_tiny_ones():
    assert compute_divisors(-0.01, 1, -0.01) == pytest.approx([1e-3, 1, 1])


def test_scaled_rewards_stay_below_a_small_max_reward():
    assert update_reward_scale(init_reward_scale(), np.float32([6]), 5.0) == 12
