"""Items and their outcomes, to rows and back.

Documents are JSON arrays, which are small. Stores outlive versions, so a field may be added at the end
of one, with a default, and never moved.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from datetime import UTC, datetime
from functools import reduce
from operator import iadd, itemgetter
from typing import Any

import msgspec

from evalmesh.core.errors import ErrorInfo
from evalmesh.core.outcome import ERROR, FAILED, PASSED, SKIPPED, Outcome, Score, ScoreStatus, Status
from evalmesh.core.usage import Usage
from evalmesh.results.items import Item
from evalmesh.store.database import Connection, Row, among, as_column, at_positions
from evalmesh.store.metrics import TASK, MetricNumbers
from evalmesh.store.values import exact_json

IS_PLAIN = "(document IS NULL AND status <> 'skipped')"
"""A condition on an outcome's row: it has no more to say than a verdict, a value and a time."""

_DOCUMENTS_AT_ONCE = 1000
_DIGESTS = "key_digest, inputs_digest, question_digest, expected_digest"
_ITEM = f"position, status, {_DIGESTS}, trace_id, cluster_digest, record_id, created, document"
_SHORT = "metric, position, place, status, value, latency_ms"
_LONG = f"{_SHORT}, degraded, document, input_tokens, output_tokens, cached_tokens, cost, reused"
_MOST_TOKENS = 2**63 - 1
_NO_USAGE = (None,) * 5

_WORDS = {status: status.value for status in Status}
_STATUSES = {status.value: status for status in Status}
_SCORE_STATUSES = {ERROR: ScoreStatus.FAILED, SKIPPED: ScoreStatus.SKIPPED}
_VERDICTS = {PASSED: True, FAILED: False, ERROR: False}
_MEANINGS = {
    word: (status, _VERDICTS.get(status), _SCORE_STATUSES.get(status, ScoreStatus.SUCCESS))
    for word, status in _STATUSES.items()
}


class _ItemDocument(msgspec.Struct, array_like=True, gc=False):
    """A search reads all of it."""

    inputs: dict[str, Any]
    expected_outputs: dict[str, Any]
    metadata: dict[str, Any]
    extras: dict[str, Any]
    id: str | None
    outputs: Any
    enrichment: dict[str, dict[str, Any]]


class _OutcomeDocument(msgspec.Struct, array_like=True, gc=False):
    texts: tuple[str | None, str | None, str | None]
    """The label, the reason and the error's message. A search reads only these."""
    details: dict[str, Any] | None
    error: ErrorInfo | None
    """Without its message."""
    attempts: int
    evaluator_name: str | None
    unreported: int = 0
    """Of its `Usage`, the rest of which has columns."""


_decode_item = msgspec.json.Decoder(_ItemDocument).decode
_decode_outcome = msgspec.json.Decoder(_OutcomeDocument).decode


def insert_items(connection: Connection, numbers: MetricNumbers, items: Sequence[Item]) -> list[Item]:
    """Return the items as they were saved. Raises `NotJson` if one needs repair."""
    run, saved, item_rows = numbers.run, [], list[object]()
    # Rows go in far faster in the order of their key, and most outcomes need only a few columns.
    short: dict[int, list[object]] = defaultdict(list)
    long: dict[int, list[object]] = defaultdict(list)
    last_names, metrics = None, list[int]()
    for item in items:
        names = [(outcome.eval_name, outcome.value.name) for outcome in item.outcomes]
        if names != last_names:
            given, (item, metrics) = item, numbers.admit(item)
            last_names = names if item is given else None
        saved.append(item)
        item_rows += _item_row(run, item)
        position, outcomes, numbered = item.position, item.outcomes, metrics
        if item.task is not None:
            outcomes, numbered = [*outcomes, item.task], [*metrics, numbers[item.task.eval_name, TASK]]
        for place, outcome in enumerate(outcomes):
            score, metric = outcome.value, numbered[place]
            row = (run, metric, position, place, _WORDS[outcome.status], score.value, outcome.latency_ms)
            if (
                score.label is None
                and score.reasoning is None
                and score.details is None
                and outcome.usage is None
                and outcome.error is None
                and outcome.attempts == 1
                and score.evaluator_name == outcome.eval_name
                and not outcome.degraded
            ):
                short[metric] += row
            else:
                long[metric] += row + _rest_of_row(outcome)
    numbers.save()
    connection.insert("evalmesh_items", f"run, duration_ms, {_ITEM}", item_rows)
    for columns, rows in ((_SHORT, short), (_LONG, long)):
        connection.insert("evalmesh_outcomes", f"run, {columns}", reduce(iadd, rows.values(), []))
    return saved


def delete_items(connection: Connection, numbers: MetricNumbers, positions: Collection[int]) -> None:
    """People's labels stay."""
    connection.execute(f"DELETE FROM evalmesh_outcomes WHERE {_outcomes_at(numbers, positions)}")
    connection.execute(f"DELETE FROM evalmesh_items WHERE run = ? AND {at_positions(positions)}", numbers.run)


def read_items(connection: Connection, numbers: MetricNumbers, positions: Sequence[int]) -> list[Item]:
    """Return the items at these positions, which must be saved, in the order given."""
    items = {row[0]: _item(*row) for row in connection.execute(_items_at(_ITEM, numbers.run, positions))}
    for position, is_task, outcome in read_outcomes(connection, numbers, items):
        if is_task:
            items[position].task = outcome
        else:
            items[position].outcomes.append(outcome)
    return [items[position] for position in positions]


def read_outcomes(
    connection: Connection, numbers: MetricNumbers, positions: Collection[int], condition: str = "1 = 1"
) -> Iterator[tuple[int, bool, Outcome]]:
    """Yield each outcome with its item's position, and whether it is the task's. An item's come in order."""
    names = {number: name for name, number in numbers.items()}
    rows = connection.execute(
        f"SELECT {_LONG} FROM evalmesh_outcomes WHERE {_outcomes_at(numbers, positions)} AND {condition}"
    )
    for row in sorted(rows, key=itemgetter(2)):
        evaluation, metric = names[row[0]]
        yield row[1], metric == TASK, _outcome(evaluation, metric or evaluation, row)


def read_fields(connection: Connection, run: int, positions: Sequence[int]) -> Iterator[Item]:
    """Yield items that have only a position, a status and the user's fields, in any order."""
    for start in range(0, len(positions), _DOCUMENTS_AT_ONCE):
        query = _items_at("position, status, document", run, positions[start : start + _DOCUMENTS_AT_ONCE])
        for position, status, text in connection.execute(query):
            *given, enrichment = msgspec.structs.astuple(_decode_item(text))
            yield Item(*given, position, _STATUSES[status], None, [], None, enrichment)  # type: ignore


def _items_at(columns: str, run: int, positions: Collection[int]) -> str:
    return f"SELECT {columns} FROM evalmesh_items WHERE run = {run} AND {at_positions(positions)}"


def _outcomes_at(numbers: MetricNumbers, positions: Collection[int]) -> str:
    metrics = among("metric", numbers.values())
    return f"run = {numbers.run} AND {metrics} AND source = '' AND {at_positions(positions)}"


def _item_row(run: int, item: Item) -> Row:
    document = _ItemDocument(
        item.inputs, item.expected_outputs, item.metadata, item.extras, item.id, item.outputs, item.enrichment
    )
    return (
        run,
        item.duration_ms,
        item.position,
        _WORDS[item.status],
        item.key_digest,
        item.inputs_digest,
        item.question_digest,
        item.expected_digest,
        item.trace_id and as_column(item.trace_id),
        item.cluster_digest,
        item.record_id and as_column(item.record_id),
        item.created_at and item.created_at.timestamp(),
        exact_json(document),
    )


def _item(position: int, status: str, *rest: Any) -> Item:
    *digests, trace_id, cluster_digest, record_id, created, text = rest
    *given, enrichment = msgspec.structs.astuple(_decode_item(text))
    item = Item(*given, position, _STATUSES[status], None, [], trace_id, enrichment, *digests)  # type: ignore
    item.cluster_digest = cluster_digest
    if created is not None:
        item.record_id, item.created_at = record_id, datetime.fromtimestamp(created, UTC)
    return item


def _rest_of_row(outcome: Outcome) -> Row:
    score, error, usage = outcome.value, outcome.error, outcome.usage
    document = _OutcomeDocument(
        (score.label, score.reasoning, error.message if error else None),
        score.details,
        error and msgspec.structs.replace(error, message=""),
        outcome.attempts,
        None if score.evaluator_name == outcome.eval_name else score.evaluator_name,
        usage.unreported if usage else 0,
    )
    return int(outcome.degraded), exact_json(document), *(_usage_row(usage) if usage else _NO_USAGE)


def _usage_row(usage: Usage) -> Row:
    tokens = usage.input_tokens, usage.output_tokens, usage.cached_tokens
    return *(min(each, _MOST_TOKENS) for each in tokens), usage.cost, usage.reused


def _outcome(evaluation: str, metric: str, row: Row) -> Outcome:
    _, _, _, word, value, latency_ms, degraded, text, read, written, cached, cost, reused = row
    status, passed, score_status = _MEANINGS[word]
    score = Score(value, metric, evaluation, passed, None, None, None, score_status)
    if text is None:
        return Outcome(evaluation, status, score, latency_ms)
    document = _decode_outcome(text)
    usage = (
        None if read is None else Usage(read, written, cached or 0, cost, reused or 0, document.unreported)
    )
    score.label, score.reasoning, message = document.texts
    score.details, score.evaluator_name = document.details, document.evaluator_name or evaluation
    score.usage = None if status is ERROR else usage
    error = document.error and msgspec.structs.replace(document.error, message=message)
    return Outcome(evaluation, status, score, latency_ms, error, document.attempts, bool(degraded), usage)
