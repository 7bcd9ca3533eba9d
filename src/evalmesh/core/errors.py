"""Exceptions that evaluations raise, and errors as the data that travels and is stored."""

import math
import os
import re
from typing import Any

import msgspec

from evalmesh.core.plain import clean_text, to_plain

MAX_TEXT = 20_000
MAX_FRAMES = 30

_SECRET_VARIABLE = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD)$|^EVALMESH_CREDENTIAL_")

# The code or the record is at fault, so another attempt would end the same way.
_PERMANENT = (
    ArithmeticError,
    AssertionError,
    AttributeError,
    FileNotFoundError,
    ImportError,
    IsADirectoryError,
    LookupError,
    NameError,
    NotImplementedError,
    PermissionError,
    RecursionError,
    SyntaxError,
    TypeError,
    ValueError,
)


class Usage(msgspec.Struct, frozen=True, gc=False):
    """Tokens that a judge read and wrote."""

    input_tokens: int = 0
    output_tokens: int = 0

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(self.input_tokens + other.input_tokens, self.output_tokens + other.output_tokens)


def add_usage(one: Usage | None, other: Usage | None) -> Usage | None:
    return one + other if one and other else one or other


class ErrorInfo(msgspec.Struct, frozen=True, gc=False, omit_defaults=True):
    """Why there is no score. docs/results.md lists the kinds."""

    kind: str
    message: str
    exception_type: str | None = None
    exception_bases: tuple[str, ...] = ()
    traceback: str | None = None
    retryable: bool = False
    """Another attempt may succeed."""
    retry_after: float | None = None
    """Seconds to wait first."""
    final: bool = False
    """A service is failing, and its client has already retried: a breaker counts it, nothing repeats it."""
    fatal: bool = False
    """Every record would end this way, so a batch stops."""
    details: dict[str, Any] | None = None


class Skip(Exception):
    """Raise this in an evaluation that does not apply to the record."""


class EvalError(Exception):
    """An error that says how it should be handled. The attributes are those of `ErrorInfo`."""

    kind = "exception"
    retryable = False
    retry_after: float | None = None
    final = False
    fatal = False
    details: dict[str, Any] | None = None
    usage: Usage | None = None

    def __init__(self, message: str, *, retryable: bool | None = None, retry_after: float | None = None):
        super().__init__(message)
        if retry_after is not None:
            self.retry_after, self.retryable = retry_after, True
        if retryable is not None:
            self.retryable = retryable


class MissingField(EvalError):
    kind = "missing_field"


class BadInput(EvalError, ValueError):
    kind = "bad_input"


class BadReturn(EvalError):
    kind = "bad_return"


class EvaluationFailed(EvalError):
    """An error outcome, raised where the caller asked for a bare score."""

    def __init__(self, error: ErrorInfo) -> None:
        super().__init__(error.message, retryable=error.retryable, retry_after=error.retry_after)
        self.error, self.kind, self.details = error, error.kind, error.details
        self.final, self.fatal = error.final, error.fatal


class BatchStopped(EvaluationFailed):
    """`run_many` met an error that every remaining record would meet too."""


def describe(error: BaseException) -> ErrorInfo:
    """Turn an exception into data."""
    kind = type(error)
    bases = tuple(base.__name__ for base in kind.__mro__[1:] if base not in (BaseException, object))
    if isinstance(error, EvalError):
        return ErrorInfo(
            error.kind,
            _bounded(_without_secrets(str(error)) if error.kind == EvalError.kind else str(error)),
            kind.__name__,
            bases,
            retryable=error.retryable,
            retry_after=_seconds(error.retry_after),
            final=error.final,
            fatal=error.fatal,
            details=to_plain(error.details),
        )
    import traceback

    headers = getattr(getattr(error, "response", error), "headers", None)
    pairs = headers.items() if headers is not None and hasattr(headers, "items") else ()
    header = next((value for name, value in pairs if str(name).lower() == "retry-after"), None)
    wait = _seconds(getattr(error, "retry_after", header))
    summary = traceback.TracebackException.from_exception(error, limit=-MAX_FRAMES)
    return ErrorInfo(
        "exception",
        _bounded(_without_secrets(f"{kind.__name__}: {summary}".removesuffix(": "))),
        kind.__name__,
        bases,
        _bounded(_without_secrets("".join(summary.format()))),
        retryable=wait is not None or _may_pass(error),
        retry_after=wait,
    )


def _may_pass(error: BaseException) -> bool:
    if isinstance(said := getattr(error, "retryable", None), bool):
        return said
    # HTTP clients keep the status on the error or on its response.
    for holder in (error, getattr(error, "response", None)):
        status = getattr(holder, "status_code", None) or getattr(holder, "status", None)
        if isinstance(status, int) and 400 <= status < 600:
            return status >= 500 or status in (408, 409, 429)
    return isinstance(error, Exception) and not isinstance(error, _PERMANENT)


def _seconds(value: Any) -> float | None:
    try:
        seconds = float(value.total_seconds() if hasattr(value, "total_seconds") else value)
    except (TypeError, ValueError):
        return None
    return seconds if 0 <= seconds < math.inf else None


def _without_secrets(text: str) -> str:
    """Clients quote keys in their errors, and errors are logged, stored and exported."""
    for name in filter(_SECRET_VARIABLE.search, os.environ):
        if len(value := os.environ.get(name, "")) >= 8:
            text = text.replace(value, f"[{name}]")
    return text


def _bounded(text: str) -> str:
    if len(text) > MAX_TEXT:
        text = f"{text[: MAX_TEXT // 2]} [...] {text[-MAX_TEXT // 2 :]}"
    return clean_text(text)
