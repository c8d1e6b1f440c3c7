"""A pool of spawned processes on this machine."""

import atexit
import contextlib
import multiprocessing
import os
import signal
import time
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, field
from multiprocessing import connection, resource_tracker
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any

from jaxrl.errors import STOP_SIGNALS
from jaxrl.workers.overrides import override_environment
from jaxrl.workers.pool import (
    POLL_SECONDS,
    Failure,
    LazyWorker,
    SupervisedWorkerPool,
    WorkerFactory,
)
from jaxrl.workers.reaper import Reaper, find_descendants, signal_processes

CLOSE_SECONDS = 2.0  # for a worker to exit by itself, before it gets SIGKILL
CPU_ONLY_VARIABLES = {"JAX_PLATFORMS": "cpu"}
PROCESS_DIED = Failure("its process died")


@dataclass(frozen=True)
class ProcessResources:
    """What one worker process may use.

    Attributes:
        variables: Environment variables to set. By default they leave accelerators to the learner.
        cores: The CPU cores to run on. If empty, those of the parent.
    """

    variables: Mapping[str, str] = field(default_factory=CPU_ONLY_VARIABLES.copy)
    cores: Sequence[int] = ()


class ProcessWorkerPool(SupervisedWorkerPool):
    """Runs each worker in a process, with at most one pending call. None outlives this process.

    Args:
        factory: Builds a worker in its process. It must be picklable.
        size: The number of workers.
        timeout: Seconds that one call may take.
        check_cancelled: Called while waiting. It may raise to abandon the wait.
        resources: The resources of each worker.

    Attributes:
        processes: The process of each worker, by index.
    """

    # Stop signals reach the whole process group, and the learner must save before workers exit.
    _ignores_stop_signals = True
    # Seconds that a busy worker may outlive this process.
    _orphan_timeout = CLOSE_SECONDS

    def __init__(
        self,
        factory: WorkerFactory,
        size: int,
        timeout: float,
        check_cancelled: Callable[[], None],
        resources: Sequence[ProcessResources] | None = None,
    ) -> None:
        self.processes: dict[int, BaseProcess] = {}
        self._factory = factory
        self._resources = resources or [ProcessResources()] * size
        self._pipes: dict[int, Connection] = {}
        self._reaper = Reaper(self._orphan_timeout)
        # At exit, `multiprocessing` would wait for ever on the workers of an open pool.
        atexit.register(self.close)
        try:
            super().__init__(size, timeout, check_cancelled)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        atexit.unregister(self.close)
        for pipe in self._pipes.values():
            pipe.close()
        deadline = time.monotonic() + CLOSE_SECONDS
        for index, process in self.processes.items():
            process.join(deadline - time.monotonic())
            self._stop_worker(index)
        self._reaper.close()

    def _start_worker(self, index: int, generation: int) -> None:
        context = multiprocessing.get_context("spawn")  # forking after JAX starts can deadlock
        resources = self._resources[index]
        self._pipes[index], worker_pipe = context.Pipe()
        worker = LazyWorker(self._factory, index, generation)
        # Not a daemon, because a daemon may not start processes of its own.
        process = context.Process(
            target=_serve_calls,
            args=(worker_pipe, worker, resources.cores, self._ignores_stop_signals),
        )
        with worker_pipe, override_environment(resources.variables), _block_stop_signals():
            process.start()
        self.processes[index] = process
        assert process.pid is not None
        self._reaper.register(process.pid)

    def _send_call(self, index: int, arguments: tuple[Any, ...]) -> None:
        with contextlib.suppress(ConnectionError):  # `_poll_workers` reports a dead worker
            self._pipes[index].send(arguments)

    def _poll_workers(self) -> list[tuple[int, Any]]:
        busy_pipes = {index: self._pipes[index] for index in self._get_busy_indices()}
        if ready_pipes := connection.wait(busy_pipes.values(), POLL_SECONDS):
            return [
                (index, _receive_outcome(pipe))
                for index, pipe in busy_pipes.items()
                if pipe in ready_pipes
            ]
        # The pipe of a dead worker stays open if a process that it forked is still alive.
        return [
            (index, PROCESS_DIED) for index in busy_pipes if not self.processes[index].is_alive()
        ]

    def _stop_worker(self, index: int) -> None:
        process = self.processes[index]
        if process.pid is not None and process.is_alive():
            descendants = find_descendants(process.pid)
            process.kill()
            signal_processes(descendants, signal.SIGKILL)
        process.join()
        self._pipes[index].close()

    def _get_busy_indices(self) -> list[int]:
        return [index for index, status in enumerate(self._statuses) if status.pending_calls > 0]


def _receive_outcome(pipe: Connection) -> Any:
    with contextlib.suppress(EOFError, OSError):
        return pipe.recv()
    return PROCESS_DIED


@contextlib.contextmanager
def _block_stop_signals() -> Generator[None]:
    """A process started in this context has stop signals blocked while it imports its modules."""
    resource_tracker.ensure_running()  # starting it would unblock them
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


def _serve_calls(
    pipe: Connection, worker: LazyWorker, cores: Sequence[int], ignores_stop_signals: bool
) -> None:
    """The main function of a worker process. It returns when the pipe closes."""
    if cores and hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, cores)  # XLA starts a thread for each core that it can use
    # A simulator's subprocess would inherit SIG_IGN, but does not inherit an empty handler.
    handler = (lambda *_: None) if ignores_stop_signals else signal.SIG_DFL
    for signal_number in STOP_SIGNALS:
        signal.signal(signal_number, handler)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
    with contextlib.closing(worker), contextlib.suppress(EOFError, ConnectionError):
        while True:
            arguments = pipe.recv()
            try:
                outcome = worker.call(*arguments)
            except Exception as error:
                outcome = Failure.from_exception(error)
            pipe.send(outcome)
