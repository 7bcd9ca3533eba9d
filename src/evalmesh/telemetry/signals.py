"""Send outcomes to whichever of the three signals has a provider."""

import logging
from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

from opentelemetry import trace

from evalmesh.core.batch import BatchEvalResult
from evalmesh.core.job import Job
from evalmesh.core.outcome import Outcome
from evalmesh.core.plain import encode, to_plain
from evalmesh.telemetry import events, metrics, spans

logger = logging.getLogger("evalmesh")

# The SDK's batch processors hold 2,048 items and drop the rest, and a batch can outrun any exporter.
_FLUSH_EVERY = 1000
_unflushed = 0


def report(batch: BatchEvalResult, capture: bool, in_place: bool, since: float | None) -> None:
    try:
        span = trace.get_current_span()
        emitter, instruments = events.emitter(), metrics.instruments()
        if span is trace.INVALID_SPAN and emitter is None and instruments is None:
            return
        named = _named(batch.results)
        if span is not trace.INVALID_SPAN:
            spans.write(span, named, batch.record, capture, in_place, since)
        if emitter is not None:
            events.emit(emitter, named, capture)
        if instruments is not None:
            instruments.record(named)
    except Exception:
        logger.exception("Scores could not be exported")


def report_many(job: Job, batches: list[BatchEvalResult], capture: bool) -> None:
    global _unflushed
    around = job.bulk.around if job.bulk else None
    queued = around is not None or trace.get_current_span() is not trace.INVALID_SPAN or events.emitter()
    if not queued and metrics.instruments() is None:
        return
    for position, batch in zip(job.positions, batches, strict=True):
        with around(position) if around else nullcontext():
            report(batch, capture, around is not None, job.created)
        _unflushed += len(batch.results)
        if queued and _unflushed >= _FLUSH_EVERY:
            _unflushed = 0
            for provider in (trace.get_tracer_provider(), events.get_logger_provider()):
                getattr(provider, "force_flush", bool)()


def count(metric: str, amount: int, attributes: Mapping[str, str]) -> None:
    if instruments := metrics.instruments():
        instruments.counters[metric].add(amount, attributes)


def enrich(sections: Mapping[str, Mapping[str, Any]]) -> None:
    span = trace.get_current_span()
    if span.is_recording():
        for section, values in sections.items():
            for key, value in to_plain(values).items():
                simple = isinstance(value, str | int | float)
                span.set_attribute(f"{section}.{key}", value if simple else encode(value).decode())


def _named(outcomes: list[Outcome]) -> dict[str, Outcome]:
    """Name each outcome for its evaluation, and also for its metric if the evaluation has several."""
    named = {outcome.eval_name: outcome for outcome in outcomes}
    if len(named) == len(outcomes):
        return named
    names = [outcome.eval_name for outcome in outcomes]
    return {
        name if names.count(name) == 1 else f"{name}.{outcome.value.name}": outcome
        for name, outcome in zip(names, outcomes, strict=True)
    }
