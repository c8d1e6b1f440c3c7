from pathlib import Path

import pytest
from helpers import read_json
from sweep_helpers import make_sweep_trials, read_file_tree

import jaxrl
from jaxrl.sweeps.output_directory import update_manifest

SETTINGS = {"algorithm": "dqn", "env": "fake_envs:Choice", "steps": 1, "out": "out"}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("sweep.json", '{"method": "bayes"}'),
        ("sweep.json", '{"cells": [{"source": []}]}'),
        ("sweep.json", '{"cells": [], "nbformat": 4}'),
        ("sweep.json", "not JSON"),
        ("sweep.json/notes.txt", "in a directory of that name"),
        ("dqn-fake_envs-Choice-seed0/error.txt", "Traceback (most recent call last): mine"),
    ],
)
@pytest.mark.parametrize("index", [None, 0])
def test_foreign_file_is_refused_and_nothing_changes(name, content, index):
    path = Path("out", name)
    path.parent.mkdir(parents=True)
    path.write_text(content)
    files = read_file_tree(".")
    with pytest.raises(jaxrl.UserError, match=r"did not write .*(sweep\.json|error\.txt)"):
        jaxrl.sweep(**SETTINGS, index=index)
    assert read_file_tree(".") == files


def test_sweep_on_absent_device_writes_nothing():
    with pytest.raises(jaxrl.UserError, match="no TPU"):
        jaxrl.sweep(**SETTINGS, device="tpu")
    assert not read_file_tree(".")


def test_manifest_accumulates_valid_trials():
    for envs in (["Pong", "Pnog"], ["Breakout"]):
        update_manifest(Path("out"), make_sweep_trials(env=envs))
    assert read_json("out/sweep.json") == {"cells": ["dqn-Breakout-seed0", "dqn-Pong-seed0"]}
