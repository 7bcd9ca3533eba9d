"""A run's cached summary.

The `tally` column counts the finished items, and only ever grows: replacing a finished item empties it.
Pending items are read when a summary is wanted, so saving an item in parts costs nothing here. The
`summary` column is the result, which any write empties. A live run uses neither: see periods.py.
"""

from collections.abc import Iterator, Sequence
from typing import TypeVar

import msgspec

from evalmesh.core.outcome import PENDING
from evalmesh.results.clusters import allow_for_clusters
from evalmesh.results.figures import Summary
from evalmesh.results.items import Item
from evalmesh.results.roles import roles_of
from evalmesh.results.runs import Run, RunStatus
from evalmesh.results.summary import summarise, summarise_live
from evalmesh.results.tally import Tally
from evalmesh.store import periods
from evalmesh.store.base import SCORES_PAGE
from evalmesh.store.database import Connection, in_range
from evalmesh.store.metrics import MetricNumbers
from evalmesh.store.rows import read_items
from evalmesh.store.scores import score_table
from evalmesh.store.values import exact_json

T = TypeVar("T")

_PAGE = 500


def cached(text: str | None, kind: type[T]) -> T | None:
    """A cache that cannot be read is as good as none."""
    try:
        return None if text is None else msgspec.json.decode(text, type=kind)
    except msgspec.DecodeError:
        return None


def with_items(cached_tally: str | None, items: Sequence[Item]) -> str | None:
    """Return the cached tally with newly saved items counted in."""
    if (tally := cached(cached_tally, Tally)) is None:
        return None
    tally.add([item for item in items if item.status is not PENDING])
    return exact_json(tally)


def compute(connection: Connection, number: int, run: Run, cached_tally: str | None) -> tuple[str, Summary]:
    """Return the tally to cache, which is rebuilt if need be, and the summary."""
    if run.status is RunStatus.LIVE:
        return "", summarise_live(
            periods.read(connection, number).get(0, Tally()), run.evaluations, run.cluster
        )
    numbers = MetricNumbers(connection, number)
    if (tally := cached(cached_tally, Tally)) is None:
        tally = Tally()
        for page in _pages(connection, numbers, "status <> 'pending'"):
            tally.add(page)
    finished = exact_json(tally)
    for page in _pages(connection, numbers, "status = 'pending'"):
        tally.add(page)
    summary = summarise(tally, run.evaluations, run.total)
    summary.figures += run.figures
    summary.replaced_usage = run.replaced_usage
    if run.grouped:
        starts = range(0, run.total, SCORES_PAGE)
        scores = (score_table(connection, number, in_range(start, start + SCORES_PAGE)) for start in starts)
        allow_for_clusters(summary, roles_of(run), scores)
    return finished, summary


def _pages(connection: Connection, numbers: MetricNumbers, condition: str) -> Iterator[list[Item]]:
    following = f"SELECT position FROM evalmesh_items WHERE run = ? AND {condition} AND position > ?"
    last = -1
    while rows := connection.execute(f"{following} ORDER BY position LIMIT {_PAGE}", numbers.run, last):
        yield read_items(connection, numbers, [position for (position,) in rows])
        (last,) = rows[-1]
