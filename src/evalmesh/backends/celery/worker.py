"""What evalmesh adds to a Celery worker: one task, and a beat from its main process."""

import contextlib
import itertools
import logging
import os
import threading
import time
import uuid
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue
from typing import Any

from celery import Celery, signals
from celery.bootsteps import RUN
from celery.worker import state

from evalmesh.backends.celery.app import TASK, make_app
from evalmesh.backends.celery.config import CeleryConfig, is_redis, is_supported
from evalmesh.backends.celery.mailbox import BEAT_SECONDS, Beat, Mailbox, Note, open_mailbox, tag_of
from evalmesh.backends.remote.child import ignore_stop_signals
from evalmesh.backends.worker.registry import Registry
from evalmesh.backends.worker.scorer import Scorer
from evalmesh.runtime.forks import start_now_and_after_fork

_POST_SECONDS = 60.0
"""A broker that is away for longer has broken the caller's connection too, and it will send again."""

logger = logging.getLogger("evalmesh")

Server = tuple[str, dict[str, Any] | None]
"""A URL and its TLS options."""


def serve(config: CeleryConfig, registry: Registry, processes: int) -> int:
    """Work until SIGTERM or Ctrl-C, finish the tasks in hand, and return an exit status."""
    app = make_app(config)
    results = (config.results_url, config.tls_for(config.results_url)) if config.results_url else None
    Service(app, registry, config.queue, results)
    signals.worker_process_init.connect(lambda **_: ignore_stop_signals(), weak=False)
    quiet = {"without_gossip": True, "without_mingle": True, "without_heartbeat": True, "quiet": True}
    worker = app.Worker(concurrency=processes, loglevel="WARNING", redirect_stdouts=False, **quiet)
    worker.start()
    return int(worker.exitcode or 0)


class Service:
    def __init__(self, app: Celery, registry: Registry, queue: str, results: Server | None = None) -> None:
        self._app, self._registry, self._queue, self._given_results = app, registry, queue, results
        self._name, self._main_pid = "", os.getpid()
        self._inherited: list[object] = []
        start_now_and_after_fork(self)

        # The caller resends what is lost. If Celery did too, a record that kills workers would never leave.
        @app.task(name=TASK, bind=True, shared=False, ignore_result=True, acks_late=False)  # type: ignore[untyped-decorator]
        def score(task: Any, address: str, tag: int, shares_process: bool, body: str) -> None:
            self._score(task.request.id, address, tag, shares_process, body)

        signals.celeryd_init.connect(self._add_queue, weak=False)
        signals.celeryd_after_setup.connect(self._prepare, weak=False)
        signals.worker_ready.connect(self._start_beating, weak=False)
        signals.worker_process_shutdown.connect(self._finish, weak=False)
        signals.worker_shutdown.connect(self._finish, weak=False)

    def start_afresh(self) -> None:
        self._mailboxes: dict[str, Mailbox] = {}
        self._inherited.append(self._mailboxes)  # So that a child never closes its parent's.
        self._lock = threading.Lock()
        self._scorer = Scorer(self._registry, replaceable=os.getpid() != self._main_pid)

    def _prepare(self, instance: Any, **_: object) -> None:
        if instance.app is not self._app:
            return
        conf = self._app.conf
        self._name, self._main_pid = uuid.uuid4().hex, os.getpid()
        self.start_afresh()
        self._broker: Server = (conf.broker_read_url, conf.broker_use_ssl or None)
        if not isinstance(self._broker[0], str) or not is_supported(self._broker[0]):
            raise SystemExit("evalmesh needs the Celery app's broker to be one Redis or RabbitMQ URL.")
        self._results = self._given_results
        if self._results is None and is_redis(conf.result_backend or ""):
            self._results = (conf.result_backend, conf.get("redis_backend_use_ssl"))
        self._results_tag = self._results and tag_of(self._results[0])

    def _add_queue(self, instance: Any, **_: object) -> None:
        """This comes before Celery applies -Q, so a worker that is given other queues keeps to those."""
        if instance.app is self._app:
            queues = self._app.amqp.queues
            queues.select_add(queues.get(self._queue) or queues.new_missing(self._queue))

    def _score(self, task: str, address: str, tag: int, shares_process: bool, body: str) -> None:
        server = self._results if self._results and tag == self._results_tag else self._broker

        def post(reply: bytes | None) -> bool:
            note = Note(task, self._name, os.getpid(), reply)
            return self._insist(server, lambda mailbox: mailbox.post(address, note))

        if not post(None):
            return
        if shares_process:  # The task ends now, so that Celery hands this process the next.
            self._scorer.start(body, post, reply_blocks=True)
        else:
            replies: SimpleQueue[bytes] = SimpleQueue()
            self._scorer.start(body, replies.put)
            post(replies.get())

    def _insist(self, server: Server, use: Callable[[Mailbox], bool]) -> bool:
        end = time.monotonic() + _POST_SECONDS
        for attempt in itertools.count():
            try:
                return bool(self._use(server, use))
            except Exception as error:
                if time.monotonic() > end:
                    logger.error("The caller could not be told about a task: %s", error)
                    break
                time.sleep(min(attempt / 10, 1.0))
        return False

    def _use(self, server: Server, use: Callable[[Mailbox], Any]) -> Any:
        url, tls = server
        with self._lock:
            mailbox = self._mailboxes.pop(url, None) or open_mailbox(url, tls, self._queue)
            try:
                result = use(mailbox)
            except Exception:
                mailbox.close()
                raise
            self._mailboxes[url] = mailbox
            return result

    def _start_beating(self, sender: Any, **_: object) -> None:
        if sender.app is self._app and self._queue in self._app.amqp.queues.consume_from:
            threading.Thread(target=self._beat, args=(sender,), name="evalmesh-beat", daemon=True).start()

    def _beat(self, consumer: Any) -> None:
        """From the main process, which no evaluation can keep busy, and through a graceful stop."""
        for count in itertools.count():
            with contextlib.suppress(Exception):  # Celery itself logs that the broker is away.
                pool = consumer.pool
                pids = pool.info.get("processes") or [os.getpid()]
                held = list(state.requests)
                has_room = consumer.blueprint.state == RUN and len(held) < pool.num_processes
                beat = Beat(self._name, count, pids, held, has_room)
                self._use(self._broker, partial(_announce, beat))
            time.sleep(BEAT_SECONDS)

    def _finish(self, **_: object) -> None:
        self._scorer.finish()


def _announce(beat: Beat, mailbox: Mailbox) -> None:
    mailbox.announce(beat)
