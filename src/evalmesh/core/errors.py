"""Exceptions that evaluations raise, and errors as the data that travels and is stored."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec

from evalmesh.core.http_errors import as_seconds, http_status, response_headers, retry_after_in
from evalmesh.core.plain import clean_text, to_plain
from evalmesh.core.usage import Usage

MAX_TEXT = 20_000
MAX_FRAMES = 30
MAX_CAUSES = 5

# Clients' errors for a service that cannot be reached share no base class, but they do share these words:
# ConnectionError, httpx.ConnectError, aiohttp.ClientConnectorError, openai.APIConnectionError, URLError.
_UNREACHABLE = re.compile(r"Connect|Disconnected|Unavailable|NetworkError|URLError|gaierror")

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
    outage: bool = False
    """It points at a service rather than at the record: no connection, an HTTP 5xx, or too many requests."""


class Skip(Exception):
    """Raise this in an evaluation that does not apply to the record."""


class EvalError(Exception):
    """An error that says how it should be handled. The attributes are those of `ErrorInfo`.

    `retryable=True` says that a service failed and may recover. `retry_after` says so too, and gives
    the seconds to wait first.

        raise EvalError("The moderation service is busy.", retry_after=2)
    """

    kind = "exception"
    retryable = False
    retry_after: float | None = None
    final = False
    fatal = False
    outage = False
    details: dict[str, Any] | None = None
    usage: Usage | None = None

    def __init__(self, message: str, *, retryable: bool | None = None, retry_after: float | None = None):
        super().__init__(message)
        if retry_after is not None:
            self.retry_after, self.retryable = retry_after, True
        if retryable is not None:
            self.retryable = retryable
        self.outage = self.outage or self.retryable


class MissingField(EvalError):
    """The record lacks a field that the evaluation needs."""

    kind = "missing_field"


class BadInput(EvalError, ValueError):
    """A field holds a value that cannot be scored."""

    kind = "bad_input"


class BadReturn(EvalError):
    """The evaluation returned something that is no score."""

    kind = "bad_return"


class EvaluationFailed(EvalError):
    """An error outcome, raised where the caller asked for a bare score."""

    def __init__(self, error: ErrorInfo) -> None:
        super().__init__(error.message, retryable=error.retryable, retry_after=error.retry_after)
        self.error, self.kind, self.details = error, error.kind, error.details
        self.final, self.fatal, self.outage = error.final, error.fatal, error.outage


class BatchStopped(EvaluationFailed):
    """`run_many` met an error that every remaining record would meet too."""


def describe(error: BaseException) -> ErrorInfo:
    """Turn an exception into data, without the secrets that its text may quote."""
    from evalmesh.core.secrets import redact  # Its patterns take a millisecond to compile.

    kind = type(error)
    bases = tuple(base.__name__ for base in kind.__mro__[1:] if base not in (BaseException, object))
    if isinstance(error, EvalError):
        return ErrorInfo(
            error.kind,
            _bounded(redact(str(error)) if error.kind == EvalError.kind else str(error)),
            kind.__name__,
            bases,
            retryable=error.retryable,
            retry_after=as_seconds(error.retry_after),
            final=error.final,
            fatal=error.fatal,
            details=to_plain(error.details),
            outage=error.outage,
        )
    import traceback

    wait, status = _requested_wait(error), http_status(error)
    retryable = wait is not None or _is_retryable(error, status)
    summary = traceback.TracebackException.from_exception(error, limit=-MAX_FRAMES)
    return ErrorInfo(
        "exception",
        _bounded(redact(f"{kind.__name__}: {summary}".removesuffix(": "))),
        kind.__name__,
        bases,
        _bounded(redact("".join(summary.format()))),
        retryable=retryable,
        retry_after=wait,
        outage=retryable and any(map(_points_at_service, _causes(error))),
    )


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yield the error and those that led to it, since a client often wraps its library's in its own."""
    for _ in range(MAX_CAUSES):
        if error is not None:
            yield error
            error = error.__cause__ or error.__context__


def _points_at_service(error: BaseException) -> bool:
    if _requested_wait(error) is not None:
        return True
    if (status := http_status(error)) is not None:
        return _is_retryable(error, status)
    return type(error) is OSError or any(_UNREACHABLE.search(each.__name__) for each in type(error).__mro__)


def _requested_wait(error: BaseException) -> float | None:
    if hasattr(error, "retry_after"):
        return as_seconds(error.retry_after)
    return retry_after_in(response_headers(error))


def _is_retryable(error: BaseException, status: int | None) -> bool:
    if isinstance(said := getattr(error, "retryable", None), bool):
        return said
    if status is not None:
        return status >= 500 or status in (408, 409, 429)
    return isinstance(error, Exception) and not isinstance(error, _PERMANENT)


def _bounded(text: str) -> str:
    if len(text) > MAX_TEXT:
        text = f"{text[: MAX_TEXT // 2]} [...] {text[-MAX_TEXT // 2 :]}"
    return clean_text(text)
