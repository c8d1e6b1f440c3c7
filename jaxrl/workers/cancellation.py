"""Deferring stop signals to a point where the run can be saved."""

import contextlib
import functools
import os
import signal
import threading
import time
from collections.abc import Callable
from types import FrameType
from typing import Self

from jaxrl.errors import STOP_SIGNALS, Interrupted
from jaxrl.workers.stop_timer import StopTimer

DEFAULT_TIMEOUT = 120.0


class CancellationToken:
    """A context in which SIGINT, SIGTERM and SIGUSR1 take effect at `raise_if_cancelled`.

    Only the main thread can handle signals, so in any other the token is never cancelled.

    Args:
        timeout: Seconds that one call of a function with `apply_stop_timeout` may take after a
            stop signal. The process and its descendants then exit without saving: see `StopTimer`.
            Learning and saving may take any time.
    """

    def __init__(self, timeout: float = DEFAULT_TIMEOUT) -> None:
        self._timeout = timeout
        self._signal_number: int | None = None
        self._timer: StopTimer | None = None
        self._signal_handlers = contextlib.ExitStack()

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._timer = StopTimer(STOP_SIGNALS, self._timeout, _get_call_seconds)
            self._install_signal_handlers(self._timer.wakeup_fd)
        return self

    def __exit__(self, *_: object) -> None:
        self._signal_handlers.close()
        if self._timer:
            self._timer.close()
            self._timer = None

    def raise_if_cancelled(self) -> None:
        """Raise `Interrupted` if a stop signal has arrived."""
        if self._signal_number is not None:
            raise Interrupted(self._signal_number)

    def _install_signal_handlers(self, wakeup_fd: int) -> None:
        previous_fd = signal.set_wakeup_fd(wakeup_fd, warn_on_full_buffer=False)
        self._signal_handlers.callback(signal.set_wakeup_fd, previous_fd)
        for signal_number in STOP_SIGNALS:
            previous_handler = signal.signal(signal_number, self._record_signal)
            self._signal_handlers.callback(signal.signal, signal_number, previous_handler)
        _installed_handlers.append(self._signal_handlers)
        self._signal_handlers.callback(_installed_handlers.remove, self._signal_handlers)

    def _record_signal(self, signal_number: int, _: FrameType | None) -> None:
        if self._signal_number is None:
            self._signal_number = signal_number


def apply_stop_timeout[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Mark a function that runs a simulator's code, and so may hang, for `CancellationToken`."""

    @functools.wraps(function)
    def call_function(*args: P.args, **kwargs: P.kwargs) -> R:
        call = object()
        try:
            _call_start_times[call] = time.monotonic()
            return function(*args, **kwargs)
        finally:
            _call_start_times.pop(call, None)

    return call_function


def _get_call_seconds() -> float:
    """Return the duration so far of the oldest call with `apply_stop_timeout`, in any thread."""
    now = time.monotonic()
    return now - min(_call_start_times.copy().values(), default=now)


def _restore_signal_handlers() -> None:
    """Keep a signal to a forked child from starting its parent's timer."""
    while _installed_handlers:
        _installed_handlers[-1].close()


_call_start_times: dict[object, float] = {}
_installed_handlers: list[contextlib.ExitStack] = []
os.register_at_fork(after_in_child=_restore_signal_handlers)
