"""Exceptions that evaluations raise, and errors as the data that travels and is stored."""

import contextlib
import math
import re
import time
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any

import msgspec

from evalmesh.core.plain import clean_text, to_plain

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


class Usage(msgspec.Struct, frozen=True, gc=False):
    """What was spent on a model.

        Usage(input_tokens=1200, output_tokens=40, cost=0.0034)

    Args:
        input_tokens: All that the model read, `cached_tokens` included.
        cached_tokens: The input that came from the provider's prompt cache.
        cost: In dollars, or None if the price is unknown. A sum with an unknown part is unknown.
        reused: How many verdicts came from evalmesh's cache, and so cost nothing.
        unreported: How many requests have no count of their tokens. A reply without a count makes the cost
            unknown, and a request without a reply makes it a lower bound.
    """

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cost: float | None = None
    reused: int = 0
    unreported: int = 0

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @property
    def is_unpriced(self) -> bool:
        """Something was spent at an unknown price."""
        return self.cost is None and self.total_tokens + self.unreported > 0

    def __add__(self, other: "Usage") -> "Usage":
        if self.cost is not None and other.cost is not None:
            cost: float | None = round(self.cost + other.cost, 12)  # The same total in any order.
        elif self.is_unpriced or other.is_unpriced:
            cost = None
        else:
            cost = other.cost if self.cost is None else self.cost
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cached_tokens + other.cached_tokens,
            cost,
            self.reused + other.reused,
            self.unreported + other.unreported,
        )


REUSED = Usage(cost=0.0, reused=1)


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
            retry_after=_seconds(error.retry_after),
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


def http_status(error: BaseException) -> int | None:
    """Return the status of a failed request, which HTTP clients keep on the error or on its response."""
    holders = error, getattr(error, "response", None)
    found = (getattr(holder, name, None) for holder in holders for name in ("status_code", "status", "code"))
    statuses = chain(found, [_aws_metadata(error).get("HTTPStatusCode")])
    return next((status for status in statuses if isinstance(status, int) and 400 <= status < 600), None)


def response_headers(error: BaseException) -> dict[str, str]:
    """Return the headers that came with a failed request, by their names in lower case."""
    headers = getattr(getattr(error, "response", error), "headers", _aws_metadata(error).get("HTTPHeaders"))
    return {str(name).lower(): value for name, value in getattr(headers, "items", tuple)()}


def _aws_metadata(error: BaseException) -> dict[str, Any]:
    match getattr(error, "response", None):
        case {"ResponseMetadata": dict() as metadata}:
            return metadata
    return {}


def retry_after_in(headers: Mapping[str, str]) -> float | None:
    """Return the seconds that a response's headers ask a client to wait."""
    lowered = {str(name).lower(): value for name, value in headers.items()}
    if (milliseconds := _seconds(lowered.get("retry-after-ms"))) is not None:
        return milliseconds / 1000
    header = lowered.get("retry-after")
    if (seconds := _seconds(header)) is None and isinstance(header, str):
        from email.utils import parsedate_to_datetime

        with contextlib.suppress(ValueError, OverflowError):
            return max(parsedate_to_datetime(header).timestamp() - time.time(), 0.0)
    return seconds


def _requested_wait(error: BaseException) -> float | None:
    if hasattr(error, "retry_after"):
        return _seconds(error.retry_after)
    return retry_after_in(response_headers(error))


def _is_retryable(error: BaseException, status: int | None) -> bool:
    if isinstance(said := getattr(error, "retryable", None), bool):
        return said
    if status is not None:
        return status >= 500 or status in (408, 409, 429)
    return isinstance(error, Exception) and not isinstance(error, _PERMANENT)


def _seconds(value: Any) -> float | None:
    try:
        seconds = float(value.total_seconds() if hasattr(value, "total_seconds") else value)
    except (TypeError, ValueError):
        return None
    return seconds if 0 <= seconds < math.inf else None


def _bounded(text: str) -> str:
    if len(text) > MAX_TEXT:
        text = f"{text[: MAX_TEXT // 2]} [...] {text[-MAX_TEXT // 2 :]}"
    return clean_text(text)
