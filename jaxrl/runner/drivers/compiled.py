"""The compiled driver: environment, buffer and agent as one XLA program."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.errors import NonFiniteError, UserError
from jaxrl.runner import learn
from jaxrl.runner.devices import jit_with_placement, use_mesh
from jaxrl.runner.drivers.base import DriverLog, Outcomes, count_agent_steps, make_driver_log
from jaxrl.runner.learner import Learner
from jaxrl.runner.loop import CollectorState, Loop, LoopLog, LoopState
from jaxrl.runner.progress import Progress

# The most agent steps between two returns to Python, where a stop signal is noticed.
MAX_CHUNK_STEPS = 16_384


class ChunkResult(NamedTuple):
    """The outcomes of `run_chunk`.

    Attributes:
        round_count: The rounds that it ran.
        step_count: The agent steps in them.
        log: [at least round_count, ...], without metrics.
        is_finite: [N], whether each environment's observations and rewards were finite.
    """

    round_count: jax.Array
    step_count: jax.Array
    log: LoopLog
    is_finite: jax.Array


def run_chunk(
    loop: Loop, state: LoopState, max_steps: int | jax.Array, axis_name: str | None = None
) -> tuple[LoopState, ChunkResult]:
    """Run rounds until they reach `max_steps` agent steps, or an environment returns a NaN.

    One program serves every chunk length, and where chunks end does not change what is learned.

    Args:
        loop: The loop.
        state: Its state.
        max_steps: At most `MAX_CHUNK_STEPS`. Under `vmap`, 0 marks a run that has ended.
        axis_name: The axis of an enclosing `vmap`. Its runs all stop with the first, because
            every round would copy their buffers if each could stop alone.
    """
    max_rounds = math.ceil(MAX_CHUNK_STEPS / (loop.timesteps_per_round * loop.env.num_envs))

    def should_continue(carry: tuple[LoopState, ChunkResult]) -> jax.Array:
        _, result = carry
        is_done = (max_steps > 0) & ((result.step_count >= max_steps) | ~result.is_finite.all())
        if axis_name:
            is_done = jax.lax.psum(jnp.int32(is_done), axis_name) > 0
        return (result.round_count < max_rounds) & ~is_done

    def run_round(carry: tuple[LoopState, ChunkResult]) -> tuple[LoopState, ChunkResult]:
        state, result = carry
        # The actions of a diverged learner spread its NaNs, which are not the environment's fault.
        has_diverged = ~learn.is_finite(state.learner.metrics)
        state, log = loop.round(state)
        return state, ChunkResult(
            round_count=result.round_count + 1,
            step_count=result.step_count + jnp.count_nonzero(log.episode_length),
            log=jax.tree.map(
                lambda rounds, entry: rounds.at[result.round_count].set(entry),
                result.log,
                log._replace(metrics={}),
            ),
            is_finite=log.finite.all(axis=0) | has_diverged,
        )

    shape = (max_rounds, loop.timesteps_per_round, loop.env.num_envs)
    empty_log = LoopLog(
        episode_return=jnp.zeros(shape, jnp.float32),
        episode_length=jnp.zeros(shape, jnp.int32),
        last=jnp.zeros(shape, bool),
        finite=jnp.zeros(shape, bool),
        info=jax.tree.map(lambda _: jnp.zeros(shape), state.collector.timestep.info),
        updates=jnp.zeros(max_rounds, jnp.int32),
        metrics={},
    )
    result = ChunkResult(jnp.int32(0), jnp.int32(0), empty_log, jnp.ones(loop.env.num_envs, bool))
    return jax.lax.while_loop(should_continue, run_round, (state, result))


_run_chunk = jax.jit(run_chunk, donate_argnames="state")


class CompiledDriver:
    """Runs a `Loop` in chunks. Its state holds the environments, so a resume changes no bit.

    Attributes:
        loop: The loop, on the learner's devices.
    """

    def __init__(self, learner: Learner, loop: Loop, key: jax.Array) -> None:
        if learner.buffer_placement != learner.placement:
            raise UserError(
                "The compiled loop is one XLA program, so the buffer must be on the learner's "
                "devices. Drop --replay-device host, or lower --replay-capacity."
            )
        self.loop = jax.device_put(loop.bound_updates(), learner.placement)
        self.state: CollectorState | None
        self.state = jit_with_placement(Loop.init_collector, learner.placement)(loop, key)
        self._learner = learner
        self._key = key

    def start(self, progress: Progress) -> None:
        self._progress = progress
        if self.state is None:  # another driver saved the run, so its episodes start anew
            state = self.loop.init_collector(self._key, progress.steps, progress.updates)
            self.state = jax.device_put(state, self._learner.placement, may_alias=False)

    def advance(self, max_steps: int) -> DriverLog:
        assert self.state is not None, "`start` must be called first"
        state = LoopState(self._learner.state, self.state)
        with use_mesh(self._learner.placement):
            state, result = _run_chunk(self.loop, state, min(max_steps, MAX_CHUNK_STEPS))
        self._learner.state = state.learner
        self.state = state.collector
        return self.process_chunk(jax.device_get(result))

    def process_chunk(self, result: ChunkResult) -> DriverLog:
        """Count a chunk that has been copied to host memory, and return its log."""
        if not result.is_finite.all():
            raise NonFiniteError(
                f"Environment {result.is_finite.argmin()} returned a NaN or infinite observation "
                "or reward, or an observation that float32 cannot hold."
            )

        def merge_rounds(array: np.ndarray) -> np.ndarray:
            return array[: result.round_count].reshape(-1, array.shape[-1])

        log = result.log
        outcomes = Outcomes(
            first=log.episode_length == 0,
            last=log.last,
            episode_return=log.episode_return,
            episode_length=log.episode_length,
            info=log.info,
        )
        outcomes = jax.tree.map(merge_rounds, outcomes)
        update_count = int(log.updates[: result.round_count].sum())
        self._progress.steps += count_agent_steps(outcomes)
        self._progress.timesteps += len(outcomes.first)
        self._progress.updates += update_count
        self._learner.unlogged_updates += update_count
        return make_driver_log(outcomes, self._progress.steps)

    def close(self) -> None:
        """Do nothing: there are no workers."""
