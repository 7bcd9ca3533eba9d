"""The options that a run is held against, and the exit statuses that follow."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from evalmesh.cli.exits import Exit, say
from evalmesh.results.figures import Summary
from evalmesh.results.gates import Gate, Limits, pass_rate_gates

if TYPE_CHECKING:
    from evalmesh.results.comparison import OverallVerdict


def by_metric(option: str, given: Sequence[str]) -> dict[str, float]:
    """Read values such as `0.9` and `NAME=0.6`. The first kind is under the name `*`."""
    found: dict[str, float] = {}
    for text in given:
        name, _, number = text.rpartition("=")
        try:
            value = float(number)
        except ValueError:
            raise ValueError(f"{option} takes a number, or NAME=NUMBER, not {text!r}.") from None
        if found.setdefault(name or "*", value) is not value:
            raise ValueError(f"{option} is given twice for {name or 'all the metrics'}.")
    return found


def pass_rates(given: Sequence[str]) -> Limits:
    rates = by_metric("--min-pass-rate", given)
    for rate in rates.values():
        if not 0 <= rate <= 1:
            raise ValueError(f"--min-pass-rate must be from 0 to 1, not {rate:g}.")
    return Limits.of("--min-pass-rate", rates)


def pass_status(summary: Summary, min_pass_rate: Sequence[str]) -> Exit:
    return gate_status(pass_rate_gates(summary, pass_rates(min_pass_rate)))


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
