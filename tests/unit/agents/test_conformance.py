"""What every agent guarantees, checked on networks that also have frozen collections."""

import functools
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from agent_fixtures import CONTINUOUS_SPEC, KEY, LinearCritics, make_constant_network
from flax import nnx
from helpers import SCALAR_SPEC, assert_trees_equal, make_timestep, mark_slow
from lowering import find_dynamic_control_flow
from stateful_networks import LinenTorso, NNXTorso

import jaxrl
from jaxrl import DQN, IMPALA, PQN, SAC, TD3, ActorCritic, AlphaZero, Trajectory, Transition
from jaxrl.agents.continuous import ContinuousAgent
from jaxrl.agents.crossq import CrossQ
from jaxrl.agents.off_policy import OffPolicyAgent
from jaxrl.agents.r2d2 import R2D2
from jaxrl.networks.recurrent_q_network import RecurrentQNetwork
from jaxrl.ops.trees import index_tree

NUM_ENVS = 3
ROLLOUT_LENGTH = 4
MEMORY_SIZE = 6


class WithFrozenCollections(nn.Module):
    """Any network, after a transformation that reads `constants` and `batch_stats`."""

    network: nn.Module

    @property
    def memory_size(self):
        return getattr(self.network, "memory_size", 0)

    @nn.compact
    def __call__(self, observation, *inputs):
        scale = self.variable("constants", "scale", lambda: jnp.float32(2)).value
        minimum = self.variable("constants", "minimum", lambda: jnp.float32(-jnp.inf)).value
        offset = self.variable("constants", "offset", lambda: jnp.int32(1)).value
        observation = jnp.maximum(scale * observation + offset, minimum)
        return self.network(nn.BatchNorm(use_running_average=True)(observation), *inputs)


class LinearActorCritic(nn.Module):
    """One layer for two logits and a value. Its recurrent state is the sum of its inputs."""

    memory_size: int = 0

    @nn.compact
    def __call__(self, observation, first=None, memory=None):
        outputs = make_constant_network(0, 1, 2)(observation)
        if not self.memory_size:
            return outputs[:, :2], outputs[:, 2]
        return outputs[:, :2], outputs[:, 2], memory + observation.sum()


class LinearRecurrentQ(nn.Module):
    """One layer for two Q-values. Its recurrent state is the sum of its inputs."""

    memory_size: int = MEMORY_SIZE

    @nn.compact
    def __call__(self, observation, first, memory, previous_action):
        return make_constant_network(0, -1)(observation), memory + observation.sum()


LINEAR = WithFrozenCollections(make_constant_network(0, -1))
CRITICS = WithFrozenCollections(LinearCritics(slope=1.0))
FEED_FORWARD = WithFrozenCollections(LinearActorCritic())
RECURRENT = WithFrozenCollections(LinearActorCritic(MEMORY_SIZE))
AGENTS = {
    "dqn": DQN(LINEAR, max_action_repeat=3, target_period=1.0, normalize_observations=True),
    "r2d2": R2D2(WithFrozenCollections(LinearRecurrentQ()), burn_in=1, max_reward=1e3),
    "bbf": DQN(
        jaxrl.SPRNetwork(jaxrl.QNetwork(WithFrozenCollections(nn.Dense(4)), 2, hidden_size=4)),
        spr=jaxrl.SPR(),
        resets=jaxrl.ShrinkAndPerturb(),
        target_period=1.0,
    ),
    "pqn": PQN(LINEAR, max_action_repeat=3),
    "ppo": ActorCritic(
        FEED_FORWARD, objective=jaxrl.clipped_surrogate, minibatches=2, normalize_rewards=True
    ),
    "recurrent_a2c": ActorCritic(RECURRENT),
    "impala": IMPALA(FEED_FORWARD),
    "sac": SAC(LINEAR, CRITICS),
    "crossq": CrossQ(LINEAR, CRITICS),
    "td3": TD3(WithFrozenCollections(make_constant_network(0)), CRITICS),
    # The timesteps have no game state, so there is no search and `model` is never called.
    "alphazero": AlphaZero(FEED_FORWARD, model=None, gradient_steps=2, batch_size=4),
}

QUICK_STATEFUL_CASES = [("ppo", "linen")]

pytestmark = pytest.mark.xdist_group("agent_conformance")
parametrize_agents = pytest.mark.parametrize("name", AGENTS)


class Iteration(NamedTuple):
    initial_state: Any
    batch: Any
    next_state: Any
    info: Any
    evaluation_actions: dict[bool, jax.Array]  # by the `training` argument of `init_memory`


def get_spec(agent):
    return CONTINUOUS_SPEC if isinstance(agent, ContinuousAgent) else SCALAR_SPEC


def make_test_timestep(agent, value=1.0):
    observation = value * jnp.linspace(-1, 1, NUM_ENVS)[:, None]
    if isinstance(agent, AlphaZero):
        observation = {"board": observation, "action_mask": jnp.ones((NUM_ENVS, 2), bool)}
    return make_timestep(observation)._replace(reward=jnp.ones(NUM_ENVS))


def collect_batch(agent, policy, key):
    """Act from `policy` alone. `scan` also checks that the memory keeps its structure and types."""

    def act_once(memory, step):
        timestep = make_test_timestep(agent, step)
        action, memory, extras = agent.act(policy, jax.random.fold_in(key, step), timestep, memory)
        return memory, Trajectory(
            timestep.observation, timestep.reward, timestep.discount, timestep.first, action, extras
        )

    _, rollout = jax.lax.scan(act_once, agent.init_memory(NUM_ENVS), jnp.arange(ROLLOUT_LENGTH + 1))
    if not isinstance(agent, OffPolicyAgent):
        return rollout
    if isinstance(agent, R2D2):
        sequences = jax.tree.map(lambda x: x.swapaxes(0, 1), rollout)
        return jaxrl.Sequences(
            **sequences._asdict(),
            is_valid=jnp.ones_like(sequences.first),
            weight=jnp.ones(NUM_ENVS),
            memory=index_tree(rollout.extras["memory"], 0),
        )
    future = jax.tree.map(lambda x: x[1:3].swapaxes(0, 1), rollout)._asdict()
    return Transition(
        observation=rollout.observation[1],
        action=rollout.action[1],
        reward=rollout.reward[2],
        discount=agent.gamma * rollout.discount[2],
        next_observation=rollout.observation[2],
        weight=jnp.ones(NUM_ENVS),
        future=jaxrl.Sequences(**future, is_valid=~future["first"], weight=jnp.ones(NUM_ENVS)),
    )


def run_iteration(agent, key):
    """Initialise, collect one batch, update, and evaluate with both forms of memory."""
    state = agent.init(key, get_spec(agent))
    batch = collect_batch(agent, state.policy, key)
    next_state, info = agent.update(state, key, batch)
    actions = {}
    for training in (True, False):
        memory = agent.init_memory(NUM_ENVS, training)
        timestep = make_test_timestep(agent)
        actions[training], next_memory, _ = agent.act(
            next_state.policy, key, timestep, memory, 0.0, training=False
        )
        chex.assert_trees_all_equal_structs(next_memory, memory)
    return Iteration(state, batch, next_state, info, actions)


@functools.cache
def run_sweep(name):
    """Run three iterations under `jit` and `vmap`. Only the last has another learning rate."""

    def run_member(learning_rate):
        agent = AGENTS[name].replace(learning_rate=learning_rate, weight_decay=0.1)
        return run_iteration(agent, jax.random.key(0, impl="unsafe_rbg"))  # quickest to compile

    traced = jax.jit(jax.vmap(run_member)).trace(jnp.zeros(3))
    assert not traced.jaxpr.effects
    return jax.device_get(traced.lower().compile()(jnp.array([0.1, 0.1, 0.2])))


def select_leaves(tree, *collections):
    """Return the leaves that lie in any of `collections`, by path."""
    leaves = {jax.tree_util.keystr(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}
    return {
        path: leaf
        for path, leaf in leaves.items()
        if any(f"['{collection}']" in path for collection in collections)
    }


@parametrize_agents
def test_results_under_jit_and_vmap_depend_only_on_the_arguments(name):
    sweep = run_sweep(name)
    assert_trees_equal(index_tree(sweep, 0), index_tree(sweep, 1))
    params = select_leaves(sweep.next_state, "params").values()
    assert any((leaf[0] != leaf[2]).any() for leaf in params)
    assert all(np.isfinite(leaf).all() for leaf in params)


@parametrize_agents
def test_update_preserves_the_structure_shapes_and_dtypes_of_the_state(name):
    iteration = index_tree(run_sweep(name), 0)
    chex.assert_trees_all_equal_structs(iteration.initial_state, iteration.next_state)
    chex.assert_trees_all_equal_shapes_and_dtypes(iteration.initial_state, iteration.next_state)
    assert {"loss", "gradient_norm", "learning_rate"} <= set(iteration.info.metrics)
    assert all(metric.shape == () for metric in iteration.info.metrics.values())


@parametrize_agents
def test_only_the_params_collection_is_trained(name):
    sweep = run_sweep(name)
    expected = select_leaves(sweep.initial_state, "constants", "batch_stats")
    assert expected
    assert_trees_equal(select_leaves(sweep.next_state, "constants", "batch_stats"), expected)


@parametrize_agents
def test_evaluation_memory_is_only_the_recurrent_state_and_gives_the_same_actions(name):
    agent = AGENTS[name]
    shapes = [leaf.shape for leaf in jax.tree.leaves(agent.init_memory(NUM_ENVS, training=False))]
    expected_shapes = {
        "recurrent_a2c": [(NUM_ENVS, MEMORY_SIZE)],
        "r2d2": [(NUM_ENVS, MEMORY_SIZE), (NUM_ENVS,)],  # and the previous action
    }
    assert shapes == expected_shapes.get(name, [])
    actions = index_tree(run_sweep(name).evaluation_actions, 0)
    assert_trees_equal(actions[False], actions[True])
    action_spec = get_spec(agent).action
    assert actions[False].shape == (NUM_ENVS, *action_spec.shape)
    assert actions[False].dtype == action_spec.dtype


@parametrize_agents
def test_replace_policy_returns_a_state_that_acts_from_that_policy(name):
    iteration = index_tree(run_sweep(name), 0)
    policy = jax.tree.map(np.ones_like, iteration.initial_state.policy)
    state = AGENTS[name].replace_policy(iteration.initial_state, policy)
    chex.assert_trees_all_equal_structs(state, iteration.initial_state)
    assert_trees_equal(state.policy, policy)


def make_agent_with_torso(name, torso):
    """Return an agent whose learning rate is 0, with `torso` in each of its networks."""
    agent = AGENTS[name].replace(learning_rate=0.0, normalize_observations=False)
    if isinstance(agent, OffPolicyAgent):
        agent = agent.replace(target_period=1.0)
    if isinstance(agent, ContinuousAgent):
        actor = jaxrl.Actor(torso, 1 if isinstance(agent, TD3) else 2, hidden_sizes=())
        return agent.replace(actor=actor, critics=jaxrl.Critics(torso, 1, hidden_sizes=()))
    if isinstance(agent, DQN | PQN):
        network = jaxrl.QNetwork(torso, 2, hidden_size=8)
        return agent.replace(network=jaxrl.SPRNetwork(network) if name == "bbf" else network)
    memory_size = agent.network.memory_size
    if isinstance(agent, R2D2):
        return agent.replace(
            network=RecurrentQNetwork(torso, 2, hidden_size=8, lstm_size=memory_size // 2)
        )
    network = jaxrl.ActorCriticNetwork(torso, 2, hidden_sizes=(), memory_size=memory_size)
    return agent.replace(network=network)


@pytest.mark.parametrize(
    ("name", "style"),
    [
        (name, style) if (name, style) in QUICK_STATEFUL_CASES else mark_slow(name, style)
        for name in AGENTS
        for style in ("linen", "nnx")
    ],
)
def test_batch_normalization_and_dropout_apply_only_in_updates(name, style):
    torso = LinenTorso() if style == "linen" else NNXTorso(1, nnx.Rngs(0))
    agent = make_agent_with_torso(name, torso)
    torso = LinenTorso(0.0) if style == "linen" else NNXTorso(1, nnx.Rngs(0), 0.0)
    agent_without_dropout = make_agent_with_torso(name, torso)

    @jax.jit
    def run_iterations():
        key = jax.random.key(0, impl="unsafe_rbg")
        return run_iteration(agent, key), run_iteration(agent_without_dropout, key)

    iteration, reference = jax.device_get(run_iterations())
    chex.assert_trees_all_equal_shapes_and_dtypes(iteration.initial_state, iteration.next_state)
    assert_trees_equal(iteration.batch, reference.batch)
    assert_trees_equal(iteration.evaluation_actions, reference.evaluation_actions)
    assert iteration.info.metrics["loss"] != reference.info.metrics["loss"]
    if "kl" in iteration.info.metrics:
        assert abs(iteration.info.metrics["kl"]) < 1e-10

    def get_variables(state):
        return (state.candidate if isinstance(agent, AlphaZero) else state.policy).params

    initial_statistics = select_leaves(get_variables(iteration.initial_state), "batch_stats")
    statistics = select_leaves(get_variables(iteration.next_state), "batch_stats")
    variance_paths = [path for path in statistics if "var" in path]
    assert variance_paths
    assert all(statistics[path] != initial_statistics[path] for path in variance_paths)
    if getattr(iteration.next_state, "target_params", None) is not None:
        target_statistics = select_leaves(iteration.next_state.target_params, "batch_stats")
        for path, initial in initial_statistics.items():
            expected = initial + agent.target_tau * (statistics[path] - initial)
            np.testing.assert_allclose(target_statistics[path], expected, atol=1e-6)


@parametrize_agents
def test_accelerator_programs_have_no_branch_and_no_loop_of_unknown_length(name):
    def act_and_update(agent, state, batch, explore):
        memory = agent.init_memory(NUM_ENVS)
        outputs = agent.act(state.policy, KEY, make_test_timestep(agent), memory, explore)
        return outputs, agent.update(state, KEY, batch)

    iteration = index_tree(run_sweep(name), 0)
    arguments = (AGENTS[name], iteration.initial_state, iteration.batch, 0.1)
    traced = jax.jit(act_and_update).trace(*arguments)

    assert not find_dynamic_control_flow(traced, "cuda")
    assert not find_dynamic_control_flow(traced, "tpu")
    if name == "dqn":  # a CPU still skips the work, which also shows that the search finds it
        assert find_dynamic_control_flow(traced, "cpu") == {"stablehlo.case", "stablehlo.while"}


def test_the_type_checker_checks_constructor_arguments():
    imports = [
        "import flax.linen as nn",
        "from jaxrl.agents.actor_critic import ActorCritic",
        "from jaxrl.agents.dqn import DQN",
        "from jaxrl.agents.pqn import PQN",
        "from jaxrl.agents.sac import SAC",
        "from jaxrl.agents.td3 import TD3",
        "network = nn.Dense(2)",
    ]
    valid_calls = [
        "DQN(network, target_period=200.0)",
        "PQN(network)",
        "ActorCritic(network)",
        "SAC(network, network)",
        "TD3(network, network, policy_delay=1)",
    ]
    invalid_calls = [
        "DQN(network, gama=0.9)",
        "DQN()",
        "PQN('network')",
        "SAC(network, network, temperature='x')",
        "TD3(network, network, policy_delay=0.5)",
    ]
    lines = imports + valid_calls + invalid_calls
    Path("program.py").write_text("\n".join(lines))
    ty = Path(sys.executable).with_name("ty")
    command = [ty, "check", "--python", sys.prefix, "--output-format", "concise", "program.py"]
    output = subprocess.run(command, capture_output=True, text=True).stdout
    rejected = [line for number, line in enumerate(lines, 1) if f"program.py:{number}:" in output]
    assert rejected == invalid_calls, output
