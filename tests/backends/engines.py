"""Each engine with its server and workers, behind one set of controls."""

import contextlib
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import psutil

from evalmesh.backends import from_url
from tests.services import RabbitMQ, RayCluster, Redis, Server, Temporal, wait_until

ROOT = Path(__file__).resolve().parents[2]
EVALUATIONS = Path(__file__).with_name("evaluations.py")
ENGINES = ("celery_redis", "celery_rabbitmq", "ray", "temporal")


class Process(Server):
    """A command that is ready once it has said `Serving`."""

    def __init__(self, *command, **environment):
        super().__init__()
        self._command, self._environment = command, environment

    def command(self):
        return self._command

    def environment(self):
        return {"PYTHONPATH": str(ROOT), **self._environment}

    def is_ready(self):
        return "Serving" in self.log()

    def is_listening(self):
        return False


class Worker(Process):
    def __init__(self, url, *options, processes=2, **environment):
        options = options or ("--evals", EVALUATIONS)
        super().__init__(
            sys.executable, "-m", "evalmesh", "worker", url, *options, "-c", processes, **environment
        )


class Engine(contextlib.ExitStack):
    """A server, with `workers` workers of `processes` processes each."""

    def __init__(self, name, workers=1, processes=2, options=()):
        super().__init__()
        self.name, self.workers = name, []
        self._size, self._options = (workers, processes), options

    def __enter__(self):
        try:
            self._start(*self._size)
        except BaseException:
            self.close()
            raise
        return self

    def _start(self, workers, processes):
        if self.name == "threads":
            self.url = "threads"
        elif self.name == "ray":
            self.server = self.enter_context(RayCluster(cpus=workers * processes))
            self.enter_context(mock.patch.dict(os.environ, self.server.environment()))
            self.url = self.server.url
        else:
            kind = {"celery_redis": Redis, "celery_rabbitmq": RabbitMQ, "temporal": Temporal}[self.name]
            self.server = self.enter_context(kind())
            self.url = self.server.url if kind is Temporal else f"celery+{self.server.url}"
            for _ in range(workers):
                self.add_worker(processes)

    def add_worker(self, processes):
        self.workers.append(self.enter_context(Worker(self.url, *self._options, processes=processes)))
        return self.workers[-1]

    def backend(self, **settings):
        patience = {} if self.name in ("threads", "ray") else {"no_worker_seconds": 60}
        return from_url(self.url, **patience | settings)

    def kill_a_worker(self, pid):
        """SIGKILL the whole worker that the scoring process `pid` belongs to."""
        for worker in self.workers or [self.server]:
            if worker.process and psutil.Process(pid) in psutil.Process(worker.process.pid).children(True):
                return worker.stop() if self.workers else psutil.Process(pid).kill()
        raise LookupError(f"{pid} is not one of this engine's processes.")


@contextlib.contextmanager
def running(names, **options):
    """Start engines side by side, and yield them by name."""
    with contextlib.ExitStack() as stack:
        with ThreadPoolExecutor(len(names)) as pool:
            engines = list(pool.map(lambda name: stack.enter_context(Engine(name, **options)), names))
        yield dict(zip(names, engines, strict=True))


def wait_for_processes(backend, count):
    wait_until(lambda: backend.health()["engine"]["processes"] >= count, what=f"{count} worker processes")


def run_python(folder, *arguments, **environment):
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=folder,
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
    )


def run_command(folder, *arguments, **environment):
    return run_python(folder, "-m", "evalmesh", *arguments, **environment)
