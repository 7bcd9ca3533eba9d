"""Parse or compile Python text from any thread, without its warnings."""

import ast
import contextlib
import functools
import threading
import warnings
from typing import Any

from evalmesh.runtime.forks import PerProcess

# Threads that overlap in `catch_warnings` restore each other's filters, and leave all warnings off.
_lock = PerProcess(threading.RLock)
_RETRIES = 3


def compile_quietly(source: str | ast.Module, mode: str, flags: int) -> Any:
    """Return what the built-in `compile` returns."""
    attempt = functools.partial(compile, source, "", mode, flags, dont_inherit=True)
    with _lock.get(), warnings.catch_warnings(action="ignore"):
        for _ in range(_RETRIES):
            # Before Python 3.11.8, a parse fails if garbage collection lets another one interrupt it.
            with contextlib.suppress(SystemError):
                return attempt()
        return attempt()
