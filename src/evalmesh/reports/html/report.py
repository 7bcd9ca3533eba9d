"""A run as one HTML file, which needs no server and fetches nothing."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice, zip_longest
from typing import BinaryIO

from msgspec.structs import replace

from evalmesh.core.outcome import Status
from evalmesh.reports.blocks import Block
from evalmesh.reports.html.render import load_templates
from evalmesh.reports.html.rows import PROBLEMS, fields
from evalmesh.reports.verdicts import Verdicts
from evalmesh.results.breakdown import value_of
from evalmesh.results.figures import Summary
from evalmesh.results.items import Item
from evalmesh.results.runs import Run, RunStatus, now
from evalmesh.store.base import Store, window_of
from evalmesh.store.types import ItemQuery, ScoreFilter

MOST_ITEMS = 2000
"""A browser opens this many at once. The summary covers the whole run."""
MOST_GROUPS = 30

_templates = load_templates()


def write_report(verdicts: Verdicts, file: BinaryIO) -> None:
    if len(verdicts.runs) == 1:
        [(store, run, gates)] = verdicts.runs
        has_verdict = verdicts.comparisons or any(gate.failure and not gate.is_about_errors for gate in gates)
        run = run if run.status is RunStatus.LIVE else store.run(run.id)  # A live run keeps its window.
        file.writelines(report_chunks(store, run, verdicts if has_verdict else None))
    else:
        file.write(_templates.get_template("verdicts.html").render(verdicts=verdicts).encode())


def fragment(blocks: Iterable[Block]) -> str:
    """Return HTML for a notebook's cell."""
    return _templates.get_template("cell.html").render(blocks=blocks)


def report_chunks(
    store: Store,
    run: Run,
    verdicts: Verdicts | None = None,
    query: ItemQuery | None = None,
    filters: Sequence[str] = (),
) -> Iterator[bytes]:
    """With a query, `filters` says it in words, and the run's summary must be that of its items."""
    query = query or window_of(run)
    items = _items(store, run, query)
    stream = _templates.get_template("report.html").stream(
        run=run,
        items=items,
        made=now(),
        verdicts=verdicts,
        filters=filters,
        breakdowns=_breakdowns(store, run, query, items),
    )
    stream.enable_buffering(1000)
    return map(str.encode, stream)


def _items(store: Store, run: Run, query: ItemQuery) -> list[Item]:
    """Return all the items or, if they are too many, some of each kind, and most of those that went wrong."""
    if run.summary.total <= MOST_ITEMS:
        return list(store.iter_items(run.id, query))
    problems = [
        ScoreFilter(metric.name, [status])
        for metric in run.summary.metrics
        for status, size in zip(PROBLEMS, (metric.failed, metric.errors, metric.fallbacks), strict=True)
        if size
    ]
    share = max(1, MOST_ITEMS // max(20, 2 * len(problems)))
    statuses = [each for each in Status if run.summary.statuses.get(each) and query.status in (None, each)]
    kinds = [replace(query, scores=[each, *query.scores]) for each in problems]
    kinds += [replace(query, status=status) for status in statuses]
    some = (
        item for kind in kinds for item in store.items(run.id, replace(kind, limit=share, count=False)).items
    )
    wrong = [store.iter_items(run.id, replace(query, status=each)) for each in statuses if each in PROBLEMS]
    in_turn = filter(None, chain.from_iterable(zip_longest(*wrong)))
    picked: dict[int, Item] = {}
    for item in chain(some, in_turn, store.iter_items(run.id, query)):
        picked[item.position] = item
        if len(picked) == MOST_ITEMS:
            break
    return [picked[position] for position in sorted(picked)]


def _breakdowns(
    store: Store, run: Run, query: ItemQuery, listed: list[Item]
) -> dict[str, dict[str | None, Summary]]:
    """Break the run down by the first fields that have a few short values."""

    def has_few_values(name: str) -> bool:
        values = set(map(value_of(name), listed))
        return 1 < len(values) <= min(MOST_GROUPS, len(listed) / 2) and all(
            len(each or "") <= 60 for each in values
        )

    found = {}
    for name in islice(filter(has_few_values, fields(run)), 3 if run.summary.total <= 100_000 else 1):
        with suppress(ValueError):  # The items that are not listed have too many.
            found[name] = store.break_down(run, name, query)
    return found
