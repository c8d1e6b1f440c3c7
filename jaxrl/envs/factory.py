"""Builds an environment from a name or a constructor, in this process or in workers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import jax
import numpy as np

from jaxrl.envs.atari import AtariProtocol
from jaxrl.envs.backends.base import Backend, EnvRequest, Kwargs, Simulators
from jaxrl.envs.batched import BatchedEnv, HostEnv
from jaxrl.envs.jax_adapter import JaxEnvAdapter
from jaxrl.envs.names import (
    EnvLike,
    EnvName,
    get_env_reference,
    resolve_env_name,
    select_wrappable_env,
)
from jaxrl.envs.references import WrapperLike, get_wrapper_reference, load_wrapper
from jaxrl.envs.remote import EnvWorker, RemoteEnv
from jaxrl.errors import UserError
from jaxrl.types import ObservationLayout
from jaxrl.workers.cancellation import apply_stop_timeout
from jaxrl.workers.pool import partition_range
from jaxrl.workers.process_pool import ProcessWorkerPool

ATARI_FRAME_STACK = 4
DEFAULT_STEP_TIMEOUT = 120.0

type Seed = int | tuple[int, ...]


def make_env(
    env: EnvLike,
    num_envs: int = 1,
    *,
    seed: Seed = 0,
    evaluation: bool = False,
    atari: AtariProtocol | None = None,
    frame_stack: int | None = None,
    kwargs: Kwargs | list[Kwargs] | None = None,
    wrappers: Sequence[WrapperLike] = (),
    time_limit: int | None = None,
    observation_layout: ObservationLayout = "auto",
    behavior_version: int = 2,
    workers: int = 0,
    timeout: float = DEFAULT_STEP_TIMEOUT,
) -> HostEnv:
    """Builds a batch of copies of an environment.

    Args:
        env: A name; a function or class that returns one Gymnasium, Gym or PettingZoo
            environment; an instance of one; or a Gymnasium vector environment.
        num_envs: The number of copies.
        seed: The seed from which each copy's seed is drawn.
        evaluation: Whether to use seeds that training never uses. A two-player game is then played
            against a random opponent.
        atari: The protocol for an Atari game. By default, the one that the name implies.
        frame_stack: The number of frames that an agent receives. By default, 4 for an Atari game
            and otherwise 1.
        kwargs: Keyword arguments for all copies, or a list with those of each copy.
        wrappers: Gymnasium wrappers for each copy, innermost first.
        time_limit: Truncates episodes at this length, in place of the environment's own limit.
        observation_layout: "image" or "vector" overrides how the observation space is interpreted.
        behavior_version: 1 gives the tasks and observations of a run of format version 1.
        workers: The number of processes to spread the copies over; 0 keeps them in this one. A
            worker that dies, raises or hangs is restarted.
        timeout: The seconds that a worker may spend on one step before it is restarted.

    Returns:
        The environment, which is also a context manager.

    Raises:
        UserError: If the name is unknown, or the environment cannot obey the contract.
    """
    factory = EnvFactory(
        env=get_env_reference(env),
        num_envs=num_envs,
        seed=seed,
        evaluation=evaluation,
        atari=atari,
        frame_stack=frame_stack,
        kwargs=kwargs,
        wrappers=[get_wrapper_reference(wrapper) for wrapper in wrappers],
        time_limit=time_limit,
        observation_layout=observation_layout,
        behavior_version=behavior_version,
    )
    return factory.make(workers, timeout)


@dataclass(frozen=True)
class EnvFactory:
    """A picklable description of all copies of an environment, from which any process builds some.

    The fields are the arguments of `make_env`. `env` may also be a resolved name.
    """

    env: EnvLike | EnvName
    num_envs: int = 1
    seed: Seed = 0
    evaluation: bool = False
    atari: AtariProtocol | None = None
    frame_stack: int | None = None
    kwargs: Kwargs | list[Kwargs] | None = None
    time_limit: int | None = None
    observation_layout: ObservationLayout = "auto"
    behavior_version: int = 2
    wrappers: Sequence[WrapperLike] = ()

    def __post_init__(self) -> None:
        for name in ("num_envs", "frame_stack", "time_limit"):
            if (value := getattr(self, name)) is not None and value < 1:
                raise UserError(f"{name} must be at least 1, not {value}.")
        if isinstance(self.kwargs, list) and len(self.kwargs) != self.num_envs:
            raise UserError(
                f"There are keyword arguments for {len(self.kwargs)} copies of the environment, "
                f"and --num-envs is {self.num_envs}."
            )

    def make(
        self,
        workers: int = 0,
        timeout: float = DEFAULT_STEP_TIMEOUT,
        check_cancelled: Callable[[], None] = lambda: None,
    ) -> HostEnv:
        """Builds all copies.

        Args:
            workers: The number of processes to spread them over; 0 keeps them in this one.
            timeout: The seconds that a worker may spend on one step before it is restarted.
            check_cancelled: Called while waiting for a worker. It may raise to abandon the wait.
        """
        workers = min(workers, self.num_envs)
        if workers == 0:
            return self.make_subset(range(self.num_envs))
        worker_factory = self.get_worker_factory(workers)
        pool = ProcessWorkerPool(worker_factory, workers, timeout, check_cancelled)
        return RemoteEnv(pool, self.num_envs)

    def get_worker_factory(self, workers: int) -> Callable[[int, int], EnvWorker]:
        """Returns the worker factory for a pool of this size that `RemoteEnv` can step."""
        # A resolved name carries its backend, which a worker may not have registered.
        name = self._resolve_name()
        if name.backend.num_envs is not None:
            raise UserError(
                f"{name.canonical} cannot move to other processes. Pass a function that builds "
                "one copy."
            )
        return partial(EnvWorker, partial(replace(self, env=name).make_shard, workers))

    def make_shard(self, workers: int, index: int, generation: int) -> HostEnv:
        """Builds the copies of worker `index` of `workers`, on one thread.

        `generation` counts that worker's restarts, so that a replacement plays other episodes.
        """
        copies = partition_range(self.num_envs, workers)[index]
        return self.make_subset(copies, generation, threads=1)

    def make_subset(self, copies: range, generation: int = 0, threads: int = 0) -> HostEnv:
        """Builds some of the copies in this process.

        Args:
            copies: Their indices.
            generation: Varies their seeds, if it is not 0.
            threads: The maximum number of threads to step in; 0 for one on each core.
        """
        name = self._resolve_name()
        request = self._make_request(name, copies, generation, threads)
        try:
            return _build_env(name.backend, request)
        except UserError as error:
            raise UserError(f"Cannot make {name.canonical}: {error}") from error

    def _resolve_name(self) -> EnvName:
        if isinstance(self.env, EnvName):
            return self.env
        name = resolve_env_name(get_env_reference(self.env))
        return select_wrappable_env(name) if self.wrappers else name

    def _make_request(
        self, name: EnvName, copies: range, generation: int, threads: int
    ) -> EnvRequest:
        seed = (*np.ravel(self.seed).tolist(), generation) if generation else self.seed
        seeds = generate_env_seeds(seed, self.num_envs, self.evaluation)
        kwargs = self.kwargs if isinstance(self.kwargs, list) else [self.kwargs] * self.num_envs
        atari = None
        if name.backend.has_atari_protocol:
            atari = self.atari or name.protocol(AtariProtocol())
        return EnvRequest(
            env_id=name.id,
            seeds=[seeds[index] for index in copies],
            kwargs=[kwargs[index] or {} for index in copies],
            evaluation=self.evaluation,
            atari=atari,
            frame_stack=self.frame_stack or (ATARI_FRAME_STACK if atari else 1),
            time_limit=self.time_limit,
            num_threads=threads,
            observation_layout=self.observation_layout,
            behavior_version=self.behavior_version,
            wrappers=[load_wrapper(wrapper) for wrapper in self.wrappers],
        )


def generate_env_seeds(seed: Seed, count: int, evaluation: bool = False) -> list[int]:
    """Returns `count` distinct seeds: even ones for training, and odd ones for evaluation.

    They are drawn at random, because `seed + index` would share environments between runs.
    """
    even_seeds = 2 * np.random.default_rng(seed).choice(2**30, count, replace=False)
    return (even_seeds + 1 if evaluation else even_seeds).tolist()


def _build_env(backend: Backend, request: EnvRequest) -> HostEnv:
    built = apply_stop_timeout(backend.make)(request)
    if isinstance(built, Simulators) == backend.is_jax_native:
        expected = "a JaxEnvironment" if backend.is_jax_native else "Simulators"
        raise UserError(f"The backend's make must return {expected}, not {type(built).__name__}.")
    if not isinstance(built, Simulators):
        return JaxEnvAdapter(built, jax.random.key(request.seeds[0]))
    try:
        return BatchedEnv(built, request)
    except BaseException:
        built.close()
        raise
