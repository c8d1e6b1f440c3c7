"""BBF's presets, and its parts as settings of the DQN family."""

from dataclasses import fields
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from agent_fixtures import DISCRETE_BATCH, KEY, run_updates
from helpers import SCALAR_SPEC, assert_trees_equal, make_timestep

import jaxrl
from jaxrl import UserError, make_config
from jaxrl.algorithms.dqn.config import DataEfficiencySettings
from jaxrl.algorithms.registry import get_presets, load_recipe

IMAGE_SPEC = jaxrl.EnvSpec(jax.ShapeDtypeStruct((20, 20, 1), np.uint8), 2)
ATARI_SPEC = jaxrl.EnvSpec(jax.ShapeDtypeStruct((84, 84, 1), np.uint8), 6, 4, clipped_rewards=True)
PARTS_OFF = {
    "max_shift": 0,
    "intensity_scale": 0,
    "spr_weight": 0,
    "reset_period": 0,
    "anneal_steps": 0,
}


def build_components(algorithm, preset="fast", spec=IMAGE_SPEC, **settings):
    config = make_config(algorithm, "Pong", preset, precision="float32", **settings)
    return jaxrl.build_agent(config, spec), load_recipe(algorithm).build_buffer(config, spec)


def trace_update(agent, replay, spec):
    def update_once():
        batch, _ = replay.sample(replay.init(spec), KEY, agent.gamma)
        return agent.update(agent.init(KEY, spec), KEY, batch)

    return jax.eval_shape(update_once)


@pytest.mark.parametrize("preset", ["fast", "vector", "paper"])
def test_bbf_without_its_parts_is_rainbow_with_the_same_settings(preset):
    bbf = get_presets("bbf")[preset]
    rainbow = get_presets("rainbow")["fast"]
    excluded = {"atari", *(field.name for field in fields(DataEfficiencySettings))}
    shared = {
        name: value
        for name, value in vars(bbf).items()
        if name not in excluded and value != getattr(rainbow, name)
    }
    expected = build_components("rainbow", **shared)
    assert build_components("bbf", preset, **PARTS_OFF) == expected


def test_bbf_without_its_parts_updates_as_a_dqn_that_is_built_directly():
    agent, _ = build_components(
        "bbf", "vector", SCALAR_SPEC, hidden_size=8, categorical=False, **PARTS_OFF
    )
    expected = jaxrl.DQN(
        jaxrl.QNetwork(jaxrl.VectorTorso(8), 2, hidden_size=8, dueling=True, layer_norm=True),
        jaxrl.ScalarHead(100.0),
        jaxrl.double_q_learning,
        optimizer=lambda rate: optax.adam(rate, eps=1.5e-4),
        learning_rate=agent.learning_rate,
        weight_decay=0.1,
        normalize_observations=True,
        max_reward=1e3,
        steps_per_update=agent.steps_per_update,
        target_period=1.0,
        target_tau=agent.target_tau,
    )
    run_three_updates = jax.jit(lambda agent: run_updates(agent, 3))
    assert_trees_equal(run_three_updates(agent), run_three_updates(expected))


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"max_shift": 3}, {"augmentations": (jaxrl.RandomShift(3),)}),
        ({"intensity_scale": 0.1}, {"augmentations": (jaxrl.RandomIntensity(0.1),)}),
        ({"reset_period": 50}, {"resets": jaxrl.ShrinkAndPerturb(50.0, 0.5)}),
        ({"initial_n_step": 10}, {}),
        ({"initial_gamma": 0.9}, {}),
    ],
)
def test_a_flag_gives_rainbow_only_its_part(settings, expected):
    rainbow, _ = build_components("rainbow")
    agent, _ = build_components("rainbow", **settings)
    assert agent == rainbow.replace(**expected)


def test_rainbow_takes_spr_alone():
    rainbow, plain_replay = build_components("rainbow")
    agent, replay = build_components("rainbow", spr_weight=2, spr_steps=2)
    assert agent == rainbow.replace(network=jaxrl.SPRNetwork(rainbow.network), spr=jaxrl.SPR(2.0))
    assert replay == plain_replay.replace(future_steps=2)
    _, info = trace_update(agent, replay, IMAGE_SPEC)
    assert "spr_loss" in info.metrics
    with pytest.raises(UserError, match="future_steps"):
        trace_update(agent, plain_replay, IMAGE_SPEC)
    with pytest.raises(UserError, match="SPRNetwork"):
        rainbow.replace(spr=jaxrl.SPR()).init(KEY, IMAGE_SPEC)


def test_augmentations_apply_in_order_to_both_networks_of_an_update_and_not_to_acting():
    def report_outputs(head, online, target, batch):
        metrics = {"online": online(batch.observation), "target": target(batch.observation)}
        return jaxrl.LossOutput(jnp.zeros(8), jnp.zeros(8), metrics)

    network = nn.Dense(2, kernel_init=nn.initializers.ones)
    augmentations = (lambda key, x: x + 1, lambda key, x: x * 2)
    agent = jaxrl.DQN(network, loss=report_outputs, augmentations=augmentations)
    observation = DISCRETE_BATCH.observation
    history = run_updates(agent)
    for name in ("online", "target"):
        np.testing.assert_allclose(history.infos.metrics[name][0, :, 0], 2 * observation + 2)
    _, _, extras = agent.act(history.initial_state.policy, KEY, make_timestep(observation))
    np.testing.assert_allclose(extras["max_q"], observation[:, 0])


@pytest.mark.parametrize(
    ("steps", "n_step", "gamma"),
    [
        (0, 10, 0.97),
        (2_000.5, 10, 0.97),  # the first update
        (4_500.5, 5, 1 - (0.03 * 0.003) ** 0.5),  # halfway: the geometric means
        (7_000.5, 3, 0.997),
        (22_000, 3, 0.997),  # the last update before the first reset
        (22_000.5, 10, 0.97),
        (100_000, 3, 0.997),
    ],
)
def test_paper_anneals_n_and_gamma_after_each_reset(steps, n_step, gamma):
    _, replay = build_components("bbf", "paper")
    values = replay.get_schedule_values(steps)
    assert values["n_step"] == n_step
    assert values["gamma"] == pytest.approx(gamma, rel=1e-6)


def test_annealing_runs_once_without_resets():
    _, replay = build_components("bbf", "paper", reset_period=0)
    assert replay.get_schedule_values(22_000.5)["n_step"] == 3


def test_paper_has_the_layer_sizes_of_its_source():
    agent, _ = build_components("bbf", "paper", ATARI_SPEC)
    params = jax.eval_shape(lambda: agent.init(KEY, ATARI_SPEC)).policy.params["params"]
    assert params["network"]["torso"]["Conv_0"]["kernel"].shape == (3, 3, 4, 64)
    assert params["network"]["hidden"]["kernel"].shape == (2048, 11 * 11 * 128)
    assert params["transition_model"]["Conv_1"]["kernel"].shape == (3, 3, 128, 128)
    assert params["predictor"]["kernel"].shape == (2048, 2048)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"spr_steps": 3}, "--spr-steps has no effect"),
        ({"reset_shrink_factor": 0.8}, "--reset-shrink-factor has no effect"),
        ({"anneal_steps": 10}, "--anneal-steps has no effect"),
        ({"anneal_steps": 0, "initial_n_step": 9}, "--initial-n-step has no effect"),
        ({"initial_gamma": 0.9, "gamma": 1}, "must both be below 1"),
        ({"reset_period": 2, "steps_per_update": 4}, "before every update"),
    ],
)
def test_contradictory_settings_are_rejected(settings, message):
    with pytest.raises(UserError, match=message):
        make_config("rainbow", "Pong", **settings)


def test_shifts_of_vector_observations_are_rejected_before_anything_is_written():
    with pytest.raises(UserError, match=r"--max-shift\) needs images"):
        jaxrl.train("rainbow", "fake_envs:Choice", max_shift=4, run_dir="run", quiet=True)
    assert not Path("run").exists()
