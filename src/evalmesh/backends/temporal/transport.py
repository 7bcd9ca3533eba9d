"""Starts an activity for each parcel, and waits for it through whatever happens to the server."""

import asyncio
import contextlib
import logging
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from datetime import timedelta
from hashlib import sha256
from typing import Any

from temporalio.api.workflowservice.v1 import DeleteActivityExecutionRequest
from temporalio.client import ActivityFailureError, ActivityHandle, Client
from temporalio.common import ActivityIDConflictPolicy, ActivityIDReusePolicy, RetryPolicy
from temporalio.exceptions import ActivityAlreadyStartedError, ApplicationError, TimeoutError
from temporalio.service import RPCError, RPCStatusCode

from evalmesh.backends.remote.transport import Events, Exchange, Parcel, Transport
from evalmesh.backends.remote.wire import encode_failure
from evalmesh.backends.temporal import client as connection
from evalmesh.backends.temporal.config import TemporalConfig
from evalmesh.backends.temporal.presence import Census
from evalmesh.core.errors import ErrorInfo

MAX_RECALLED = 1000

_LOOK_SECONDS = 0.4
_RETRY = RetryPolicy(initial_interval=timedelta(seconds=0.5), maximum_attempts=3)
_REFUSALS = (
    RPCStatusCode.INVALID_ARGUMENT,
    RPCStatusCode.PERMISSION_DENIED,
    RPCStatusCode.UNAUTHENTICATED,
    RPCStatusCode.UNIMPLEMENTED,
)

logger = logging.getLogger("evalmesh")


class TemporalTransport(Transport):
    """It has a loop of its own, which no evaluation can block."""

    def __init__(self, config: TemporalConfig, events: Events) -> None:
        self._config, self._events = config, events
        self._client: Client
        self._waiting: dict[str, tuple[Parcel, Future[None]]] = {}
        self._claimed: set[str] = set()
        """Activities that this caller is waiting for or has just read, which a resume must not take."""
        self._chores: set[asyncio.Task[None]] = set()
        self._closing = asyncio.Event()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._run, name="evalmesh-temporal", daemon=True)
        self._thread.start()

    def send(self, parcel: Parcel) -> None:
        future = asyncio.run_coroutine_threadsafe(self._deliver(parcel), self._loop)
        self._waiting[parcel.id] = (parcel, future)
        future.add_done_callback(lambda _: self._waiting.pop(parcel.id, None))

    def withdraw(self, parcel_id: str) -> None:
        if found := self._waiting.get(parcel_id):
            parcel, future = found
            future.cancel()
            if parcel.scope is None:  # An experiment's work goes on, for a resume to collect.
                self._loop.call_soon_threadsafe(self._do_aside, self._terminate(_id_of(parcel)))

    def recall(self, scope: str) -> Future[list[Exchange]]:
        return asyncio.run_coroutine_threadsafe(self._recall(scope), self._loop)

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._closing.set)
        if self._thread is not threading.current_thread():
            self._thread.join(5.0)

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._serve())

    async def _serve(self) -> None:
        watching = asyncio.create_task(self._watch())
        await self._closing.wait()
        watching.cancel()
        if self._chores:
            await asyncio.wait(self._chores, timeout=2.0)

    async def _watch(self) -> None:
        runtime, census = connection.make_runtime(), Census(self._config.task_queue)
        while True:
            try:
                if not hasattr(self, "_client"):
                    self._client = await connection.connect(self._config, runtime)
                self._events.reached(await census.processes(self._client))
            except Exception as error:
                self._events.unreachable(str(error))
            await asyncio.sleep(_LOOK_SECONDS)

    async def _deliver(self, parcel: Parcel) -> None:
        name = _id_of(parcel)
        if parcel.scope is not None:
            self._claimed.add(name)
        try:
            self._events.answered(parcel.id, await self._execute(name, parcel))
        except asyncio.CancelledError:
            self._claimed.discard(name)
            raise
        except ActivityFailureError as error:
            self._events.lost(parcel.id, crashed=isinstance(error.cause, ApplicationError | TimeoutError))
        except Exception as error:
            message = f"{self._config.location} refused the job: {error}"
            refusal = ErrorInfo("backend_unavailable", message, fatal=True)
            self._events.answered(parcel.id, encode_failure(refusal))
        if parcel.scope is not None:
            self._do_aside(self._delete(name))

    async def _execute(self, name: str, parcel: Parcel) -> bytes:
        """The id stays the same on each try, so a server that has the activity does not run it again."""
        while True:
            try:
                handle = await self._start(name, parcel)
                return await handle.result()
            except RPCError as error:
                if error.status in _REFUSALS:
                    raise
                await asyncio.sleep(_LOOK_SECONDS)

    async def _start(self, name: str, parcel: Parcel) -> ActivityHandle[bytes]:
        try:
            return await self._client.start_activity(
                connection.ACTIVITY,
                parcel.body,
                id=name,
                task_queue=self._config.task_queue,
                summary=", ".join(evaluation.name for evaluation in parcel.evaluations)[:100],
                # Workers time each evaluation. These only clear away what everyone has forgotten.
                schedule_to_close_timeout=timedelta(days=7),
                heartbeat_timeout=timedelta(seconds=connection.HEARTBEAT_TIMEOUT_SECONDS),
                retry_policy=_RETRY,
                id_conflict_policy=ActivityIDConflictPolicy.USE_EXISTING,
                id_reuse_policy=ActivityIDReusePolicy.REJECT_DUPLICATE,
            )
        except ActivityAlreadyStartedError:
            return self._client.get_activity_handle(name)

    async def _recall(self, scope: str) -> list[Exchange]:
        query = f'ActivityId STARTS_WITH "{_prefix(scope)}"'
        try:
            names = {
                each.activity_id async for each in self._client.list_activities(query, limit=MAX_RECALLED)
            }
        except RPCError as error:
            logger.warning("Earlier results could not be listed, so their work is done again: %s", error)
            return []
        names -= self._claimed
        self._claimed |= names
        return list(filter(None, await asyncio.gather(*map(self._collect, names))))

    async def _collect(self, name: str) -> Exchange | None:
        handle = self._client.get_activity_handle(name)
        try:
            inputs = await (await handle.describe(include_input=True)).input()
            return (inputs[0], await handle.result()) if inputs else None
        except (RPCError, ActivityFailureError):
            return None
        finally:
            self._do_aside(self._delete(name))

    async def _delete(self, name: str) -> None:
        """A result that was read must not be found again, and given to a second record like the first."""
        request = DeleteActivityExecutionRequest(namespace=self._config.namespace, activity_id=name)
        await self._client.workflow_service.delete_activity_execution(request, retry=True)
        self._loop.call_later(300, self._claimed.discard, name)  # The server deletes at its leisure.

    async def _terminate(self, name: str) -> None:
        await self._client.get_activity_handle(name).terminate(reason="The caller stopped waiting.")

    def _do_aside(self, chore: Coroutine[Any, Any, None]) -> None:
        async def attempt() -> None:
            with contextlib.suppress(RPCError):  # The namespace's retention removes it in the end.
                await chore

        task = self._loop.create_task(attempt())
        self._chores.add(task)
        task.add_done_callback(self._chores.discard)


def _prefix(scope: str) -> str:
    return f"evalmesh/{sha256(scope.encode()).hexdigest()[:24]}/"  # A digest needs no quoting in a query.


def _id_of(parcel: Parcel) -> str:
    return ("evalmesh/" if parcel.scope is None else _prefix(parcel.scope)) + parcel.id
