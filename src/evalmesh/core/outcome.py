"""A score, and the outcome of one evaluation on one record."""

from enum import StrEnum
from typing import Any

import msgspec

from evalmesh.core.errors import ErrorInfo
from evalmesh.core.usage import Usage


class Status(StrEnum):
    """How an evaluation ended. An item has the first of these that holds for its task or an outcome."""

    PENDING = "pending"
    """Only for an item, which has work left."""
    ERROR = "error"
    FAILED = "failed"
    FALLBACK = "fallback"
    """Only for items and counts: a fallback answered. Its outcome keeps its verdict, and is `degraded`."""
    PASSED = "passed"
    MEASURED = "measured"
    SKIPPED = "skipped"


class ScoreStatus(StrEnum):
    """A coarser view of `Status`, under other SDKs' names: `FAILED` is an error, and not a verdict."""

    SUCCESS = "success"
    FAILED = "failed"
    SKIPPED = "skipped"


ExperimentItemStatus = ScoreStatus

# Reading a member off its enum is several times slower than reading a global.
PENDING, ERROR, FAILED, FALLBACK, PASSED, MEASURED, SKIPPED = Status
STATUS_OF_VERDICT = {True: PASSED, False: FAILED, None: MEASURED}


class Score(msgspec.Struct, gc=False):
    """What an evaluation says about a record. As a bool, one with a verdict is whether it passed.

        Score(value=0.4, passed=False, reasoning="Two of five claims have a source.")

    Args:
        value: A finite number, or None. `score` reads it too.
        name: The metric, which defaults to the evaluation's name.
        passed: The verdict. Left out, it comes from the evaluation's threshold.
        label: A class, such as "positive".
        reasoning: Why, in words.
        details: Anything else that JSON can hold.
        usage: The tokens that it cost.
    """

    value: float | None = None
    name: str | None = None
    evaluator_name: str | None = None
    passed: bool | None = None
    label: str | None = None
    reasoning: str | None = None
    details: dict[str, Any] | None = None
    status: ScoreStatus = ScoreStatus.SUCCESS
    usage: Usage | None = None

    @property
    def score(self) -> float | None:
        return self.value

    def __bool__(self) -> bool:
        return self.passed is None or bool(self.passed)


class TaskOutput(msgspec.Struct, gc=False):
    """What a task returned, and what it gave to `enrich_span`, as plain JSON values."""

    value: Any
    enrichment: dict[str, dict[str, Any]] = {}


class Outcome(msgspec.Struct, gc=False):
    """One evaluation on one record: a score or an error. Several scores make several outcomes."""

    eval_name: str
    status: Status
    value: Score
    latency_ms: float = 0.0
    error: ErrorInfo | None = None
    attempts: int = 1
    degraded: bool = False
    """A fallback answered in place of the evaluation."""
    usage: Usage | None = None
    output: TaskOutput | msgspec.UnsetType = msgspec.UNSET
    """What a task returned, on its way to its item."""
    replies: dict[str, str] | msgspec.UnsetType = msgspec.UNSET
    """The judges' replies by the digests of their requests, on their way to a run's cache."""


Cell = tuple[Outcome, ...]
"""All that one evaluation said about one record."""


def erred(name: str, error: ErrorInfo, latency_ms: float = 0.0, usage: Usage | None = None) -> Cell:
    score = Score(None, name, name, False, status=ScoreStatus.FAILED)
    return (Outcome(name, ERROR, score, latency_ms, error, usage=usage),)


def skipped(name: str, why: str, latency_ms: float = 0.0) -> Cell:
    score = Score(None, name, name, reasoning=why, status=ScoreStatus.SKIPPED)
    return (Outcome(name, SKIPPED, score, latency_ms),)


def completed(
    name: str, latency_ms: float = 0.0, output: TaskOutput | msgspec.UnsetType = msgspec.UNSET
) -> Cell:
    """A task gave its output."""
    return (Outcome(name, MEASURED, Score(None, name, name), latency_ms, output=output),)


def status_of(outcome: Outcome) -> Status:
    """Return what the outcome counts as. A fallback's verdict is not the evaluation's."""
    return FALLBACK if outcome.degraded and outcome.status is not ERROR else outcome.status


def error_of(cell: Cell) -> ErrorInfo | None:
    """Return the error if the evaluation as a whole erred, rather than one of its metrics."""
    return cell[0].error if len(cell) == 1 else None
