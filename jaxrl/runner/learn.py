"""Learning as pure functions: sample a batch, update the agent, and reprioritise."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.errors import UserError
from jaxrl.ops.control_flow import apply_if
from jaxrl.ops.trees import index_tree
from jaxrl.protocols import Agent, Buffer, RolloutBuffer
from jaxrl.runner.collect import ActorState, Exploration, act, make_dummy_timestep
from jaxrl.types import EnvSpec, Experience, Metrics, Scalar, TimeStep, Tree, UpdateInfo


class LearnerState(NamedTuple):
    """Everything that learning changes.

    Attributes:
        agent: The agent's state.
        buffer: The buffer's state.
        key: A random key.
        metrics: The agent's metrics, summed over the updates since they were last cleared.
    """

    agent: Any
    buffer: Any
    key: jax.Array
    metrics: Metrics


def sample_batch(
    buffer: Buffer, buffer_state: Tree, key: jax.Array, gamma: Scalar, steps: Scalar
) -> tuple[Any, Any]:
    """Return a batch and its ids."""
    return buffer.sample(buffer_state, key, gamma, steps)


@jax.jit
def _call_update(agent: Agent, agent_state: Tree, key: jax.Array, batch: Any) -> Any:
    """Compiled, so that checking `update` and training with it share one trace."""
    return agent.update(agent_state, key, batch)


def update_agent(
    agent: Agent, agent_state: Tree, metric_sums: Metrics, key: jax.Array, batch: Any
) -> tuple[Tree, Metrics, Any]:
    """Return the agent's state and metric sums after one update, and the batch's priorities."""
    agent_state, info = _call_update(agent, agent_state, key, batch)
    return agent_state, jax.tree.map(jnp.add, metric_sums, info.metrics), info.priority


def update_agent_repeatedly(
    agent: Agent, agent_state: Tree, metric_sums: Metrics, key: jax.Array, batch: Any, count: int
) -> tuple[Tree, Metrics, Any]:
    """Like `update_agent`, with `batch` [count * B] split between `count` updates."""

    def update_once(carry: tuple[Tree, Metrics], inputs: tuple[Any, Any]) -> tuple[Any, Any]:
        agent_state, metric_sums, priority = update_agent(agent, *carry, *inputs)
        return (agent_state, metric_sums), priority

    # Each update takes every count-th element, so that its batch stays stratified.
    batches = jax.tree.map(lambda x: x.reshape(-1, count, *x.shape[1:]).swapaxes(0, 1), batch)
    keys = jax.random.split(key, count)
    (agent_state, metric_sums), priority = jax.lax.scan(
        update_once, (agent_state, metric_sums), (keys, batches)
    )
    return agent_state, metric_sums, jax.tree.map(lambda x: x.T.ravel(), priority)


def reprioritize_batch(buffer: Buffer, buffer_state: Tree, ids: Any, priority: Any) -> Tree:
    """Return the buffer's state with a batch's new priorities."""
    return buffer.reprioritize(buffer_state, ids, priority)


class Stages(NamedTuple):
    """The three parts of `learn_once`, which are compiled apart if they run on other devices."""

    sample: Callable[..., tuple[Any, Any]] = sample_batch
    update: Callable[..., tuple[Tree, Metrics, Any]] = update_agent
    reprioritize: Callable[..., Tree] = reprioritize_batch


_PURE_STAGES = Stages()


def learn_once(
    agent: Agent, buffer: Buffer, state: LearnerState, steps: Scalar, stages: Stages = _PURE_STAGES
) -> LearnerState:
    """Sample a batch after `steps` agent steps, update the agent on it, and reprioritise it."""
    key, sample_key, update_key = jax.random.split(state.key, 3)
    batch, ids = stages.sample(buffer, state.buffer, sample_key, agent.gamma, steps)
    agent_state, metrics, priority = stages.update(
        agent, state.agent, state.metrics, update_key, batch
    )
    buffer_state = stages.reprioritize(buffer, state.buffer, ids, priority)
    return LearnerState(agent_state, buffer_state, key, metrics)


def learn_from_replay(
    agent: Agent,
    buffer: Buffer,
    state: LearnerState,
    update_count: int | jax.Array,
    steps: Scalar,
    max_count: int | None = None,
) -> LearnerState:
    """Repeat `learn_once`. `update_count` may be traced, so that no count compiles again.

    An accelerator waits for the host at each iteration of a loop with a traced length. Given a
    static `max_count`, it instead makes that many updates, and discards those that are not due.
    """
    # Compiled, so that the routes of both platforms share one trace.
    update = jax.jit(lambda state: learn_once(agent, buffer, state, steps))

    def repeat_due_updates(state: LearnerState) -> LearnerState:
        return jax.lax.fori_loop(0, update_count, lambda _, state: update(state), state)

    if max_count is None:
        return repeat_due_updates(state)

    def repeat_all_updates(state: LearnerState) -> LearnerState:
        return jax.lax.fori_loop(
            0, max_count, lambda index, state: apply_if(index < update_count, update, state), state
        )

    return jax.lax.platform_dependent(state, cpu=repeat_due_updates, default=repeat_all_updates)


def learn_from_rollout(
    agent: Agent, buffer: RolloutBuffer, state: LearnerState, bootstrap_step: Experience
) -> LearnerState:
    """Update on the rollout that `bootstrap_step` [1, N, ...] follows."""
    stream_ids = jnp.arange(buffer.num_streams)
    buffer_state = buffer.write_bootstrap_step(state.buffer, stream_ids, bootstrap_step)
    return learn_once(agent, buffer, state._replace(buffer=buffer_state), 0.0)


def finish_rollout(
    agent: Agent,
    buffer: RolloutBuffer,
    state: LearnerState,
    groups: Sequence[tuple[ActorState, TimeStep]],
    explore: Exploration,
) -> LearnerState:
    """Update on a rollout, given each group of environments' actor state and next timesteps."""
    steps = []
    for actor, timestep in groups:
        _, _, step = act(agent, state.agent.policy, actor, timestep, explore)
        steps.append(step)
    bootstrap_step = jax.tree.map(lambda *parts: jnp.concatenate(parts, axis=1), *steps)
    return learn_from_rollout(agent, buffer, state, bootstrap_step)


def act_and_store(
    agent: Agent,
    buffer: Buffer,
    policy: Tree,
    buffer_state: Tree,
    actor: ActorState,
    stream_ids: jax.Array,
    timestep: TimeStep,
    explore: Exploration,
) -> tuple[Tree, ActorState, jax.Array]:
    """Select actions for timesteps [G], and append both to the streams `stream_ids` [G].

    Returns:
        The buffer's state, the actor's state, and the actions [G, ...].
    """
    actor, action, experience = act(agent, policy, actor, timestep, explore)
    return buffer.add(buffer_state, stream_ids, experience), actor, action


def add_experience(buffer: Buffer, buffer_state: Tree, experience: Experience) -> Tree:
    """Append experience [T, N, ...] to all N streams."""
    return buffer.add(buffer_state, jnp.arange(buffer.num_streams), experience)


def is_finite(tree: Tree) -> jax.Array:
    """Return whether a pytree holds no NaN and no infinity."""
    numbers = [x for x in jax.tree.leaves(tree) if jnp.issubdtype(x.dtype, jnp.inexact)]
    return jnp.array([jnp.isfinite(x).all() for x in numbers], bool).all()


@partial(jax.jit, static_argnames="spec")
def init_agent(agent: Agent, key: jax.Array, spec: EnvSpec) -> Tree:
    """Return the agent's first state. Equal agents, such as a sweep's, share one trace."""
    state = agent.init(key, spec)
    if not hasattr(state, "policy"):
        raise _make_protocol_error(agent, "init must return a state with a `policy` attribute")
    return state


def init_buffer(buffer: Buffer, extras: Tree, spec: EnvSpec) -> Tree:
    """Return an empty buffer state with room for `extras`, as `make_dummy_extras` returns them."""
    return buffer.init(spec, jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), extras))


def make_dummy_extras(agent: Agent, spec: EnvSpec) -> Tree:
    """Return zeros shaped like one environment's extras. This checks the results of `act`."""
    return _make_zeros(_trace_act.eval_shape(agent, spec))


def init_metrics(agent: Agent, buffer: Buffer, agent_state: Tree, buffer_state: Tree) -> Metrics:
    """Return a zero for each of the agent's metrics. This checks the results of `update`."""
    return _make_zeros(_trace_update.eval_shape(agent, buffer, agent_state, buffer_state))


@partial(jax.jit, static_argnames="spec")
def _trace_act(agent: Agent, spec: EnvSpec) -> Tree:
    key = jax.random.key(0)
    policy = init_agent(agent, key, spec).policy
    memory = agent.init_memory(1, True)
    results = agent.act(policy, key, make_dummy_timestep(spec), memory, jnp.float32(0), True)
    if not isinstance(results, tuple) or len(results) != 3:
        raise _make_protocol_error(agent, "act must return (action, memory, extras)")
    action, _, extras = results
    if action.shape != (1, *spec.action.shape):
        expected = ", ".join(["N", *map(str, spec.action.shape)])
        raise _make_protocol_error(
            agent, f"act must return actions [{expected}], and for N = 1 returned {action.shape}"
        )
    return index_tree(extras, 0)


@jax.jit
def _trace_update(agent: Agent, buffer: Buffer, agent_state: Tree, buffer_state: Tree) -> Metrics:
    key = jax.random.key(0)
    batch, _ = buffer.sample(buffer_state, key, agent.gamma, jnp.float32(0))
    match _call_update(agent, agent_state, key, batch):
        case (new_state, UpdateInfo() as info):
            if _describe_arrays(new_state) == _describe_arrays(agent_state):
                return info.metrics
            problem = "update must keep the structure, shapes and types of init's state"
        case _:
            problem = "update must return (state, jaxrl.UpdateInfo)"
    raise _make_protocol_error(agent, problem)


def _describe_arrays(tree: Tree) -> tuple[object, list[object]]:
    leaves, structure = jax.tree.flatten(tree)
    return structure, [(jnp.shape(leaf), jnp.result_type(leaf)) for leaf in leaves]


def _make_zeros(shapes: Tree) -> Tree:
    return jax.tree.map(lambda shape: np.zeros(shape.shape, shape.dtype), shapes)


def _make_protocol_error(agent: Agent, problem: str) -> UserError:
    return UserError(f"{type(agent).__name__} does not implement jaxrl.Agent: {problem}.")
