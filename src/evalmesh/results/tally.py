"""Running totals of a run's items. They only grow, can be merged, and take bounded memory."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any, Self

import msgspec

from evalmesh.core.outcome import ERROR, FALLBACK, PENDING, Outcome, Status, status_of
from evalmesh.core.usage import Usage
from evalmesh.results.classes import Confusion, cell_of, possible_classes
from evalmesh.results.items import Item
from evalmesh.results.metrics import metric_of
from evalmesh.results.spread import Spread, Times, add_counts

MAX_LABELS = 1000
LONGEST_LABEL = 100
MAX_FIELDS = 50


class Labels(msgspec.Struct, omit_defaults=True):
    """Counts of labels. Past `MAX_LABELS` the rarest are dropped, so a common one always finds room."""

    counts: dict[str, int] = {}
    missed: dict[str, int] = {}
    """How often a label may have occurred and been dropped, before its present count began."""
    dropped: int = 0
    """The same for any label that is not in `counts`."""

    def merge(self, other: Self) -> None:
        if self.dropped or other.dropped:
            labels = self.counts.keys() | other.counts.keys()
            self.missed = {label: self._missed(label) + other._missed(label) for label in labels}
            self.dropped += other.dropped
        add_counts(self.counts, other.counts)
        if len(self.counts) > MAX_LABELS:
            self._drop_rarest()

    def _missed(self, label: str) -> int:
        return self.missed.get(label, 0) if label in self.counts else self.dropped

    def _drop_rarest(self) -> None:
        at_most = {label: count + self._missed(label) for label, count in self.counts.items()}
        self.dropped = max(self.dropped, sorted(at_most.values(), reverse=True)[MAX_LABELS])
        self.counts = {label: count for label, count in self.counts.items() if at_most[label] > self.dropped}
        self.missed = {label: missed for label, missed in self.missed.items() if label in self.counts}


class MetricTally(msgspec.Struct):
    evaluation: str
    metric: str | None
    """None for the outcomes that count for all the evaluation's metrics."""
    statuses: dict[Status, int] = {}
    values: Spread = msgspec.field(default_factory=Spread)
    latency: Times = msgspec.field(default_factory=Times)
    labels: Labels = msgspec.field(default_factory=Labels)
    confusion: Confusion = msgspec.field(default_factory=Confusion)
    usage: Usage = Usage()

    def add(self, status: Status, values: Sequence[float | None], latencies: Sequence[float]) -> None:
        """Count in some outcomes of one status, which are given as columns."""
        add_counts(self.statuses, {status: len(values)})
        self.values.add([value for value in values if value is not None])
        self.latency.add(latencies)

    def add_alike(self, outcomes: Sequence[Outcome]) -> None:
        """Count in outcomes of one status. Of a fallback's answer, only its time and its cost count."""
        latencies = [each.latency_ms for each in outcomes]
        self.usage = sum([each.usage for each in outcomes if each.usage is not None], self.usage)
        if (status := status_of(outcomes[0])) is FALLBACK:
            return self.latency.add(latencies)
        self.add(status, [each.value.value for each in outcomes], latencies)
        if labels := [label[:LONGEST_LABEL] for each in outcomes if (label := each.value.label) is not None]:
            self.labels.merge(Labels(Counter(labels)))
            self.confusion.add(Counter(filter(None, [cell_of(each.value) for each in outcomes])))

    def merge(self, other: Self) -> None:
        add_counts(self.statuses, other.statuses)
        self.values.merge(other.values)
        self.latency.merge(other.latency)
        self.labels.merge(other.labels)
        self.confusion.merge(other.confusion)
        self.usage += other.usage


class Tally(msgspec.Struct):
    """What `summarise` reads. The store keeps one for each run, and a breakdown makes one for each group."""

    statuses: dict[Status, int] = {}
    task_errors: int = 0
    fallbacks: int = 0
    task_latency: Times = msgspec.field(default_factory=Times)
    task_usage: Usage = Usage()
    fields: list[str] = []
    metrics: list[MetricTally] = []
    unanswered: dict[str, dict[str, Labels]] = {}
    """What was expected where an evaluation gave no answer, by field. Under "" it was the task that erred."""

    def add(self, items: Sequence[Item]) -> None:
        """Count these items in. Large batches cost the least for each item."""
        add_counts(self.statuses, Counter([item.status for item in items]))
        self.add_tasks([item.task for item in items if item.task is not None])
        self._add_fields(_field_names([item.metadata for item in items if item.metadata]))
        self._add_fields(_field_names([item.inputs for item in items]))
        self._add_fields(
            _field_names([item.enrichment.get("metadata", {}) for item in items if item.enrichment])
        )
        has_fallbacks = self.add_outcomes([each for item in items for each in item.outcomes])
        self.add_unscored([item for item in items if has_fallbacks or item.status in (ERROR, PENDING)])

    def add_tasks(self, tasks: Sequence[Outcome]) -> None:
        self.task_errors += [task.status for task in tasks].count(ERROR)
        self.task_latency.add([task.latency_ms for task in tasks])
        self.task_usage = sum([task.usage for task in tasks if task.usage is not None], self.task_usage)

    def add_outcomes(self, outcomes: Iterable[Outcome]) -> bool:
        """Return whether any of them is a fallback's."""
        alike: dict[object, list[Outcome]] = defaultdict(list)
        for each in outcomes:
            alike[each.eval_name, each.value.name, each.status, each.degraded].append(each)
        names = [(each[0].eval_name, metric_of(each[0])) for each in alike.values()]
        for tally, members in zip(self.of_metrics(names), alike.values(), strict=True):
            tally.add_alike(members)
        return any(each[0].degraded for each in alike.values())

    def add_unscored(self, items: Sequence[Item]) -> None:
        """Count what only whole items can say of errors and fallbacks. Other items add nothing."""
        self._add_fallbacks(items)
        self._add_unanswered(items)

    def merge(self, other: Self) -> None:
        """Count in the items of another tally, which is left as it is."""
        add_counts(self.statuses, other.statuses)
        self.task_errors += other.task_errors
        self.fallbacks += other.fallbacks
        self.task_latency.merge(other.task_latency)
        self.task_usage += other.task_usage
        self._add_fields(other.fields)
        names = [(each.evaluation, each.metric) for each in other.metrics]
        for own, theirs in zip(self.of_metrics(names), other.metrics, strict=True):
            own.merge(theirs)
        for evaluation, fields in other.unanswered.items():
            for field, classes in fields.items():
                self._merge_unanswered(evaluation, field, classes)

    def _add_unanswered(self, items: Sequence[Item]) -> None:
        """A classification must count these items as misses, though no score names their class."""
        found: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
        for item in items:
            silent = {each.eval_name for each in item.outcomes if each.error or each.degraded}
            for evaluation in [""] if item.task and item.task.status is ERROR else silent:
                for field, name in possible_classes(item):
                    found[evaluation, field][name] += 1
        for (evaluation, field), classes in found.items():
            self._merge_unanswered(evaluation, field, Labels(classes))

    def _merge_unanswered(self, evaluation: str, field: str, classes: Labels) -> None:
        fields = self.unanswered.setdefault(evaluation, {})
        if field in fields or len(fields) < MAX_FIELDS:
            fields.setdefault(field, Labels()).merge(classes)

    def _add_fallbacks(self, items: Sequence[Item]) -> None:
        """A fallback that gives several scores is still one answer."""
        answered = [
            {each.eval_name for each in item.outcomes if status_of(each) is FALLBACK} for item in items
        ]
        self.fallbacks += sum(map(bool, answered))
        counts = Counter(chain.from_iterable(answered))
        for tally in self.of_metrics((evaluation, None) for evaluation in counts):
            add_counts(tally.statuses, {FALLBACK: counts[tally.evaluation]})

    def _add_fields(self, names: Iterable[str]) -> None:
        self.fields = sorted(dict.fromkeys([*self.fields, *names]), key=lambda name: "." in name)[:MAX_FIELDS]

    def of_metrics(self, names: Iterable[tuple[str, str | None]]) -> Iterator[MetricTally]:
        """Yield the tally of each evaluation and metric, adding those that are new."""
        known = {(each.evaluation, each.metric): each for each in self.metrics}
        for evaluation, metric in names:
            if (evaluation, metric) not in known:
                known[evaluation, metric] = MetricTally(evaluation, metric)
                self.metrics.append(known[evaluation, metric])
            yield known[evaluation, metric]


def _field_names(sections: Sequence[dict[str, Any]], depth: int = 2) -> Iterator[str]:
    """Yield the names in any of these, and those of nested objects that have only a few."""
    names = dict.fromkeys(chain.from_iterable(sections))
    for name in islice(names, MAX_FIELDS):
        yield str(name)
        nested = [value for each in sections if type(value := each.get(name)) is dict] if depth else []
        if len(inner := list(_field_names(nested, depth - 1)) if nested else []) <= 10:
            yield from (f"{name}.{each}" for each in inner)
