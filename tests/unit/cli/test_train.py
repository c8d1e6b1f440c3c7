import re
from importlib import metadata
from pathlib import Path

import pytest

from jaxrl import UserError
from jaxrl.algorithms.registry import get_preset
from jaxrl.cli.parser import parse_command

CONFIG = """
algorithm = "ppo"
env = "gymnasium:Pendulum-v1"
steps = 1e4
learning-rate = 3e-4
wrappers = ["user_envs:DoubleReward"]

[env_kwargs]
g = 9.0
"""


def test_flags_override_the_config_file():
    Path("run.toml").write_text(CONFIG)
    flags = "--config run.toml --learning-rate 0.1 --wrappers a:A b:B --wrappers c:C"
    assert parse_command(["train", *flags.split()]) == {
        "command": "train",
        "algorithm": "ppo",
        "env": "gymnasium:Pendulum-v1",
        "env_kwargs": {"g": 9.0},
        "steps": 1e4,
        "learning_rate": "0.1",
        "wrappers": ["a:A", "b:B", "c:C"],
    }
    assert parse_command(["train", "sac", "--config=run.toml"])["algorithm"] == "sac"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('env = "Pong"', "required: ALGORITHM"),
        ('algorithm = "ppo"', "required: --env"),
        ("gama = 0.9" + CONFIG, "Did you mean gamma"),
        ("seed = [0, 1]" + CONFIG, "--seed must be an integer"),
        ("trust_code = true" + CONFIG, "Unknown setting 'trust_code'"),
        ("env = Pong", "Cannot read run.toml"),
    ],
    ids=range(6),
)
def test_invalid_config_file_is_refused(text, message):
    Path("run.toml").write_text(text)
    with pytest.raises(UserError, match=message):
        parse_command(["train", "--config", "run.toml"])


@pytest.mark.parametrize(
    ("flags", "preset"),
    [("", "fast"), ("--preset paper", "paper"), ("--env Pendulum-v1", "continuous")],
)
def test_help_shows_the_chosen_presets_defaults(flags, preset, capsys):
    with pytest.raises(SystemExit):
        parse_command(["train", "ppo", "--help", *flags.split()])
    (shown,) = re.findall(r"--epochs INT\s+Passes[^[]*\[(\d+)\]", capsys.readouterr().out)
    assert int(shown) == get_preset("ppo", preset).epochs


def test_version_is_printed(capsys):
    with pytest.raises(SystemExit):
        parse_command(["--version"])
    assert capsys.readouterr().out == f"jaxrl {metadata.version('jaxrl')}\n"
