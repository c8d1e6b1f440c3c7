"""CrossQ learns from few steps."""

import pytest

import jaxrl


@pytest.mark.slow
def test_default_preset_solves_pendulum_within_ten_thousand_steps():
    jaxrl.train("crossq", "Pendulum-v1", steps=10_000, run_dir="run", quiet=True, eval_episodes=0)
    result = jaxrl.evaluate_run("run", 100, checkpoint="latest", seed=1234)
    assert result["step"] == 10_000
    assert result["mean_return"] >= -200
