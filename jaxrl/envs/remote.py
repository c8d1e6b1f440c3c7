"""Environments that run in other processes, behind the ordinary contract."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from jaxrl.envs.batched import HostEnv
from jaxrl.errors import UserError
from jaxrl.ops.trees import concatenate_trees, index_tree, scatter_tree
from jaxrl.types import Array, EnvSpec, TimeStep
from jaxrl.workers.pool import WorkerPool, partition_range


class EnvWorker:
    """A worker that steps one shard of the environments, and has no network.

    Args:
        make_shard: Builds the shard from `index` and `generation`.
        index: The worker's index in its pool.
        generation: The number of times that the worker has been restarted.
    """

    def __init__(
        self, make_shard: Callable[[int, int], HostEnv], index: int, generation: int
    ) -> None:
        self._env = make_shard(index, generation)
        self._initial_timestep = self._env.reset()
        self._has_started = np.zeros(self._env.num_envs, bool)

    def __call__(
        self, action: np.ndarray | None = None, env_ids: np.ndarray | None = None
    ) -> TimeStep | tuple[EnvSpec, spaces.Space, TimeStep]:
        """Steps the environments `env_ids`. Without arguments, resets all and describes them."""
        if action is None or env_ids is None:
            self._has_started[:] = True
            return self._env.spec, self._env.observation_space, self._env.reset()
        return self._step(action, env_ids)

    def close(self) -> None:
        """Closes the shard."""
        self._env.close()

    def _step(self, action: np.ndarray, env_ids: np.ndarray) -> TimeStep:
        """After a restart, each environment answers its first action with a `first` timestep."""
        has_started = self._has_started[env_ids]
        self._has_started[env_ids] = True
        if not has_started.any():
            return index_tree(self._initial_timestep, env_ids)
        self._env.send(action[has_started], env_ids[has_started])
        timestep = self._env.recv()
        if has_started.all():
            return timestep
        return scatter_tree(index_tree(self._initial_timestep, env_ids), has_started, timestep)


class RemoteEnv(HostEnv):
    """A pool of `EnvWorker`s as one environment. A restart interrupts only that worker's episodes.

    Args:
        pool: The workers, which this object closes.
        copy_count: The number of copies of the environment over all workers.

    Attributes:
        pool: The workers.
        shards: The batch elements of each worker.
    """

    def __init__(self, pool: WorkerPool, copy_count: int) -> None:
        self.pool = pool
        self._pending_requests: dict[int, tuple[np.ndarray, ...]] = {}
        try:
            self.num_envs = len(self.reset().first)
        except BaseException:
            self.close()
            raise
        self.shards = partition_range(copy_count, pool.size, self.spec.num_agents)

    def reset(self) -> TimeStep:
        for worker in range(self.pool.size):
            self._submit(worker)
        specs, observation_spaces, timesteps = zip(*self._wait_for_all(), strict=True)
        self.spec = specs[0]
        self.observation_space = observation_spaces[0]
        for spec in specs[1:]:
            if (spec.frame, spec.num_actions) != (self.spec.frame, self.spec.num_actions):
                raise UserError(
                    "All copies must have the same spaces, but the workers report "
                    f"{self.spec} and {spec}. See --env-kwargs."
                )
        return concatenate_trees(timesteps)

    def send(self, action: Array, env_ids: np.ndarray | None = None) -> None:
        action = np.asarray(action)
        env_ids = np.arange(self.num_envs) if env_ids is None else np.asarray(env_ids)
        for worker, shard in enumerate(self.shards):
            is_in_shard = (shard.start <= env_ids) & (env_ids < shard.stop)
            if is_in_shard.any():
                self._submit(worker, action[is_in_shard], env_ids[is_in_shard] - shard.start)

    def recv(self) -> TimeStep:
        return concatenate_trees(self._wait_for_all())

    def recv_ready(self) -> dict[int, Any]:
        """Waits for at least one worker, and returns the timestep of each that has finished."""
        results = {}
        while not results:
            for worker, result in self.pool.wait_for_results():
                request = self._pending_requests.pop(worker)
                if result is None:  # the worker was restarted
                    self._submit(worker, *request)
                else:
                    results[worker] = result
        return results

    def close(self) -> None:
        self.pool.close()

    def _submit(self, worker: int, *request: np.ndarray) -> None:
        self._pending_requests[worker] = request
        self.pool.submit(worker, *request)

    def _wait_for_all(self) -> list[Any]:
        results = {}
        while self._pending_requests:
            results |= self.recv_ready()
        return [results[worker] for worker in sorted(results)]
