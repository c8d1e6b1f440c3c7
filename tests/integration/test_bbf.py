"""Whole runs of BBF."""

from pathlib import Path

import jax
import numpy as np
import pytest
from helpers import SCALAR_SPEC, TINY, read_scalars

import jaxrl
from jaxrl.sweeps.axes import expand_axes, make_axes
from jaxrl.sweeps.grid import make_trials
from jaxrl.sweeps.planning import group_trials
from jaxrl.sweeps.vectorized import train_trials

pytestmark = pytest.mark.slow

# The first update is at step 104, and resets precede those at steps 304, 504 and 704.
CYCLING = TINY | {"steps_per_update": 4, "reset_period": 200, "anneal_steps": 100, "log_every": 20}
UPDATES_PER_CYCLE = 50


class OptimizerStepRecorder(jaxrl.Callback):
    """Maps the number of updates to the number of steps that Adam has counted."""

    def __init__(self):
        self.counts = {}

    def on_metrics(self, run, metrics):
        state = run.learner.state.agent
        adam, _ = state.optimizer
        if state.updates:
            self.counts[int(state.updates)] = int(adam.count)


@pytest.mark.parametrize("env", ["CartPole-v1", "gymnax:CartPole-v1"])
def test_resets_and_annealing_keep_their_steps_across_a_resume(env):
    recorder = OptimizerStepRecorder()
    for steps in (400, 800):
        jaxrl.train("bbf", env, **CYCLING, steps=steps, run_dir="run", callbacks=[recorder])
    assert max(recorder.counts) > 3 * UPDATES_PER_CYCLE
    for updates, count in recorder.counts.items():
        assert count == (updates - 1) % UPDATES_PER_CYCLE + 1

    for step, n_step in read_scalars()["schedule/n_step"]:
        progress = min(max(step - 104, 0) % 200 / 100, 1)
        assert n_step == round(10 * 0.3**progress)


def test_a_sweep_over_the_parts_floats_is_one_program():
    settings = CYCLING | {"env": "gymnax:CartPole-v1", "steps": 400, "eval_episodes": 0}
    values = {
        "spr_weight": [1.0, 5.0],
        "reset_shrink_factor": [0.2, 0.8],
        "initial_gamma": [0.5, 0.9],
    }
    axes = make_axes({"algorithm": "bbf", **settings, **values})
    trials = make_trials(expand_axes(axes), list(values), Path("out").absolute())
    assert len(group_trials(trials)) == 1
    recipe = jaxrl.BBFRecipe()
    components = [
        (
            recipe.build_agent(trial.config, SCALAR_SPEC),
            recipe.build_buffer(trial.config, SCALAR_SPEC),
        )
        for trial in trials
    ]
    assert len(set(map(jax.tree.structure, components))) == 1
    assert train_trials(trials) == {}
    losses = [read_scalars(trial.run_dir)["train/loss"][-1] for trial in trials]
    assert len(set(losses)) == 8


def test_bbf_learns_from_images_after_a_reset_and_exports_its_policy():
    summary = jaxrl.train(
        "bbf",
        "fake_envs:ImageChoice",
        **TINY | {"eval_episodes": 20},
        steps=1_800,
        epsilon_delay=0,
        epsilon_steps=400,
        max_action_repeat=1,
        reset_period=900,
        anneal_steps=200,
        run_dir="run",
    )
    assert summary["updates"] > 900 / 2
    assert jaxrl.evaluate_run("run")["mean_return"] > 240  # of 250; random actions return 83
    spr_losses = [loss for _, loss in read_scalars()["train/spr_loss"]]
    assert spr_losses[-1] < spr_losses[0] / 2

    images = np.full((3, 40, 48, 3), 80, np.uint8)
    for target, image in enumerate(images):
        image[:, 12 * target : 12 * target + 8] = 250
    assert jaxrl.export_policy("run", "policy").call(images).tolist() == [10, 11, 12]
