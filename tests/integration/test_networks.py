"""Whole runs with a user's network that has batch normalisation and dropout."""

import fake_envs
import jax
import numpy as np
import optax
import pytest
from flax import nnx
from helpers import assert_trees_equal, read_scalars, train
from stateful_networks import LinenTorso, NNXTorso

import jaxrl


def build_stateful_agent(config, spec):
    """Return SAC with an NNX torso in the actor, a linen one in the critics, and an Optax chain."""
    agent = jaxrl.build_agent(config, spec)
    actor_torso = NNXTorso(spec.frame.shape[0], nnx.Rngs(config.seed))
    return agent.replace(
        actor=agent.actor.clone(torso=actor_torso),
        critics=agent.critics.clone(torso=LinenTorso()),
        optimizer=optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(1e-3)),
    )


@pytest.mark.slow
def test_running_statistics_are_saved_resumed_and_exported():
    settings = {
        "algorithm": "sac",
        "env": "fake_envs:Reach",
        "agent": build_stateful_agent,
        "normalize_observations": False,
    }
    train(**settings)
    _, _, policy = jaxrl.load_run("run", agent=build_stateful_agent)
    for variables in (policy.params["actor"], policy.params["critics"]):
        _, variance = jax.tree.leaves(variables["batch_stats"])
        assert (variance != 1).all()
    assert "train/loss" in read_scalars()
    assert "train/learning_rate" not in read_scalars()

    # The actor in evaluation mode, by NumPy alone.
    observations = np.random.default_rng(0).uniform(-1, 1, (7, 4)).astype(np.float32)
    params = jax.device_get(policy.params["actor"]["params"])
    mean, variance = jax.tree.leaves(policy.params["actor"]["batch_stats"])
    norm = params["torso"]["norm"]
    linear = params["torso"]["layers"]["layers"][0]
    x = (observations - mean) / np.sqrt(variance + 1e-5) * norm["scale"] + norm["bias"]
    x = x @ linear["kernel"] + linear["bias"]
    for layer in params["MLP_0"].values():
        x = np.maximum(x @ layer["kernel"].T + layer["bias"], 0)
    x = x @ params["Dense_0"]["kernel"].T + params["Dense_0"]["bias"]
    space = fake_envs.Reach.action_space
    expected = space.low + (np.tanh(x[:, :2]) + 1) / 2 * (space.high - space.low)
    exported = jaxrl.export_policy("run", out="policy.jax", agent=build_stateful_agent)
    np.testing.assert_allclose(exported.call(observations), expected, atol=1e-3)

    class CheckRestoredPolicy(jaxrl.Callback):
        def on_start(self, run):
            assert_trees_equal(run.learner.policy.params, policy.params)
            resumed_steps.append(run.progress.steps)

    resumed_steps = []
    summary = train(steps=440, callbacks=[CheckRestoredPolicy()], **settings)
    assert resumed_steps == [400]
    assert summary["steps"] == 440
