"""The host's handle on a `LearnerState`."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial, wraps
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.errors import NonFiniteError
from jaxrl.protocols import Agent, Buffer
from jaxrl.runner import learn
from jaxrl.runner.collect import ActorState, EnvGroup, Exploration, act
from jaxrl.runner.devices import Placement, jit_with_placement, use_mesh
from jaxrl.runner.learn import LearnerState, Stages
from jaxrl.types import Array, EnvSpec, Experience, Metrics, Tree

_learn_from_rollout = jax.jit(learn.learn_from_rollout, donate_argnames="state")
_add_experience = jax.jit(learn.add_experience, donate_argnames="buffer_state")


class Programs(NamedTuple):
    """The compiled functions of `learn` that a host loop dispatches."""

    act_and_store: Callable[..., tuple[Tree, ActorState, jax.Array]]
    learn_from_replay: Callable[..., LearnerState]
    finish_rollout: Callable[..., LearnerState]


@cache
def compile_programs(is_vectorized: bool) -> Programs:
    """Return the programs of one run, or those whose arguments all have a leading trial axis."""

    def compile_program(
        function: Callable[..., Any], donated_index: int, static_names: Sequence[str] = ()
    ) -> Callable[..., Any]:
        @wraps(function)
        def run_program(*arguments: Tree, **constants: Any) -> Any:
            program = partial(function, **constants)
            return (jax.vmap(program) if is_vectorized else program)(*arguments)

        return jax.jit(run_program, donate_argnums=donated_index, static_argnames=static_names)

    return Programs(
        act_and_store=compile_program(learn.act_and_store, donated_index=3),
        learn_from_replay=compile_program(
            learn.learn_from_replay, donated_index=2, static_names=["max_count"]
        ),
        finish_rollout=compile_program(learn.finish_rollout, donated_index=2),
    )


class Learner:
    """Owns a `LearnerState`, and dispatches work on it without waiting for the results.

    Attributes:
        agent: The agent, with its hyperparameters on `placement`.
        buffer: The buffer, with its hyperparameters on `buffer_placement`.
        placement: The devices of the agent.
        buffer_placement: The devices of the buffer, which may be the host beside a GPU.
        unlogged_updates: The updates that `state.metrics` sums over.
    """

    def __init__(
        self,
        agent: Agent,
        buffer: Buffer,
        spec: EnvSpec,
        key: jax.Array,
        placement: Placement,
        buffer_placement: Placement,
    ) -> None:
        self.placement = placement
        self.buffer_placement = buffer_placement
        # As arrays, hyperparameters are not sent again with every call.
        self.agent = jax.device_put(agent, placement)
        self.buffer = jax.device_put(buffer, buffer_placement)
        self._init_buffer = partial(
            jit_with_placement(learn.init_buffer, buffer_placement, "spec"),
            buffer,
            learn.make_dummy_extras(agent, spec),
            spec,
        )

        key, init_key = jax.random.split(jax.device_put(key, placement))
        buffer_state = self._init_buffer()
        init_agent = jit_with_placement(learn.init_agent, placement, "spec")
        lowered_init = init_agent.lower(agent, init_key, spec)
        # XLA compiles without the GIL, so `init` compiles while `update` is traced.
        with ThreadPoolExecutor(max_workers=1) as executor:
            compiled_init = executor.submit(lowered_init.compile)
            self._zero_metrics = learn.init_metrics(
                agent, buffer, lowered_init.out_info, buffer_state
            )
        agent_state = compiled_init.result()(agent, init_key)
        self.state = LearnerState(agent_state, buffer_state, key, self._make_zero_metrics())
        self.unlogged_updates = 0

        self._programs = compile_programs(is_vectorized=False)
        self._stages = Stages(
            sample=_compile_stage(learn.sample_batch, buffer_placement, donate_state=False),
            update=_compile_stage(learn.update_agent, placement),
            reprioritize=_compile_stage(learn.reprioritize_batch, buffer_placement),
        )
        self._prefetchers: dict[int, tuple[Buffer, Stages]] = {}

    @property
    def state(self) -> LearnerState:
        """The newest state. Each update donates the one before."""
        if self._load_deferred_state:
            metrics = jax.device_put(self._state.metrics, self.placement)
            self.state = self._load_deferred_state()._replace(metrics=metrics)
        return self._state

    @state.setter
    def state(self, state: LearnerState) -> None:
        self._state = state
        self._load_deferred_state: Callable[[], LearnerState] | None = None

    @property
    def metric_sums(self) -> Metrics:
        """`state.metrics`, which does not load a deferred state."""
        return self._state.metrics

    def defer_state(self, load_state: Callable[[], LearnerState], metric_sums: Metrics) -> None:
        """Drop the state. The next use of `state` gets it from `load_state`, with these metrics."""
        self._state = self._state._replace(agent=None, buffer=None, metrics=metric_sums)
        self._load_deferred_state = load_state

    @property
    def policy(self) -> Tree:
        """The newest policy. The next update donates it, so copy whatever you keep."""
        return self.state.agent.policy

    def replace_policy(self, policy: Tree) -> None:
        """Start from another run's policy."""
        policy = jax.device_put(policy, self.placement)
        agent_state = self.agent.replace_policy(self.state.agent, policy)
        # A state that held one array twice could not be donated.
        agent_state = jax.tree.map(lambda array: array.copy(), agent_state)
        self.state = self.state._replace(agent=agent_state)

    def reset_buffer(self) -> None:
        """Replace the buffer's state by an empty one."""
        self.state = self.state._replace(buffer=None)  # memory may not hold both
        self.state = self.state._replace(buffer=self._init_buffer())

    def add(self, experience: Experience) -> None:
        """Append experience [T, N, ...] to all streams."""
        if self.buffer_placement != self.placement:
            experience = jax.device_put(experience, self.buffer_placement)
        buffer_state = _add_experience(self.buffer, self.state.buffer, experience)
        self.state = self.state._replace(buffer=buffer_state)

    def add_to_streams(
        self, stream_ids: Array, experience: Experience, priority: Array | None = None
    ) -> None:
        """Append experience [T, S, ...], from host memory, to the streams `stream_ids` [S]."""
        buffer_state = _add_to_streams(
            self.buffer, self.state.buffer, stream_ids, experience, priority
        )
        self.state = self.state._replace(buffer=buffer_state)

    def act_and_store(self, group: EnvGroup, explore: Exploration) -> tuple[ActorState, jax.Array]:
        """Act on a group's timesteps and store them. Returns its actor state and actions."""
        actor, stream_ids, timestep = group
        if self.buffer_placement != self.placement:
            actor, action, experience = act(self.agent, self.policy, actor, timestep, explore)
            self.add_to_streams(stream_ids, jax.device_put(experience, self.buffer_placement))
            return actor, action
        state = self.state
        buffer_state, actor, action = self._programs.act_and_store(
            self.agent, self.buffer, self.policy, state.buffer, actor, stream_ids, timestep, explore
        )
        self.state = state._replace(buffer=buffer_state)
        return actor, action

    def learn_from_replay(
        self, update_count: int | np.ndarray, steps: int | np.ndarray, updates_per_dispatch: int = 1
    ) -> None:
        """Make `update_count` updates, after `steps` agent steps.

        An accelerator computes `updates_per_dispatch` updates in each program, due or not.
        """
        max_count = int(np.max(update_count))
        self.unlogged_updates += max_count
        if self.buffer_placement != self.placement:
            for _ in range(max_count):
                self.state = learn.learn_once(
                    self.agent, self.buffer, self.state, float(steps), self._stages
                )
            return
        for done_count in range(0, max_count, updates_per_dispatch):
            count = np.minimum(update_count - done_count, updates_per_dispatch, dtype=np.int32)
            with use_mesh(self.placement):
                self.state = self._programs.learn_from_replay(
                    self.agent,
                    self.buffer,
                    self.state,
                    count,
                    np.asarray(steps, np.float32),
                    max_count=updates_per_dispatch,
                )

    def learn_prefetched(self, update_count: int, steps: int) -> None:
        """Like `learn_from_replay`, with all batches of a `Replay` sampled in one draw."""
        if update_count not in self._prefetchers:
            replay = self.buffer.replace(batch_size=update_count * self.buffer.batch_size)
            update = partial(learn.update_agent_repeatedly, count=update_count)
            stages = self._stages._replace(update=_compile_stage(update, self.placement))
            self._prefetchers[update_count] = (replay, stages)
        replay, stages = self._prefetchers[update_count]
        self.unlogged_updates += update_count
        self.state = learn.learn_once(self.agent, replay, self.state, float(steps), stages)

    def learn_from_rollout(self, bootstrap_step: Experience) -> None:
        """Update on the rollout that `bootstrap_step` [1, N, ...] follows."""
        self.unlogged_updates += 1
        with use_mesh(self.placement):
            self.state = _learn_from_rollout(self.agent, self.buffer, self.state, bootstrap_step)

    def finish_rollout(self, groups: Sequence[EnvGroup], explore: Exploration) -> None:
        """Update on the rollout that the groups' newest timesteps follow."""
        self.unlogged_updates += 1
        inputs = [(group.actor, group.timestep) for group in groups]
        with use_mesh(self.placement):
            self.state = self._programs.finish_rollout(
                self.agent, self.buffer, self.state, inputs, explore
            )

    def get_mean_metrics(self) -> dict[str, float]:
        """Return the metrics' means since `clear_metrics`. This waits for the device.

        Raises:
            NonFiniteError: If any is NaN or infinite.
        """
        if not self.unlogged_updates:
            return {}
        sums = jax.device_get(self.metric_sums)
        means = {name: float(total) / self.unlogged_updates for name, total in sums.items()}
        if non_finite := [name for name, mean in means.items() if not math.isfinite(mean)]:
            raise NonFiniteError(
                f"The learner's {', '.join(non_finite)} became NaN or infinite in the last "
                f"{self.unlogged_updates:,} updates, though the environment's numbers were finite."
            )
        return means

    def clear_metrics(self) -> None:
        """Start summing metrics from zero."""
        self._state = self._state._replace(metrics=self._make_zero_metrics())
        self.unlogged_updates = 0

    def check_finite(self) -> None:
        """Raise `NonFiniteError` if a metric or the agent's state holds a NaN or an infinity."""
        self.get_mean_metrics()
        # NumPy checks them in less time than XLA takes to compile the check.
        arrays = [
            x for x in jax.tree.leaves(self.state.agent) if jnp.issubdtype(x.dtype, jnp.inexact)
        ]
        if not all(np.isfinite(np.asarray(array)).all() for array in arrays):
            raise NonFiniteError("The learner's weights became NaN or infinite.")

    def _make_zero_metrics(self) -> Metrics:
        return jax.device_put(self._zero_metrics, self.placement, may_alias=False)


@partial(jax.jit, donate_argnames="state")
def _add_to_streams(
    buffer: Any, state: Tree, stream_ids: Array, experience: Experience, priority: Array | None
) -> Tree:
    if priority is None:
        return buffer.add(state, stream_ids, experience)
    return buffer.add(state, stream_ids, experience, priority)


def _compile_stage(
    function: Callable[..., Any], placement: Placement, donate_state: bool = True
) -> Callable[..., Any]:
    """Compile `function(component, state, *inputs)` to run where its state is."""
    compiled = jax.jit(function, donate_argnums=1 if donate_state else ())

    def run_stage(component: Agent | Buffer, state: Tree, *inputs: Tree) -> Any:
        inputs = jax.device_put(inputs, placement)
        with use_mesh(placement):
            return compiled(component, state, *inputs)

    return run_stage
