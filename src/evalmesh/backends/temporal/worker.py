"""A Temporal worker. It only talks to the server, so no evaluation can stop its heartbeats or kill it."""

import asyncio
import logging
import signal
from collections.abc import Callable, Iterable
from datetime import timedelta

from temporalio import activity
from temporalio.client import Client
from temporalio.exceptions import ApplicationError
from temporalio.worker import Worker

from evalmesh.backends.temporal import client as connection
from evalmesh.backends.temporal.config import TemporalConfig
from evalmesh.backends.temporal.presence import announce
from evalmesh.backends.worker.crew import Crew

ACTIVITIES_A_PROCESS = 256

_HEARTBEAT_SECONDS = 1.0

logger = logging.getLogger("evalmesh")


def serve(config: TemporalConfig, load: Callable[[], Iterable[object]], processes: int) -> int:
    """Work until SIGTERM or Ctrl-C, finish the activities in hand, and return an exit status."""
    with Crew(load, processes) as crew:
        asyncio.run(_serve(config, crew, processes))
    return 0


async def _serve(config: TemporalConfig, crew: Crew, processes: int) -> None:
    @activity.defn(name=connection.ACTIVITY)
    async def score(body: bytes) -> bytes:
        reply = asyncio.wrap_future(crew.start(body))
        while not (await asyncio.wait([reply], timeout=_HEARTBEAT_SECONDS))[0]:
            activity.heartbeat()
        if (answer := reply.result()) is None:  # The caller looks for the record that did it.
            raise ApplicationError("The process died.", type=connection.CRASHED, non_retryable=True)
        return answer

    client = await _connect(config)
    await asyncio.to_thread(crew.wait_until_ready)
    worker = Worker(
        client,
        task_queue=config.task_queue,
        activities=[score],
        max_concurrent_activities=ACTIVITIES_A_PROCESS * processes,
        max_heartbeat_throttle_interval=timedelta(seconds=2 * _HEARTBEAT_SECONDS),
        graceful_shutdown_timeout=timedelta(days=1),
    )
    loop, stopping = asyncio.get_running_loop(), asyncio.Event()

    def stop(*_: object) -> None:
        loop.call_soon_threadsafe(stopping.set)
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # A second Ctrl-C does not wait.

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)
    presence = asyncio.create_task(announce(client, config.task_queue, processes))
    async with worker:
        await stopping.wait()
    presence.cancel()


async def _connect(config: TemporalConfig) -> Client:
    """Wait for a server that is not up yet, as one started beside this worker may not be."""
    runtime, last = connection.make_runtime(), None
    while True:
        try:
            return await connection.connect(config, runtime)
        except RuntimeError as error:
            if str(error) != last:
                logger.warning("Waiting for %s: %s", config.location, error)
            last = str(error)
            await asyncio.sleep(1)
