import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from helpers import read_json
from sweep_helpers import make_sweep_trials

import jaxrl
from jaxrl.algorithms.registry import get_presets
from jaxrl.storage import migrations
from jaxrl.storage.run_record import make_run_record, write_run_record

FIXTURES = Path(__file__).parents[2] / "fixtures"
PONG = {"env": "Pong", "preset": "fast"}


def store_trial(**settings):
    [trial] = make_sweep_trials(**settings)
    trial.run_dir.mkdir(parents=True)
    write_run_record(trial.run_dir, make_run_record(trial.config), {})
    return trial


def edit_stored_configs(directory, **values):
    for path in Path(directory).glob("*/config.json"):
        record = read_json(path)
        record["config"] |= values
        path.write_text(json.dumps(record))


@pytest.fixture
def release_settings(tmp_path):
    """The settings of the sweep that the release stored in `sweep`."""
    shutil.unpack_archive(FIXTURES / "format_1.tar.xz", tmp_path)
    return read_json(FIXTURES / "format_1.json")["sweep"]["settings"]


def list_finished(settings):
    trials = jaxrl.sweep(**settings, steps=160, out="sweep", list_only=True)
    return [trial["finished"] for trial in trials]


def test_stored_trial_keeps_default_that_has_changed(monkeypatch):
    stored = store_trial(**PONG)
    presets = get_presets("dqn")
    monkeypatch.setitem(presets, "fast", replace(presets["fast"], gamma=0.5))
    [trial] = make_sweep_trials(**PONG)
    assert trial.name == stored.name
    assert trial.config.gamma == stored.config.gamma
    trials = make_sweep_trials(**PONG, gamma=[0.5, stored.config.gamma])
    assert [trial.name == stored.name for trial in trials] == [False, True]


def test_run_with_given_setting_is_not_taken_for_default_trial():
    stored = store_trial(**PONG, gamma=0.5)
    [trial] = make_sweep_trials(**PONG)
    assert trial.name != stored.name


def test_modules_that_stored_run_names_are_not_imported(monkeypatch):
    Path("received.py").write_text("open('imported', 'w')")
    monkeypatch.syspath_prepend(Path.cwd())
    stored = store_trial(**PONG)
    references = {"agent": "received:build", "env": "received:Env"}
    record = make_run_record(replace(stored.config, algorithm="received:Recipe", **references))
    write_run_record(stored.run_dir, record, {})
    [trial] = make_sweep_trials(**PONG)
    assert trial.name != stored.name
    assert not Path("imported").exists()


def test_release_trial_is_recognized_after_its_preset_changed(release_settings, monkeypatch):
    record = read_json(next(Path("sweep").glob("*/config.json")))
    edit_stored_configs("sweep", gamma=0.125)
    assert list_finished(release_settings) == [False, False]
    key = (record["algorithm"], record["config"]["preset"])
    old_values = migrations._FORMAT_1_PRESET_VALUES.get(key, {}) | {"gamma": 0.125}
    monkeypatch.setitem(migrations._FORMAT_1_PRESET_VALUES, key, old_values)
    assert list_finished(release_settings) == [True, True]


def test_release_trial_is_recognized_if_another_preset_is_now_selected(
    release_settings, monkeypatch
):
    release_settings.pop("preset", None)
    monkeypatch.setattr("jaxrl.algorithms.recipe.EnvRecipe.select_preset", lambda *_: "fast")
    assert list_finished(release_settings) == [True, True]
