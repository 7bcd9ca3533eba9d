"""Read a tally as a summary: means, rates, intervals and coverage."""

import math
from collections import Counter
from collections.abc import Container, Iterator, Sequence

from evalmesh.core.fields import TRUTHS
from evalmesh.core.outcome import ERROR, FAILED, FALLBACK, MEASURED, PASSED, PENDING, SKIPPED, Status
from evalmesh.core.roles import EXPECTED
from evalmesh.core.usage import Usage
from evalmesh.results.classes import MAX_CELLS, NO_ANSWER, Confusion, cells_of, macro_f1
from evalmesh.results.figures import MetricSummary, RunFigures, Summary
from evalmesh.results.runs import Step
from evalmesh.results.statistics import Sample, mean_interval, rate_interval, share_interval
from evalmesh.results.tally import MetricTally, Tally

SHOWN_LABELS = 50


def summarise(tally: Tally, evaluations: Sequence[Step], total: int | None = None) -> Summary:
    """Return the figures of `total` items, of which those that are not in the tally are pending."""
    counted = sum(tally.statuses.values())
    total = counted if total is None else total
    done = counted - tally.statuses.get(PENDING, 0)
    metrics = [(step, metric) for step in evaluations for metric in _metrics(tally, step, total)]
    matrices = {(each.evaluation, each.metric): each.confusion for each in tally.metrics}
    return Summary(
        total=total,
        done=done,
        statuses={status: tally.statuses.get(status, 0) for status in Status} | {PENDING: total - done},
        task_errors=tally.task_errors,
        fallbacks=tally.fallbacks,
        task_latency_ms=tally.task_latency.latency(),
        task_usage=tally.task_usage,
        usage=sum((each.usage for each in tally.metrics), Usage()),
        metrics=[metric for _, metric in metrics],
        figures=[
            _classification(tally, step, metric, confusion)
            for step, metric in metrics
            if (confusion := matrices.get((step.name, metric.metric))) and confusion != Confusion()
        ],
        fields=tally.fields,
    )


def summarise_live(tally: Tally, evaluations: Sequence[Step], cluster: str | None) -> Summary:
    """Totals cannot allow for conversations, so items that have them get no intervals from here."""
    summary = summarise(tally, evaluations)
    for metric in summary.metrics if cluster in summary.fields else ():
        metric.mean_interval = metric.pass_rate_interval = None
        metric.standard_error = metric.pass_rate_standard_error = None
    return summary


def _metrics(tally: Tally, step: Step, total: int) -> Iterator[MetricSummary]:
    own = {each.metric: each for each in tally.metrics if each.evaluation == step.name}
    names = sorted(name for name in own if name is not None) or [step.name]
    for metric in names:
        whole = MetricTally(step.name, metric)
        for part in (metric, None):
            if part in own:
                whole.merge(own[part])
        if metric != names[0] and metric in own:
            whole.usage = own[metric].usage  # Tokens that the metrics share are counted once.
        counts = Counter(whole.statuses)
        passed, values = counts[PASSED], whole.values
        labels = dict(
            sorted(whole.labels.counts.items(), key=lambda each: (-each[1], each[0]))[:SHOWN_LABELS]
        )
        summary = MetricSummary(
            name=f"{step.name}.{metric}" if len(names) > 1 else step.name,
            evaluation=step.name,
            metric=metric,
            higher_is_better=step.higher_is_better,
            passed=counts[PASSED],
            failed=counts[FAILED],
            measured=counts[MEASURED],
            skipped=counts[SKIPPED],
            errors=counts[ERROR],
            fallbacks=counts[FALLBACK],
            not_run=max(0, total - counts.total()),
            histogram=values.histogram(),
            labels=labels,
            labels_exact=not any(map(whole.labels.missed.get, labels)),
            latency_ms=whole.latency.latency(),
            usage=whole.usage,
        )
        total_value, squares = values.total[0], values.squares[0]
        numbers = Sample.independent(0 if values.overflowed else values.count, total_value, squares)
        is_binary = values.buckets.keys() <= {0.0, 1.0} and total_value == squares
        estimate(summary, numbers, is_binary, Sample.independent(passed + counts[FAILED], passed, passed))
        yield summary


def _classification(tally: Tally, step: Step, metric: MetricSummary, confusion: Confusion) -> RunFigures:
    """An item with no answer counts as wrong, since leaving it out would flatter the classifier."""
    name, lost = metric.name, metric.errors + metric.fallbacks + tally.task_errors
    due = metric.scored + lost
    coverage = f"{due:,} of {metric.total:,} items" + f", {lost:,} unscored and counted as wrong" * bool(lost)
    figures = RunFigures(name, {f"{name}.accuracy": metric.passed / due}, coverage=coverage, confusion={})
    if confusion.overflowed:
        figures.problem = (
            f"There is no macro F1, since its matrix would have over {MAX_CELLS:,} filled cells."
        )
        return figures
    cells = cells_of(confusion.counts)
    for expected, count in unanswered_classes(tally, step, confusion.counts):
        cells[expected, NO_ANSWER] += count
    if cells.total() == due:
        figures.values[f"{name}.macro_f1"] = macro_f1(cells)
    else:
        figures.problem = "There is no macro F1, since some of the unscored items are of no known class."
    whole = Confusion()
    whole.add(dict(sorted(cells.items())))
    figures.confusion = whole.counts
    return figures


def unanswered_classes(tally: Tally, step: Step, known: Container[str]) -> Iterator[tuple[str, int]]:
    """Count what was expected where there is no score. A class takes the letter case of a `known` one."""
    source = step.bindings.get(EXPECTED, TRUTHS)  # A live run and an export do not say.
    for fields in (tally.unanswered.get(name, {}) for name in ("", step.name)):
        for field, classes in fields.items():
            if field == source.partition(".")[2] or (source == TRUTHS and len(fields) == 1):
                for name, count in classes.counts.items():
                    is_folded = name not in known and name.casefold() in known
                    yield name.casefold() if is_folded else name, count


def estimate(metric: MetricSummary, values: Sample, is_binary: bool, verdicts: Sample) -> None:
    """Set the mean and the pass rate, with their intervals. `is_binary` says that all values are 0 or 1."""
    if verdicts.count:
        metric.pass_rate, metric.pass_rate_interval = verdicts.mean, rate_interval(verdicts)
        metric.pass_rate_standard_error = _standard_error(verdicts)
    if values.count and metric.histogram:
        metric.mean, metric.standard_error = values.mean, _standard_error(values)
        ends = metric.histogram[0].low, metric.histogram[-1].high
        is_share = ends == (0, 1) and 0 <= values.mean <= 1
        interval = rate_interval if is_binary else share_interval if is_share else mean_interval
        metric.mean_interval = interval(values)


def _standard_error(sample: Sample) -> float | None:
    return math.sqrt(sample.variance) if sample.variance < math.inf else None
