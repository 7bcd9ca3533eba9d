"""A Temporal worker. It only talks to the server, so no evaluation can stop its heartbeats or kill it."""

import asyncio
import contextlib
import signal
import uuid
from collections.abc import Callable
from datetime import timedelta

from temporalio import activity
from temporalio.client import Client
from temporalio.exceptions import ApplicationError
from temporalio.worker import Worker

from evalmesh.backends.remote.child import Child
from evalmesh.backends.remote.routing import queue_for
from evalmesh.backends.remote.transport import Loss
from evalmesh.backends.remote.wire import KEEPALIVE, SILENT_SECONDS, peek
from evalmesh.backends.temporal import client as connection
from evalmesh.backends.temporal.config import TemporalConfig
from evalmesh.backends.temporal.presence import announce, backlog
from evalmesh.backends.temporal.processes import Supervisor
from evalmesh.backends.worker.health import OnReady
from evalmesh.backends.worker.pool import ProcessPool
from evalmesh.runtime.logs import logger

ACTIVITIES_A_PROCESS = 256

_HEARTBEAT_SECONDS = SILENT_SECONDS * 0.4
"""When there is nothing new to say. Temporal Cloud bills each heartbeat."""


class _Activities:
    """Passes each activity to the pool, and the pool's replies to the activity."""

    def __init__(self) -> None:
        self.pool = ProcessPool(self)
        self._loop = asyncio.get_running_loop()
        self._inboxes: dict[str, asyncio.Queue[tuple[bytes | None, bool, Loss | None]]] = {}

    def replied(self, job_id: str, reply: bytes, last: bool) -> None:
        if (inbox := self._inboxes.get(job_id)) and (last or reply != KEEPALIVE):
            self._loop.call_soon_threadsafe(inbox.put_nowait, (reply, last, None))

    def lost(self, job_id: str, loss: Loss) -> None:
        if inbox := self._inboxes.get(job_id):
            self._loop.call_soon_threadsafe(inbox.put_nowait, (None, True, loss))

    @activity.defn(name=connection.ACTIVITY)
    async def score(self, body: bytes) -> bytes:
        """A lost process is a result and no failure, since the server would only retry it the same way.

        But records that were handed off may have no caller left to send them again.
        """
        job_id, replies = uuid.uuid4().hex, list[bytes]()
        inbox = self._inboxes[job_id] = asyncio.Queue()
        try:
            self.pool.submit(job_id, body)
            while True:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_HEARTBEAT_SECONDS):
                        reply, last, loss = await inbox.get()
                    replies += [reply] if reply else []
                    if loss and peek(body).save_as:
                        raise ApplicationError("The scoring process was lost.")
                    if last:
                        return connection.join_replies(replies, loss)
                activity.heartbeat(connection.join_replies(replies))
        finally:
            del self._inboxes[job_id]


async def serve(
    config: TemporalConfig, spawn: Callable[[], Child], version: str, processes: int, on_ready: OnReady
) -> None:
    """Work until SIGTERM or Ctrl-C, and then finish the activities in hand."""
    activities = _Activities()
    with Supervisor(activities.pool, spawn, processes) as supervisor:
        client = await _connect(config)
        while not supervisor.is_ready:
            await asyncio.sleep(0.05)
        stopping, loop = _set_on_stop_signal(), asyncio.get_running_loop()
        queues = [queue_for(config.task_queue, each) for each in ("", version)]
        presence = asyncio.create_task(announce(client, config.task_queue, processes, version))
        workers = [
            Worker(
                client,
                task_queue=queue,
                activities=[activities.score],
                max_concurrent_activities=ACTIVITIES_A_PROCESS * processes,
                max_heartbeat_throttle_interval=timedelta(seconds=1),
                graceful_shutdown_timeout=timedelta(days=1),
            )
            for queue in queues
        ]
        on_ready(lambda: asyncio.run_coroutine_threadsafe(backlog(client, queues), loop).result())
        await asyncio.gather(*(_run_until(stopping, worker) for worker in workers))
        presence.cancel()


async def _run_until(stopping: asyncio.Event, worker: Worker) -> None:
    async with worker:
        await stopping.wait()


def _set_on_stop_signal() -> asyncio.Event:
    loop, stopping = asyncio.get_running_loop(), asyncio.Event()

    def stop(*_: object) -> None:
        loop.call_soon_threadsafe(stopping.set)
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # A second Ctrl-C does not wait.

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)
    return stopping


async def _connect(config: TemporalConfig) -> Client:
    """Wait for a server that is not up yet, as one started beside this worker may not be."""
    runtime, last = connection.make_runtime(), None
    while True:
        try:
            return await connection.connect(config, runtime)
        except ConnectionError as error:
            if str(error) != last:
                logger.warning("Waiting for %s: %s", config.location, error)
            last = str(error)
            await asyncio.sleep(1)
