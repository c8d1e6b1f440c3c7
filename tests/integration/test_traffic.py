import shutil
from pathlib import Path

import pytest
from helpers import read_json, run_script
from traffic_scenarios import make_flow, write_cityflow_scenario

from jaxrl import UserError
from jaxrl.applications.traffic.report import compare
from jaxrl.applications.traffic.scenario import Scenario

FORMAT_1_RUNS = Path(__file__).parents[1] / "fixtures" / "format_1.tar.xz"


@pytest.mark.slow
def test_script_learns_to_beat_fixed_time():
    scenario = write_cityflow_scenario(make_flow("wc ce", 0, -1, 25), make_flow("sc cn", 0, -1, 5))
    flags = ["--roadnet", scenario.roadnet, "--flow", scenario.flow, "--seconds", 600]
    flags += ["--steps", 2000, "--warmup-steps", 200, "--epsilon-steps", 500, "--num-envs", 1]
    flags += ["--hidden-size", 32, "--batch-size", 32, "--steps-per-update", 1]
    flags += ["--learning-rate", 2e-3, "--gamma", 0.7, "--target-period", 100]
    assert run_script("traffic", *flags, "--run-dir", "run") == 0

    travel_times = read_json("run/summary.json")["travel_time"]
    assert travel_times["agent"] < 0.8 * travel_times["fixed_time"]
    assert travel_times["max_pressure"] < 0.8 * travel_times["fixed_time"]
    assert Path("run/traffic.png").exists()


def test_format_1_agent_keeps_its_observation_in_comparison(tmp_path):
    shutil.unpack_archive(FORMAT_1_RUNS, tmp_path)
    stored_summary = read_json("traffic/summary.json")
    comparison = compare("traffic", Scenario(seconds=100))
    for metric, values in comparison.items():
        assert values["agent"] == stored_summary[metric]["agent"]
        assert values["fixed_time"] == stored_summary[metric]["fixed_time"]
    # Departures on the grid are random, so equal counts show that the seed is shared.
    assert len(set(comparison["vehicles"].values())) == 1

    with pytest.raises(UserError, match="does not fit this agent and environment"):
        compare("traffic", write_cityflow_scenario(make_flow("wc ce")))
