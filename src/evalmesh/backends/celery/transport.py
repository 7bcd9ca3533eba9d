"""Publishes parcels as Celery tasks, and listens for what workers say about them."""

import contextlib
import threading
import uuid
from collections.abc import Callable
from time import monotonic

from evalmesh.backends.celery.app import TASK, TIMEOUT_SECONDS, make_app
from evalmesh.backends.celery.config import CeleryConfig
from evalmesh.backends.celery.mailbox import Mailbox, Note, open_mailbox, tag_of
from evalmesh.backends.celery.roster import Roster, Task
from evalmesh.backends.remote.transport import Events, Parcel, Transport

_LOOK_SECONDS = 0.2


class CeleryTransport(Transport):
    def __init__(self, config: CeleryConfig, events: Events) -> None:
        self._config, self._events = config, events
        self._app = make_app(config)
        self._tasks: dict[str, Task] = {}
        self._withdrawn: list[str] = []
        self._tag = tag_of(config.results_url)
        self._address = self._producer_address = ""
        self._producer = self._app.amqp.Producer(None, auto_declare=False)
        self._closed = threading.Event()
        self._listener = _start(self._listen_for_ever)

    def send(self, parcel: Parcel) -> None:
        address = self._address
        if address != self._producer_address:  # What broke the listener's connection broke this one too.
            self._connect_producer()
        self._tasks[parcel.id] = Task(monotonic())
        arguments = (address, self._tag, parcel.shares_process, parcel.body.decode())
        message = self._app.amqp.as_task_v2(parcel.id, TASK, arguments, argsrepr="(...)", kwargsrepr="{}")
        try:
            self._producer_address = ""
            self._app.amqp.send_task_message(
                self._producer, TASK, message, queue=self._config.queue, retry=False
            )
            self._producer_address = address
        except Exception:
            self.withdraw(parcel.id)
            raise

    def withdraw(self, parcel_id: str) -> None:
        if self._tasks.pop(parcel_id, None):
            self._withdrawn.append(parcel_id)

    def close(self) -> None:
        self._closed.set()
        if self._listener is not threading.current_thread():
            self._listener.join(1.0)
        self._disconnect_producer()

    def _connect_producer(self) -> None:
        self._disconnect_producer()
        timeouts = ("socket_timeout", "socket_connect_timeout", "read_timeout", "write_timeout")
        options = {"max_retries": 0, **dict.fromkeys(timeouts, TIMEOUT_SECONDS)}
        connection = self._app.connection_for_write(transport_options=options)
        self._producer = self._app.amqp.Producer(connection, auto_declare=False)

    def _disconnect_producer(self) -> None:
        if connection := self._producer.__connection__:
            with contextlib.suppress(Exception):
                connection.collect()

    def _listen_for_ever(self) -> None:
        while not self._closed.is_set():
            try:
                with contextlib.ExitStack() as connections:
                    self._listen(connections)
            except Exception as error:
                self._events.unreachable(str(error) or type(error).__name__)
                self._lose(list(self._tasks), crashed=False)
                self._closed.wait(_LOOK_SECONDS)

    def _listen(self, connections: contextlib.ExitStack) -> None:
        address, config = f"evalmesh.replies.{uuid.uuid4().hex}", self._config
        broken: list[Exception] = []

        def connect(url: str) -> Mailbox:
            mailbox = open_mailbox(url, config.tls_for(url), config.queue)
            connections.callback(mailbox.close)
            self._read(mailbox.receive(address, 0.001))
            return mailbox

        def read_results(mailbox: Mailbox) -> None:
            try:
                while self._address == address:
                    self._read(mailbox.receive(address, _LOOK_SECONDS))
            except Exception as error:
                broken.append(error)

        broker = connect(config.broker_url)
        results = connect(config.results_url) if config.results_url else None
        self._address = address
        connections.callback(setattr, self, "_address", "")
        if results:
            _start(lambda: read_results(results))
        roster, next_look = Roster(broker.returns_tasks), 0.0
        while not self._closed.is_set():
            if broken:
                raise broken[0]
            if (now := monotonic()) >= next_look:
                self._look(broker, roster, now)
                next_look = now + _LOOK_SECONDS
            self._read(broker.receive(address, _LOOK_SECONDS))
        broker.tidy(self._withdrawn, [])

    def _read(self, notes: list[Note]) -> None:
        for note in notes:
            if note.reply is not None:
                self._tasks.pop(note.task, None)
                self._events.answered(note.task, note.reply)
            elif task := self._tasks.get(note.task):
                task.since, task.started = monotonic(), note

    def _look(self, broker: Mailbox, roster: Roster, now: float) -> None:
        gone = roster.update(broker.beats(), now)
        tasks = self._tasks.copy().items()
        self._lose([name for name, task in tasks if roster.has_crashed(task, now)], crashed=True)
        self._lose([name for name, task in tasks if roster.has_vanished(name, task)], crashed=False)
        withdrawn = self._withdrawn[:]
        broker.tidy(withdrawn, gone)
        del self._withdrawn[: len(withdrawn)]
        self._events.reached(roster.processes)

    def _lose(self, names: list[str], crashed: bool) -> None:
        for name in names:
            self.withdraw(name)
            self._events.lost(name, crashed)


def _start(function: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=function, name="evalmesh-celery", daemon=True)
    thread.start()
    return thread
