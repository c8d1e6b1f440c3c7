"""A Ray cluster in two network namespaces with no external route. test_cluster.py runs this."""

import contextlib
import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from helpers import read_episodes, read_json, wait_until

HEAD_IP = "10.99.0.1"
WORKER_IP = "10.99.0.2"
UNUSED_IP = "10.99.0.3"
HEAD_ADDRESS = f"{HEAD_IP}:6379"
ENVS_PER_ACTOR = 4
RAY_START = [str(Path(sys.executable).with_name("ray")), "start", "--num-cpus=1"]
RAY_START += ["--object-store-memory=200000000", "--disable-usage-stats"]
TRAIN = [sys.executable, "-m", "jaxrl", "train", "impala", "--env", "fake_envs:Choice"]
TRAIN += ["--actors", "2", "--num-envs", str(2 * ENVS_PER_ACTOR)]
TRAIN += ["--run-dir", "run", "--eval-every", "0"]


def run_command(*command):
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def get_network_namespace(pid):
    return os.readlink(f"/proc/{pid}/ns/net")


def find_active_actors(seconds=3):
    """Return the indices of the actors that finish an episode in the next `seconds`."""
    with Path("run/episodes.csv").open() as log:
        log.seek(0, os.SEEK_END)
        time.sleep(seconds)
        complete_lines = log.readlines()[1:-1]
    return {int(line.split(",")[-1]) // ENVS_PER_ACTOR for line in complete_lines}


class WorkerNode:
    """A second network namespace, joined to this one by a virtual Ethernet link."""

    def __init__(self):
        holder = subprocess.Popen(["unshare", "--net", "sleep", "infinity"])
        own_namespace = get_network_namespace("self")
        wait_until(lambda: get_network_namespace(holder.pid) != own_namespace, holder)
        self._pid = holder.pid
        self._nsenter = ["nsenter", "--net", f"--target={holder.pid}"]
        peer = ["peer", "worker", "netns", str(holder.pid)]
        run_command("ip", "link", "add", "head", "type", "veth", *peer)
        for prefix, link, ip in (([], "head", HEAD_IP), (self._nsenter, "worker", WORKER_IP)):
            run_command(*prefix, "ip", "address", "add", f"{ip}/24", "dev", link)
            run_command(*prefix, "ip", "link", "set", link, "up")
            run_command(*prefix, "ip", "link", "set", "lo", "up")

    def join_cluster(self):
        run_command(*self._nsenter, "ip", "link", "set", "worker", "up")
        flags = [f"--address={HEAD_ADDRESS}", f"--node-ip-address={WORKER_IP}"]
        run_command(*self._nsenter, *RAY_START, *flags)

    def simulate_crash(self):
        """Cut the link first, so that the head is not told."""
        run_command(*self._nsenter, "ip", "link", "set", "worker", "down")
        namespace = get_network_namespace(self._pid)
        for process in psutil.process_iter():
            with contextlib.suppress(FileNotFoundError):  # a zombie has no namespace
                if process.pid != self._pid and get_network_namespace(process.pid) == namespace:
                    process.kill()


def check_unreachable_addresses():
    """One address listens but is not Ray, and the other does not respond."""
    with socket.create_server((HEAD_IP, 7000)):
        for address in (f"{HEAD_IP}:7000", f"{UNUSED_IP}:6379"):
            result = subprocess.run([*TRAIN, "--ray-address", address], capture_output=True)
            assert result.returncode == 2, result.stderr
            assert b"Cannot reach" in result.stderr


def check_node_loss(node):
    run_command(*RAY_START, "--head", f"--node-ip-address={HEAD_IP}", "--include-dashboard=false")
    node.join_cluster()
    command = [*TRAIN, "--ray-address", HEAD_ADDRESS]
    with Path("log").open("w") as log:
        learner = subprocess.Popen([*command, "--steps", "1e9"], stderr=log)
    wait_until(Path("run/episodes.csv").exists, learner)
    wait_until(lambda: find_active_actors() == {0, 1}, learner)

    node.simulate_crash()
    assert len(find_active_actors(seconds=10)) >= 1
    wait_until(lambda: "is being replaced" in Path("log").read_text(), learner)
    assert len(find_active_actors()) == 1

    node.join_cluster()
    wait_until(lambda: find_active_actors() == {0, 1}, learner)
    learner.terminate()
    assert learner.wait() == 128 + signal.SIGTERM
    run_command(*command, "--steps", str(read_json("run/summary.json")["steps"] + 1000))
    assert {episode["length"] for episode in read_episodes()} == {5}


def main():
    # Refuse to run outside an empty network namespace.
    assert [name for _, name in socket.if_nameindex() if name.startswith("e")] == []
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch_directory:
        os.environ |= {"HOME": scratch_directory, "RAY_TMPDIR": scratch_directory}
        os.environ |= {"RAY_AUTH_TOKEN": secrets.token_hex(32), "RAY_worker_niceness": "0"}
        node = WorkerNode()
        check_unreachable_addresses()
        check_node_loss(node)


if __name__ == "__main__":
    main()
