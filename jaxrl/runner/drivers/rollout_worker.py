"""An actor: environments and a copy of the policy, which play a rollout on request."""

import math
import time
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxrl.buffers.base_replay import ReplayState
from jaxrl.buffers.replay import Replay
from jaxrl.ops.trees import index_tree, stack_trees
from jaxrl.protocols import Agent, Environment
from jaxrl.runner import learn
from jaxrl.runner.collect import (
    Collector,
    ScheduledExploration,
    make_experience,
    reset_decorrelated,
)
from jaxrl.types import Array, Experience, TimeStep, Tree
from jaxrl.workers.pool import Watchdog


class Weights(NamedTuple):
    """A policy in host memory, and the learner's number of updates when it was copied."""

    version: int
    policy: Tree


class RolloutResult(NamedTuple):
    """T timesteps of one actor's N environments, in host memory.

    Attributes:
        experience: [T, N, ...]. For on-policy learning it is [T + 1, N, ...], with a timestep to
            bootstrap from. The next result begins with that timestep, and leaves its frame out.
        outcomes: [T, N], what followed each action, without the observations.
        priority: [T, N], as `Replay.add` takes it, or None.
        version: That of the weights which played.
        seconds: The time that playing took.
    """

    experience: Experience
    outcomes: TimeStep
    priority: Array | None
    version: int
    seconds: float


class RolloutWorker:
    """Plays one rollout for each call."""

    def __init__(
        self,
        agent: Agent,
        env: Environment,
        key: jax.Array,
        rollout_length: int,
        *,
        is_on_policy: bool = True,
        prioritized_replay: Replay | None = None,
        exploration_exponent: float = 1.0,
        decorrelation_steps: int = 0,
        decorrelation_phase: float = 0.0,
        step_timeout: float = math.inf,
    ) -> None:
        """Prepare a worker. It takes no step until it gets its first weights.

        Args:
            agent: The agent.
            env: This worker's environments, which it closes.
            key: Seeds the actions, which are computed on its device.
            rollout_length: T.
            is_on_policy: Whether results include a timestep to bootstrap from.
            prioritized_replay: The learner's replay, if the worker is to give each transition its
                first priority with the agent's `compute_priorities`. Only its settings are used.
            exploration_exponent: The agent's exploration is raised to this (Horgan et al. 2018).
            decorrelation_steps: See `reset_decorrelated`.
            decorrelation_phase: See `reset_decorrelated`.
            step_timeout: Seconds that one environment step may take before the process exits.
        """
        self.agent = jax.device_put(agent)
        self.env = env
        self._key = key
        self._rollout_length = rollout_length
        self._is_on_policy = is_on_policy
        self._exploration_exponent = exploration_exponent
        self._reset = partial(
            reset_decorrelated, max_steps=decorrelation_steps, phase=decorrelation_phase
        )
        self._watchdog = Watchdog(step_timeout)
        self._collector: Collector | None = None
        self._priority_estimator = None
        if prioritized_replay:
            self._priority_estimator = _PriorityEstimator(
                agent, prioritized_replay, env, rollout_length, key
            )

    def __call__(self, weights: Weights | None, steps: float, is_random: bool) -> RolloutResult:
        """Play a rollout.

        Args:
            weights: New weights, or None to keep the last ones.
            steps: The agent steps of all actors, for the exploration schedule.
            is_random: Whether to act uniformly at random, as in a warm-up.
        """
        start_time = time.monotonic()
        if weights:
            self._version = weights.version
            self._policy = jax.device_put(weights.policy, self._key.sharding, may_alias=False)
        is_first_call = self._collector is None
        if self._collector is None:
            timestep = self._reset(self.agent, self._policy, self.env, self._key)
            self._collector = Collector(self.agent, self.env, self._key, timestep)

        explore = ScheduledExploration(steps, is_random, self._exploration_exponent)
        level = _evaluate(explore, self.agent)
        if is_first_call:  # compile `act` now, because the timeout is only for the simulators
            self._collector.get_bootstrap_step(self._policy, level)
        experience, outcomes = self._play_rollout(self._collector, level)
        priority = None
        if self._priority_estimator:
            priority = self._priority_estimator.estimate_priorities(
                self.agent, self._policy, experience, steps
            )
        if self._is_on_policy and not is_first_call:
            experience = experience._replace(frame=index_tree(experience.frame, np.s_[1:]))
        seconds = time.monotonic() - start_time
        return RolloutResult(experience, outcomes, priority, self._version, seconds)

    def close(self) -> None:
        self.env.close()

    def _play_rollout(
        self, collector: Collector, explore: jax.Array
    ) -> tuple[Experience, TimeStep]:
        steps = []
        outcomes = []
        for _ in range(self._rollout_length):
            self._watchdog.reset_timeout()
            steps.append(move_to_host(collector.send(self._policy, explore), collector.timestep))
            outcomes.append(collector.recv()._replace(observation=None, state=None))
        self._watchdog.cancel_timeout()
        if self._is_on_policy:
            bootstrap_step = collector.get_bootstrap_step(self._policy, explore)
            steps.append(move_to_host(bootstrap_step, collector.timestep))
        return stack_trees(steps), stack_trees(outcomes)


def move_to_host(experience: Experience, timestep: TimeStep) -> Experience:
    """Return `act`'s experience [1, N] as [N], with no copy of the frames that `timestep` has."""
    action, extras = jax.tree.map(
        lambda array: np.asarray(array)[0], (experience.action, experience.extras)
    )
    return make_experience(timestep, action, extras)


class _PriorityEstimator:
    """Keeps an actor's newest timesteps, to rebuild the transitions that each rollout completes."""

    def __init__(
        self, agent: Agent, replay: Replay, env: Environment, length: int, key: jax.Array
    ) -> None:
        slot_count = length + replay.lookahead + replay.frame_stack
        self._replay = replay.replace(capacity=slot_count * env.num_envs, num_streams=env.num_envs)
        state = learn.init_buffer(self._replay, learn.make_dummy_extras(agent, env.spec), env.spec)
        self._state = jax.device_put(state, key.sharding)
        self._key = key

    def estimate_priorities(
        self, agent: Agent, policy: Tree, experience: Experience, steps: float
    ) -> np.ndarray:
        self._state, self._key, priority = _compute_priorities(
            agent, self._replay, policy, self._key, self._state, experience, steps
        )
        return np.asarray(priority)


@partial(jax.jit, donate_argnames="state")
def _compute_priorities(
    agent: Any,
    replay: Replay,
    policy: Tree,
    key: jax.Array,
    state: ReplayState,
    experience: Experience,
    steps: float,
) -> tuple[ReplayState, jax.Array, jax.Array]:
    key, priority_key = jax.random.split(key)
    state = learn.add_experience(replay, state, experience)
    batch = replay.get_newest_transitions(state, len(experience.first), agent.gamma, steps)
    priority = agent.compute_priorities(policy, priority_key, batch)
    return state, key, priority.reshape(experience.first.shape)


_evaluate = jax.jit(ScheduledExploration.evaluate)
