"""The interface of a worker pool, and the supervision that replaces a failed worker."""

import abc
import contextlib
import faulthandler
import itertools
import math
import sys
import time
import traceback
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Protocol, Self

from tqdm import tqdm

from jaxrl.errors import NonFiniteError, UserError, WorkerError

MAX_FAILURES = 4  # consecutive failures of one worker that end the run
HEALTHY_SECONDS = 60  # uptime after which a worker's earlier failures no longer count
START_SECONDS = 60  # added to the timeout of a worker's first call
POLL_SECONDS = 0.2

# Errors that a new worker would only repeat. They are raised in the pool's process as they are.
_FATAL_ERRORS = (UserError, NonFiniteError)


class Worker(Protocol):
    """A callable with state, such as a shard of the environments. It never returns None."""

    def __call__(self, *arguments: Any, **keywords: Any) -> Any: ...

    def close(self) -> None: ...


# Builds a worker from its index and its generation: the number of times it has been replaced.
type WorkerFactory = Callable[[int, int], Worker]


class WorkerPool(Protocol):
    """Workers that execute calls in the background, each in the order of submission.

    Attributes:
        size: The number of workers.
    """

    size: int

    def broadcast(self, value: Any) -> Any:
        """Return a stand-in for an argument of many calls, which is sent to each machine once."""
        return value

    def submit(self, index: int, *arguments: Any) -> None:
        """Call worker `index` with `arguments`, without waiting for the result."""

    def wait_for_results(self) -> list[tuple[int, Any]]:
        """Wait until at least one call has ended.

        Returns:
            Pairs of worker index and result, oldest call first. A result of None means that the
            worker was replaced, and all its pending calls are lost.
        """

    def close(self) -> None:
        """Close the workers, and discard their pending calls."""


@dataclass(frozen=True)
class Failure:
    """The outcome of a call that did not return.

    Attributes:
        reason: The cause in one line.
        details: The traceback, if there is one.
        fatal_error: The exception, if a new worker would only raise it again.
    """

    reason: str
    details: str = ""
    fatal_error: Exception | None = None

    @classmethod
    def from_exception(cls, error: Exception, details: str = "") -> Self:
        """Describe `error`, without keeping an exception that may not be picklable."""
        return cls(
            reason=repr(error),
            details=details or "".join(traceback.format_exception(error)),
            fatal_error=error if isinstance(error, _FATAL_ERRORS) else None,
        )


class LazyWorker:
    """Builds a worker in the first call, so that a failure to start is reported like any other.

    After an exception the worker is closed, and every later call raises that exception.
    """

    def __init__(self, factory: WorkerFactory, index: int, generation: int) -> None:
        self._factory = factory
        self._index = index
        self._generation = generation
        self._worker: Worker | None = None
        self._error: Exception | None = None

    def call(self, *arguments: Any) -> Any:
        """Return the worker's result for `arguments`."""
        if self._error is not None:
            raise self._error
        try:
            if self._worker is None:
                self._worker = self._factory(self._index, self._generation)
            return self._worker(*arguments)
        except Exception as error:
            self._error = error
            with contextlib.suppress(Exception):  # its replacement may need the same server
                self.close()
            raise

    def close(self) -> None:
        """Close the worker, at most once."""
        worker = self._worker
        self._worker = None
        if worker is not None:
            worker.close()


@dataclass
class WorkerStatus:
    """What a pool knows about the worker at one index. Times are from `time.monotonic`.

    Attributes:
        generation: The number of times that the worker has been replaced.
        pending_calls: The number of calls that have not returned.
        call_start_time: When the worker began its oldest pending call.
        first_result_time: When this generation first returned a result, or None.
        last_result_time: When it last did.
        failure_count: Consecutive failures, over all generations.
        grace_deadline: Until then, a failure to start is not counted.
    """

    generation: int = 0
    pending_calls: int = 0
    call_start_time: float = 0.0
    first_result_time: float | None = None
    last_result_time: float = 0.0
    failure_count: int = 0
    grace_deadline: float = -math.inf

    @property
    def has_started(self) -> bool:
        """Whether this generation has returned a result."""
        return self.first_result_time is not None


class SupervisedWorkerPool(WorkerPool, abc.ABC):
    """Replaces a worker that dies, raises or times out. Subclasses supply the transport.

    Args:
        size: The number of workers.
        timeout: Seconds that one call may take.
        check_cancelled: Called while waiting. It may raise to abandon the wait.
    """

    def __init__(self, size: int, timeout: float, check_cancelled: Callable[[], None]) -> None:
        self.size = size
        self._timeout = timeout
        self._check_cancelled = check_cancelled
        self._statuses = [WorkerStatus() for _ in range(size)]
        for index in range(size):
            self._start_worker(index, generation=0)

    def submit(self, index: int, *arguments: Any) -> None:
        status = self._statuses[index]
        if status.pending_calls == 0:
            status.call_start_time = time.monotonic()
        status.pending_calls += 1
        self._send_call(index, arguments)

    def wait_for_results(self) -> list[tuple[int, Any]]:
        while not (outcomes := self._collect_outcomes()):
            self._check_cancelled()
        results = []
        replaced_indices = set()
        for index, outcome in outcomes:
            if index in replaced_indices:
                continue
            if isinstance(outcome, Failure):
                self._replace_worker(index, outcome)
                replaced_indices.add(index)
                results.append((index, None))
            else:
                self._record_result(index)
                results.append((index, outcome))
        return results

    def _collect_outcomes(self) -> list[tuple[int, Any]]:
        outcomes = self._poll_workers()
        now = time.monotonic()
        for index, _ in outcomes:
            self._statuses[index].call_start_time = now
        for index, status in enumerate(self._statuses):
            timeout = self._timeout if status.has_started else self._timeout + START_SECONDS
            if status.pending_calls > 0 and now - status.call_start_time > timeout:
                reason = f"no answer for {self._timeout:g} s (--simulator-timeout)"
                outcomes.append((index, Failure(reason)))
        return outcomes

    def _record_result(self, index: int) -> None:
        status = self._statuses[index]
        status.pending_calls -= 1
        status.last_result_time = time.monotonic()
        if not status.has_started:
            status.first_result_time = status.last_result_time

    def _replace_worker(self, index: int, failure: Failure) -> None:
        self._check_cancelled()  # a stop signal may have reached the worker too
        self._handle_failure(index, failure)
        self._stop_worker(index)
        status = self._statuses[index]
        status.generation += 1
        status.pending_calls = 0
        status.first_result_time = None
        self._start_worker(index, status.generation)

    def _handle_failure(self, index: int, failure: Failure) -> None:
        """Count and log a failure, or raise if a replacement is unlikely to help."""
        if failure.fatal_error is not None:
            raise failure.fatal_error from None
        status = self._statuses[index]
        now = time.monotonic()
        if status.first_result_time is not None:
            uptime = status.last_result_time - status.first_result_time
            if uptime >= HEALTHY_SECONDS:
                status.failure_count = 0
            status.failure_count += 1
            if self._timeout < math.inf:  # its simulator's server may take this long to restart
                status.grace_deadline = now + self._timeout
        elif now > status.grace_deadline:
            status.failure_count += 1
        if status.failure_count >= MAX_FAILURES:
            raise WorkerError(
                f"Worker {index} failed {MAX_FAILURES} times in a row:\n"
                f"{failure.details or failure.reason}"
            )
        log_warning(f"Worker {index} is being replaced, after {failure.reason}.")

    @abc.abstractmethod
    def _start_worker(self, index: int, generation: int) -> None: ...

    @abc.abstractmethod
    def _send_call(self, index: int, arguments: tuple[Any, ...]) -> None: ...

    @abc.abstractmethod
    def _poll_workers(self) -> list[tuple[int, Any]]:
        """Return each result or `Failure` that arrives within `POLL_SECONDS`, with its index."""

    @abc.abstractmethod
    def _stop_worker(self, index: int) -> None: ...


class ThreadWorkerPool(WorkerPool):
    """One worker in a thread of this process. Its exceptions propagate to the caller."""

    size = 1

    def __init__(self, factory: WorkerFactory) -> None:
        import jax  # slow to import, and the other pools do not need it

        self._default_device = jax.default_device
        self._worker = LazyWorker(factory, index=0, generation=0)
        self._executor = ThreadPoolExecutor(max_workers=1)
        self._pending_calls: deque[Future[Any]] = deque()

    def submit(self, index: int, *arguments: Any) -> None:
        device = self._default_device.value  # thread-local, so the worker would not inherit it

        def call_worker() -> Any:
            with self._default_device(device):
                return self._worker.call(*arguments)

        self._pending_calls.append(self._executor.submit(call_worker))

    def wait_for_results(self) -> list[tuple[int, Any]]:
        return [(0, self._pending_calls.popleft().result())]

    def close(self) -> None:
        self._executor.shutdown(cancel_futures=True)
        self._worker.close()


class Watchdog:
    """Ends this process with a traceback if its timeout is neither reset nor cancelled in time.

    Args:
        seconds: The timeout. Infinity disables the watchdog.
    """

    _REARM_SECONDS = 1.0  # arming starts a thread, which is too slow for every step
    _MAX_SECONDS = 1e6  # `faulthandler` overflows on a very long timeout

    def __init__(self, seconds: float = math.inf) -> None:
        self._timeout = seconds
        self._armed_time = -math.inf

    def reset_timeout(self) -> None:
        """Start or restart the timeout."""
        now = time.monotonic()
        if self._timeout < self._MAX_SECONDS and now > self._armed_time + self._REARM_SECONDS:
            timeout = self._timeout + self._REARM_SECONDS
            faulthandler.dump_traceback_later(timeout, exit=True, file=2)  # the real stderr
            self._armed_time = now

    def cancel_timeout(self) -> None:
        """Cancel the timeout."""
        if self._armed_time > -math.inf:
            faulthandler.cancel_dump_traceback_later()
            self._armed_time = -math.inf


def partition_range(count: int, workers: int, group: int = 1) -> list[range]:
    """Split `range(count * group)` into contiguous parts of nearly equal length.

    Args:
        count: The number of items, such as environments.
        workers: The number of parts.
        group: The indices that each item takes, such as its agents. No item is split.

    Returns:
        One range for each worker.
    """
    boundaries = [count * index // workers * group for index in range(workers + 1)]
    return [range(start, stop) for start, stop in itertools.pairwise(boundaries)]


def log_warning(line: str) -> None:
    """Write a line to stderr without corrupting a progress bar."""
    tqdm.write(line, file=sys.stderr)
