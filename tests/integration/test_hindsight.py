"""The hindsight example, which brings its own buffer."""

import importlib
from pathlib import Path

import pytest

import jaxrl

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def hindsight(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    return importlib.import_module("hindsight")


def train_and_evaluate(algorithm, **settings):
    """Returns the fraction of new goals that the final policy reaches."""
    jaxrl.train(
        algorithm, "hindsight:BitFlip", run_dir="run", quiet=True, eval_episodes=0, **settings
    )
    return jaxrl.evaluate_run("run", 100, checkpoint="latest", seed=1234)["mean_return"]


def test_hindsight_solves_bit_flipping_across_a_resume(hindsight):
    assert len(Path(hindsight.__file__).read_text().splitlines()) < 60
    train_and_evaluate(hindsight.HindsightDQN, **hindsight.SETTINGS | {"steps": 15_000})
    assert train_and_evaluate(hindsight.HindsightDQN, **hindsight.SETTINGS) >= 0.9


def test_plain_dqn_does_not_solve_bit_flipping(hindsight):
    assert train_and_evaluate("dqn", **hindsight.SETTINGS) <= 0.05
