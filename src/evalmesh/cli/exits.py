"""Exit statuses, and errors as one clear message in place of a traceback."""

import signal
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import TYPE_CHECKING

from evalmesh.core.errors import BatchStopped
from evalmesh.reports.terminal import printable
from evalmesh.store.base import StoreError

if TYPE_CHECKING:
    from evalmesh.results.comparison import OverallVerdict
    from evalmesh.results.gates import Gate


class Exit(IntEnum):
    DONE = 0
    GATE_FAILED = 1
    BAD_INPUT = 2
    ERRORS = 3
    INTERRUPTED = 130


def say(message: str) -> None:
    print("\n".join(map(printable, message.split("\n"))), file=sys.stderr)


def gate_status(gates: "Iterable[Gate]") -> Exit:
    """Say why each gate that failed did so."""
    status = Exit.DONE
    for gate in gates:
        if gate.failure:
            say(gate.failure)
            status = max(status, Exit.ERRORS if gate.is_about_errors else Exit.GATE_FAILED)
    return status


def verdict_status(verdict: "OverallVerdict") -> Exit:
    return {"passed": Exit.DONE, "regressed": Exit.GATE_FAILED, "inconclusive": Exit.ERRORS}[verdict]


@contextmanager
def explained() -> Iterator[None]:
    """End the process with the right status if the block fails. SIGTERM acts as Ctrl-C within it."""
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    except BrokenPipeError:
        raise
    except KeyboardInterrupt as error:
        raise _leave(Exit.INTERRUPTED, "Interrupted.", error) from None
    except BatchStopped as error:
        raise _leave(Exit.ERRORS, f"The run stopped: {error}", error) from None
    except (ValueError, TypeError, ImportError, OSError, StoreError) as error:
        raise _leave(Exit.BAD_INPUT, f"Error: {error}", error) from None
    finally:
        signal.signal(signal.SIGTERM, before)


def _leave(status: Exit, message: str, error: BaseException) -> SystemExit:
    say("\n".join([message, *getattr(error, "__notes__", ())]))
    return SystemExit(status)
