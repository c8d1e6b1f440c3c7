"""Starting a local Ray instance on this machine, or joining a cluster."""

import contextlib
import logging
import os
import secrets
import signal
import site
import socket
import sys
import tempfile
import threading
import warnings
from collections.abc import Generator
from pathlib import Path
from urllib.parse import urlsplit

from jaxrl.errors import UserError, import_extra
from jaxrl.workers.overrides import override_attribute, override_environment
from jaxrl.workers.reaper import Reaper, find_descendants

CONNECT_TIMEOUT = 8
OBJECT_STORE_BYTES = 2**29  # only a few rollouts and policies are ever in flight
USER_HOME_VARIABLE = (
    "JAXRL_HOME"  # a local Ray instance has a scratch HOME, and workers restore this one
)

_COMMON_VARIABLES = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}
_LOOPBACK_VARIABLES = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    # Ray caches the first token that a process uses, so all sessions share one.
    "RAY_AUTH_TOKEN": secrets.token_hex(32),
}


@contextlib.contextmanager
def open_ray_session(address: str | None, cpus: int) -> Generator[None]:
    """Keep Ray running in this context. A session that the caller has started is used as it is.

    Args:
        address: `HOST:PORT` or `auto` to join a cluster. With None, a local instance starts, which
            uses only the loopback interface and ends with this process.
        cpus: The number of CPUs of a local Ray instance.

    Raises:
        UserError: If Ray is not installed, or the cluster cannot be reached.
    """
    with contextlib.ExitStack() as stack:
        stack.enter_context(override_environment(_COMMON_VARIABLES))
        if not address and "ray" not in sys.modules:
            stack.enter_context(override_environment(_LOOPBACK_VARIABLES))
        ray = import_extra("ray", "ray")
        if not ray.is_initialized():
            # The same default as Ray's, because the path of a socket must be short.
            parent_directory = os.environ.get("RAY_TMPDIR", "/tmp")
            scratch_directory = stack.enter_context(
                tempfile.TemporaryDirectory(
                    prefix="jaxrl-", dir=parent_directory, ignore_cleanup_errors=True
                )
            )
            stack.callback(ray.shutdown)
            sigterm_handler = signal.getsignal(signal.SIGTERM)
            if address:
                _join_cluster(address.strip())
            else:
                stack.enter_context(_start_private_ray(Path(scratch_directory), cpus))
            if threading.current_thread() is threading.main_thread():
                signal.signal(signal.SIGTERM, sigterm_handler)  # Ray's would exit without saving
        yield


def get_node_resources() -> list[dict[str, float]]:
    """Return the resources of each live node in the open session, by Ray's names."""
    import ray

    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


@contextlib.contextmanager
def _start_private_ray(scratch_directory: Path, cpu_count: int) -> Generator[None]:
    """By default Ray would listen on the network, and query cloud metadata services."""
    import ray
    from ray._private import ray_constants

    # With this file in its home directory, Ray skips the metadata queries.
    (scratch_directory / "ray_bootstrap_config.yaml").write_text("{}")
    startup_variables = {
        "HOME": str(scratch_directory),
        "PYTHONUSERBASE": site.getuserbase(),
        USER_HOME_VARIABLE: str(Path.home()),
        "RAY_worker_niceness": "0",  # otherwise any other busy program starves the actors
    }
    unrelated_processes = set(find_descendants(os.getpid()))
    with (
        override_environment(_LOOPBACK_VARIABLES),
        override_attribute(ray_constants, "ENABLE_RAY_CLUSTER", False),  # it was read on import
    ):
        with override_environment(startup_variables), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "os.fork")  # Ray forks only to start other programs
            ray.init(
                "local",
                num_cpus=cpu_count,
                num_gpus=0,
                object_store_memory=OBJECT_STORE_BYTES,
                include_dashboard=False,
                logging_level=logging.ERROR,
                _temp_dir=str(scratch_directory),
            )
        ray_processes = set(find_descendants(os.getpid())) - unrelated_processes
        with contextlib.closing(Reaper(kill_timeout=0, directory=scratch_directory)) as reaper:
            for process in ray_processes:
                reaper.register(process.pid)
            yield


def _join_cluster(address: str) -> None:
    import ray
    from ray._private import ray_constants

    try:
        if address.lower() != "auto":
            url = urlsplit(f"//{address}")
            if url.path or not url.port:
                raise ValueError("that is not HOST:PORT")
            socket.create_connection((url.hostname, url.port), CONNECT_TIMEOUT).close()
        with (
            override_attribute(ray_constants, "NUM_REDIS_GET_RETRIES", 2),  # not for minutes
            override_attribute(ray_constants, "ENABLE_RAY_CLUSTER", True),
        ):
            ray.init(address.lower(), logging_level=logging.ERROR)
    except (OSError, ValueError, RuntimeError) as error:
        first_line, _, _ = str(error).strip().partition("\n")
        raise UserError(
            f"Cannot reach a Ray cluster at {address}: {first_line.rstrip('.')}. "
            "Give --ray-address the HOST:PORT that `ray start --head` printed, or auto."
        ) from error
