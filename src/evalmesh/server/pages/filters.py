"""The filter on a run's items, which its rows, figures, breakdowns and exports all share.

A condition is a parameter such as `min.overlap=0.5` or `field.topic=refunds`, so any number of them add up.
"""

import math
from itertools import zip_longest
from typing import Any, Literal, Self

from litestar.exceptions import ValidationException
from msgspec.structs import replace

from evalmesh.core.outcome import ERROR, FAILED, FALLBACK, MEASURED, PASSED, Status
from evalmesh.reports.display import all_flips
from evalmesh.reports.html.values import clip
from evalmesh.results.classes import NO_ANSWER
from evalmesh.results.items import Position
from evalmesh.results.runs import Run, RunStatus
from evalmesh.results.summary import unanswered_classes
from evalmesh.results.tally import Tally
from evalmesh.server.api import store_of
from evalmesh.server.pages.views import Text, View, minute, once_each
from evalmesh.server.responses import AnyRequest
from evalmesh.store import NotFound, Store
from evalmesh.store.base import window_of
from evalmesh.store.search import shortened
from evalmesh.store.types import ItemQuery, ScoreFilter

SCORED = "scored"

_WORDS = {
    "outcome": "{name}: {value}",
    "label": "{name} is {value}",
    "expected": "{name} expected {value}",
    "unanswered": "{name} expected {value}, and got no answer",
    "min": "{name} ≥ {value}",
    "max": "{name} ≤ {value}",
    "below": "{name} < {value}",
    "field": "{name} is {value}",
    "no": "has no {name}",
}
_MAY_BE_BLANK = ("field.", "label.")
_BOUNDS = {"min": "min_value", "max": "max_value", "below": "below"}


class FilterView(View, kw_only=True):
    q: Text | None = None
    status: Status | None = None
    fallback: Literal["any"] | None = None
    """A fallback answered for some check, whatever the item's status."""
    flips: str | None = None
    """A metric. Each item whose repeats both pass and fail it is there once, by a repeat that failed."""
    conditions: dict[str, Text] = {}  # noqa: RUF012
    since: str | None = None
    until: str | None = None
    metric: str | None = None
    """The one that has controls and a column of reasons. It filters nothing by itself."""
    sort: str | None = None
    by: str | None = None
    order: str | None = None
    """Of a breakdown's groups."""
    at: Position | None = None
    """On an item's page, its place in the filtered list."""
    count_up_to: Position | None = None
    """Work out the figures of the matching items, unless there are more than this."""

    @classmethod
    def open(cls, request: AnyRequest, reference: str) -> tuple[Store, Run, Self]:
        """A live run is seen through a window, which is the last hour unless it is given."""
        store, view = store_of(request.app.state), cls.of(request)
        run = store.run(reference)
        if run.status is RunStatus.LIVE or view.since or view.until:
            view.since, view.sort = view.since or "1h", view.sort or "-position"
            run = store.within(run, minute(view.since), minute(view.until), totals_only=True)
        return store, run, view

    @classmethod
    def _read(cls, pairs: list[tuple[str, str]]) -> dict[str, Any]:
        """`field` with `value`, and `outcome`, `min` or `max` with `metric`, are conditions too."""
        plain, dotted = list[tuple[str, str]](), list[tuple[str, str]]()
        typed = {"field": list[str](), "value": list[str]()}
        for name, value in pairs:
            if name in typed:
                typed[name].append(value)
            elif value or name.startswith(_MAY_BE_BLANK):
                (dotted if "." in name else plain).append((name, value))
        given = once_each(plain)
        fields = [
            (f"field.{name}", value)
            for name, value in zip_longest(*typed.values(), fillvalue="")
            if name or value
        ]
        conditions, metric = once_each(dotted) | once_each(fields), given.get("metric", "")
        conditions |= {
            f"{kind}.{metric}": given.pop(kind) for kind in ("outcome", "min", "max") if kind in given
        }
        if given.get("sort") in ("value", "-value"):
            given["sort"] += f".{metric}"
        if unnamed := [key for key in conditions if not key.partition(".")[2]]:
            raise ValueError(f"a filter by {unnamed[0][:-1]} needs the name of its metric or field")
        return given | {"conditions": conditions}

    def kept(self) -> dict[str, Any]:
        kept = super().kept() | self.conditions
        return {name: value for name, value in kept.items() if name not in ("conditions", "count_up_to")}

    @property
    def is_filtered(self) -> bool:
        return bool(self.q or self.status or self.fallback or self.flips or self.conditions)

    def described(self) -> dict[str, str]:
        """Return each part of the filter in words, by its parameter."""
        words = {
            "q": self.q and f"contains {self.q}",
            "status": self.status,
            "fallback": self.fallback and "a fallback answered",
            "flips": self.flips and f"flips on {self.flips}",
        }
        for key, value in self.conditions.items():
            kind, _, name = key.partition(".")
            words[key] = _WORDS[kind].format(name=clip(name, 60), value=clip(value, 60) or "(empty)")
        return {key: text for key, text in words.items() if text}

    def narrowed(self, more: dict[str, Any] | None = None, **changes: Any) -> str:
        """Return a link to those of the matching items that meet more conditions. None is ever loosened."""
        for key, value in (more or {}).items():
            kind, known = key.partition(".")[0], self.conditions.get(key)
            if value is None or (known is not None and value == SCORED and kind == "outcome"):
                continue
            if known is not None and kind in _BOUNDS:
                value = (max if kind == "min" else min)(value, float(known))
            changes[key] = value
        return self.link(**changes)

    def group(self, value: str | None) -> dict[str, str]:
        """Return the condition that an item's field `by` has this value."""
        return {f"no.{self.by}": "1"} if value is None else {f"field.{self.by}": shortened(value)}

    def query(self, store: Store, run: Run) -> ItemQuery:
        sort, _, metric = (self.sort or "position").removeprefix("-").partition(".")
        if (sort, bool(metric)) not in (("position", False), ("duration", False), ("value", True)):
            raise ValidationException("sort must be position, duration or value.METRIC.")
        query = ItemQuery(text=self.q, status=self.status, since=run.since, until=run.until, count=False)
        query.sort, query.metric = sort, metric or None  # type: ignore[assignment]
        query.descending = (self.sort or "").startswith("-")
        query.has_fallback = self.fallback is not None
        scores: dict[str, ScoreFilter] = {}
        unanswered: dict[str, str] = {}
        for key, value in self.conditions.items():
            kind, _, name = key.partition(".")
            if kind == "no" and value != "1":
                raise ValidationException(f"{key} can only be 1, which finds the items that lack {name}.")
            if kind in ("field", "no"):
                if name in query.fields:
                    raise ValidationException(f"No item can both have {name} and lack it.")
                query.fields[name] = value if kind == "field" else None
            elif kind == "unanswered":
                unanswered[name] = value
            else:
                _add(scores.setdefault(name, ScoreFilter(name)), kind, value)
        query.scores = list(scores.values())
        names = [each.name for each in run.summary.metrics]
        unknown = {self.metric, self.flips, *unanswered} - {None, *names}
        if unknown and run.status is not RunStatus.LIVE:  # A window may lack a metric that the run has.
            raise NotFound(f"The run has no metric {unknown.pop()!r}. It has: {', '.join(names)}.")
        if self.flips:
            query.positions = [flip.failed[0] for flip in all_flips(store, run).get(self.flips, [])]
        for name, expected in unanswered.items():
            query.positions = _unanswered(store, run, query, name, expected)
        return query


def _unanswered(store: Store, run: Run, query: ItemQuery, name: str, expected: str) -> list[int]:
    """Find a cell of a confusion matrix's last column: the blank answers, and the items with no score."""
    matrix = next((each.confusion for each in run.summary.figures if each.name == name), None)
    if not matrix:
        return []
    metric = next(each for each in run.summary.metrics if each.name == name)
    step = next(each for each in run.evaluations if each.name == metric.evaluation)
    among = replace(window_of(run), positions=query.positions)
    blank = ScoreFilter(name, label=NO_ANSWER, expected=expected)
    found = set(store.positions(run.id, replace(among, scores=[blank])))
    for unscored in (
        replace(among, status=ERROR),
        replace(among, scores=[ScoreFilter(name, [ERROR, FALLBACK])]),
    ):
        for item in store.iter_items(run.id, unscored):
            tally = Tally()
            tally.add_unscored([item])
            if expected in dict(unanswered_classes(tally, step, matrix)):
                found.add(item.position)
    return sorted(found)


def _add(wanted: ScoreFilter, kind: str, value: str) -> None:
    try:
        if kind == "outcome":
            wanted.statuses = [PASSED, FAILED, MEASURED] if value == SCORED else [Status(value)]
        elif kind in ("label", "expected"):
            setattr(wanted, kind, value)
        elif math.isnan(bound := float(value)):
            raise ValueError(value)
        else:
            setattr(wanted, _BOUNDS[kind], bound)
    except (ValueError, KeyError):
        raise ValidationException(f"The filter {kind}.{wanted.metric}={value} cannot be read.") from None
