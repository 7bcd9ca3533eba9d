"""What a store is. Methods are thread-safe, and a call that is repeated has no further effect."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Self

from msgspec.structs import replace

from evalmesh.core.outcome import PENDING
from evalmesh.results.breakdown import in_natural_order
from evalmesh.results.figures import Summary
from evalmesh.results.items import DatasetItem, Item
from evalmesh.results.labels import Label
from evalmesh.results.runs import Lease, Run, Step
from evalmesh.results.scores import ScoreTable
from evalmesh.results.summary import summarise_live
from evalmesh.results.tally import Tally
from evalmesh.store.types import Entry, Group, ItemPage, ItemQuery, Kind, Period, RunQuery, Window

DEFAULT_PATH = Path(".evalmesh", "evalmesh.db")
PAGE = 1000
SCORES_PAGE = 20_000
MOST_CLUSTERED = 250_000
"""Items of a live window. Allowing for its conversations takes reading them all."""


class StoreError(Exception):
    """The store cannot do what was asked. The message says why, and holds no secret."""


class NotFound(StoreError, LookupError):
    """There is no such run, dataset or metric."""


class BadQuery(StoreError, ValueError):
    """A field has too many values to group by."""


class StoreUnavailable(StoreError):
    """The store is down, locked or full, so the same call may work later."""


class RunBusy(StoreError):
    """Another process holds the run's lease."""


def window_of(run: Run) -> ItemQuery:
    """Return a query for all the run's items or, if `Store.within` gave the run, for those of its window."""
    return ItemQuery(since=run.since, until=run.until)


class Store(ABC):
    """Keeps datasets and runs. `open_store` gives one, and a `with` block closes it.

    run = store.run("latest")
    failures = list(store.iter_items(run.id, ItemQuery(status="failed")))
    """

    location: str
    """Where the store is, for messages. It holds no secret."""

    @abstractmethod
    def add_entry(self, entry: Entry) -> Entry:
        """Add it, unless its parent has one of this kind and name. Return whichever is stored."""

    @abstractmethod
    def entries(
        self, kind: Kind, parent_id: str | None = None, name: str | None = None, id: str | None = None
    ) -> list[Entry]:
        """Return those that match all that is given, by name."""

    @abstractmethod
    def delete_entry(self, id: str) -> None:
        """Delete it and the entries and items in it. Runs stay, with their own copies of the items."""

    @abstractmethod
    def stage_items(self, dataset_id: str, upload_id: str, start: int, items: list[DatasetItem]) -> None:
        """Hold a part of an upload, from its position `start`, out of sight."""

    @abstractmethod
    def commit_upload(self, dataset_id: str, upload_id: str, count: int) -> int:
        """Append all `count` staged items to the dataset at once, and return the first one's position."""

    @abstractmethod
    def dataset_items(self, dataset_id: str, start: int, limit: int) -> list[DatasetItem]:
        """Return up to `limit` items, from the position `start`."""

    @abstractmethod
    def claim_run(self, run: Run, lease: Lease, replacing: str | None = None) -> Run:
        """Take the lease, adding the run if it is new, and return the run as stored.

        Raises `RunBusy` if another lease is alive, unless `replacing` is its token.
        """

    @abstractmethod
    def update_run(self, run: Run, token: str, drop: Sequence[str] = ()) -> Run:
        """Replace the run's description. Any status but running ends the lease.

        In the same step, the outcomes of the evaluations named in `drop` are deleted, and every item whose
        task did not fail or skip becomes pending. Raises `RunBusy` if another process has claimed the run.
        """

    @abstractmethod
    def save_items(self, run_id: str, token: str, items: list[Item]) -> None:
        """Write items, each in place of any at its position, and renew the lease. Also raises `RunBusy`.

        No value makes it refuse the batch: what JSON cannot hold is saved as text. People's labels stay.
        """

    @abstractmethod
    def add_records(self, name: str, evaluations: list[Step], items: list[Item]) -> None:
        """Add items to the live run of this name, which is made if need be. Any process may, at any time.

        Each item needs a `record_id` and a `created_at`, and is pending until it has outcomes from all the
        `evaluations`. These may come in several calls. An evaluation's first outcomes are kept, unless
        they are an error or a fallback's and a better answer comes.
        """

    @abstractmethod
    def periods(self, run_id: str, window: Window) -> list[Period]:
        """Return a live run's totals for each period of the window that has items, oldest first."""

    @abstractmethod
    def delete_oldest(self, run_id: str, before: datetime) -> int:
        """Delete some of a live run's items that were made before this time, and return how many."""

    @abstractmethod
    def ping(self) -> None:
        """Raise `StoreError` if the store cannot be read now."""

    @abstractmethod
    def runs(self, query: RunQuery) -> list[Run]:
        """Return runs with their summaries, newest first. Among those of one name, a live run leads."""

    @abstractmethod
    def delete_run(self, run_id: str) -> None:
        """Raises `RunBusy` if it is running."""

    @abstractmethod
    def items(self, run_id: str, query: ItemQuery) -> ItemPage:
        """Return a page of the run's items that match the query."""

    @abstractmethod
    def positions(self, run_id: str, query: ItemQuery) -> list[int]:
        """Return the positions of all the items that match, in the query's order."""

    @abstractmethod
    def groups(self, run: Run, query: ItemQuery, by: str | None) -> list[Group]:
        """Summarise the items that match, for each value of a field, or as one group."""

    @abstractmethod
    def score_table(self, run_id: str, start: int = 0, stop: int | None = None) -> ScoreTable:
        """Return the scores of the items from the position `start`, and before `stop`."""

    @abstractmethod
    def save_labels(self, run_id: str, labels: list[Label]) -> None:
        """Write people's labels, each in place of any for its item and metric. It needs no lease."""

    @abstractmethod
    def labels(self, run_id: str) -> list[Label]:
        """Return all the run's labels, with those that await review or were for an earlier output."""

    @abstractmethod
    def save_verdicts(self, verdicts: Mapping[str, str], seconds: float) -> None:
        """Keep judges' verdicts for so long, each under the digest of what was asked."""

    @abstractmethod
    def verdicts(self, digests: Sequence[str]) -> dict[str, str]:
        """Return those that are kept and have not expired."""

    def stop_waiting(self) -> AbstractContextManager[None]:
        """Inside this block, calls on every thread give up promptly if the store is away."""
        return nullcontext()

    def close(self) -> None:  # noqa: B027
        """Release connections."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def run(self, reference: str) -> Run:
        """Find a run by its id, the start of it, `latest`, or its name (a live run, else the newest)."""
        by_id = self.runs(RunQuery(id_prefix=reference, limit=2)) if reference else []
        if by_id and by_id[0].id == reference:
            return by_id[0]
        named = self._latest() if reference == "latest" else self.runs(RunQuery(name=reference, limit=1))
        if not named and len(by_id) > 1:
            raise NotFound(f"Several runs have ids that start with {reference!r}. Give more of the id.")
        if not named and not by_id:
            raise NotFound(f"There is no run {reference!r} in {self.location}. `evalmesh runs` lists them.")
        return (named or by_id)[0]

    def _latest(self) -> list[Run]:
        """A judge's verdicts on two runs do not count, or the same comparison could not be made twice."""
        offset = 0
        while (found := self.runs(RunQuery(offset=offset, limit=1))) and found[0].judges_pairs:
            offset += 1
        return found

    def within(
        self, run: Run, since: datetime | None, until: datetime | None = None, *, totals_only: bool = False
    ) -> Run:
        """Return a live run with the figures of the items that were made from `since` to `until`.

        Intervals must allow for conversations, which takes reading the items' scores. So a window that
        has conversations gets no intervals with `totals_only`, or with more than `MOST_CLUSTERED` items.
        """
        tally = next((each.tally for each in self.periods(run.id, Window(since, until))), Tally())
        # An evaluation that no writer used in this time is left out, unless an item may be waiting for it.
        used = {each.evaluation for each in tally.metrics}
        steps = [step for step in run.evaluations if step.name in used or tally.statuses.get(PENDING)]
        summary = summarise_live(tally, steps, run.cluster)
        run = replace(run, evaluations=steps, since=since, until=until, total=summary.total, summary=summary)
        if run.cluster in summary.fields and not totals_only and run.total <= MOST_CLUSTERED:
            run.summary = self.summarise(run)
            run.total = run.summary.total
        return run

    def summarise(self, run: Run, query: ItemQuery | None = None) -> Summary:
        """Return the figures of the items that match, or else of all those in the run's window.

        store.summarise(run, ItemQuery(fields={"topic": "refunds"})).metrics[0].pass_rate
        """
        groups = self.groups(run, query or window_of(run), None)
        return groups[0].summary if groups else Summary()

    def break_down(self, run: Run, key: str, query: ItemQuery | None = None) -> dict[str | None, Summary]:
        """Do as `summarise` does, for each value of a field. Items without the field are under None."""
        groups = self.groups(run, query or window_of(run), key)
        return in_natural_order(run, key, {each.value: each.summary for each in groups})

    def prune(self, run_id: str, before: datetime) -> int:
        """Delete a live run's items that were made before this time, and return how many."""
        total = 0
        while deleted := self.delete_oldest(run_id, before):
            total += deleted
            time.sleep(0.02)  # SQLite has no queue for its lock, so writers need a gap.
        return total

    def iter_runs(self, query: RunQuery) -> Iterator[Run]:
        """Yield all the runs that match, newest first. The query's offset and limit are ignored."""
        for offset in count(0, PAGE):
            yield from (runs := self.runs(replace(query, offset=offset, limit=PAGE)))
            if len(runs) < PAGE:
                return

    def iter_window(self, run: Run) -> Iterator[Item]:
        """Yield the run's items or, if `within` gave the run, those of its window."""
        return self.iter_items(run.id, window_of(run))

    def iter_items(self, run_id: str, query: ItemQuery | None = None) -> Iterator[Item]:
        """Yield all the items that match, a page at a time. The query's offset and limit are ignored."""
        query = replace(query or ItemQuery(), offset=0, limit=PAGE, count=False)
        if query != query.unsorted():  # Asked for page by page, the store would sort again for each.
            positions = self.positions(run_id, query)
            for start in range(0, len(positions), PAGE):
                yield from self.items_at(run_id, positions[start : start + PAGE]).values()
            return
        if query.since or query.until:  # Likewise, it would look for the window's end again.
            last = self.items(run_id, replace(query, descending=True, limit=1)).items
            query.stop = last[0].position + 1 if last else 0
        while True:
            yield from (items := self.items(run_id, query).items)
            if len(items) < PAGE:
                return
            query.start = items[-1].position + 1

    def items_at(self, run_id: str, positions: Sequence[int]) -> dict[int, Item]:
        """Return those that the run has, in the order given."""
        found: dict[int, Item] = {}
        for start in range(0, len(positions), PAGE):
            query = ItemQuery(positions=list(positions[start : start + PAGE]), limit=PAGE, count=False)
            found |= {item.position: item for item in self.items(run_id, query).items}
        return {position: found[position] for position in positions if position in found}

    def iter_scores(self, run_id: str) -> Iterator[ScoreTable]:
        """Yield all the scores in order, a page at a time."""
        start = 0
        while following := self.items(run_id, ItemQuery(start=start, limit=1, count=False)).items:
            start = following[0].position + SCORES_PAGE
            yield self.score_table(run_id, following[0].position, start)
