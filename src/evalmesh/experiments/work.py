"""An item on its way through a run."""

from contextvars import ContextVar
from itertools import chain
from typing import Any

import msgspec

from evalmesh import telemetry
from evalmesh.core.outcome import Cell, Outcome, Status
from evalmesh.core.plain import to_plain
from evalmesh.core.usage import add_usage
from evalmesh.results.items import Item
from evalmesh.results.metrics import item_status

Start = tuple[Item, list[Cell | None]]
"""An item, and what the evaluations that are to run have said of it already. Its `outcomes` are others'."""

current_position = ContextVar("evalmesh_position", default=0)


class Work(msgspec.Struct, gc=False, eq=False):
    """As a context manager, it makes the item current for `enrich_span`."""

    item: Item
    cells: list[Cell | None]
    """One for each evaluation, which is None until it has answered."""
    enrichment: dict[str, dict[str, Any]] = {}

    def __enter__(self) -> None:
        # Lanes run in copies of the caller's context, so there is nothing to restore.
        telemetry.current_item.set(self.enrichment)
        current_position.set(self.item.position)

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        pass

    def end(self) -> None:
        """Called once telemetry has heard of the item's scores."""

    def so_far(self) -> Item:
        return self._fill(msgspec.structs.replace(self.item, status=Status.PENDING))

    def finished(self) -> Item:
        item = self._fill(self.item)
        item.status = item_status(item)
        return item

    def _fill(self, item: Item) -> Item:
        answers = [*chain.from_iterable(filter(None, self.cells))]
        item.outcomes = _in_place_of(item.outcomes, answers) if item.outcomes else answers
        if self.enrichment:
            added = {
                name: item.enrichment.get(name, {}) | new for name, new in to_plain(self.enrichment).items()
            }
            item.enrichment = item.enrichment | added
        return item


def _in_place_of(earlier: list[Outcome], answers: list[Outcome]) -> list[Outcome]:
    """Return both, except that an evaluation's answer replaces its failed attempt, and adds its cost."""
    places, kept = {each.eval_name: place for place, each in reversed(list(enumerate(answers)))}, []
    for outcome in earlier:
        if (place := places.get(outcome.eval_name)) is None:
            kept.append(outcome)
        else:
            usage = add_usage(outcome.usage, answers[place].usage)
            answers[place] = msgspec.structs.replace(answers[place], usage=usage)
    return kept + answers
