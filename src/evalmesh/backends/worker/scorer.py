"""Answers requests in a worker process, on the same thread pool that scores in the caller's."""

import math
import sys
from collections.abc import Callable
from contextvars import Context
from functools import cache, partial
from time import monotonic

import msgspec

from evalmesh.backends.remote import wire
from evalmesh.backends.threads import ThreadPoolBackend, ThreadPoolConfig
from evalmesh.backends.worker.registry import Registry
from evalmesh.backends.worker.watchdog import Watchdog
from evalmesh.core.errors import ErrorInfo
from evalmesh.core.job import Assembly, Bulk, Columns, Job
from evalmesh.core.outcome import erred
from evalmesh.runtime.threads import shared_threads

MAX_THREADS = 1024
MAX_COROUTINES = 16_384
"""Callers set the real bounds. These only protect a process that many callers share."""


class Scorer:
    def __init__(self, registry: Registry, *, replaceable: bool) -> None:
        """`replaceable` says that something starts another process if this one ends."""
        self._registry = registry
        self._watchdog = Watchdog(replaceable)

    def start(
        self, body: bytes | str, reply: Callable[[bytes], object], *, reply_blocks: bool = False
    ) -> None:
        """Return at once, and call `reply` once: if it blocks, on a thread where that holds up nothing."""
        try:
            request = wire.decode_request(body)
            records = request.records.read()
        except (msgspec.DecodeError, LookupError, TypeError) as error:
            reply(wire.encode_failure(wire.unreadable("request", error)))
            return

        def report(columns: Columns) -> None:
            try:
                reply(wire.encode_reply(columns, request.max_reply_bytes))
            finally:
                self._watchdog.leave(request.timeout, columns)

        self._watchdog.enter(request.timeout)
        found = list(map(self._registry.find, request.evaluations))
        now = monotonic()
        job = Job(
            found,  # type: ignore[arg-type]
            records,
            Context(),
            now,
            request.cheap,
            range(len(records)),
            _traced(request),
            now + (math.inf if request.seconds_left is None else request.seconds_left),
            request.width,
        )
        assembly, known = Assembly(job, partial(shared_threads.start, report) if reply_blocks else report), []
        for column, (wanted, each) in enumerate(zip(request.evaluations, found, strict=True)):
            if isinstance(each, ErrorInfo):
                assembly.put(column, None, [erred(wanted.name, each) for _ in records])
            else:
                known.append(column)
        if known:
            part = job.only([job.evaluations[column] for column in known])
            _pool(request.timeout).submit(part, assembly.slot(known))

    def finish(self) -> None:
        """Wait for the requests in progress, and export their spans."""
        self._watchdog.wait_until_idle()
        flush_spans()


def flush_spans() -> None:
    if trace := sys.modules.get("opentelemetry.trace"):
        getattr(trace.get_tracer_provider(), "force_flush", bool)()


@cache
def _pool(timeout: float) -> ThreadPoolBackend:
    config = ThreadPoolConfig(
        max_workers=MAX_THREADS, max_concurrency=MAX_COROUTINES, timeout_seconds=timeout
    )
    return ThreadPoolBackend(config)


def _traced(request: wire.Request) -> Bulk | None:
    if not (traces := request.traces):
        return None
    from evalmesh.backends.remote.traces import within

    return Bulk(around=lambda row: within(traces[row % len(traces)]))
