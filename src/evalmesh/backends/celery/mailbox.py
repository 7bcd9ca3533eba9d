"""The way back from workers: notes about tasks for one caller, and a beat from each worker for all.

Celery's result backends are asked task by task, and say nothing of a task that is lost.
"""

import contextlib
from abc import ABC, abstractmethod
from typing import Any
from urllib.parse import urlsplit
from zlib import crc32

import msgspec
import redis
from kombu.connection import Connection
from redis.backoff import NoBackoff
from redis.retry import Retry

from evalmesh.backends.celery.app import TIMEOUT_SECONDS
from evalmesh.backends.celery.config import is_redis

BEAT_SECONDS = 0.5
SILENT_SECONDS = 10
"""A worker that has not beaten for this long is gone."""
KEEP_SECONDS = 3600
"""How long replies wait for a caller that has stopped reading."""


class Note(msgspec.Struct, array_like=True):
    """A task has started in this process or, with a reply, finished."""

    task: str
    worker: str
    pid: int
    reply: bytes | None = None


class Beat(msgspec.Struct):
    worker: str
    count: int
    pids: list[int]
    held: list[str]
    """Tasks that it has taken from the queue and not finished."""
    has_room: bool


_encode = msgspec.msgpack.Encoder().encode
_decode_note = msgspec.msgpack.Decoder(Note).decode
_decode_beat = msgspec.msgpack.Decoder(Beat).decode


class Mailbox(ABC):
    """One connection, for one thread at a time. Any error means that it is broken, and is not retried."""

    returns_tasks: bool
    """The broker gives a dead worker's waiting tasks to another at once."""

    @abstractmethod
    def post(self, address: str, note: Note) -> bool:
        """Return whether the task is still wanted."""

    @abstractmethod
    def receive(self, address: str, seconds: float) -> list[Note]: ...

    @abstractmethod
    def announce(self, beat: Beat) -> None: ...

    @abstractmethod
    def beats(self) -> list[Beat]: ...

    @abstractmethod
    def close(self) -> None: ...

    def tidy(self, tasks: list[str], workers: list[str]) -> None:  # noqa: B027
        """These tasks need not start, and these workers are gone."""


def open_mailbox(url: str, tls: dict[str, Any] | None, queue: str) -> Mailbox:
    return (_OnRedis if is_redis(url) else _OnRabbitMQ)(url, tls, f"evalmesh.workers.{queue}")


def tag_of(url: str | None) -> int:
    """Lets a worker see whether it has the caller's result backend, without a URL in the task."""
    parts = urlsplit(url or "")
    return crc32(f"{parts.hostname}:{parts.port}{parts.path}".encode())


class _OnRedis(Mailbox):
    returns_tasks = False

    def __init__(self, url: str, tls: dict[str, Any] | None, board: str) -> None:
        self._board = board
        if tls:
            url = url.replace("redis:", "rediss:", 1)
        # Celery spells this option's value in a way that redis-py does not read.
        url = url.replace("=CERT_REQUIRED", "=required").replace("=CERT_NONE", "=none")
        self._redis: Any = redis.Redis.from_url(
            url,
            single_connection_client=True,  # A pool would reconnect unseen after a restart that lost all.
            retry=Retry(NoBackoff(), 0),
            socket_timeout=TIMEOUT_SECONDS,
            socket_connect_timeout=TIMEOUT_SECONDS,
            **(tls or {}),
        )

    def post(self, address: str, note: Note) -> bool:
        return not self._all(
            ("RPUSH", address, _encode(note)),
            ("EXPIRE", address, KEEP_SECONDS),
            ("EXISTS", _withdrawn(note.task)),
        )

    def receive(self, address: str, seconds: float) -> list[Note]:
        found = self._redis.blpop([address], seconds)
        return [_decode_note(found[1])] if found else []

    def announce(self, beat: Beat) -> None:
        self._all(("HSET", self._board, beat.worker, _encode(beat)), ("EXPIRE", self._board, SILENT_SECONDS))

    def beats(self) -> list[Beat]:
        return list(map(_decode_beat, self._redis.hvals(self._board)))

    def tidy(self, tasks: list[str], workers: list[str]) -> None:
        for task in tasks:  # For longer than the hour after which Celery restores a dead worker's tasks.
            self._redis.set(_withdrawn(task), 1, ex=24 * 3600)
        if workers:
            self._redis.hdel(self._board, *workers)

    def close(self) -> None:
        self._redis.close()

    def _all(self, *commands: tuple[Any, ...]) -> Any:
        """Run the commands in one round trip, and return the answer to the last."""
        connection = self._redis.connection
        connection.send_packed_command(connection.pack_commands(commands))
        return [connection.read_response() for _ in commands][-1]


class _OnRabbitMQ(Mailbox):
    """A caller's queues are exclusive, so they and their contents go when it does."""

    returns_tasks = True

    def __init__(self, url: str, tls: dict[str, Any] | None, board: str) -> None:
        options = {"confirm_publish": True, "read_timeout": TIMEOUT_SECONDS, "write_timeout": TIMEOUT_SECONDS}
        connection: Any = Connection(  # type: ignore[no-untyped-call]
            url, ssl=tls or False, connect_timeout=TIMEOUT_SECONDS, transport_options=options
        )
        connection.ensure_connection(max_retries=0, reraise_as_library_errors=False)
        self._connection, self._channel = connection, connection.channel()
        self._board = board
        self._declare_board()
        self._inboxes: dict[str, list[bytes]] = {}

    def post(self, address: str, note: Note) -> bool:
        self._publish(note, "", address)
        return True

    def receive(self, address: str, seconds: float) -> list[Note]:
        if not self._inbox(address):
            with contextlib.suppress(TimeoutError):
                self._connection.drain_events(timeout=seconds)
        return list(map(_decode_note, self._empty(address)))

    def announce(self, beat: Beat) -> None:
        self._publish(beat, self._board, "")

    def beats(self) -> list[Beat]:
        self._declare_board()  # A round trip, which shows that the broker is still there.
        return list(map(_decode_beat, self._empty("")))

    def close(self) -> None:
        self._connection.collect()

    def _declare_board(self) -> None:
        self._channel.exchange_declare(self._board, "fanout", auto_delete=False)

    def _publish(self, content: Note | Beat, exchange: str, key: str) -> None:
        message = self._channel.prepare_message(_encode(content))
        self._channel.basic_publish(message, exchange, key, confirm_timeout=TIMEOUT_SECONDS)

    def _inbox(self, address: str) -> list[bytes]:
        """The inbox with no address gets the beats."""
        if address not in self._inboxes:
            inbox = self._inboxes[address] = []
            queue = self._channel.queue_declare(address, exclusive=True).queue
            if not address:
                self._channel.queue_bind(queue, self._board)
            self._channel.basic_consume(queue, no_ack=True, callback=lambda got: inbox.append(got.body))
        return self._inboxes[address]

    def _empty(self, address: str) -> list[bytes]:
        inbox = self._inbox(address)
        bodies, inbox[:] = inbox[:], []
        return bodies


def _withdrawn(task: str) -> str:
    return f"evalmesh.withdrawn.{task}"
