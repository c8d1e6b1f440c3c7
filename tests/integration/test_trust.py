"""A received run imports the modules that it names only with `--trust-code`."""

import json
import sys
from pathlib import Path

import pytest
from helpers import copy_trained_run, read_directory, read_json, train

from jaxrl import UserError
from jaxrl.api.trust import sign_code_references
from jaxrl.cli import main
from jaxrl.storage.run_record import read_run_record

RECEIVED_MODULE = """
from pathlib import Path
from fake_envs import Choice
from jaxrl import build_agent
from user_envs import add_one

Path("imported").touch()
"""
REFERENCES = {
    "env": "received_module:Choice",
    "wrappers": "received_module:add_one",
    "agent": "received_module:build_agent",
    "algorithm": "received_module:Recipe",
}
COMMANDS = [
    "evaluate run --episodes 4",
    "export run --out policy.jax",
    "collect run --steps 10 --out dataset",
    "play run",
    "train --run-dir run --steps 800",
]


@pytest.fixture(autouse=True)
def _create_run_and_module(monkeypatch, tmp_path):
    copy_trained_run()
    Path("received_module.py").write_text(RECEIVED_MODULE)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("received_module", None)


def name_received_module(setting):
    record = read_json("run/config.json")
    section = record if setting == "algorithm" else record["config"]
    section[setting] = REFERENCES[setting]
    Path("run/config.json").write_text(json.dumps(record))


def sign_as_another_user():
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("XDG_CONFIG_HOME", str(Path("other_user").absolute()))
        signatures = sign_code_references(read_run_record(Path("run")))
    record = read_json("run/config.json") | {"code_signatures": signatures}
    Path("run/config.json").write_text(json.dumps(record))


@pytest.mark.parametrize("origin", ["edited", "another user"])
@pytest.mark.parametrize("setting", REFERENCES)
def test_received_run_imports_nothing(setting, origin, capsys):
    name_received_module(setting)
    if origin == "another user":
        sign_as_another_user()
    contents = read_directory()
    for command in COMMANDS:
        assert main(command.split()) == 2
        assert "--trust-code" in capsys.readouterr().err
    with pytest.raises(UserError, match=REFERENCES[setting]):
        train(steps=800)
    assert not Path("imported").exists()
    assert read_directory() == contents


@pytest.mark.parametrize("setting", ["env", "wrappers", "agent"])
def test_trust_code_imports_the_module(setting):
    name_received_module(setting)
    assert main(["evaluate", "run", "--episodes", "4", "--trust-code"]) == 0
    assert Path("imported").exists()


def test_own_run_needs_no_flag_until_the_signing_key_differs(monkeypatch, tmp_path, capsys):
    assert main(["evaluate", "run", "--episodes", "4"]) == 0
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "other_user"))
    assert main(["evaluate", "run", "--episodes", "4"]) == 2
    assert "--trust-code" in capsys.readouterr().err
