"""Scored records, as the store takes them."""

import os
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import lru_cache

from evalmesh.core.binder import BindingError
from evalmesh.core.evaluation import Evaluation
from evalmesh.core.plain import to_plain
from evalmesh.core.redaction import Finder, found_in_attributes, hidden_in, hider, texts_found
from evalmesh.core.saving import ScoredRecord
from evalmesh.experiments.binding import RunBinder
from evalmesh.experiments.layout import Layout
from evalmesh.experiments.plan import spelled
from evalmesh.experiments.spec import step_for
from evalmesh.results.identity import as_text, digest
from evalmesh.results.items import DatasetItem, Item
from evalmesh.results.runs import Step
from evalmesh.store.base import Store
from evalmesh.store.live import CLUSTER


def add_to_store(store: Store, records: Sequence[ScoredRecord]) -> None:
    """Add records to their live runs. A repeat of the call adds nothing."""
    groups: dict[tuple[str, tuple[Evaluation, ...]], list[Item]] = {}
    prefix = os.urandom(12).hex()
    for number, scored in enumerate(records):
        origin = scored.origin
        origin.id = origin.id or f"{prefix}{number:08x}"
        item = Item(
            scored.record,
            metadata=origin.attributes,
            outcomes=list(scored.outcomes),
            trace_id=origin.trace_id,
            record_id=origin.id,
            created_at=datetime.fromtimestamp(origin.time, UTC),
        )
        if scored.run.finders:
            _redact(item, scored.run.finders)
        groups.setdefault((scored.run.name, scored.run.evaluations), []).append(item)
    for (name, evaluations), items in groups.items():
        store.add_records(name, _steps(evaluations, tuple(items[0].inputs)), items)


def _redact(item: Item, finders: Sequence[Finder]) -> None:
    found = texts_found(finders, item.inputs, item.outcomes) | found_in_attributes(finders, item.metadata)
    if found:
        hide = hider(found)
        item.inputs, item.metadata = to_plain([item.inputs, item.metadata])
        conversation = item.field(CLUSTER)
        item.inputs, item.metadata = hide([item.inputs, item.metadata])
        item.outcomes = [hidden_in(outcome, hide) for outcome in item.outcomes]
        if (hidden := item.field(CLUSTER)) != conversation:  # Or all that are phone numbers would be one.
            item.metadata[CLUSTER] = f"{hidden} {digest(as_text(conversation)) % 2**32:08x}"


@lru_cache(maxsize=64)
def _steps(evaluations: tuple[Evaluation, ...], fields: tuple[str, ...]) -> list[Step]:
    """Bind the evaluations as an experiment on these columns would. The run's roles follow from that."""
    steps = [step_for(evaluation, evaluation.fingerprint) for evaluation in evaluations]
    layout = Layout()
    layout.flat = True
    layout.add([DatasetItem(dict.fromkeys(fields, True))])
    try:
        binder = RunBinder(evaluations, layout, layout.fields({}, has_task=False), {})
    except BindingError:  # The record's outcomes say so.
        return steps
    for step, paths in zip(steps, binder.from_dataset, strict=True):
        step.bindings = {parameter: spelled(path) for parameter, path in paths.items()}
    return steps
