import json
from pathlib import Path

import pytest
from sweep_helpers import make_sweep_trials

SCALED_AGENT = "custom_agents:build_scaled_rate_agent"


def test_default_agent_takes_no_agent_kwargs_and_broken_module_fails_alone():
    Path("broken.py").write_text("undefined_name")
    agents = ["default", "custom_agents.py:build_scaled_rate_agent", "broken:agent"]
    trials = make_sweep_trials(
        env="Pong", agent=agents, agent_kwargs=[{"factor": 1}, {"factor": 2}]
    )
    assert [trial.config.agent for trial in trials[:3]] == ["default", SCALED_AGENT, SCALED_AGENT]
    assert ["NameError" in trial.error_message for trial in trials[3:]] == [True, True]


def test_trial_avoids_directory_of_another_program():
    Path("out/dqn-Pong-seed0").mkdir(parents=True)
    Path("out/dqn-Pong-seed0/config.json").write_text("[]")
    [trial] = make_sweep_trials(env="Pong")
    assert trial.name.startswith("dqn-Pong-seed0-")


@pytest.mark.parametrize(
    ("summary", "expected"),
    [
        ({"finished": True, "steps": 100, "mean_return": 0}, True),
        ({"finished": True, "steps": 50, "mean_return": 10}, True),
        ({"finished": True, "steps": 50, "mean_return": 9}, False),
        ({"finished": True, "steps": 50, "mean_return": None}, False),
        ({"finished": False, "steps": 100, "mean_return": 10}, False),
        ([], False),
        (None, False),
    ],
)
def test_trial_is_finished_at_its_steps_or_return(summary, expected):
    [trial] = make_sweep_trials(env="Pong", steps=100, stop_at_return=10)
    trial.run_dir.mkdir(parents=True)
    (trial.run_dir / "summary.json").write_text(json.dumps(summary))
    assert trial.is_finished() == expected
