"""Label a run's random sample one item at a time, and read how the judge agrees."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import msgspec
from litestar import Response, get, post
from litestar.exceptions import ValidationException
from litestar.params import FromPath, URLEncodedBody
from litestar.response import Redirect

from evalmesh.experiments.agreement import agreement_of, compare_judges
from evalmesh.experiments.blinding import blinded
from evalmesh.experiments.labels import Review, judged_metrics
from evalmesh.reports.agreement import figure_blocks
from evalmesh.results.items import Position
from evalmesh.results.labels import content_of
from evalmesh.server.api import store_of
from evalmesh.server.pages.views import View
from evalmesh.server.responses import AnyRequest, page

MAX_NOTE = 10_000


class ReviewView(View, kw_only=True):
    metric: str | None = None
    at: Annotated[int, msgspec.Meta(ge=1)] | None = None
    """The place in the sample, from 1. Left out, it is that of the first item without a label."""
    other: str | None = None


class Drawing(msgspec.Struct):
    size: Annotated[int, msgspec.Meta(ge=1, le=10_000)]


class Labelling(msgspec.Struct):
    position: Position
    content: Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]
    """Of the item as the page showed it."""
    passed: bool
    note: Annotated[str, msgspec.Meta(max_length=MAX_NOTE)] = ""


@contextmanager
def _opened(request: AnyRequest, reference: str) -> Iterator[tuple[Review, ReviewView]]:
    store, view = store_of(request.app.state), ReviewView.of(request)
    run = store.run(reference)
    view.metric = view.metric or next((each.name for each in judged_metrics(run)), None)
    try:
        yield Review(store, run, view.metric), view
    except ValueError as error:
        raise ValidationException(str(error)) from None


def _page(request: AnyRequest, template: str, review: Review, **values: Any) -> Response[str]:
    names = [(each.name, each.name) for each in judged_metrics(review.run)]
    return page(request, template, run=review.run, metrics=names, **values)


@get("/runs/{reference:str}/review", sync_to_thread=True)
def review_page(request: AnyRequest, reference: FromPath[str]) -> Response[str]:
    with _opened(request, reference) as (review, view):
        sample, access = review.sample(), request.app.state.access
        waiting = [at for at, (item, label) in enumerate(sample, 1) if not label.holds_for(item)]
        at = view.at or next(iter(waiting), len(sample) + 1)
        item, label = sample[at - 1] if at <= len(sample) else (None, None)
        return _page(
            request,
            "review.html",
            review,
            view=view,
            at=at,
            size=len(sample),
            waiting=len(waiting),
            item=item,
            shown=item and blinded(review.run, item, review.metric.evaluation),
            content=item and content_of(item),
            label=label if item and label and label.holds_for(item) else None,
            may_write=access is None or access.right_of(request) == "write",
        )


@post("/runs/{reference:str}/review/sample", sync_to_thread=True)
def draw(request: AnyRequest, reference: FromPath[str], data: URLEncodedBody[Drawing]) -> Redirect:
    with _opened(request, reference) as (review, view):
        review.draw(data.size)
        return Redirect(f"../review{view.link(at=None)}", status_code=303)


@post("/runs/{reference:str}/review/label", sync_to_thread=True)
def save_label(request: AnyRequest, reference: FromPath[str], data: URLEncodedBody[Labelling]) -> Redirect:
    with _opened(request, reference) as (review, view):
        label = review.label(data.position, data.passed, data.note.strip(), data.content)
        if not any(map(label.holds_for, review.items([data.position]).values())):
            raise ValueError("The item has changed since the page was opened, so the label was not saved.")
        review.add([label])
        return Redirect(f"../review{view.link(at=None)}", status_code=303)


@get("/runs/{reference:str}/agreement", sync_to_thread=True)
def agreement_page(request: AnyRequest, reference: FromPath[str]) -> Response[str]:
    with _opened(request, reference) as (review, view):
        report = agreement_of(review)
        both = view.other and compare_judges(review, report.metric, view.other)
        blocks = both.blocks() if both else figure_blocks([report])
        return _page(request, "agreement.html", review, view=view, report=report, blocks=blocks)


ROUTES = [review_page, draw, save_label, agreement_page]
