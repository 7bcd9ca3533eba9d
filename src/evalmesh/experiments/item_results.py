"""A run's items as its user reads them: `Experiment.results`, and what summary evaluators are given."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, overload

import msgspec

from evalmesh.core.outcome import (
    FALLBACK,
    ExperimentItemStatus,
    Outcome,
    Score,
    ScoreStatus,
    Status,
    status_of,
)
from evalmesh.experiments.items import derived_id
from evalmesh.results.items import Item
from evalmesh.results.runs import Run, RunStatus
from evalmesh.store.base import Store
from evalmesh.store.types import ItemQuery


class ExperimentItem(msgspec.Struct):
    """How the task ended on one item."""

    dataset_item_id: str
    status: ExperimentItemStatus
    duration_ms: float
    outputs: Any
    error_reason: str | None
    error_message: str | None


class ItemResult(msgspec.Struct):
    """One item of a run, with its scores. `outcomes` has their errors, times and fallbacks too."""

    experiment_item: ExperimentItem
    scores: list[Score]
    dataset_item: Item
    """The run's own copy of the item: `inputs`, `expected_outputs`, `metadata`, `extras`."""

    @property
    def outcomes(self) -> list[Outcome]:
        return self.dataset_item.outcomes


class Results(Sequence[ItemResult]):
    """A result for each saved item, in the dataset's order."""

    def __init__(self, store: Store, run: Run) -> None:
        self._store, self._run = store, run

    def __len__(self) -> int:
        return self._store.items(self._run.id, ItemQuery(limit=1)).total or 0

    def __iter__(self) -> Iterator[ItemResult]:
        return map(self._result, self._store.iter_items(self._run.id))

    @overload
    def __getitem__(self, index: int) -> ItemResult: ...
    @overload
    def __getitem__(self, index: slice) -> list[ItemResult]: ...
    def __getitem__(self, index: int | slice) -> ItemResult | list[ItemResult]:
        whole = self._run.status is RunStatus.COMPLETED  # Then no position is missing.
        places = range(self._run.total if whole else len(self))[index]
        if isinstance(places, int):
            return self._result(self._item_at(places, whole))
        if not places:
            return []
        first, last = sorted((places[0], places[-1]))
        items = self._store.iter_items(self._run.id, ItemQuery(start=self._item_at(first, whole).position))
        return list(map(self._result, islice(items, last - first + 1)))[:: places.step]

    def _item_at(self, place: int, whole: bool) -> Item:
        query = ItemQuery(start=place if whole else 0, offset=0 if whole else place, limit=1, count=False)
        return self._store.items(self._run.id, query).items[0]

    def _result(self, item: Item) -> ItemResult:
        return result_of(item, self._run.dataset_id, self._run.repeats)


def result_of(item: Item, dataset_id: str, repeats: int) -> ItemResult:
    error, not_run = item.error, item.status is Status.PENDING
    status = ExperimentItemStatus.SKIPPED if not_run else ExperimentItemStatus.SUCCESS
    status = status if item.task is None else item.task.value.status
    why = (error.exception_type or error.kind, error.message) if error else (None, None)
    item_id = item.id or derived_id(dataset_id, item.position // repeats)
    scores = list(map(_score_of, item.outcomes))
    return ItemResult(ExperimentItem(item_id, status, item.duration_ms, item.outputs, *why), scores, item)


def _score_of(outcome: Outcome) -> Score:
    """A score has no mark for a fallback, so the check reads as having erred, which it did."""
    score = outcome.value
    if status_of(outcome) is FALLBACK:
        why = "The check gave no answer, and a fallback answered in its place."
        details = {"fallback": msgspec.to_builtins(score)}
        return Score(
            None, score.name, outcome.eval_name, False, None, why, details, ScoreStatus.FAILED, score.usage
        )
    return msgspec.structs.replace(score, reasoning=outcome.error.message) if outcome.error else score
