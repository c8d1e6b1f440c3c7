import os
import signal
import subprocess
import sys
import textwrap

import psutil
import pytest
from helpers import assert_processes_exited

from jaxrl.errors import STOP_SIGNALS, Interrupted
from jaxrl.workers.cancellation import CancellationToken

PROGRAM = """
import ctypes, multiprocessing, os, signal, subprocess, sys, threading, time
from jaxrl.errors import Interrupted
from jaxrl.workers.cancellation import CancellationToken, apply_stop_timeout

step_env = apply_stop_timeout(time.sleep)

def signal_ready():
    print(flush=True)

@apply_stop_timeout
def lock_mutex_twice(library):
    mutex = ctypes.create_string_buffer(128)
    library.pthread_mutex_lock(mutex)
    signal_ready()
    library.pthread_mutex_lock(mutex)

def wait_until_cancelled():
    try:
        while True:
            token.raise_if_cancelled()
            time.sleep(0.001)
    except Interrupted:
        pass

with CancellationToken({timeout}) as token:
{body}
"""


@pytest.fixture
def start_program():
    processes = []

    def start(body, timeout=0.5):
        source = PROGRAM.format(body=textwrap.indent(body, "    "), timeout=timeout)
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = subprocess.Popen([sys.executable, "-c", source], text=True, **pipes)
        processes.append(process)
        assert process.stdout.readline(), process.stderr.read()
        return process

    yield start
    for process in processes:
        with process:
            process.kill()


@pytest.mark.parametrize("signal_number", STOP_SIGNALS)
def test_signal_is_deferred_and_handlers_are_restored(signal_number):
    previous_handler = signal.getsignal(signal_number)
    children = psutil.Process().children()
    with CancellationToken() as token:
        token.raise_if_cancelled()
        os.kill(os.getpid(), signal_number)
        with pytest.raises(Interrupted) as raised:
            token.raise_if_cancelled()
    assert raised.value.signal_number == signal_number
    assert signal.getsignal(signal_number) is previous_handler
    assert set(psutil.Process().children()) <= set(children)


@pytest.mark.parametrize(
    ("hang", "expected_status"),
    [
        pytest.param("signal_ready(); step_env(600)", 128 + signal.SIGTERM, id="python"),
        pytest.param(
            "threading.Thread(target=step_env, args=[600]).start(); signal_ready()\n"
            "while True: step_env(0.01)",
            128 + signal.SIGTERM,
            id="other_thread",
        ),
        pytest.param("lock_mutex_twice(ctypes.CDLL(None))", 128 + signal.SIGTERM, id="native"),
        pytest.param("lock_mutex_twice(ctypes.PyDLL(None))", -signal.SIGKILL, id="native_with_gil"),
    ],
)
def test_hung_process_exits_after_timeout(start_program, hang, expected_status):
    process = start_program(hang, timeout=0.1)
    process.terminate()
    assert process.wait(30) == expected_status
    assert "No response to SIGTERM for 0.1 s" in process.stderr.readline()


def test_descendants_exit_with_hung_process(start_program):
    process = start_program(
        "subprocess.Popen(['sleep', '600'], start_new_session=True)\nsignal_ready(); step_env(600)",
        timeout=0.1,
    )
    descendants = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(signal.SIGUSR1)
    assert process.wait(30) == 128 + signal.SIGUSR1
    assert_processes_exited(descendants, timeout=10)


def test_saving_may_exceed_timeout_but_closing_may_not(start_program):
    process = start_program(
        "signal_ready(); wait_until_cancelled()\n"
        "os.kill(os.getpid(), signal.SIGTERM); time.sleep(1); print('saved', flush=True)\n"
        "step_env(600)"
    )
    process.terminate()
    assert process.stdout.readline() == "saved\n"
    assert process.wait(30) == 128 + signal.SIGTERM


def test_healthy_work_may_exceed_timeout(start_program):
    process = start_program(
        "signal.raise_signal(signal.SIGTERM); signal_ready()\n"
        "time.sleep(1)\n"  # like a compiled call, this releases the GIL
        "for _ in range(100): step_env(0.01)\n"
        "wait_until_cancelled()"
    )
    assert process.wait(30) == 0


def test_third_sigint_does_not_wait_for_timeout(start_program):
    process = start_program(
        "signal_ready()\n"
        "for _ in range(3): signal.raise_signal(signal.SIGINT)\n"
        "lock_mutex_twice(ctypes.CDLL(None))",
        timeout=600,
    )
    assert process.wait(30) == 128 + signal.SIGINT


def test_signal_to_forked_child_does_not_start_timer(start_program):
    process = start_program(
        "child = multiprocessing.get_context('fork').Process(\n"
        "    target=lambda: signal.raise_signal(signal.SIGTERM))\n"
        "child.start(); child.join(); time.sleep(0.5); signal_ready()\n"
        "assert child.exitcode == -signal.SIGTERM",
        timeout=0.1,
    )
    assert process.wait(30) == 0
