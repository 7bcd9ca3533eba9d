"""Notes the errors of background records, whose results nobody may be reading."""

import threading
from collections import defaultdict
from time import monotonic
from typing import Any

from evalmesh.core.errors import ErrorInfo
from evalmesh.core.job import CANCELLED
from evalmesh.runtime.logs import OccasionalWarning


class ErrorLog:
    """Only a fatal error's message is quoted. It is about the setup, and another may hold a user's text."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._last: dict[str, tuple[dict[str, Any], float]] = {}
        self._warnings: defaultdict[tuple[str, bool], OccasionalWarning] = defaultdict(OccasionalWarning)

    def add(self, name: str, error: ErrorInfo) -> None:
        if error == CANCELLED:
            return
        message = error.message if error.fatal else None
        with self._lock:
            count = self._last[name][0]["count"] + 1 if name in self._last else 1
            self._last[name] = {"count": count, "kind": error.kind, "message": message}, monotonic()
        warn, detail = self._warnings[name, error.fatal], message or error.exception_type or ""
        warn("%s had an error (%d so far). The last one: %s %s", name, count, error.kind, detail)

    def health(self) -> dict[str, Any]:
        """For each evaluation that has erred: how often, and its last error."""
        now, last = monotonic(), self._last.copy()
        return {name: facts | {"seconds_ago": round(now - when, 1)} for name, (facts, when) in last.items()}
