import numpy as np
from helpers import make_timestep

from jaxrl.ops.trees import scatter_tree


def test_info_value_that_first_appears_in_an_update_is_not_rounded():
    timestep = make_timestep(np.zeros((2, 1)))
    update = make_timestep(np.zeros((1, 1)))._replace(info={"count": np.array([2.0**24 + 1])})
    np.testing.assert_array_equal(
        scatter_tree(timestep, [1], update).info["count"], [np.nan, 2**24 + 1]
    )
