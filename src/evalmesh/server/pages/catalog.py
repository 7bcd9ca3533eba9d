"""Projects, their applications, and datasets."""

from collections.abc import Iterator
from typing import Any

import msgspec
from litestar import Response, get
from litestar.params import FromPath

from evalmesh.results.items import SECTIONS
from evalmesh.results.runs import Run
from evalmesh.server.api import store_of
from evalmesh.server.pages.views import View
from evalmesh.server.responses import AnyRequest, page, table_download
from evalmesh.store import NotFound, Store
from evalmesh.store.base import PAGE
from evalmesh.store.types import Entry, RunQuery


@get("/projects", sync_to_thread=True)
def projects_page(request: AnyRequest) -> Response[Any]:
    store = store_of(request.app.state)
    projects, applications = store.entries("project"), store.entries("application")
    latest = {each.id: _latest(store, project_id=each.id) for each in projects}
    latest |= {each.id: _latest(store, application_id=each.id) for each in applications}
    values = {"applications": applications, "datasets": store.entries("dataset"), "latest": latest}
    return page(request, "projects.html", projects=projects, **values)


@get("/datasets", sync_to_thread=True)
def datasets_page(request: AnyRequest) -> Response[Any]:
    store, view = store_of(request.app.state), View.of(request)
    every = store.entries("dataset")
    datasets = every[view.offset : view.offset + view.page_size]
    return page(
        request,
        "datasets.html",
        view=view,
        datasets=datasets,
        total=len(every),
        applications={each.id: each for each in store.entries("application")},
        latest={each.id: _latest(store, dataset_id=each.id) for each in datasets},
    )


@get("/datasets/{id:str}", sync_to_thread=True)
def dataset_page(request: AnyRequest, id: FromPath[str]) -> Response[Any]:
    store, view = store_of(request.app.state), View.of(request)
    if not (found := store.entries("dataset", id=id)):
        raise NotFound("There is no such dataset. It may have been deleted; its runs keep their own items.")
    if view.export:
        return table_download(found[0].name, view.export, _rows(store, found[0], flat=view.export == "csv"))
    items = store.dataset_items(id, view.offset, view.page_size)
    filled = {name for item in items for name in (*SECTIONS, "outputs") if getattr(item, name)}
    return page(request, "dataset.html", view=view, dataset=found[0], items=items, filled=filled)


def _latest(store: Store, **where: Any) -> Run | None:
    return next(iter(store.runs(RunQuery(limit=1, **where))), None)


def _rows(store: Store, dataset: Entry, flat: bool) -> Iterator[dict[str, Any]]:
    for start in range(0, dataset.item_count, PAGE):
        for item in store.dataset_items(dataset.id, start, PAGE):
            row = msgspec.to_builtins(item)
            for section in SECTIONS if flat else ():
                row |= {f"{section}.{name}": value for name, value in row.pop(section, {}).items()}
            yield row


ROUTES = [projects_page, datasets_page, dataset_page]
