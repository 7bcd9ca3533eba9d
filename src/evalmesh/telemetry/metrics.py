"""The metric instruments."""

import functools
import threading
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import msgspec
from opentelemetry.context import Context
from opentelemetry.metrics import CallbackOptions, MeterProvider, Observation

from evalmesh import telemetry
from evalmesh.core.outcome import FALLBACK, Outcome, Status, status_of
from evalmesh.core.usage import Usage, add_usage
from evalmesh.runtime.forks import PerProcess
from evalmesh.telemetry.naming import score_name

_COUNTERS = {
    "rejected": "Records refused because the queue was full",
    "dropped": "Scored records that could not be saved to their live run",
    "retries": "Evaluations attempted again",
    "breaker.changes": "Times that a breaker changed state",
}
_TOTALS = {
    "outcomes": "Outcomes, by evaluation and status",
    "score.count": "Scores that had a value",
    "score.sum": "The sum of those values",
    "tokens": "Tokens that judges read and wrote",
    "cost": "Dollars spent on judges whose price is known",
}
_BUCKETS = (0.0001, 0.001, 0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)
_BREAKER_STATES = {"closed": 0, "half_open": 1, "open": 2}

MAX_KEYS = 8
MAX_VALUES = 20
MAX_LABEL_SETS = 200
MAX_LABEL_LENGTH = 100
OTHER = "(other)"

_Labels = tuple[tuple[str, str], ...]
_OVERFLOW: _Labels = (("evalmesh.overflow", "true"),)


class Instruments:
    def __init__(self, provider: MeterProvider) -> None:
        meter = provider.get_meter("evalmesh")
        self.counters = {
            name: meter.create_counter(f"evalmesh.{name}", description=description)
            for name, description in _COUNTERS.items()
        }
        self._latency = meter.create_histogram(
            "evalmesh.latency", "s", "Time in an evaluation", explicit_bucket_boundaries_advisory=_BUCKETS
        )
        # The SDK takes longer to add one than a cheap check takes to run, so it reads the totals kept here.
        self._totals = PerProcess(_Totals)
        for name, description in _TOTALS.items():
            may_fall = name == "score.sum"  # A score may be negative.
            create: Any = (
                meter.create_observable_up_down_counter if may_fall else meter.create_observable_counter
            )
            create(f"evalmesh.{name}", [functools.partial(self._observe, name)], description=description)
        meter.create_observable_gauge("evalmesh.pending", [_pending], description="Records not yet scored")
        meter.create_observable_gauge(
            "evalmesh.breaker.state", [_breaker_states], description="0 closed, 1 half open, 2 open"
        )

    def record(self, named: dict[str, Outcome], metadata: dict[str, Any], context: Context) -> None:
        self._totals.get().add(named, metadata)
        for name, outcome in named.items():
            if outcome.latency_ms:
                self._latency.record(
                    outcome.latency_ms / 1000, {"evaluation": score_name(name, outcome)}, context
                )

    def _observe(self, wanted: str, options: CallbackOptions) -> Iterator[Observation]:
        points: defaultdict[_Labels, float] = defaultdict(int)
        for (labels, name, status), total in self._totals.get().by_key.copy().items():
            for metric, own_labels, amount in total.points(name, status):
                if metric == wanted:
                    points[*labels, *own_labels.items()] += amount
        return (Observation(amount, dict(labels)) for labels, amount in points.items())


class _Total(msgspec.Struct):
    outcomes: int = 0
    values: int = 0
    sum: float = 0.0
    usage: Usage | None = None
    cost: float = 0.0
    """Of the calls whose price is known. That of `usage` would be unknown for good after any other."""

    def points(self, name: str, status: Status) -> Iterator[tuple[str, dict[str, str], float]]:
        yield "outcomes", {"evaluation": name, "status": status.value}, self.outcomes
        if self.values:
            scored = {"evaluation": f"{name}.fallback" if status is FALLBACK else name}
            yield from [("score.count", scored, self.values), ("score.sum", scored, self.sum)]
        if self.usage is not None:
            yield "tokens", {"evaluation": name, "type": "input"}, self.usage.input_tokens
            yield "tokens", {"evaluation": name, "type": "output"}, self.usage.output_tokens
        if self.cost:
            yield "cost", {"evaluation": name}, self.cost


class _Totals:
    def __init__(self) -> None:
        self.by_key: defaultdict[tuple[_Labels, str, Status], _Total] = defaultdict(_Total)
        self._lock = threading.Lock()
        self._values: dict[str, set[str]] = {}
        self._label_sets: set[_Labels] = set()

    def add(self, named: dict[str, Outcome], metadata: dict[str, Any]) -> None:
        with self._lock:
            labels = self._bounded(metadata) if metadata else ()
            for name, outcome in named.items():
                total = self.by_key[labels, name, status_of(outcome)]
                total.outcomes += 1
                if (value := outcome.value.value) is not None:
                    total.values += 1
                    total.sum += value
                if outcome.usage is not None:
                    total.usage = add_usage(total.usage, outcome.usage)
                    total.cost += outcome.usage.cost or 0

    def _bounded(self, metadata: dict[str, Any]) -> _Labels:
        """Each set of labels is a time series for ever, so ids and other endless values must share one."""
        pairs = []
        for key, given in sorted(metadata.items()):
            if key in self._values or len(self._values) < MAX_KEYS:
                known, value = self._values.setdefault(key, set()), str(given)[:MAX_LABEL_LENGTH]
                if len(known) < MAX_VALUES:
                    known.add(value)
                pairs.append((key, value if value in known else OTHER))
        if len(self._label_sets) < MAX_LABEL_SETS:
            self._label_sets.add(tuple(pairs))
        return tuple(pairs) if tuple(pairs) in self._label_sets else _OVERFLOW


@functools.lru_cache(maxsize=1)
def instruments(provider: MeterProvider) -> Instruments | None:
    is_placeholder = type(provider).__module__.startswith("opentelemetry.metrics")
    return None if is_placeholder else Instruments(provider)


def _pending(options: CallbackOptions) -> Iterator[Observation]:
    yield Observation(sum(backlog.stats.pending for backlog in list(telemetry.backlogs)))


def _breaker_states(options: CallbackOptions) -> Iterator[Observation]:
    for breaker in list(telemetry.breakers):
        yield Observation(_BREAKER_STATES[breaker.state], {"breaker": breaker.name})
