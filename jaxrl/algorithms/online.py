"""The base recipes of algorithms that collect their own experience."""

import contextlib
import os
from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import jax

from jaxrl.algorithms.builders import adapt_target_period, build_replay
from jaxrl.algorithms.configure import reject_ineffective_settings
from jaxrl.algorithms.drivers import build_ray_driver, make_loop
from jaxrl.algorithms.recipe import EnvRecipe
from jaxrl.buffers.replay import Replay
from jaxrl.buffers.rollout import Rollout
from jaxrl.config.base import OnlineConfig, ReplayConfig, RolloutConfig
from jaxrl.envs.batched import HostEnv
from jaxrl.envs.names import resolve_env_name
from jaxrl.envs.remote import RemoteEnv
from jaxrl.errors import UserError
from jaxrl.protocols import Agent, Buffer, RolloutBuffer
from jaxrl.runner.callbacks.stopping import StopAtReturnCallback
from jaxrl.runner.components import RunComponents
from jaxrl.runner.drivers.base import Driver
from jaxrl.runner.drivers.compiled import CompiledDriver
from jaxrl.runner.drivers.consumers import ExperienceConsumer, ReplayConsumer, RolloutConsumer
from jaxrl.runner.drivers.distributed import DistributedDriver
from jaxrl.runner.drivers.host import HostDriver
from jaxrl.runner.drivers.rollout_worker import RolloutWorker
from jaxrl.runner.learner import Learner
from jaxrl.runner.memory import check_rollout_fits, select_replay_devices
from jaxrl.runner.run import Callback
from jaxrl.runner.update_schedule import UpdateSchedule, make_update_schedule
from jaxrl.types import EnvSpec, Tree
from jaxrl.workers.pool import ThreadWorkerPool
from jaxrl.workers.ray_pool import RayWorkerPool
from jaxrl.workers.ray_session import open_ray_session


class OnlineRecipe[C: OnlineConfig](EnvRecipe[C]):
    """Runs beside a host environment, as one compiled program, or with Ray actors.

    Attributes:
        has_asynchronous_actors: Whether `--actors` play on while the learner updates.
    """

    has_asynchronous_actors: bool

    def resolve_config(self, config: C, overrides: Mapping[str, Any]) -> C:
        config = super().resolve_config(config, overrides)
        if not (config.actors and self.has_asynchronous_actors):
            queue_settings = ("queue_size", "broadcast_every")
            reject_ineffective_settings(overrides, queue_settings, "asynchronous --actors")
        if config.env_groups == 2 and not self.can_group_envs(config):
            raise UserError(
                "--env-groups 2 needs host environments that can step separately, and a learner "
                "that acts itself: no --actors, IMPALA, JAX-native or vector environment."
            )
        if "num_envs" in overrides:
            return config
        if config.env_kwargs and isinstance(config.env_kwargs, list):
            return replace(config, num_envs=len(config.env_kwargs))
        return replace(config, num_envs=max(config.num_envs, config.get_ray_worker_count()))

    def get_training_env_count(self, config: C) -> int:
        return config.num_envs

    def is_single_program(self, config: C) -> bool:
        is_in_process = not (config.workers or config.get_ray_worker_count())
        return is_in_process and resolve_env_name(config.env).backend.is_jax_native

    def can_group_envs(self, config: C) -> bool:
        """Return whether the host driver could step one half of the environments at a time."""
        backend = resolve_env_name(config.env).backend
        return not (config.actors or backend.is_jax_native) and backend.num_envs is None

    def can_share_env(self, config: C) -> bool:
        if config.workers or config.get_ray_worker_count() or self.is_single_program(config):
            return False
        # A subclass's own way to start environments may give them state that runs must not share.
        for name in ("start_env", "open_training_env"):
            if getattr(type(self), name) is not getattr(OnlineRecipe, name):
                return False
        backend = resolve_env_name(config.env).backend
        if backend.num_envs is not None:
            return False
        # A simulator written in Python may allow only one copy in a process.
        return config.num_envs > 1 or (backend.has_independent_copies and not config.wrappers)

    def open_training_env(
        self,
        config: C,
        step: int,
        resources: contextlib.ExitStack,
        check_cancelled: Callable[[], None],
    ) -> tuple[EnvSpec, HostEnv | None]:
        worker_count = config.get_ray_worker_count()
        if not worker_count:
            return super().open_training_env(config, step, resources, check_cancelled)
        spec = self.probe_env(config).spec  # so that a mistake does not wait for Ray to start
        resources.enter_context(open_ray_session(config.ray_address, worker_count))
        if not self.uses_remote_envs(config):
            return spec, None
        worker_factory = self.make_env_factory(config, step).get_worker_factory(worker_count)
        pool = RayWorkerPool(
            worker_factory, worker_count, config.simulator_timeout, check_cancelled
        )
        return spec, resources.enter_context(RemoteEnv(pool, config.num_envs))

    def uses_remote_envs(self, config: C) -> bool:
        """Return whether the run's Ray processes hold environments only, and no policy."""
        return config.remote_envs > 0

    def build_driver(self, config: C, components: RunComponents) -> Driver:
        env = components.env
        if env is None:
            return build_ray_driver(
                self,
                config,
                components,
                self.build_worker,
                self.build_consumer(config, components),
                queue_size=config.queue_size if self.has_asynchronous_actors else 0,
                broadcast_every=config.broadcast_every,
            )
        if env.jax_env is None:
            return self.build_host_driver(config, components, env)
        if config.decorrelation_steps:
            raise UserError("A compiled run cannot decorrelate. Use --decorrelation-steps 0.")
        loop = make_loop(
            components.agent, components.buffer, env.jax_env, components.update_schedule
        )
        return CompiledDriver(components.learner, loop, components.key)

    def build_host_driver(self, config: C, components: RunComponents, env: HostEnv) -> Driver:
        """Return the driver for environments that this process steps from Python."""
        _check_stream_count(config, components)
        return HostDriver(
            components.learner,
            components.update_schedule,
            env,
            components.key,
            config.decorrelation_steps,
            components.check_cancelled,
            _select_group_count(config, components.learner) if self.can_group_envs(config) else 1,
        )

    def build_callbacks(self, config: C, components: RunComponents) -> list[Callback]:
        if config.stop_at_return is None:
            return []
        return [StopAtReturnCallback(config.stop_at_return)]

    @abstractmethod
    def build_worker(
        self, config: C, agent: Agent, env: HostEnv, key: jax.Array, actor_index: int
    ) -> RolloutWorker:
        """Return one of the `--actors`. This runs in the actor's process."""

    @abstractmethod
    def build_consumer(self, config: C, components: RunComponents) -> ExperienceConsumer:
        """Return what turns the actors' experience into updates."""


class ReplayRecipe[C: ReplayConfig](OnlineRecipe[C]):
    """The base of off-policy algorithms. By default, its buffer is a `Replay` of `Transition`s."""

    has_asynchronous_actors = True

    def resolve_config(self, config: C, overrides: Mapping[str, Any]) -> C:
        return super().resolve_config(adapt_target_period(config, overrides), overrides)

    def build_buffer(self, config: C, spec: EnvSpec) -> Buffer:
        return build_replay(config, spec, config.replay_capacity, config.num_envs * spec.num_agents)

    def select_buffer_devices(
        self, config: C, buffer: Buffer, spec: EnvSpec, extras: Tree, devices: list[jax.Device]
    ) -> list[jax.Device]:
        choice = config.replay_device
        if choice == "auto" and self.is_single_program(config):
            choice = "device"
        return select_replay_devices(buffer, spec, extras, devices, choice)

    def build_update_schedule(self, config: C, agent: Agent, buffer: Buffer) -> UpdateSchedule:
        return make_update_schedule(
            agent, buffer, float(config.warmup_steps), config.steps_per_update, config.random_warmup
        )

    def build_worker(
        self, config: C, agent: Agent, env: HostEnv, key: jax.Array, actor_index: int
    ) -> RolloutWorker:
        buffer = self.build_buffer(config, env.spec)
        replay = buffer if isinstance(buffer, Replay) and buffer.prioritized else None
        rank = actor_index / (config.actors - 1) if config.actors > 1 else 0.5
        return RolloutWorker(
            agent,
            env,
            key,
            config.rollout_length,
            is_on_policy=False,
            prioritized_replay=replay if hasattr(agent, "compute_priorities") else None,
            exploration_exponent=1 + config.exploration_spread * rank,
            decorrelation_steps=config.decorrelation_steps,
            decorrelation_phase=actor_index / config.actors,
            step_timeout=config.simulator_timeout,
        )

    def build_consumer(self, config: C, components: RunComponents) -> ExperienceConsumer:
        _check_stream_count(config, components)
        return ReplayConsumer(components.learner, components.update_schedule, config.prefetch)


class RolloutRecipe[C: RolloutConfig](OnlineRecipe[C]):
    """The base of on-policy algorithms. By default, its buffer is a `Rollout` of one `Trajectory`.

    An algorithm that corrects for policy lag sets `has_asynchronous_actors`. Without `--actors`,
    a thread then plays each rollout while the update before it runs.
    """

    buffer_protocol = RolloutBuffer
    has_asynchronous_actors = False

    def build_buffer(self, config: C, spec: EnvSpec) -> Buffer:
        return Rollout(config.rollout_length, config.num_envs * spec.num_agents, spec.frame_stack)

    def select_buffer_devices(
        self, config: C, buffer: Buffer, spec: EnvSpec, extras: Tree, devices: list[jax.Device]
    ) -> list[jax.Device]:
        check_rollout_fits(buffer, spec, devices[0])
        return devices

    def can_group_envs(self, config: C) -> bool:
        return not self.has_asynchronous_actors and super().can_group_envs(config)

    def can_share_env(self, config: C) -> bool:
        return not self.has_asynchronous_actors and super().can_share_env(config)

    def build_host_driver(self, config: C, components: RunComponents, env: HostEnv) -> Driver:
        if not self.has_asynchronous_actors:
            return super().build_host_driver(config, components, env)
        worker = RolloutWorker(
            components.agent,
            env,
            components.key,
            config.rollout_length,
            decorrelation_steps=config.decorrelation_steps,
        )
        return DistributedDriver(
            components.learner,
            components.update_schedule,
            self.build_consumer(config, components),
            start_pool=lambda: ThreadWorkerPool(lambda index, generation: worker),
            env_ids=[range(env.num_envs)],
            queue_size=1,
        )

    def build_worker(
        self, config: C, agent: Agent, env: HostEnv, key: jax.Array, actor_index: int
    ) -> RolloutWorker:
        return RolloutWorker(
            agent,
            env,
            key,
            config.rollout_length,
            decorrelation_steps=config.decorrelation_steps,
            decorrelation_phase=actor_index / config.actors,
            step_timeout=config.simulator_timeout,
        )

    def build_consumer(self, config: C, components: RunComponents) -> ExperienceConsumer:
        return RolloutConsumer(components.learner, components.spec.frame_stack)


def _select_group_count(config: OnlineConfig, learner: Learner) -> int:
    if config.env_groups:
        return config.env_groups
    # On a CPU, acting needs the simulators' cores. Elsewhere, half of the environments step in
    # half the time only if they still occupy every core.
    is_on_accelerator = next(iter(learner.placement.device_set)).platform != "cpu"
    has_enough_envs = config.num_envs >= 2 * (os.cpu_count() or 1) and config.num_envs % 2 == 0
    is_in_process = not (config.workers or config.remote_envs)
    return 2 if is_on_accelerator and has_enough_envs and is_in_process else 1


def _check_stream_count(config: OnlineConfig, components: RunComponents) -> None:
    """JAX drops a write to a stream that does not exist, without an error."""
    stream_count = config.num_envs * components.spec.num_agents
    if components.buffer.num_streams != stream_count:
        raise UserError(
            f"The buffer has num_streams={components.buffer.num_streams}, and the environments "
            f"write {stream_count}. Build it with config.num_envs * spec.num_agents streams."
        )
