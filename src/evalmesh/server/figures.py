"""The figures of the items that match a filter. They take reading many scores, so the latest are kept."""

from functools import lru_cache

import msgspec

from evalmesh.results.figures import Summary
from evalmesh.results.runs import Run
from evalmesh.store import Store
from evalmesh.store.types import ItemQuery


def figures_of(store: Store, run: Run, query: ItemQuery, by: str | None = None) -> dict[str | None, Summary]:
    """Return a summary for each value of `by`, or else one under None."""
    unsorted = msgspec.structs.replace(query.unsorted(), metric=None)  # A page names it only to sort by.
    return _figures(store, msgspec.json.encode((run, unsorted)), by)


@lru_cache(maxsize=16)
def _figures(store: Store, key: bytes, by: str | None) -> dict[str | None, Summary]:
    run, query = msgspec.json.decode(key, type=tuple[Run, ItemQuery])  # Every write changes the run.
    return {None: store.summarise(run, query)} if by is None else store.break_down(run, by, query)
