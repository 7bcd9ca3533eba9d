"""Read the status, the headers and the requested wait from the exceptions of any HTTP client."""

import contextlib
import math
import time
from collections.abc import Mapping
from itertools import chain
from typing import Any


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
    if (milliseconds := as_seconds(lowered.get("retry-after-ms"))) is not None:
        return milliseconds / 1000
    header = lowered.get("retry-after")
    if (seconds := as_seconds(header)) is None and isinstance(header, str):
        from email.utils import parsedate_to_datetime

        with contextlib.suppress(ValueError, OverflowError):
            return max(parsedate_to_datetime(header).timestamp() - time.time(), 0.0)
    return seconds


def as_seconds(value: Any) -> float | None:
    try:
        seconds = float(value.total_seconds() if hasattr(value, "total_seconds") else value)
    except (TypeError, ValueError):
        return None
    return seconds if 0 <= seconds < math.inf else None
