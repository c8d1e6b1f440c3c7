import flax.core
import jax
import numpy as np
import pytest

from jaxrl.agents.variables import interpolate_variables, mask_frozen, merge_variables


@pytest.mark.parametrize("container", [dict, flax.core.FrozenDict])
def test_merge_takes_only_the_params_collection_of_each_network(container):
    def make_variables(value):
        network = container({"params": {"kernel": value}, "constants": {"params": value}})
        return {"actor": network, "log_temperature": value}

    merged = merge_variables(trainable=make_variables(1), frozen=make_variables(2))
    expected_actor = container({"params": {"kernel": 1}, "constants": {"params": 2}})
    assert merged == {"actor": expected_actor, "log_temperature": 1}
    assert type(merged["actor"]) is container


@pytest.mark.parametrize("variables", [3.0, {"kernel": 3.0}, {"layer": {"kernel": 3.0}}])
def test_a_pytree_without_collections_is_trainable_as_a_whole(variables):
    assert mask_frozen(variables) == variables


def test_frozen_leaves_of_any_dtype_become_float_zeros():
    frozen = {"mask": np.ones(2, bool), "index": np.arange(2), "keys": jax.random.key(0)[None]}
    masked = mask_frozen({"params": {"kernel": 3.0}, "constants": frozen})
    assert masked["params"] == {"kernel": 3.0}
    for name, leaf in masked["constants"].items():
        np.testing.assert_array_equal(leaf, np.zeros(frozen[name].shape, np.float32), strict=True)


def test_interpolation_moves_weights_and_statistics_and_copies_counters_and_constants():
    def make_variables(value, count):
        statistics = {"mean": value, "count": np.int32(count)}
        constants = {"mask": -np.inf}
        network = {
            "params": {"constants": value},
            "batch_stats": statistics,
            "constants": constants,
        }
        return {"critics": network, "log_temperature": value}

    moved = interpolate_variables(make_variables(0.0, 0), make_variables(8.0, 7), 0.25)
    assert moved == make_variables(2.0, 7)
