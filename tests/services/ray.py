"""Ray, kept on loopback."""

import contextlib
import os
import sys
from pathlib import Path

import psutil

from tests.services.servers import Server, free_port


def ray_environment(folder):
    """Return the variables that any process needs before it imports Ray, with `folder` as its home.

    A Ray head asks the clouds' metadata addresses where it runs, even with usage statistics off,
    unless it finds this file. Keep the folder's path short: Ray puts sockets in it.
    """
    (Path(folder) / "ray_bootstrap_config.yaml").write_text("provider:\n  type: local\n")
    return {
        "HOME": str(folder),
        "HF_HOME": os.environ.get("HF_HOME", str(Path.home() / ".cache" / "huggingface")),
        "RAY_TMPDIR": str(folder),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    }


class RayCluster(Server):
    """A head node. A process that joins it needs `environment()` too."""

    def __init__(self, cpus=2, **variables):
        super().__init__()
        self._cpus, self.client_port = cpus, free_port()
        self._variables = {**ray_environment(self.folder), "RAY_AUTH_MODE": "disabled", **variables}

    @property
    def address(self):
        return f"127.0.0.1:{self.port}"

    @property
    def url(self):
        return f"ray://{self.address}"

    def command(self):
        head = ["start", "--head", "--block", "--include-dashboard=false", "--disable-usage-stats"]
        where = [
            "--node-ip-address=127.0.0.1",
            f"--port={self.port}",
            f"--ray-client-server-port={self.client_port}",
            "--min-worker-port=0",
            "--max-worker-port=0",
        ]
        size = [f"--num-cpus={self._cpus}", "--object-store-memory=300000000"]
        return [Path(sys.executable).with_name("ray"), *head, *where, *size]

    def environment(self):
        return {
            **self._variables,
            "PYTHONUNBUFFERED": "1",
            "RAY_worker_niceness": "0",  # At their usual low priority, workers starve while other tests run.
            "GRPC_ENABLE_FORK_SUPPORT": "0",  # gRPC's fork handlers can abort a new Ray Client session.
        }

    def is_ready(self):
        return "Ray runtime started" in self.log()


# `ray start` adds no node to a cluster that is kept on loopback. This is Ray's own way to test with several.
_TWO_NODES = """
import pathlib, sys
from ray.cluster_utils import Cluster

each = {"num_cpus": int(sys.argv[2]), "node_ip_address": "127.0.0.1"}
cluster = Cluster(enable_token_auth=False)
cluster.add_node(gcs_server_port=int(sys.argv[1]), include_dashboard=False, **each)
while True:
    raylet = cluster.add_node(**each).all_processes["raylet"][0].process
    pathlib.Path("raylet").write_text(str(raylet.pid))
    print("Ray runtime started", flush=True)
    raylet.wait()
"""


class TwoRayNodes(RayCluster):
    """A head and another node, each with `cpus`. When the other is killed, a new one joins."""

    def command(self):
        return [sys.executable, "-c", _TWO_NODES, self.port, self._cpus]

    def kill_node_of(self, pid):
        """Kill the node that runs this process unless it is the head, and return whether it did."""
        try:
            raylet = psutil.Process(int((self.folder / "raylet").read_text()))
            family = raylet.children(recursive=True)
        except (psutil.NoSuchProcess, ValueError):  # The next node has yet to join.
            return False
        if pid not in [each.pid for each in family]:
            return False
        for process in [raylet, *family]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        return True
