"""`guard`: release a streamed reply as it passes its checks, with a thin shell for `for` and `async for`.

The reply is cut at the ends of sentences, in places that depend on its text and never on its chunks. Only
the whole reply can be blocked by a check that is no `Finder`. When such a check fails a part, that part just
waits, since half of a JSON document or of an answer is not yet wrong.
"""

import io
from collections.abc import AsyncIterable, AsyncIterator, Callable, Generator, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

from evalmesh.core.batch import BatchEvalResult
from evalmesh.core.evaluation import Evaluation
from evalmesh.core.outcome import ERROR, FAILED, PASSED
from evalmesh.core.records import Record
from evalmesh.core.redaction import (
    SENTENCE_END,
    Blocked,
    Finder,
    fields_read,
    finder_bindings,
    finders_of,
    spans_of,
    what_happened,
)
from evalmesh.core.roles import OUTPUT, role_of
from evalmesh.core.usage import Usage
from evalmesh.runner.handle import DualIterator, EvaluatorResult

GROWTH = 1.25
"""Text that is checked again must have grown this much, so that all tries read it five times at most."""
_SHORTEST_PART = 16
_END: Any = object()

Chunks = Iterable[str | None] | AsyncIterable[str | None]
RunPart = Callable[[Record], EvaluatorResult]
RunWhole = Callable[[Record, dict[str, Usage]], EvaluatorResult]
Steps = Iterator[str | EvaluatorResult]


class GuardedReply:
    """Holds one reply, and decides what to check and what to release."""

    def __init__(
        self, evaluations: Sequence[Evaluation], others: Record, field: str, redact: bool, hold: bool
    ) -> None:
        for name in others:
            if name == field or role_of(str(name)) == role_of(field) == OUTPUT:
                raise ValueError(f"The record has {name!r}, which the checks would take for the reply.")
        shape = {**others, field: ""}
        bindings = [each.binding for each in evaluations]
        if not any(each.reads_all or field in fields_read(each, shape) for each in bindings):
            raise ValueError(f"No check reads {field!r}. Give the name that they read, as field=.")
        finders = finder_bindings(evaluations).items()
        self._finder_names = {name for name, binding in finders if field in fields_read(binding, shape)}
        if redact and not self._finder_names:
            raise ValueError(f"redact=True needs a PII or Secrets check that reads {field!r}.")
        for each in () if redact else evaluations:
            if each.name in self._finder_names and isinstance(each.source, Finder) and each.threshold is None:
                raise ValueError(
                    f"{each.name} has no threshold, so the guard would release what it finds. "
                    "Pass redact=True, or give it a threshold."
                )
        self._finders = finders_of(evaluations)
        # Finders need only the text that is new. Any other check gets the reply from its start.
        all_read_it = all(each.name in self._finder_names for each in evaluations)
        self._is_piecewise = all_read_it and len(self._finders) == sum(
            len([*each.chain()]) for each in evaluations
        )
        self._others, self._field, self._redact, self._holds = others, field, redact, hold
        self._text, self._tail = io.StringIO(newline=""), ""
        self._start = self._end = 0
        """Of the part that was last tried."""
        self._released: list[str] = []
        self._released_of_part = 0
        """How much of the next part's text, once redacted, is out already."""
        self._spent: dict[str, Usage] = {}
        self._is_stopped = False
        """A finder has failed the reply, which no more text can mend."""

    def take(self, run_part: RunPart, run_whole: RunWhole, chunk: object) -> Steps:
        """Take the next chunk, or `_END`. Yield text to release, and each result before waiting for it."""
        for part in () if chunk is _END else self._parts(chunk):
            yield (result := run_part(part))
            yield self._release(result.batch)
        if chunk is _END or self._is_stopped:
            text = self._read(0, self._end) if self._is_stopped else self._text.getvalue()
            yield (result := run_whole({**self._others, self._field: text}, self._spent))
            yield self._release_rest(result.batch)

    def _parts(self, chunk: object) -> Iterator[Record]:
        if not isinstance(chunk, str | None):
            raise TypeError(f"A chunk must be text, not {type(chunk).__name__}. Give the text of each event.")
        offset = self._text.seek(0, io.SEEK_END) - len(self._tail)
        self._text.write(chunk or "")
        recent = self._tail + (chunk or "")
        self._tail = recent[-2:]  # The end of a sentence may span two chunks.
        for found in SENTENCE_END.finditer(recent):
            end, tried = offset + found.end(), self._end - self._start
            if self._holds or self._is_stopped:
                return
            if end - self._start >= max(tried * GROWTH, tried + _SHORTEST_PART):
                self._end, part = end, self._read(self._start, end)
                if all(finder.is_settled(part) for finder in self._finders):
                    yield {**self._others, self._field: part}

    def _release(self, batch: BatchEvalResult) -> str:
        """Return the text that the batch of a part lets through."""
        for each in batch.results:
            if each.usage is not None:
                self._spent[each.eval_name] = self._spent.get(each.eval_name, Usage()) + each.usage
        try:
            text = self._allowed(batch)
        except Blocked:
            failed = {each.eval_name for each in batch.results if each.status is FAILED and spans_of(each)}
            self._is_stopped = not self._redact and bool(failed & self._finder_names)
            self._holds = batch.error_count > 0  # A failing service is asked only once more.
            return ""
        self._released.append(text[self._released_of_part :])
        if self._is_piecewise:
            self._start = self._end
        else:
            self._released_of_part = len(text)
        return self._released[-1]

    def _release_rest(self, batch: BatchEvalResult) -> str:
        """Return what is left of the whole reply, or raise `Blocked`."""
        text, released = self._allowed(batch), "".join(self._released)
        if self._is_stopped or not text.startswith(released):
            raise Blocked("What was found in the reply's parts is not what was found in the whole.", batch)
        return text[len(released) :]

    def _allowed(self, batch: BatchEvalResult) -> str:
        redacting = self._finder_names if self._redact else ()
        deciding = [each for each in batch.results if each.eval_name not in redacting]
        against = [each for each in deciding if each.status in (FAILED, ERROR)]
        if against or not (self._redact or any(each.status is PASSED for each in deciding)):
            why = "; ".join(map(what_happened, against)) or "no check gave a verdict"
            raise Blocked(f"The reply was blocked: {why}.", batch)
        text: str = batch.redacted(self._field) if self._redact else batch.record[self._field]
        return text

    def _read(self, start: int, end: int) -> str:
        self._text.seek(start)
        return self._text.read(end - start)


def guarded(chunks: Chunks, take: Callable[[object], Steps]) -> DualIterator[str]:
    return DualIterator(_drive(chunks, take), _drive_async(chunks, take))


def _drive(chunks: Chunks, take: Callable[[object], Steps]) -> Generator[str, None, None]:
    if not isinstance(chunks, Iterable):
        raise TypeError("These chunks are asynchronous. Use `async for`.")
    for chunk in chain(chunks, [_END]):
        yield from (step for step in take(chunk) if step and isinstance(step, str))


async def _drive_async(chunks: Chunks, take: Callable[[object], Steps]) -> AsyncIterator[str]:
    from asyncio import to_thread

    rest, chunk = aiter(chunks) if isinstance(chunks, AsyncIterable) else iter(chunks), None
    while chunk is not _END:
        if isinstance(rest, AsyncIterator):
            chunk = await anext(rest, _END)
        else:  # A plain iterator may wait for the network, which must not stop the caller's loop.
            chunk = next(rest, _END) if isinstance(chunks, Sequence) else await to_thread(next, rest, _END)
        for step in take(chunk):
            if isinstance(step, EvaluatorResult):
                await step
            elif step:
                yield step
