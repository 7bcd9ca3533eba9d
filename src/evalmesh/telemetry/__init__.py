"""Scores on OpenTelemetry traces, events and metrics.

Nothing can be listening until the host has imported OpenTelemetry, so until then evalmesh does not
import it either. After that, each signal is skipped while it has no provider.
"""

import importlib
import sys
from collections.abc import Mapping
from contextvars import ContextVar
from functools import cache, partial
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

if TYPE_CHECKING:
    from evalmesh.core.batch import BatchEvalResult
    from evalmesh.core.job import Job

is_imported = partial(sys.modules.__contains__, "opentelemetry.context")

backlogs: WeakSet[Any] = WeakSet()
"""What the pending metric observes."""
breakers: WeakSet[Any] = WeakSet()
"""What the breaker state metric observes."""

current_item: ContextVar[dict[str, dict[str, Any]] | None] = ContextVar("evalmesh_item", default=None)
"""Where `enrich_span` also writes while an experiment's item is current."""


def report(
    batch: "BatchEvalResult", capture: bool, *, in_place: bool = False, since: float | None = None
) -> None:
    """Export a record's outcomes: on the current span if `in_place` and it is open, else on a child."""
    _signals().report(batch, capture, in_place, since)


def report_many(job: "Job", batches: "list[BatchEvalResult]", capture: bool) -> None:
    _signals().report_many(job, batches, capture)


def count(metric: str, amount: int, attributes: Mapping[str, str]) -> None:
    if is_imported():
        _signals().count(metric, amount, attributes)


def enrich_span(metrics: Mapping[str, Any] | None = None, metadata: Mapping[str, Any] | None = None) -> None:
    """Write to the current span and, inside an experiment, to the current item."""
    given = {"metrics": metrics or {}, "metadata": metadata or {}}
    if (item := current_item.get()) is not None:
        for section, values in given.items():
            item.setdefault(section, {}).update(values)
    if is_imported():
        _signals().enrich(given)


@cache
def _signals() -> Any:
    return importlib.import_module("evalmesh.telemetry.signals")
