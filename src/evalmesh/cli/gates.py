"""The exit statuses that follow from gates and from a comparison's verdict."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from evalmesh.cli.exits import Exit, say
from evalmesh.results.gates import Gate

if TYPE_CHECKING:
    from evalmesh.results.comparison import OverallVerdict


def gate_status(gates: Iterable[Gate]) -> Exit:
    """Say why each gate that failed did so."""
    status = Exit.DONE
    for gate in gates:
        if gate.failure:
            say(gate.failure)
            status = max(status, Exit.ERRORS if gate.is_about_errors else Exit.GATE_FAILED)
    return status


def verdict_status(verdict: "OverallVerdict") -> Exit:
    return {"passed": Exit.DONE, "regressed": Exit.GATE_FAILED, "inconclusive": Exit.ERRORS}[verdict]
