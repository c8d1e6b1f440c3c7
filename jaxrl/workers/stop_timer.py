"""A subprocess that ends its parent if an environment hangs after a stop signal.

Native code that hangs blocks Python's signal handlers, and every Python thread too if it holds the
GIL. The interpreter's C handler still writes each signal's number to the wakeup file descriptor,
so another process can keep the time. This file runs as that process, and does not import jaxrl.

From the first signal on, it keeps asking a thread of its parent how long the present call of an
environment has taken. XLA releases the GIL, so that thread replies during a compiled call too.
"""

import contextlib
import math
import os
import select
import signal
import struct
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence

FORCED_EXIT_SIGINT_COUNT = 3
EXIT_SECONDS = 2.0  # for a process to exit by itself, before it gets SIGKILL
MIN_REPLY_TIMEOUT = 2.0  # healthy code may hold the GIL for this long, to load a library
QUERY_INTERVAL_SECONDS = 0.05

_QUERY = b"\0"  # any other request is a status to exit with
_REPLY = struct.Struct("d")
_MAX_POLL_SECONDS = 3600.0


class StopTimer:
    """Ends this process and its descendants if a call takes `timeout` seconds after a stop signal.

    So does native code that holds the GIL for that long, and the third SIGINT at once. The exit
    status is 128 + the signal's number, unless the GIL is held: then only SIGKILL can end it.

    Args:
        stop_signals: The signals that start the timer.
        timeout: The timeout in seconds.
        get_call_seconds: Returns the duration so far of the oldest call to which `timeout`
            applies, or 0 if there is none. It runs in another thread.

    Attributes:
        wakeup_fd: The file descriptor to pass to `signal.set_wakeup_fd`.
    """

    def __init__(
        self, stop_signals: Sequence[int], timeout: float, get_call_seconds: Callable[[], float]
    ) -> None:
        signal_fd, self.wakeup_fd = os.pipe()
        os.set_blocking(self.wakeup_fd, False)
        request_fd, request_write_fd = os.pipe()
        reply_read_fd, reply_fd = os.pipe()
        arguments = [timeout, reply_read_fd, os.getpid(), *map(int, stop_signals)]
        self._process = subprocess.Popen(
            [sys.executable, "-P", __file__, *map(str, arguments)],
            stdin=signal_fd,
            stdout=request_write_fd,
            pass_fds=[reply_read_fd],
            start_new_session=True,
        )
        for child_fd in (signal_fd, request_write_fd, reply_read_fd):
            os.close(child_fd)
        threading.Thread(
            target=_serve_requests, args=[request_fd, reply_fd, get_call_seconds], daemon=True
        ).start()

    def close(self) -> None:
        """End the subprocess."""
        self._process.kill()
        self._process.wait()
        os.close(self.wakeup_fd)


def _serve_requests(request_fd: int, reply_fd: int, get_call_seconds: Callable[[], float]) -> None:
    while (request := os.read(request_fd, 1)) == _QUERY:
        time.sleep(QUERY_INTERVAL_SECONDS)
        with contextlib.suppress(BrokenPipeError):
            os.write(reply_fd, _REPLY.pack(get_call_seconds()))
    if request:
        os._exit(request[0])
    os.close(request_fd)
    os.close(reply_fd)


def _wait_for_expiry(timeout: float, reply_fd: int, stop_signals: Sequence[int]) -> tuple[int, str]:
    """Return the first stop signal and the reason to end the parent. Exit if the parent does."""
    # Unlike `select`, `poll` accepts file descriptors above 1023.
    poller = select.poll()
    poller.register(sys.stdin, select.POLLIN)
    poller.register(reply_fd, select.POLLIN)
    received: list[int] = []
    signal_time = math.inf
    call_seconds = 0.0
    reply_deadline = math.inf  # finite while a query is open
    while call_seconds < timeout and (remaining := reply_deadline - time.monotonic()) > 0:
        for ready_fd, _ in poller.poll(1000 * min(remaining, _MAX_POLL_SECONDS)):
            message = os.read(ready_fd, _REPLY.size)
            if not message:
                sys.exit()
            if ready_fd == reply_fd:
                call_seconds = min(*_REPLY.unpack(message), time.monotonic() - signal_time)
                reply_deadline = math.inf
            else:
                received += [number for number in message if number in stop_signals]
        if received.count(signal.SIGINT) >= FORCED_EXIT_SIGINT_COUNT:
            return signal.SIGINT, f"SIGINT arrived {FORCED_EXIT_SIGINT_COUNT} times"
        if received and reply_deadline == math.inf:
            signal_time = min(signal_time, time.monotonic())
            reply_deadline = time.monotonic() + max(timeout, MIN_REPLY_TIMEOUT)
            _send_request(_QUERY)
    name = signal.Signals(received[0]).name
    return received[0], f"No response to {name} for {timeout:g} s (--simulator-timeout)"


def _send_request(request: bytes) -> None:
    with contextlib.suppress(BrokenPipeError):  # the parent has just exited
        os.write(sys.stdout.fileno(), request)


def _end_process_tree(pid: int, exit_status: int) -> None:
    import psutil  # slow to import, and most timers never expire

    parent = psutil.Process(pid)
    descendants = [child for child in parent.children(recursive=True) if child.pid != os.getpid()]
    _send_request(bytes([exit_status]))
    # Descendants get their own interval, since workers close their environments once it has gone.
    for processes in ([parent], descendants):
        _, survivors = psutil.wait_procs(processes, EXIT_SECONDS)
        for process in survivors:
            with contextlib.suppress(psutil.Error):
                process.kill()


def _main(timeout: float, reply_fd: int, parent_pid: int, *stop_signals: int) -> None:
    for signal_number in stop_signals:  # SLURM signals every process of a job
        signal.signal(signal_number, signal.SIG_IGN)
    signal_number, reason = _wait_for_expiry(timeout, reply_fd, stop_signals)
    message = f"jaxrl: {reason}. Exiting without saving; the last checkpoint is kept.\n"
    with contextlib.suppress(OSError):  # the terminal may have gone
        os.write(sys.stderr.fileno(), message.encode())
    _end_process_tree(parent_pid, 128 + signal_number)


if __name__ == "__main__":
    _main(float(sys.argv[1]), *map(int, sys.argv[2:]))
