"""What an item's fields are, by the run's roles, and what its scores say of their parts."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from evalmesh.core.outcome import ERROR, FAILED, Outcome
from evalmesh.core.roles import CONTEXT, INPUT, OUTPUT
from evalmesh.evaluators.values import as_documents
from evalmesh.reports.html import transcripts
from evalmesh.reports.html.rows import reason
from evalmesh.results.figures import MetricSummary
from evalmesh.results.items import Item
from evalmesh.results.metrics import outcome_for
from evalmesh.results.roles import Roles, value_at
from evalmesh.results.runs import Run


class Parts(NamedTuple):
    input: dict[str, Any]
    chats: dict[str, Any]
    output: Any
    documents: list[Any]
    others: dict[str, Any]
    """The inputs that have no role."""


class Row(NamedTuple):
    item: Item
    input: dict[str, Any]
    output: Any
    expected: dict[str, Any]
    reason: str

    @property
    def has_output(self) -> bool:
        return self.output is not None or self.item.error is not None


def table_of(roles: Roles, items: Iterable[Item], explained: MetricSummary | None) -> list[Row]:
    """Return what each item's row shows, with the reason for one metric."""

    def row(item: Item) -> Row:
        parts, outcome = parts_of(roles, item), outcome_for(item, explained) if explained else None
        asked = parts.input or parts.chats
        return Row(
            item, {} if asked.keys() == {"id"} else asked, parts.output, roles.expected(item), reason(outcome)
        )

    return list(map(row, items))


def parts_of(roles: Roles, item: Item) -> Parts:
    fields, output, documents = roles.question(item), roles.answer(item), _documents(roles, item)
    section, _, name = roles.paths.get(CONTEXT, "").partition(".")
    if documents and section == "inputs":
        fields.pop(name, None)
    elif documents and section == "outputs" and name:
        output = {key: value for key, value in output.items() if key != name}
    if isinstance(output, dict) and (main := _field(roles, OUTPUT, "outputs")) in output:
        output = {main: output[main]} | output
    chats = {name: fields.pop(name) for name in list(fields) if transcripts.read(fields[name])}
    if (asked := _field(roles, INPUT, "inputs")) in fields:
        return Parts({asked: fields.pop(asked)}, chats, output, documents, fields)
    return Parts({}, chats, output, documents, fields) if chats else Parts(fields, {}, output, documents, {})


def asides(roles: Roles, item: Item) -> dict[str, Any]:
    """Return the metadata and the extras, but for the documents, which `parts_of` has."""
    documents = roles.paths.get(CONTEXT) if _documents(roles, item) else None
    sections = {"metadata": item.metadata, "extras": item.extras}
    return {
        name: value
        for section, values in sections.items()
        for name, value in values.items()
        if f"{section}.{name}" != documents
    }


def answer(roles: Roles, item: Item) -> Any:
    """Return what was scored: the output or, where there is none, a recorded conversation."""
    parts = parts_of(roles, item)
    return (parts.chats or None) if parts.output is None else parts.output


def worst_first(item: Item) -> list[Outcome]:
    return sorted(item.outcomes, key=lambda each: not (each.degraded or each.status in (ERROR, FAILED)))


def claims(outcome: Outcome) -> list[dict[str, Any]]:
    return _verdicts(outcome, "claims", "text", "supported")


def document_verdicts(run: Run, outcomes: Iterable[Outcome], number: int) -> Iterator[tuple[str, bool]]:
    """Yield each evaluation that judged this one of the run's documents, and whether it was useful."""
    context = run.roles.get(CONTEXT)
    elsewhere = {step.name for step in run.evaluations if context and context not in step.bindings.values()}
    for outcome in outcomes:
        if outcome.eval_name not in elsewhere:
            verdicts = _verdicts(outcome, "documents", "number", "useful")
            yield from ((outcome.eval_name, each["useful"]) for each in verdicts if each["number"] == number)


def _verdicts(outcome: Outcome, name: str, subject: str, verdict: str) -> list[dict[str, Any]]:
    """A user's own check may keep anything under these names."""
    listed = (outcome.value.details or {}).get(name)
    fits = isinstance(listed, list) and all(
        isinstance(each, dict) and subject in each and isinstance(each.get(verdict), bool) for each in listed
    )
    return list(listed or []) if fits else []


def _documents(roles: Roles, item: Item) -> list[object]:
    context = value_at(item, roles.paths.get(CONTEXT, ""))
    return as_documents(context) if context and not transcripts.read(context) else []


def _field(roles: Roles, role: str, section: str) -> str:
    """Name the field of this section that has the role."""
    found, _, name = roles.paths.get(role, "").partition(".")
    return name if found == section else ""
