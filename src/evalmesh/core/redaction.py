"""Checks that say where in a text they found something, and the text with those places hidden."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from evalmesh.core.binder import Binder
from evalmesh.core.binding import Binding
from evalmesh.core.errors import EvalError
from evalmesh.core.evaluation import Evaluation
from evalmesh.core.fields import Fields, Path, reach
from evalmesh.core.outcome import SKIPPED, Outcome
from evalmesh.core.plain import to_plain

if TYPE_CHECKING:
    from evalmesh.core.batch import BatchEvalResult

SENTENCE_END = re.compile(r"(?:[.!?]\s|[\n\u3002\uff01\uff1f])(?=[^\s\d+(])")
"""Where a text may be cut. Never before a number, whose label may be "Tel." or on the line above."""

MAX_DISTINCT = 500

Span = dict[str, Any]
"""The `start`, `end` and `type` of a find."""
Found = dict[str, str]
"""Each text that was found, with what to show in its place."""
Finders = Mapping[str, Binding]
"""For the name of each evaluation that is a `Finder`, or falls back on one, what that finder reads."""


class Blocked(EvalError):
    """The text must not be shown. `batch` has the outcomes, and the message quotes nothing from the text.

    Example:
        try:
            reply = "".join(guardrail.guard(chunks))
        except Blocked as blocked:
            print(blocked.batch.get_failures())
    """

    def __init__(self, message: str, batch: "BatchEvalResult") -> None:
        super().__init__(message)
        self.batch = batch

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.batch)


class Finder:
    """A check of one text, whose score's details have the `spans` that it found and the text's `length`.

    If a text is cut at a `SENTENCE_END` and the first part `is_settled`, it finds in the two parts just
    what it finds in the whole. That is what lets a streamed reply be redacted.
    """

    def find(self, text: str) -> list[Span]:
        raise NotImplementedError

    def is_settled(self, text: str) -> bool:
        """Return False if something may have begun in this text that goes on after it."""
        return True


def finders_of(evaluations: Iterable[Evaluation]) -> list[Finder]:
    sources = [each.source for evaluation in evaluations for each in evaluation.chain()]
    return [each for each in sources if isinstance(each, Finder)]


def finder_bindings(evaluations: Iterable[Evaluation]) -> Finders:
    return {
        evaluation.name: each.binding
        for evaluation in evaluations
        for each in evaluation.chain()
        if isinstance(each.source, Finder)
    }


def fields_read(binding: Binding, record: Mapping[str, Any]) -> dict[str, Path]:
    """Return the fields that the parameters get from this record, by their dotted names."""
    sources = Binder(binding, Fields.of_record(record)).bound.values()
    return {".".join(path): path for path in sources if not callable(path)}


def spans_of(outcome: Outcome) -> list[Span] | None:
    """Return what a finder found, or None if it gave no answer of its own."""
    return None if outcome.degraded else (outcome.value.details or {}).get("spans")


def what_happened(outcome: Outcome) -> str:
    """Reasons and errors' messages are left out, since they may quote the text."""
    if outcome.error is not None:
        return f"{outcome.eval_name} had an error ({outcome.error.kind})"
    who = f"the fallback of {outcome.eval_name}" if outcome.degraded else outcome.eval_name
    return f"{who} {'was skipped' if outcome.status is SKIPPED else outcome.status}"


def redacted(batch: "BatchEvalResult", field: str) -> str:
    def refusal(why: str) -> Blocked:
        return Blocked(f"{field!r} cannot be redacted: {why}.", batch)

    text, spans = None, []
    for name, binding in (batch.finders or {}).items():
        read = fields_read(binding, batch.record)
        if read and field not in read:
            continue
        for outcome in (each for each in batch.results if each.eval_name == name):
            if (found := spans_of(outcome)) is None:
                raise refusal(f"{what_happened(outcome)}, and gave no spans")
            text = reach(batch.record, read.get(field, ()))
            if not isinstance(text, str) or len(text) != (outcome.value.details or {}).get("length"):
                raise refusal(f"it is not the text that {name} read")
            spans += found
    if text is None:
        raise refusal(f"no PII or Secrets check read it. Add one, as in PII().bind(output={field!r})")
    return replaced(text, spans)


def texts_found(finders: Sequence[Finder], values: object, outcomes: Sequence[Outcome]) -> Found:
    """Search all the text in these values, such as a record, and in its outcomes.

    The finders' own outcomes are not relied on: they cover one field, and may have erred or been skipped.
    """
    texts: set[str] = set()
    if finders:
        _each_text(texts.add, to_plain([values, [_quoting_parts(each) for each in outcomes]]))
    finds = ((text, span) for text in texts for finder in finders for span in finder.find(text))
    return {text[span["start"] : span["end"]]: f"[{span['type']}]" for text, span in finds}


def found_in_attributes(finders: Sequence[Finder], attributes: Mapping[str, Any]) -> Found:
    """A version such as 10.2.3.4 reads as an IP address, and hiding it would make all releases one."""
    found = texts_found(finders, attributes, ())
    return {text: shown for text, shown in found.items() if shown != "[IP_ADDRESS]"}


def hider(found: Found) -> Callable[[Any], Any]:
    """Return what copies plain values with those texts replaced wherever they occur."""
    texts = sorted(found, key=len, reverse=True)
    # Looking for each of very many would take time in proportion to the square of the text.
    pattern = re.compile("|".join(map(re.escape, texts)) if len(texts) <= MAX_DISTINCT else "(?s).+")
    return partial(_each_text, partial(pattern.sub, lambda match: found.get(match[0], "[HIDDEN]")))


def hidden_in(outcome: Outcome, hide: Callable[[Any], Any]) -> Outcome:
    of_score, of_error = hide(_quoting_parts(outcome))
    error = outcome.error and replace(outcome.error, **of_error)
    return replace(outcome, value=replace(outcome.value, **of_score), error=error)


def _quoting_parts(outcome: Outcome) -> list[dict[str, Any]]:
    """Return the fields of its score, and those of its error, that may quote the record."""
    score, error = outcome.value, outcome.error
    return [
        {"label": score.label, "reasoning": score.reasoning, "details": score.details},
        {"message": error.message, "traceback": error.traceback, "details": error.details} if error else {},
    ]


def _each_text(change: Callable[[str], Any], value: Any) -> Any:
    """Return a copy of plain values with each text changed. A number as long as a card's counts as text."""
    if isinstance(value, dict):
        return {name: _each_text(change, each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [_each_text(change, each) for each in value]
    is_text = isinstance(value, str) or (isinstance(value, int) and 10**11 <= value < 10**19)
    return changed if is_text and (changed := change(str(value))) != str(value) else value


def replaced(text: str, spans: Iterable[Span]) -> str:
    """Put its type in place of each span. Spans that overlap count as one."""
    parts, done = [], 0
    for span in sorted(spans, key=lambda span: (span["start"], -span["end"])):
        if span["start"] >= done:
            parts += [text[done : span["start"]], f"[{span['type']}]"]
        done = max(done, span["end"])
    return "".join(parts) + text[done:]
