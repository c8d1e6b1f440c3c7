"""A whole run in a JAX environment as pure functions: act, store and learn."""

import math
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from flax import struct

from jaxrl.ops.schedules import StepCounter
from jaxrl.ops.trees import index_tree
from jaxrl.protocols import JaxEnvironment
from jaxrl.runner import learn
from jaxrl.runner.collect import ActorState, ScheduledExploration, act, init_actor
from jaxrl.runner.learn import LearnerState
from jaxrl.runner.update_schedule import UpdateSchedule, make_update_schedule
from jaxrl.types import Experience, Metrics, Scalar, TimeStep, Tree


class CollectorState(NamedTuple):
    """Everything that acting changes.

    Attributes:
        actor: The state of `act`.
        env_state: The environments' state [N, ...].
        key: The environments' random key.
        timestep: The newest timesteps [N].
        steps: Agent steps so far.
        pending_steps: Agent steps that no update accounts for yet; negative during the warm-up.
    """

    actor: ActorState
    env_state: Tree
    key: jax.Array
    timestep: TimeStep
    steps: StepCounter
    pending_steps: jax.Array


class LoopState(NamedTuple):
    """The state of a `Loop`."""

    learner: LearnerState
    collector: CollectorState

    @property
    def policy(self) -> Tree:
        """What the agent's `act` takes."""
        return self.learner.agent.policy


class LoopLog(NamedTuple):
    """The outcomes of rounds, each of T timesteps in N environments.

    Attributes:
        episode_return: [..., T, N], the return so far. It is an episode's where `last` is true.
        episode_length: [..., T, N]; 0 after a reset, which is not an agent step.
        last: [..., T, N], whether the episode ended.
        finite: [..., T, N], whether the observation and reward were finite.
        info: [..., T, N] for each number in the environment's `info`, or None.
        updates: [...], the number of updates.
        metrics: [...] for each metric: its mean over the round's updates, or 0 if it had none.
    """

    episode_return: jax.Array
    episode_length: jax.Array
    last: jax.Array
    finite: jax.Array
    info: Tree
    updates: jax.Array
    metrics: Metrics


class Loop(struct.PyTreeNode):
    """A whole training run as pure functions, which `jit` and `vmap` accept.

    A round is one rollout and its update, or one timestep and the updates from replay that are due.

    Attributes:
        agent: The agent.
        buffer: The buffer, with a stream for each environment.
        env: The environments.
        warmup_steps: Agent steps before the first update from replay.
        steps_per_update: Agent steps for each update from replay, unless the agent has its own.
        random_warmup: Whether the warm-up's actions are uniformly random.
        max_updates_per_round: A bound on a round's updates from replay, or None. With one, an
            accelerator need not wait for the host between updates. See `bound_updates`.
    """

    agent: Any
    buffer: Any
    env: JaxEnvironment
    warmup_steps: Scalar = 0.0
    steps_per_update: Scalar = 1.0
    random_warmup: bool = struct.field(pytree_node=False, default=True)
    max_updates_per_round: int | None = struct.field(pytree_node=False, default=None)

    @property
    def timesteps_per_round(self) -> int:
        """T, the timesteps that each environment takes in a round."""
        return self._schedule.rollout_length or 1

    @property
    def _schedule(self) -> UpdateSchedule:
        return make_update_schedule(
            self.agent, self.buffer, self.warmup_steps, self.steps_per_update, self.random_warmup
        )

    def bound_updates(self) -> Self:
        """Return this loop with the `max_updates_per_round` that its `steps_per_update` implies.

        Call it outside `jit`, and again after changing `steps_per_update`.
        """
        return self.replace(max_updates_per_round=self._schedule.get_max_updates(self.env.num_envs))

    def init(self, key: jax.Array) -> LoopState:
        """Return the state of a run before its first step."""
        learner_key, agent_key, collector_key = jax.random.split(key, 3)
        spec = self.env.spec
        agent_state = learn.init_agent(self.agent, agent_key, spec)
        buffer_state = learn.init_buffer(
            self.buffer, learn.make_dummy_extras(self.agent, spec), spec
        )
        metrics = learn.init_metrics(self.agent, self.buffer, agent_state, buffer_state)
        learner = LearnerState(agent_state, buffer_state, learner_key, metrics)
        return LoopState(learner, self.init_collector(collector_key))

    def init_collector(self, key: jax.Array, steps: int = 0, updates: int = 0) -> CollectorState:
        """Start new episodes, for a run that has made so many agent `steps` and `updates`."""
        env_key, reset_key = jax.random.split(jax.random.fold_in(key, 2**31))
        env_state, timestep = self.env.reset(reset_key)
        millions, remainder = divmod(steps, 1_000_000)
        return CollectorState(
            actor=init_actor(self.agent, self.env, key),
            env_state=env_state,
            key=env_key,
            timestep=timestep,
            steps=StepCounter(jnp.int32(millions), jnp.int32(remainder)),
            pending_steps=jnp.float32(self._schedule.get_pending_steps(steps, updates)),
        )

    def run(self, state: LoopState, rows: int) -> tuple[LoopState, LoopLog]:
        """Scan `round`.

        Args:
            state: The state to start from.
            rows: Timesteps to play, summed over all environments. They include resets, because the
                length of a scan cannot depend on the episodes.

        Returns:
            The final state, and a log [rounds, ...].
        """
        round_count = math.ceil(rows / (self.timesteps_per_round * self.env.num_envs))
        return jax.lax.scan(lambda state, _: self.round(state), state, length=round_count)

    def round(self, state: LoopState) -> tuple[LoopState, LoopLog]:
        """Act, store and learn, in the same order as the host driver."""
        collector, (experience, log) = jax.lax.scan(
            lambda collector, _: self._step(state.policy, collector),
            state.collector,
            length=self.timesteps_per_round,
        )
        learner = state.learner._replace(
            buffer=learn.add_experience(self.buffer, state.learner.buffer, experience),
            metrics=jax.tree.map(jnp.zeros_like, state.learner.metrics),
        )
        schedule = self._schedule
        if schedule.is_on_policy:
            update_count = jnp.int32(1)
            groups = [(collector.actor, collector.timestep)]
            explore = self._get_exploration(collector)
            learner = learn.finish_rollout(self.agent, self.buffer, learner, groups, explore)
        else:
            # The host driver dispatches updates before it receives the step, so neither counts it.
            steps = state.collector.steps.value
            due_count = schedule.count_replay_updates(state.collector.pending_steps)
            update_count = jnp.int32(jnp.clip(due_count, 0, self.max_updates_per_round))
            learner = learn.learn_from_replay(
                self.agent, self.buffer, learner, update_count, steps, self.max_updates_per_round
            )
            pending_steps = collector.pending_steps - update_count * schedule.steps_per_update
            collector = collector._replace(pending_steps=pending_steps)

        means = jax.tree.map(lambda total: total / jnp.maximum(update_count, 1), learner.metrics)
        sums = jax.tree.map(jnp.add, state.learner.metrics, learner.metrics)
        state = LoopState(learner._replace(metrics=sums), collector)
        return state, log._replace(updates=update_count, metrics=means)

    def _get_exploration(self, collector: CollectorState) -> ScheduledExploration:
        steps = collector.steps.value
        return ScheduledExploration(steps, self._schedule.acts_at_random(steps))

    def _step(
        self, policy: Tree, collector: CollectorState
    ) -> tuple[CollectorState, tuple[Experience, LoopLog]]:
        explore = self._get_exploration(collector)
        actor, action, experience = act(
            self.agent, policy, collector.actor, collector.timestep, explore
        )
        key, step_key = jax.random.split(collector.key)
        env_state, timestep = self.env.step(
            step_key, collector.env_state, collector.timestep, action
        )
        step_count = jnp.sum(~timestep.first)
        collector = CollectorState(
            actor=actor,
            env_state=env_state,
            key=key,
            timestep=timestep,
            steps=collector.steps.add(step_count),
            pending_steps=collector.pending_steps + step_count,
        )
        log = LoopLog(
            episode_return=jnp.asarray(timestep.episode_return),
            episode_length=jnp.asarray(timestep.episode_length),
            last=jnp.asarray(timestep.last),
            finite=jax.vmap(_is_outcome_finite)(timestep),
            info=timestep.info,
            updates=jnp.int32(0),
            metrics={},
        )
        return collector, (index_tree(experience, 0), log)


def _is_outcome_finite(timestep: TimeStep) -> jax.Array:
    return learn.is_finite((timestep.observation, timestep.reward))
