"""A run with its items, and one item."""

from collections.abc import Iterable
from typing import Annotated, Any

from litestar import Response, get
from litestar.exceptions import ValidationException
from litestar.params import FromPath, PathParameter
from msgspec.structs import replace

from evalmesh.core.outcome import PENDING
from evalmesh.experiments.labels import judged_metrics
from evalmesh.reports.export import csv_rows, json_rows
from evalmesh.reports.html.report import report_chunks
from evalmesh.results.items import Item
from evalmesh.results.runs import Run, RunStatus
from evalmesh.server.figures import figures_of
from evalmesh.server.pages.filters import FilterView
from evalmesh.server.responses import AnyRequest, Export, download, page, table_download
from evalmesh.server.timeline import timeline
from evalmesh.store import NotFound, Store
from evalmesh.store.base import PAGE
from evalmesh.store.types import ItemQuery, Kind

SMALL_RUN = 2000
"""Figures that take reading items come with the page in a run of up to this size, and else follow it."""
MOST_COUNTED = 50_000
"""Those of more items than this wait to be asked for."""


@get("/runs/{reference:str}", sync_to_thread=True)
def run_page(request: AnyRequest, reference: FromPath[str]) -> Response[Any]:
    store, run, view = FilterView.open(request, reference)
    query = view.query(store, run)
    if view.export:
        store.items(run.id, query)  # A bad filter is refused before the download starts.
        return _export(run.name, view.export, run, store.iter_items(run.id, query))
    most = view.count_up_to if view.count_up_to is not None else SMALL_RUN * (run.total <= SMALL_RUN)
    # If the whole run is few enough, the figures will say how many match.
    values = _rows(store, run, view, replace(query, count=view.is_filtered and 0 < most < run.total))
    may_read = most > 0 and (run.total <= most or values["total"] <= most)
    figures = _figures(store, run, view, query, may_read)
    if view.is_filtered and figures["figures"] is not None:
        values["total"] = figures["figures"].total
    source = (
        view.link(page=view.page, count_up_to=MOST_COUNTED) if figures["is_partial"] and not most else None
    )
    values |= figures | _whereabouts(store, run)
    return page(request, "run.html", run=run, view=view, source=source, judged=judged_metrics(run), **values)


def _figures(store: Store, run: Run, view: FilterView, query: ItemQuery, may_read: bool) -> dict[str, Any]:
    """Without reading items there are only the totals, which know of no filter and of no conversation."""
    is_live = run.status is RunStatus.LIVE
    has_conversations = is_live and run.cluster in run.summary.fields
    needs_items = view.is_filtered or bool(is_live and view.by)
    summary = over_time = None
    if may_read or not needs_items:
        is_read = may_read and (view.is_filtered or has_conversations)
        summary = figures_of(store, run, query)[None] if is_read else run.summary
        items = store.iter_items(run.id, query.unsorted()) if needs_items else None
        try:
            over_time = timeline(store, run, items, view.by) if is_live else None
        except ValueError as error:
            raise ValidationException(str(error)) from None
    return {
        "figures": summary,
        "timeline": over_time,
        "is_partial": not may_read and (needs_items or has_conversations),
        "unsaved": 0 if view.is_filtered or is_live else _unsaved(store, run),
    }


def _unsaved(store: Store, run: Run) -> int:
    """Count the pending items that have no result yet, and so are not in the store."""
    pending = run.summary.statuses[PENDING]
    return pending and max(0, pending - (store.items(run.id, ItemQuery(status=PENDING, limit=1)).total or 0))


def _rows(store: Store, run: Run, view: FilterView, query: ItemQuery) -> dict[str, Any]:
    is_whole = run.summary.done == run.total
    if is_whole and not (view.is_filtered or view.sort):
        query.start = view.offset  # No position is missing, and the items before it need not be counted.
    else:
        query.offset = view.offset
    query.count |= not (view.is_filtered or is_whole or run.status is RunStatus.LIVE)
    found = store.items(run.id, replace(query, limit=view.page_size + 1))
    items, has_next = found.items[: view.page_size], len(found.items) > view.page_size
    total = found.total if query.count or view.is_filtered else run.total
    if total is None and not has_next and (items or not view.offset):
        total = view.offset + len(items)
    return {"items": items, "has_next": has_next, "total": total}


@get("/runs/{reference:str}/report.html", sync_to_thread=True)
def report(request: AnyRequest, reference: FromPath[str]) -> Response[Any]:
    store, run, view = FilterView.open(request, reference)
    query = view.query(store, run).unsorted()
    if view.is_filtered:
        run = replace(run, summary=figures_of(store, run, query)[None])
    elif run.status is RunStatus.LIVE:
        run = store.within(run, run.since, run.until)
    return download(run.name, "html", report_chunks(store, run, None, query, list(view.described().values())))


@get("/runs/{reference:str}/items/{number:int}", sync_to_thread=True)
def item_page(
    request: AnyRequest, reference: FromPath[str], number: Annotated[int, PathParameter(ge=1, lt=2**53)]
) -> Response[Any]:
    store, run, view = FilterView.open(request, reference)
    if not (found := store.items(run.id, ItemQuery(positions=[number - 1], count=False)).items):
        raise NotFound(f"Run {run.name} has no item {number}, or has not reached it yet.")
    if view.export:
        return _export(f"{run.name} {number}", view.export, run, found)
    [item], at = found, view.at or 0
    if view.at is None and not (view.is_filtered or view.sort):
        at = item.position
    before, after = _neighbours(store, run, replace(view.query(store, run), limit=1), item.position, at)
    labels = [
        each for each in store.labels(run.id) if each.position == item.position and each.holds_for(item)
    ]
    values = {"at": at, "before": before, "after": after, "labels": labels}
    return page(request, "item.html", run=run, item=item, view=view, **values)


def _neighbours(store: Store, run: Run, query: ItemQuery, position: int, at: int) -> list[Item | None]:
    """Return the items before and after this one, though the list may have shifted since it was at `at`."""
    if query.sort == "position":
        sides = (
            replace(query, stop=position, descending=True),
            replace(query, start=position + 1, descending=False),
        )
        found = [next(iter(store.items(run.id, each).items), None) for each in sides]
        return found[::-1] if query.descending else found
    for reach in (1, PAGE):
        first = max(at - reach, 0)
        nearby = store.items(run.id, replace(query, offset=first, limit=2 * reach + 1)).items
        padded = [*[None] * (first == 0), *nearby, *[None] * (len(nearby) <= 2 * reach)]
        for before, item, after in zip(padded, padded[1:], padded[2:], strict=False):
            if item and item.position == position:
                return [before, after]
    return [None, None]


def _export(name: str, export: Export, run: Run, items: Iterable[Item]) -> Response[Any]:
    return table_download(name, export, (csv_rows if export == "csv" else json_rows)(run, items))


def _whereabouts(store: Store, run: Run) -> dict[str, Any]:
    ids: dict[Kind, str | None] = {
        "project": run.project_id,
        "application": run.application_id,
        "dataset": run.dataset_id,
    }
    found = {kind: store.entries(kind, id=id) if id else [] for kind, id in ids.items()}
    return {str(kind): next(iter(entries), None) for kind, entries in found.items()}


ROUTES = [run_page, report, item_page]
