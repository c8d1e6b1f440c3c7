from pathlib import Path

import numpy as np
import pytest
from sweep_helpers import list_trial_names, make_sweep_trials
from sweep_recipe import ScaledRateRecipe

import jaxrl
from jaxrl.envs.names import resolve_env_name
from jaxrl.envs.suites import SUITES
from jaxrl.sweeps.axes import expand_axes, make_axes


def test_flags_expand_to_every_combination(capsys):
    flags = ["--env", "Pong", "breakout", "--seed", "0", "1", "--learning-rate", "1e-4", "3e-4"]
    flags += ["--noisy", "on", "OFF", "--no-double", "--out", "out"]
    names = list_trial_names(capsys, "Rainbow", *flags)
    assert len(set(names)) == 16
    assert names[1] == "rainbow-Pong-learning_rate=0.0001-noisy=True-seed1"
    assert not Path("out").exists()


def test_seed_varies_fastest_and_duplicates_are_dropped():
    axes = make_axes({"seed": np.arange(2), "algorithm": "dqn", "n_step": (1, 3, 1)})
    points = [(point["n_step"], point["seed"]) for point in expand_axes(axes)]
    assert points == [(1, 0), (1, 1), (3, 0), (3, 1)]


def test_suites_hold_distinct_known_environments():
    sizes = [len({resolve_env_name(env).canonical for env in envs}) for envs in SUITES.values()]
    assert sizes == [57, 26, 5, 5, 5]


def test_steps_override_default_of_suite():
    assert {trial.config.steps for trial in make_sweep_trials(env="atari 100K")} == {100_000}
    assert {trial.config.steps for trial in make_sweep_trials(env="Atari-100k", steps=5)} == {5}


def test_run_setting_of_recipe_class_takes_one_value():
    settings = {"env": "Pong", "out": "out", "list_only": True}
    assert len(jaxrl.sweep(ScaledRateRecipe, **settings, rate_factor=[1, 2])) == 2
    with pytest.raises(jaxrl.UserError, match="--verbosity is not a hyperparameter"):
        jaxrl.sweep(ScaledRateRecipe, **settings, verbosity=[0, 1])


def test_unknown_algorithm_fails_only_its_own_trials():
    trials = jaxrl.sweep(["ppo", "Nope"], env="Pong", out="out", list_only=True)
    assert trials[0]["error"] is None
    assert "Unknown algorithm 'Nope'" in trials[1]["error"]
