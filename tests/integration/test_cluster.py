"""Whole commands that start a local Ray instance, or join a cluster."""

import ipaddress
import os
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from helpers import assert_processes_exited, read_json, wait_until

import jaxrl
from jaxrl.cli import main
from jaxrl.storage.checkpoints import CheckpointStore

REPOSITORY = Path(__file__).parents[2]
COMMAND = [sys.executable, REPOSITORY / "experiments" / "impala.py", "--env", "fake_envs:Choice"]
COMMAND += ["--actors", "1", "--run-dir", "run", "--checkpoint-seconds", "1"]


def get_socket_hosts(processes):
    """Return the local and remote IP addresses of every socket of `processes`."""
    return {
        ipaddress.ip_address(address.ip.removeprefix("::ffff:"))
        for process in processes
        for connection in process.net_connections()
        for address in (connection.laddr, connection.raddr)
        if address
    }


@pytest.fixture
def closed_port():
    """A loopback port that this process has bound, and on which nothing listens."""
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        _, port = bound_socket.getsockname()
        yield port


def test_private_ray_stays_on_loopback_and_ends_with_its_learner(tmp_path):
    home = tmp_path / "home"
    home.mkdir()
    options = {"stderr": subprocess.PIPE, "text": True, "env": {**os.environ, "HOME": str(home)}}
    checkpoints = CheckpointStore(Path("run"))
    with subprocess.Popen([*COMMAND, "--steps", "1e9"], **options) as learner:
        try:
            wait_until(checkpoints.list_steps, learner)
            root = psutil.Process(learner.pid)
            processes = [root, *root.children(recursive=True)]
            hosts = get_socket_hosts(processes)
        finally:
            learner.kill()
        assert_processes_exited(processes, timeout=10)
    assert hosts
    assert all(host.is_loopback for host in hosts)
    assert not list(home.glob("*ray*"))

    saved_steps = checkpoints.list_steps()[-1]
    resumed = subprocess.run([*COMMAND, "--steps", str(saved_steps + 500)], check=True, **options)
    assert f"resuming from step {saved_steps:,}" in resumed.stderr
    assert "Warning" not in resumed.stderr
    assert read_json("run/summary.json")["finished"]


@pytest.mark.parametrize("template", ["127.0.0.1:{}", "127.0.0.1", "ray://127.0.0.1:{}"])
def test_unreachable_address_is_refused(template, closed_port, capsys):
    address = template.format(closed_port)
    flags = ["--env", "fake_envs:Choice", "--actors", "1", "--ray-address", address]
    assert main(["train", "impala", *flags]) == 2
    assert f"Cannot reach a Ray cluster at {address}" in capsys.readouterr().err
    assert not list(Path().glob("runs/*"))


def test_sweep_with_unreachable_address_writes_nothing(closed_port):
    with pytest.raises(jaxrl.UserError, match="Cannot reach"):
        jaxrl.sweep(
            "ppo", env="fake_envs:Choice", ray_address=f"127.0.0.1:{closed_port}", out="out"
        )
    assert not Path("out").exists()


@pytest.mark.slow
@pytest.mark.timeout(700)
def test_run_survives_loss_of_node_and_uses_it_again():
    """This needs Linux, `ip`, and permission to create namespaces."""
    unshare = ["unshare", "--map-root-user", "--net", "--pid", "--kill-child", "--mount-proc"]
    script = REPOSITORY / "tests" / "support" / "two_nodes.py"
    subprocess.run([*unshare, sys.executable, script], check=True, timeout=600)
    assert jaxrl.evaluate_run("run")["mean_return"] == 5
