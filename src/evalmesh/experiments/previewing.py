"""Learn what a built-in would ask its judge, without asking.

A built-in does nothing but turn a record into questions, and verdicts into a score. So it can run in the
caller's process up to its questions, whatever the backend, and go on from there if the answers are known.
"""

from collections.abc import Generator
from contextvars import Context, copy_context
from types import coroutine
from typing import Any

from evalmesh.core.evaluation import Evaluation
from evalmesh.core.execute import execute_async
from evalmesh.core.outcome import Cell
from evalmesh.core.records import Record
from evalmesh.evaluators.judged import Judged
from evalmesh.judges.asking import JudgeCall, answerer
from evalmesh.judges.question import Verdict


class Preview:
    """One built-in on one record. It has either `calls` that it waits on, or its finished `cell`."""

    def __init__(self, evaluation: Evaluation, record: Record, context: Context) -> None:
        self.calls: list[JudgeCall] = []
        self.cell: Cell | None = None
        self._steps = execute_async(evaluation, record)
        context.run(self.go_on, None)

    def go_on(self, verdicts: list[Verdict] | None) -> None:
        try:
            self.calls = self._steps.send(verdicts)
        except StopIteration as stop:
            self.calls, self.cell = [], stop.value

    def abandon(self) -> None:
        self._steps.close()


def can_preview(evaluation: Evaluation) -> bool:
    """A function of the user's may do anything, so it is never called an extra time."""
    return isinstance(evaluation.source, Judged) and evaluation.function.__module__.startswith("evalmesh.")


def preview_context() -> Context:
    context = copy_context()
    context.run(answerer.set, _pause)
    return context


@coroutine
def _pause(calls: list[JudgeCall]) -> Generator[Any, list[Verdict], list[Verdict]]:
    return (yield calls)
