"""Whose fault an error is: the backend's, the evaluation's, or only the record's."""

from collections.abc import Sequence
from enum import Enum

from evalmesh.core.errors import ErrorInfo
from evalmesh.core.job import CANCELLED, LATE
from evalmesh.resilience.config import RetryConfig
from evalmesh.resilience.retry import is_transient

BACKEND_FAULTS = frozenset({"backend_unavailable", "no_worker"})


class Blame(Enum):
    BACKEND = "backend"
    EVALUATION = "evaluation"
    RECORD = "record"
    NOBODY = "nobody"
    """The call was stopped before it could show anything."""


def blame_for(error: ErrorInfo, retry: RetryConfig | None, lateness: Blame) -> Blame:
    """`lateness` is who answers for a missed deadline, which the error alone cannot tell."""
    if error.kind == LATE.kind:
        return lateness
    if error.kind == CANCELLED.kind:
        return Blame.NOBODY
    if error.kind in BACKEND_FAULTS:
        return Blame.BACKEND
    return Blame.EVALUATION if error.final or is_transient(retry, error) else Blame.RECORD


def evidence(blames: Sequence[Blame | None], about: Blame) -> tuple[bool, int]:
    """Return whether `about` was seen to work, and how often it failed after that. None is a score."""
    # Any answer from an evaluation, even an error, shows that its backend works.
    proofs = (None, Blame.EVALUATION, Blame.RECORD) if about is Blame.BACKEND else (None,)
    worked, failures = False, 0
    for blame in blames:
        if blame in proofs:
            worked, failures = True, 0
        elif blame is about:
            failures += 1
    return worked, failures
