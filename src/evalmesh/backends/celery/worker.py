"""What evalmesh adds to a Celery worker: one task, and a heartbeat from its main process."""

import itertools
import os
import threading
import time
import uuid
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn, TypeVar

from celery import Celery, signals
from kombu.serialization import prepare_accept_content

from evalmesh.backends.celery.app import TASK, backlog, connect, make_app
from evalmesh.backends.celery.channel import Heartbeat, ReplyChannel, TaskUpdate, open_channel
from evalmesh.backends.celery.config import CeleryConfig, Server, is_redis, is_supported
from evalmesh.backends.celery.forkserver import ForkServer
from evalmesh.backends.celery.heartbeat import beat_for_ever
from evalmesh.backends.remote.child import Child, Pipe, ignore_stop_signals
from evalmesh.backends.remote.routing import queue_for
from evalmesh.backends.worker.health import OnReady
from evalmesh.backends.worker.process import serve_parent
from evalmesh.backends.worker.registry import Registry
from evalmesh.backends.worker.scorer import Scorer
from evalmesh.backends.worker.watchdog import BUSY_SHARE
from evalmesh.core.saving import Saver
from evalmesh.runtime.forks import PerProcess
from evalmesh.runtime.logs import logger
from evalmesh.runtime.threads import Threads

T = TypeVar("T")

_POST_SECONDS = 60.0
"""A broker that is away for longer has broken the caller's connection too, and it will send again."""
_HOLD_SECONDS = 1.0
_UNUSED_QUEUE_SECONDS = 3600


def serve(
    config: CeleryConfig, registry: Registry, processes: int, saver: Saver | None, on_ready: OnReady
) -> int:
    """Work until SIGTERM or Ctrl-C, finish the tasks in hand, and return an exit status."""
    app = make_app(config)
    Service(app, registry, config.queue, config.results, saver)
    queues = [queue_for(config.queue, each) for each in ("", registry.version)]
    signals.worker_ready.connect(lambda **_: on_ready(partial(backlog, app, queues)), weak=False)
    signals.worker_process_init.connect(lambda **_: ignore_stop_signals(), weak=False)
    quiet = {"without_gossip": True, "without_mingle": True, "without_heartbeat": True, "quiet": True}
    worker = app.Worker(concurrency=processes, loglevel="WARNING", redirect_stdouts=False, **quiet)
    worker.start()
    return int(worker.exitcode or 0)


class Service:
    def __init__(
        self,
        app: Celery,
        registry: Registry,
        queue: str,
        results: Server | None = None,
        saver: Saver | None = None,
    ) -> None:
        self._app, self._registry, self._queue, self._results = app, registry, queue, results
        self._name, self._main_pid = "", os.getpid()
        self._connections = PerProcess(partial(_Connections, queue))
        self._scorer = PerProcess(self._make_scorer)
        self._outbox, self._saver = Threads(limit=1), saver
        self._unanswered: dict[str, tuple[object, ...]] = {}
        """The arguments of the tasks whose last reply has not gone."""

        # The caller resends what is lost. If Celery did too, a record that kills workers would never leave.
        @app.task(name=TASK, bind=True, shared=False, ignore_result=True, acks_late=False)  # type: ignore[untyped-decorator]
        def score(task: Any, address: str, tag: int, shares_process: bool, body: str) -> None:
            self._score(task.request.id, address, tag, shares_process, body)

        signals.celeryd_init.connect(self._add_queue, weak=False)
        signals.celeryd_after_setup.connect(self._prepare, weak=False)
        signals.worker_ready.connect(self._start_heartbeat, weak=False)
        signals.worker_process_shutdown.connect(self._finish, weak=False)
        signals.worker_shutdown.connect(self._finish, weak=False)

    # In the main process.

    @property
    def _accepts_json(self) -> bool:
        accepted = prepare_accept_content(self._app.conf.accept_content)  # type: ignore[no-untyped-call]
        return accepted is None or "application/json" in accepted

    def _add_queue(self, instance: Any, **_: object) -> None:
        """This comes before Celery applies -Q, so a worker that is given other queues keeps to those."""
        if instance.app is self._app and self._accepts_json:  # Celery discards the tasks that it refuses.
            queues = self._app.amqp.queues
            queues.select_add(queues.get(self._queue) or queues.new_missing(self._queue))

    def _prepare(self, instance: Any, **_: object) -> None:
        if instance.app is not self._app:
            return
        conf, queues = self._app.conf, self._app.amqp.queues
        self._name, self._main_pid = uuid.uuid4().hex, os.getpid()
        if not isinstance(conf.broker_read_url, str) or not is_supported(conf.broker_read_url):
            raise SystemExit("evalmesh needs the Celery app's broker to be one Redis or RabbitMQ URL.")
        self._broker = Server.parse(conf.broker_read_url, conf.broker_use_ssl or None)
        if self._results is None and is_redis(conf.result_backend or ""):
            self._results = Server.parse(conf.result_backend, conf.get("redis_backend_use_ssl"))
        self._results_tag = self._results and self._results.tag
        if not self._accepts_json:
            logger.error('evalmesh tasks are JSON. Add "json" to the Celery app\'s accept_content.')
        elif self._queue in queues.consume_from:
            of_this_version = queues.new_missing(queue_for(self._queue, self._registry.version))
            of_this_version.expires = _UNUSED_QUEUE_SECONDS
            queues.select_add(of_this_version)
            self._fork_server = ForkServer(self._serve_in_child)

    def _start_heartbeat(self, sender: Any, **_: object) -> None:
        if sender.app is not self._app:
            return
        if self._accepts_json and self._queue not in self._app.amqp.queues.consume_from:
            return
        prefix = self._app.conf.broker_transport_options.get("global_keyprefix", "")
        first = Heartbeat(self._name, 0, [], [], False, self._registry.version, prefix, self._accepts_json)

        def announce(heartbeat: Heartbeat) -> None:
            self._connections.get().use(self._broker, lambda channel: channel.announce(heartbeat))

        threading.Thread(
            target=beat_for_ever, args=(sender, first, announce), name="evalmesh-heartbeat", daemon=True
        ).start()

    # In a pool process.

    def _score(self, task: str, address: str, tag: int, shares_process: bool, body: str) -> None:
        server = self._results if self._results and tag == self._results_tag else self._broker
        finished = threading.Event()

        def post(reply: bytes | None = None, last: bool = False) -> bool:
            wanted = self._post(server, address, TaskUpdate(task, self._name, os.getpid(), reply, last))
            if last:
                self._unanswered.pop(task, None)
                finished.set()
            return wanted

        if post():
            self._unanswered[task], scorer = (address, tag, shares_process, body), self._scorer.get()
            scorer.start(body, lambda reply, last: self._outbox.start(post, reply, last))
            scorer.hand_offs.wait_for_room()
            if not shares_process:
                _wait_while_computing(finished)

    def _post(self, server: Server, address: str, update: TaskUpdate) -> bool:
        end = time.monotonic() + _POST_SECONDS
        for attempt in itertools.count():
            try:
                return self._connections.get().use(server, lambda channel: channel.post(address, update))
            except Exception as error:
                if time.monotonic() > end:
                    logger.error("The caller could not be told about a task: %s", error)
                    break
                time.sleep(min(attempt / 10, 1.0))
        return False

    def _make_scorer(self) -> Scorer:
        return Scorer(
            self._registry, self._start_child, replaceable=os.getpid() != self._main_pid, saver=self._saver
        )

    def _start_child(self) -> Child:
        return self._fork_server.start_child()

    def _serve_in_child(self, pipe: Pipe) -> NoReturn:
        signals.worker_process_init.send(sender=None)  # An app opens its connections and models there.
        serve_parent(pipe, self._registry, self._start_child)

    def _finish(self, **_: object) -> None:
        self._scorer.get().finish()
        posted = threading.Event()
        self._outbox.start(posted.set)
        posted.wait(_POST_SECONDS)
        if unsaved := list(self._unanswered.values()):  # Only the store can be what they wait for.
            logger.warning("The store is away, so %d unsaved tasks go back to the queue.", len(unsaved))
            with connect(self._app) as connection:
                for arguments in unsaved:
                    self._app.send_task(
                        TASK,
                        arguments,
                        queue=self._queue,
                        connection=connection,
                        serializer="json",
                        argsrepr="(...)",
                        ignore_result=True,
                    )


class _Connections:
    """A process's channels, each opened when it is needed and dropped when it breaks."""

    def __init__(self, queue: str) -> None:
        self._queue = queue
        self._channels: dict[str, ReplyChannel] = {}
        self._lock = threading.Lock()

    def use(self, server: Server, use: Callable[[ReplyChannel], T]) -> T:
        with self._lock:
            channel = self._channels.pop(server.url, None) or open_channel(server, self._queue)
            try:
                result = use(channel)
            except Exception:
                channel.close()
                raise
            self._channels[server.url] = channel
            return result


def _wait_while_computing(finished: threading.Event) -> None:
    """Celery gives a process its next task when this one returns, which is right once the job only waits."""
    used = time.process_time()
    while not finished.wait(_HOLD_SECONDS):
        before, used = used, time.process_time()
        if used - before < BUSY_SHARE * _HOLD_SECONDS:
            return
