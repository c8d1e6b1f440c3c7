"""Actions with both discrete and continuous parts."""

import numpy as np
import pytest

import jaxrl

ENV = "mixed_envs:AimAndFire"


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["ppo", "a2c"])
def test_policy_learns_both_parts_and_exports_them(algorithm):
    # No action affects a later reward, so discounting would only add variance.
    jaxrl.train(algorithm, ENV, steps=30_000, gamma=0, eval_episodes=0, run_dir="run", quiet=True)
    # The best policy that ignores the angle scores 3.1, and one that ignores the weapon 2.5.
    assert jaxrl.evaluate_run("run", 20)["mean_return"] > 4.5

    exported = jaxrl.export_policy("run", "policy.jax")
    features = {"angle": np.float32([[3], [7]]), "weapon": np.eye(3, dtype=bool)[[0, 2]]}
    action = exported.call({"observation": features, "action_mask": np.ones((2, 3), bool)})
    assert action["weapon"].tolist() == [1, 3]
    np.testing.assert_allclose(action["angle"], [[3], [7]], atol=0.7)


@pytest.mark.parametrize("algorithm", ["dqn", "pqn", "sac"])
def test_other_algorithms_refuse_by_name(algorithm):
    with pytest.raises(jaxrl.UserError, match=f"Dict or Tuple .* {algorithm} does not support"):
        jaxrl.train(algorithm, ENV)
