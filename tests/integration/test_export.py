"""Exported policies."""

import subprocess
import sys
from pathlib import Path

import fake_envs
import jax
import numpy as np
import pytest
from helpers import copy_trained_run, make_timestep, read_directory, train

import jaxrl
from jaxrl.cli import main
from jaxrl.ops.frame_stacking import stack_frames

PROGRAM_WITHOUT_JAXRL = """
import sys, jax, numpy as np
sys.modules["jaxrl"] = sys.modules["flax"] = None
policy = jax.export.deserialize(open("exports/policy.jax", "rb").read())
observations = np.load("observations.npy")
np.save("actions.npy", np.vstack([policy.call(observations[:1]), policy.call(observations[1:])]))
"""


def test_export_selects_the_same_actions_without_jaxrl(capsys):
    train(env="fake_envs:Reach", algorithm="sac")
    assert main(["export", "run", "--out", "exports/policy.jax"]) == 0
    assert "takes float32[batch,4] and returns float32[batch,2]" in capsys.readouterr().out
    observations = np.random.default_rng(0).uniform(-5, 15, (7, 4)).astype(np.float32)
    np.save("observations.npy", observations)
    subprocess.run([sys.executable, "-c", PROGRAM_WITHOUT_JAXRL], check=True)

    _, agent, policy = jaxrl.load_run("run")
    act = jax.jit(agent.act, static_argnames="training")
    unit_actions, _, _ = act(policy, jax.random.key(0), make_timestep(observations), training=False)
    space = fake_envs.Reach.action_space
    expected = space.low + (unit_actions + 1) / 2 * (space.high - space.low)
    np.testing.assert_allclose(np.load("actions.npy"), expected, atol=1e-3)


@pytest.mark.parametrize(
    ("algorithm", "env_name", "settings"),
    [
        ("rainbow", "fake_envs:ImageChoice", {"frame_stack": 2, "replay_capacity": 100}),
        ("dqn", "fake_envs:Masked", {"replay_capacity": 100}),
        ("ppo", "fake_envs:Pair", {"recurrent": True}),
    ],
)
def test_export_handles_frame_stacks_masks_and_memory(algorithm, env_name, settings):
    jaxrl.train(
        algorithm, env_name, steps=1, run_dir="run", eval_episodes=0, num_envs=2, **settings
    )
    jaxrl.export_policy("run", "policy")
    exported = jax.export.deserialize(bytearray(Path("policy").read_bytes()))
    config, agent, policy = jaxrl.load_run("run")
    env = jaxrl.make_env(env_name, 5, frame_stack=config.frame_stack)
    actor = jaxrl.init_actor(agent, env, jax.random.key(0))
    timestep = env.reset()
    memory = np.zeros(actor.memory.network.shape, np.float32) if algorithm == "ppo" else None
    for _ in range(4):
        actor, action, _ = jaxrl.act(agent, policy, actor, timestep, 0.0, training=False)
        if memory is None:
            exported_action = exported.call(stack_frames(actor.history))
        else:
            exported_action, memory = exported.call(stack_frames(actor.history), memory)
            np.testing.assert_allclose(memory, actor.memory.network, atol=1e-4)
        np.testing.assert_array_equal(exported_action, env.action_codec.decode(action))
        timestep = env.step(action)


@pytest.mark.parametrize("out", ["run/config.json", "run/curve.png", "run/checkpoints", "empty"])
def test_foreign_file_is_not_replaced_by_an_export(out, capsys):
    copy_trained_run()
    Path("empty").touch()
    contents = read_directory(".")
    assert main(["export", "run", "--out", out]) == 2
    assert "--out" in capsys.readouterr().err
    assert read_directory(".") == contents


def test_export_replaces_an_earlier_export():
    copy_trained_run(steps=800)
    jaxrl.export_policy("run", "policy.jax", checkpoint=400)
    earlier_content = Path("policy.jax").read_bytes()
    exported = jaxrl.export_policy("run", "policy.jax")
    assert Path("policy.jax").read_bytes() == exported.serialize() != earlier_content


FLOAT_IMAGE_ENV = """
import fake_envs, gymnasium, numpy as np

class Env(fake_envs.Reach):
    observation_space = gymnasium.spaces.Box(0, 255, (24, 24, 3), np.float32)

    def reset(self, **options):
        super().reset(**options)
        return np.zeros((24, 24, 3), np.float32), {}

    def step(self, action):
        return np.zeros((24, 24, 3), np.float32), 0.0, True, False, {}
"""


@pytest.mark.slow
def test_export_takes_the_unscaled_values_of_a_float_image():
    Path("float_images.py").write_text(FLOAT_IMAGE_ENV)
    settings = {"steps": 8, "replay_capacity": 100, "frame_stack": 2, "eval_episodes": 0}
    train(env="float_images:Env", algorithm="sac", **settings)
    exported = jaxrl.export_policy("run", "policy.jax")
    images = np.random.default_rng(0).uniform(0, 255, (5, 24, 24, 3)).astype(np.float32)
    expected = jaxrl.load_policy("run").predict(images)
    assert np.ptp(expected, axis=0).max() > 1e-3  # the policy depends on its input
    actions = exported.call(np.concatenate([images, images], axis=-1))
    np.testing.assert_allclose(actions, expected, atol=1e-4)
