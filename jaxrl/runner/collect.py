"""Acting: one pure step function, and one collector that runs it beside a host environment."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.ops import frame_stacking
from jaxrl.ops.trees import index_tree, scatter_tree
from jaxrl.protocols import Agent, Environment, JaxEnvironment
from jaxrl.types import Array, EnvSpec, Experience, Scalar, TimeStep, Tree


class ActorState(NamedTuple):
    """What `act` carries between steps.

    Attributes:
        key: A random key.
        history: The frame stack [N, K, ...], kept on the device so that each frame is sent once.
        memory: The agent's memory [N, ...].
    """

    key: jax.Array
    history: Tree
    memory: Tree


class EnvGroup(NamedTuple):
    """G consecutive environments that act together.

    Attributes:
        actor: The state of `act` for them.
        stream_ids: [G], their indices, on the buffer's devices.
        timestep: Their newest timesteps [G], without `info`.
    """

    actor: ActorState
    stream_ids: jax.Array
    timestep: TimeStep


class ScheduledExploration(NamedTuple):
    """The agent's own exploration at a point in training.

    Attributes:
        steps: Agent steps so far.
        is_random: Whether to act uniformly at random instead, as in a warm-up.
        exponent: A power to raise it to, which differs between Ape-X's actors.
    """

    steps: Scalar | np.ndarray
    is_random: bool | Array
    exponent: Scalar | None = None

    def evaluate(self, agent: Agent) -> jax.Array:
        """Return the `explore` that the agent's `act` takes."""
        explore = jnp.where(self.is_random, 1.0, agent.get_exploration(jnp.asarray(self.steps)))
        return explore if self.exponent is None else explore**self.exponent


type Exploration = Scalar | ScheduledExploration


def init_actor(agent: Agent, env: Environment | JaxEnvironment, key: jax.Array) -> ActorState:
    """Return the state that `act` needs before an environment's first timestep.

    Args:
        agent: The agent, for its memory.
        env: A batch of N environments.
        key: Seeds the actions.
    """
    return make_actor_state(agent, env.spec, env.num_envs, key)


def make_actor_state(agent: Agent, spec: EnvSpec, num_envs: int, key: jax.Array) -> ActorState:
    """Like `init_actor`, for any number of environments."""
    history = frame_stacking.init_history(spec, num_envs)
    return ActorState(key, history, agent.init_memory(num_envs, True))


@partial(jax.jit, static_argnames="training")
def act(
    agent: Agent,
    policy: Tree,
    actor: ActorState,
    timestep: TimeStep,
    explore: Exploration,
    training: bool = True,
) -> tuple[ActorState, jax.Array, Experience]:
    """Stack a timestep's frame, and choose the actions that answer it.

    Args:
        agent: The agent.
        policy: Its state's `policy`.
        actor: The previous call's state, or `init_actor`'s.
        timestep: Timesteps [N], with single frames.
        explore: The level of exploration from 0 to 1, such as epsilon.
        training: False in evaluation.

    Returns:
        The next actor state, the actions [N, ...], and experience [1, N, ...] for a buffer.
    """
    if isinstance(explore, ScheduledExploration):
        explore = explore.evaluate(agent)
    key, act_key = jax.random.split(actor.key)
    history, stacked = frame_stacking.push_frame(actor.history, timestep)
    action, memory, extras = agent.act(policy, act_key, stacked, actor.memory, explore, training)
    experience = index_tree(make_experience(timestep, action, extras), None)
    return ActorState(key, history, memory), action, experience


@partial(jax.jit, static_argnames="training")
def _select_actions(
    agent: Agent,
    policy: Tree,
    actor: ActorState,
    timestep: TimeStep,
    explore: Exploration,
    training: bool,
) -> tuple[ActorState, jax.Array]:
    """`act` without its experience, so XLA drops what only learning needs, such as a critic."""
    actor, action, _ = act(agent, policy, actor, timestep, explore, training)
    return actor, action


def make_experience(timestep: TimeStep, action: Array, extras: Tree) -> Experience:
    """Return the experience [N, ...] of timesteps [N] and the actions that answered them."""
    return Experience(
        frame=timestep.observation,
        reward=timestep.reward,
        discount=timestep.discount,
        first=timestep.first,
        action=action,
        extras=extras,
    )


def make_dummy_timestep(spec: EnvSpec, observation: Tree = None) -> TimeStep:
    """Return one mid-episode timestep [1] with a stacked `observation`, which defaults to zeros."""
    if observation is None:
        observation = frame_stacking.stack_frames(frame_stacking.init_history(spec, 1))
    return TimeStep(
        observation=observation,
        reward=jnp.zeros(1),
        discount=jnp.ones(1),
        first=jnp.zeros(1, bool),
        last=jnp.zeros(1, bool),
        episode_return=jnp.zeros(1),
        episode_length=jnp.zeros(1, jnp.int32),
    )


class Collector:
    """Runs `act` beside a host environment. Training, evaluation and recording all step with it.

    Attributes:
        timestep: The newest timesteps [N], which the next actions answer.
    """

    def __init__(
        self,
        agent: Agent,
        env: Environment,
        key: jax.Array,
        timestep: TimeStep,
        training: bool = True,
    ) -> None:
        """Act on the devices of `key`, starting from the environment's `timestep`."""
        self.timestep = timestep
        self._env = env
        self._training = training
        # Placed from the start, or the second step would compile again.
        self._agent = jax.device_put(agent, key.sharding)
        self._actor = jax.device_put(init_actor(agent, env, key), key.sharding)

    def send(self, policy: Tree, explore: Exploration) -> Experience:
        """Choose actions, and start stepping all environments. Returns experience [1, N, ...]."""
        self._actor, action, experience = self._act(policy, explore)
        self._env.send(action)
        return experience

    def recv(self) -> TimeStep:
        """Wait for the step that `send` started."""
        self.timestep = self._env.recv()
        return self.timestep

    def step_subset(self, policy: Tree, explore: Exploration, is_active: np.ndarray) -> np.ndarray:
        """Step only the copies where `is_active` [copies] is true; others keep their timesteps.

        Returns:
            The actions [N, ...] that were chosen, for all environments.
        """
        self._actor, action = _select_actions(
            self._agent, policy, self._actor, self.timestep, explore, self._training
        )
        action = np.asarray(action)
        env_ids = np.flatnonzero(np.repeat(is_active, self._env.spec.num_agents))
        self._env.send(action[env_ids], env_ids)
        self.timestep = scatter_tree(self.timestep, env_ids, self._env.recv())
        return action

    def get_bootstrap_step(self, policy: Tree, explore: Exploration) -> Experience:
        """Return the experience [1, N, ...] that `send` would, but change nothing."""
        _, _, experience = self._act(policy, explore)
        return experience

    def _act(self, policy: Tree, explore: Exploration) -> tuple[ActorState, jax.Array, Experience]:
        return act(self._agent, policy, self._actor, self.timestep, explore, self._training)


def reset_decorrelated(
    agent: Agent,
    policy: Tree,
    env: Environment,
    key: jax.Array,
    max_steps: int,
    check_cancelled: Callable[[], None] = lambda: None,
    phase: float = 0.0,
) -> TimeStep:
    """Reset, then step each copy at random for its own number of steps, up to `max_steps`.

    Args:
        agent: The agent, which chooses the random legal actions.
        policy: Its policy, on the devices of `key`.
        env: The environments.
        key: Seeds the actions.
        max_steps: With 0, this only resets.
        check_cancelled: Called between steps; it may raise.
        phase: From 0 to 1. Actors that differ in it get different numbers of steps.

    Returns:
        Timesteps [N], all marked `first`, because those steps are neither stored nor counted.
    """
    timestep = env.reset()
    if max_steps:
        copy_count = env.num_envs // env.spec.num_agents
        step_counts = (np.arange(copy_count) + phase) * max_steps // copy_count
        collector = Collector(agent, env, key, timestep)
        for step in range(int(step_counts[-1])):
            check_cancelled()
            collector.step_subset(policy, 1.0, step_counts > step)
        timestep = collector.timestep
    return timestep._replace(first=np.ones(env.num_envs, bool))
