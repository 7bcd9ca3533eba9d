"""Scores on OpenTelemetry traces, events and metrics.

Nothing can be listening until the host has imported OpenTelemetry, so until then evalmesh does not
import it either. After that, each signal is skipped while it has no provider.
"""

import importlib
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from contextvars import ContextVar
from functools import cache, partial
from typing import Any
from weakref import WeakSet

from evalmesh.core.job import Around
from evalmesh.core.outcome import Outcome
from evalmesh.core.records import Record
from evalmesh.core.redaction import Finder
from evalmesh.runtime.threads import shared_threads

is_imported = partial(sys.modules.__contains__, "opentelemetry.context")

Capture = Sequence[Finder] | None
"""Text is exported if these find nothing in a record or its outcomes. With None, it never is."""

backlogs: WeakSet[Any] = WeakSet()
"""What the pending metric observes."""
breakers: WeakSet[Any] = WeakSet()
"""What the breaker state metric observes."""

current_item: ContextVar[dict[str, dict[str, Any]] | None] = ContextVar("evalmesh_item", default=None)
"""Where `enrich_span` also writes while an experiment's item is current."""


# The SDK's batch processors hold 2,048 items and drop the rest, and a batch can outrun any exporter.
_FLUSH_EVERY = 1000

FLUSH_SECONDS = 5.0
"""The longest that a shutdown waits for the exporters."""


def report(
    record: Record,
    outcomes: list[Outcome],
    capture: Capture,
    attributes: Mapping[str, Any] | None,
    since: float | None = None,
) -> None:
    """Export a record's outcomes: on a child span that began `since`, or else on the current, open span."""
    _signals().report(record, outcomes, capture, attributes, since)


def current_trace_id() -> str | None:
    return _signals().current_trace_id() if is_imported() else None


def start_flush() -> threading.Event:
    """Have all three signals exported, and return an event for when they are. An exporter may hang."""
    done = threading.Event()

    def flush() -> None:
        try:
            _signals().flush(with_metrics=True)
        finally:
            done.set()

    shared_threads.start(flush) if is_imported() else done.set()
    return done


class BatchExporter:
    """Exports the records of one batch, on the thread that drives it, and waits for a slow exporter."""

    _unflushed = 0  # Shared, as the SDK's queue is.

    def __init__(self, capture: Capture, around: Around | None) -> None:
        self._capture, self._around = capture, around

    def is_heard(self) -> bool:
        """Tell whether any signal would take the outcomes."""
        return is_imported() and (self._around is not None or bool(_signals().is_heard()))

    def export(self, key: int, record: Record, outcomes: list[Outcome], since: float) -> None:
        with self._around(key) if self._around else nullcontext():
            report(record, outcomes, self._capture, None, None if self._around else since)
        BatchExporter._unflushed += len(outcomes)
        if BatchExporter._unflushed >= _FLUSH_EVERY:
            BatchExporter._unflushed = 0
            _signals().flush()


def count(metric: str, amount: int, attributes: Mapping[str, str]) -> None:
    if is_imported():
        _signals().count(metric, amount, attributes)


def enrich_span(metrics: Mapping[str, Any] | None = None, metadata: Mapping[str, Any] | None = None) -> None:
    """Write numbers and labels of your own to the current span and, in an experiment, the current item.

    Example:
        enrich_span(metrics={"documents": 3}, metadata={"plan": "pro"})
    """
    given = {"metrics": metrics or {}, "metadata": metadata or {}}
    if (item := current_item.get()) is not None:
        for section, values in given.items():
            item.setdefault(section, {}).update(values)
    if is_imported():
        _signals().enrich(given)


@cache
def _signals() -> Any:
    return importlib.import_module("evalmesh.telemetry.signals")
