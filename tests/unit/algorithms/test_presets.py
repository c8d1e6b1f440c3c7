"""Published presets against their sources' values, and stored runs against changed presets."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import jaxrl
from jaxrl.algorithms import builders
from jaxrl.algorithms.dqn.recipe import build_loss
from jaxrl.algorithms.registry import get_preset
from jaxrl.api.resume import merge_stored_config
from jaxrl.config.fields import Role, get_fields, get_values
from jaxrl.runner.update_schedule import UpdateSchedule
from jaxrl.storage.files import write_json
from jaxrl.storage.run_record import make_run_record, read_run_record

RELEASED_PRESETS_PATH = Path(__file__).parents[2] / "fixtures" / "format_1_presets.jsonl"


@pytest.mark.parametrize(
    ("algorithm", "preset", "expected"),
    [
        ("impala", "paper", {"optimizer_epsilon": 2.44e-8, "max_grad_norm": 0.0625}),
        ("ppo", "paper", {"value_weight": 0.25}),
        ("a2c", "paper", {"value_weight": 0.5, "learning_rate_end_factor": 0}),
        ("pqn", "paper", {"steps": 50e6, "epsilon_steps": 5e6, "fire_reset": True}),
        ("rainbow", "paper", {"random_warmup": False}),
        ("rainbow", "btr", {"eval_epsilon": 0}),
    ],
)
def test_published_preset_has_its_sources_values(algorithm, preset, expected):
    values = get_values(get_preset(algorithm, preset))
    assert {name: values[name] for name in expected} == pytest.approx(expected, rel=1e-3, abs=0)


def test_btr_takes_its_munchausen_bonus_from_the_online_network():
    assert build_loss(get_preset("rainbow", "btr")).online_bonus


def test_dqn_paper_epsilon_falls_after_the_warmup():
    epsilon = builders.get_epsilon_kwargs(get_preset("dqn", "paper"))["epsilon"]
    values = [epsilon(steps) for steps in (0.0, 50e3, 550e3, 1050e3)]
    np.testing.assert_allclose(values, [1, 1, 0.55, 0.1], rtol=1e-5)


def test_warmup_is_random_only_if_requested():
    assert UpdateSchedule(100.0, 4.0).acts_at_random(50)
    assert not UpdateSchedule(100.0, 4.0, random_warmup=False).acts_at_random(50)


def test_format_1_run_keeps_the_value_that_its_preset_had(tmp_path):
    config = jaxrl.make_config("ppo", "Pong", "paper")
    stored = make_run_record(config).config | {"value_weight": 0.5}
    for name in ("behavior_version", "observation_layout"):
        del stored[name]
    write_json(
        tmp_path / "config.json", {"format_version": 1, "algorithm": "ppo", "config": stored}
    )
    record = read_run_record(tmp_path)
    resumed = merge_stored_config(tmp_path, record, config)
    assert (resumed.value_weight, resumed.behavior_version) == (0.5, 1)
    with pytest.raises(jaxrl.UserError, match=r"--value-weight was 0\.5, not 0\.25"):
        merge_stored_config(tmp_path, record, replace(config, overrides=("value_weight",)))


def test_every_released_preset_resumes_with_its_own_values(tmp_path):
    for line in RELEASED_PRESETS_PATH.read_text().splitlines():
        (tmp_path / "config.json").write_text(line)
        record = read_run_record(tmp_path)
        current = replace(get_preset(record.algorithm, record.config["preset"]), overrides=())
        fields = get_fields(type(current))
        derived_names = {name for name, field in fields.items() if field.role is Role.DERIVED}
        assert set(record.find_conflicts(current)) <= derived_names, record.algorithm


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, (0.5, 0.2505, 0.001)),
        ({"entropy_weight": 0.01}, (0.01, 0.01, 0.01)),
        ({"entropy_end_factor": 0}, (0.001, 0.00099, 0)),
        ({"entropy_steps": 10_000}, (0.5, 0.001, 0.001)),
    ],
)
def test_users_entropy_settings_do_not_combine_with_the_presets_decay(settings, expected):
    config = jaxrl.make_config("ppo", "CartPole-v1", "vector", **settings)
    schedule = builders.build_schedule(
        config.entropy_weight, config.entropy_end_factor, config.entropy_steps, None
    )
    np.testing.assert_allclose([schedule(steps) for steps in (0, 1e4, 1e6)], expected, rtol=1e-5)


def test_run_keeps_a_default_that_has_changed_since_it_began(tmp_path):
    config = jaxrl.make_config("ppo", "Pong")
    record = make_run_record(replace(config, gamma=0.9))
    assert merge_stored_config(tmp_path, record, config).gamma == 0.9
    record = make_run_record(jaxrl.make_config("ppo", "Pong", gamma=0.9))
    with pytest.raises(jaxrl.UserError, match=r"--gamma was 0\.9"):
        merge_stored_config(tmp_path, record, config)
