import ast
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxrl
from jaxrl.config.fields import get_values
from jaxrl.runner.learn import make_dummy_extras
from jaxrl.runner.memory import compute_buffer_bytes

PACKAGE = Path(jaxrl.__file__).parent
SOURCES = [
    PACKAGE / "agents/r2d2.py",
    PACKAGE / "networks/recurrent_q_network.py",
    *PACKAGE.glob("algorithms/r2d2/*.py"),
]


def list_nodes(node_type):
    trees = [ast.parse(path.read_text()) for path in SOURCES]
    return [node for tree in trees for node in ast.walk(tree) if isinstance(node, node_type)]


def test_r2d2_uses_only_the_public_api():
    imported_names = {
        alias.name
        for node in list_nodes(ast.ImportFrom)
        if node.module.startswith("jaxrl") and not node.module.startswith("jaxrl.algorithms.r2d2")
        for alias in node.names
    }
    assert imported_names - set(jaxrl.__all__) == set()
    private_names = {node.attr for node in list_nodes(ast.Attribute) if node.attr.startswith("_")}
    own_names = {node.name for node in list_nodes(ast.FunctionDef)}
    assert private_names - own_names == {"_replace", "__name__"}  # public in Python


def test_paper_preset_has_the_values_of_table_2():
    values = get_values(jaxrl.make_config("r2d2", "Pong", "paper"))
    expected = {
        "actors": 256,
        "rollout_length": 400,
        "sequence_length": 80,
        "burn_in": 40,
        "replay_capacity": 4e6,
        "alpha": 0.9,
        "beta": 0.6,
        "final_beta": 0.6,
        "gamma": 0.997,
        "batch_size": 64,
        "learning_rate": 1e-4,
        "optimizer_epsilon": 1e-3,
        "clip_rewards": False,
    }
    assert {name: values[name] for name in expected} == expected
    assert values["target_period"] == 2500 * values["steps_per_update"]


def test_stored_recurrent_states_add_under_two_percent_to_the_papers_replay():
    config = jaxrl.make_config("r2d2", "Pong", "paper")
    spec = jaxrl.EnvSpec(jax.ShapeDtypeStruct((84, 84, 1), np.uint8), 6, frame_stack=4)
    recipe = jaxrl.R2D2Recipe()
    extras = make_dummy_extras(recipe.build_agent(config, spec), spec)
    buffer_bytes = compute_buffer_bytes(recipe.build_buffer(config, spec), spec, extras)
    assert buffer_bytes < 1.02 * config.replay_capacity * 84 * 84


def test_period_above_the_sequence_length_raises_user_error():
    with pytest.raises(jaxrl.UserError, match="--sequence-period 81"):
        jaxrl.make_config("r2d2", "Pong", "paper", sequence_period=81)
