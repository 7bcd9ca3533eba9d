"""Runs as plain text."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from evalmesh.core.outcome import ERROR
from evalmesh.reports.blocks import Block, as_text
from evalmesh.reports.formats import count, duration, money, percent, score
from evalmesh.reports.lists import label, listing
from evalmesh.reports.run_figures import confusion_block, value_blocks
from evalmesh.reports.terminal import LISTED, printable, table, with_interval
from evalmesh.results.clusters import GroupedScores
from evalmesh.results.figures import Flip, Latency, MetricSummary, Summary
from evalmesh.results.roles import roles_of
from evalmesh.results.runs import Run, RunStatus
from evalmesh.store.base import MOST_CLUSTERED, PAGE, Store, window_of

_HEADINGS = (
    "Evaluation",
    "Mean [95%]",
    "Coverage",
    "Pass rate [95%]",
    "Passed",
    "Failed",
    "Latency",
    "Tokens",
    "Cost",
)


def run_blocks(store: Store, run: Run) -> Iterator[Block]:
    metrics = run.summary.metrics
    yield Block(sentences=list(_heading(run)))
    yield metrics_table([run])
    yield from value_blocks(run.summary)
    yield from (confusion_block(each.name, each.confusion) for each in run.summary.figures if each.confusion)
    yield _tries(metrics)
    for metric in metrics:
        yield _flip_list(store, run, metric, metric.first_flips)
    with_matrix = {each.name for each in run.summary.figures if each.confusion}
    labelled = [metric for metric in metrics if metric.labels and metric.name not in with_matrix]
    yield Block(sentences=[f"{metric.name}: {_labels(metric)}" for metric in labelled])
    yield Block(sentences=list(_spending(run.summary)))
    yield Block(sentences=list(_bindings(run)))
    yield Block(sentences=list(_fallbacks(run)))
    yield _errors(store, run)


def metrics_table(runs: Sequence[Run]) -> Block:
    """Name each row's run, if there are several."""
    names = [printable(run.name, 40) if runs[1:] else "" for run in runs]
    rows = [
        (name, *_metric_cells(each))
        for name, run in zip(names, runs, strict=True)
        for each in run.summary.metrics
    ]
    return Block(rows=[("Run", *_HEADINGS), *rows])


def describe_flips(store: Store, run: Run) -> str:
    found = all_flips(store, run)
    lists = [_flip_list(store, run, metric, found[metric.name]) for metric in run.summary.metrics]
    return as_text(lists) or "No item passed on some repeats and failed on others."


def all_flips(store: Store, run: Run) -> dict[str, list[Flip]]:
    with GroupedScores(roles_of(run)) as scores:
        for page in store.iter_scores(run.id) if run.summary.distinct_items else ():
            scores.add(page)
        return {metric.name: list(scores.flips(metric)) for metric in run.summary.metrics}


def describe_breakdown(key: str, groups: Mapping[str | None, Summary]) -> str:
    rows = [
        ("(none)" if group is None else printable(group, 40) or '""', *_metric_cells(metric))
        for group, summary in groups.items()
        for metric in summary.metrics
    ]
    return "\n".join(table([(key, *_HEADINGS), *rows]))


def describe_runs(runs: Sequence[Run]) -> str:
    rows = [("Run", "Name", "Started", "Status", "Items", "Means (items scored)")]
    for run in runs:
        means = [f"{each.name} {score(each.mean)} ({each.scored:,})" for each in run.summary.metrics]
        started = f"{run.created_at.astimezone():%Y-%m-%d %H:%M}"
        items = _done_of(run.summary) + count(run.total)
        rows.append((run.id, printable(run.name, 40), started, run.status, items, _first(means, 3)))
    return "\n".join(table(rows))


def _heading(run: Run) -> Iterator[str]:
    summary, reused = run.summary, run.reused
    took = f" in {duration(run.seconds * 1000)}" if run.seconds >= 0.05 else ""
    took += f" since {run.since.astimezone():%Y-%m-%d %H:%M:%S %Z}" if run.since else ""
    yield f"Run {run.id} ({run.name}): {run.status}, {_done_of(summary)}{count(run.total, 'item')}{took}"
    yield from run.notes_on_edits()
    if run.status is RunStatus.STOPPED:
        how = f"evalmesh resume {run.id}" if run.command else f"evaluate(..., resume={run.id!r})"
        yield f"It stopped early, once its comparison was settled. To run the rest: {how}"
    if summary.clusters is not None:
        clusters = f" in {count(summary.clusters, 'cluster')} by {run.cluster}" * bool(run.cluster)
        items = count(summary.distinct_items or 0, "different item")
        yield f"The intervals allow for these being {items}{clusters}."
    elif run.status is RunStatus.LIVE and run.cluster in summary.fields and run.total > MOST_CLUSTERED:
        yield f"Intervals that allow for conversations need a window of at most {MOST_CLUSTERED:,} items."
    if run.error:
        yield f"It stopped because: {run.error}"
    if reused is not None:
        outputs = f"{count(reused.outputs, 'task output')} and " if run.task else ""
        edits = f" Since the last attempt {', and '.join(reused.edited)}." if reused.edited else ""
        yield f"Reused {outputs}{count(reused.outcomes, 'score')}.{edits}"
        if reused.copied_from:
            yield f"This is a new run, so that run {reused.copied_from} keeps its results."
    if run.task is not None and summary.task_latency_ms is not None:
        yield f"Task {run.task.name}: {summary.task_errors:,} failed, {_latency(summary.task_latency_ms)}"


def _tries(metrics: Sequence[MetricSummary]) -> Block:
    most = max((len(metric.pass_at_k) for metric in metrics), default=0)
    shown = [k for k in range(1, most + 1) if k <= 4 or k == most or k.bit_count() == 1]
    rows = [
        (metric.name, kind, *(percent(rates[k]) if k in rates else "" for k in shown))
        for metric in metrics
        for kind, rates in (("any of k", metric.pass_at_k), ("all of k", metric.pass_all_k))
        if len(rates) > 1
    ]
    return Block(rows=[("Evaluation", "Passes", *(f"k = {k}" for k in shown)), *rows])


def _flip_list(store: Store, run: Run, metric: MetricSummary, flips: Sequence[Flip]) -> Block:
    if not flips:
        return Block()
    roles, lines = roles_of(run), []
    for start in range(0, len(flips), PAGE):
        part = flips[start : start + PAGE]
        items = store.items_at(run.id, [flip.failed[0] for flip in part])
        for flip in part:
            tries = f"{len(flip.passed)} of {len(flip.passed) + len(flip.failed)} passed"
            lines.append(f"{tries}, {label(items[flip.failed[0]], roles, run.key)}")
    return listing(f"Items that flip on {metric.name}", metric.flipped, lines)


def _spending(summary: Summary) -> Iterator[str]:
    spent, reused = summary.spent, summary.usage.reused
    if total := money(spent):
        parts = {"the task": summary.task_usage, "scores that were replaced": summary.replaced_usage}
        shares = "".join(f"; {name}: {money(usage)}" for name, usage in parts.items() if money(usage))
        tokens = f"{spent.input_tokens:,} tokens in, of which the provider had cached {spent.cached_tokens:,}"
        yield f"Cost: {total}{shares}." + f" {tokens}, and {spent.output_tokens:,} out." * bool(
            spent.total_tokens
        )
        if spent.unreported and spent.cost is not None:
            yield f"{count(spent.unreported, 'request')} got no reply, and may be charged for."
        elif summary.statuses.get(ERROR):
            yield "A request that timed out is not in that cost, though a provider may charge for it."
    if reused:
        yield f"{count(reused, 'verdict')} came from the cache, at no cost."


def _bindings(run: Run) -> Iterator[str]:
    """Say what was taken for what, so that a wrong guess about the data shows at once."""
    if run.roles:
        yield f"Roles: {_assignments(run.roles)}"
    readers: dict[str, list[str]] = {}
    for step in filter(None, [run.task, *run.evaluations]):
        if step.bindings:
            readers.setdefault(_assignments(step.bindings), []).append(step.name)
    for read, names in readers.items():
        yield f"{', '.join(names)} read {read}"
    if run.task and run.evaluations and all(step.bindings for step in run.evaluations):
        sources = [source for step in run.evaluations for source in step.bindings.values()]
        if not any(source.startswith("outputs") or source.endswith("(item)") for source in sources):
            yield "No evaluation reads the task's output. Map a parameter to it."


def _fallbacks(run: Run) -> Iterator[str]:
    if run.summary.fallbacks:
        items = count(run.summary.fallbacks, "item")
        again = "" if run.status is RunStatus.LIVE else ", and a resume asks again"
        yield f"A fallback answered on {items}. Its scores are in no mean or rate{again}."


def _errors(store: Store, run: Run) -> Block:
    """One example for each step and kind of error, from the first items that have any."""
    if not (erred := run.summary.statuses.get(ERROR)):
        return Block()
    examples: dict[tuple[str, str], str] = {}
    for item in store.items(run.id, replace(window_of(run), status=ERROR, count=False)).items:
        errors = [("the task", item.error), *((each.eval_name, each.error) for each in item.outcomes)]
        for name, error in errors:
            if error is not None:
                example = f"item {item.position + 1}, {name}: {printable(error.message, 300)}"
                examples.setdefault((name, error.exception_type or error.kind), example)
    return Block(sentences=[f"Errors on {count(erred, 'item')}:"], listed=list(examples.values())[:LISTED])


def _metric_cells(metric: MetricSummary) -> tuple[str, ...]:
    verdicts = ("", "", "")
    if metric.pass_rate is not None:
        rate = with_interval(metric.pass_rate, metric.pass_rate_interval, percent)
        verdicts = rate, count(metric.passed), count(metric.failed)
    return (
        metric.name if metric.higher_is_better else f"{metric.name} (lower is better)",
        with_interval(metric.mean, metric.mean_interval, score),
        metric.coverage,
        *verdicts,
        _latency(metric.latency_ms) if metric.latency_ms and metric.latency_ms.mean >= 1 else "",
        count(metric.usage.total_tokens) if metric.usage.total_tokens else "",
        money(metric.usage),
    )


def _labels(metric: MetricSummary) -> str:
    shown = _first([f"{printable(label, 30)} {size:,}" for label, size in metric.labels.items()], LISTED)
    return shown if metric.labels_exact else f"{shown} (at least; there are too many labels to count)"


def _latency(latency: Latency) -> str:
    return duration(latency.mean) + (f" (p95 {duration(latency.p95)})" if latency.mean >= 1 else "")


def _done_of(summary: Summary) -> str:
    return "" if summary.done == summary.total else f"{summary.done:,} of "


def _assignments(sources: Mapping[str, str]) -> str:
    return ", ".join(f"{name} = {source}" for name, source in sources.items())


def _first(parts: list[str], most: int) -> str:
    return ", ".join(parts if len(parts) <= most else [*parts[:most], "..."])
