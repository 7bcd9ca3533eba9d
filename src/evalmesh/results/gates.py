"""Limits that a run is held against: a least pass rate for each metric, and a most for errors."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Self

import msgspec

from evalmesh.core.outcome import ERROR, PENDING
from evalmesh.results.figures import MetricSummary, Summary
from evalmesh.results.runs import Run


class Limits(msgspec.Struct):
    """A number for all metrics, and others for single metrics or evaluations."""

    option: str
    """What messages call them."""
    default: float | None = None
    named: dict[str, float] = {}

    @classmethod
    def of(cls, option: str, given: float | Mapping[str, float] | None) -> Self:
        """In a mapping, the name `*` stands for all the other metrics."""
        named = dict(given) if isinstance(given, Mapping) else {} if given is None else {"*": given}
        for value in named.values():
            if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < math.inf:
                raise ValueError(f"{option} must be a number that is not negative, not {value!r}.")
        return cls(option, named.pop("*", None), named)

    def __bool__(self) -> bool:
        return self.default is not None or bool(self.named)

    def values(self) -> list[float]:
        return [*self.named.values(), *([] if self.default is None else [self.default])]

    def get(self, name: str, evaluation: str) -> float | None:
        return self.named.get(name, self.named.get(evaluation, self.default))

    def check_names(self, metrics: Iterable[MetricSummary], *others: str) -> None:
        """A misspelt name must not switch a gate off."""
        known = dict.fromkeys(name for each in metrics for name in (each.name, each.evaluation))
        known |= dict.fromkeys(others)
        for name in self.named.keys() - known.keys():
            raise ValueError(f"{self.option} names {name!r}, but the metrics are: {', '.join(known)}.")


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


def pass_rates(given: Sequence[str] | float) -> Limits:
    """The runs of an earlier release have saved a number."""
    rates = by_metric("--min-pass-rate", given if isinstance(given, Sequence) else [str(given)])
    for rate in rates.values():
        if not 0 <= rate <= 1:
            raise ValueError(f"--min-pass-rate must be from 0 to 1, not {rate:g}.")
    return Limits.of("--min-pass-rate", rates)


class Gate(msgspec.Struct):
    """One limit, and how the run met it."""

    name: str
    failure: str | None
    is_about_errors: bool = False


def gates_of(run: Run) -> list[Gate]:
    """Hold a run against the limits that its command gave. By default it may have no error."""
    command = run.command or {}
    errors = error_gate(run.summary, command.get("max_error_rate", 0.0))
    try:
        return [errors, *pass_rate_gates(run.summary, pass_rates(command.get("min_pass_rate", ())))]
    except ValueError as error:  # A metric's name is known only once it is scored.
        return [errors, Gate("Each metric that is named exists", str(error))]


def error_gate(summary: Summary, most: float) -> Gate:
    erred, failure = summary.statuses[ERROR], None
    if erred and erred / summary.done > most:
        failure = f"{erred:,} of {summary.done:,} items had an error, above --max-error-rate {most:g}."
    elif raised := [each.name for each in summary.figures if each.has_erred]:
        failure = f"The summary evaluator {' and '.join(raised)} had an error. The items' results are saved."
    return Gate(f"Errors on at most {100 * most:g}% of the items", failure, is_about_errors=True)


def pass_rate_gates(summary: Summary, limits: Limits) -> list[Gate]:
    limits.check_names(summary.metrics)
    gates = []
    for metric in summary.metrics:
        least = limits.get(metric.name, metric.evaluation)
        only_measures = metric.pass_rate is None and (metric.measured or metric.skipped == metric.total)
        is_named = metric.name in limits.named
        if least is not None and (is_named or not only_measures):
            name = f"{metric.name} passes at least {100 * least:g}%"
            gates.append(Gate(name, _failure(metric, summary, least)))
    if limits and not gates:
        failure = "No evaluation gave a verdict, so --min-pass-rate is not met. Give one a threshold."
        gates.append(Gate("Some evaluation gives a verdict", failure))
    return gates


def missing_scores(metric: MetricSummary, summary: Summary) -> int:
    """Count the items that should have a score and have none. A skip is no such item."""
    unfinished = summary.statuses[PENDING] + summary.task_errors
    return metric.errors + metric.fallbacks + min(metric.not_run, unfinished)


def _failure(metric: MetricSummary, summary: Summary, least: float) -> str | None:
    """The rate must be met even if every item whose score is missing would have failed."""
    name, missing = metric.name, missing_scores(metric, summary)
    if metric.pass_rate is not None and metric.pass_rate < least:
        return f"{name} passed {metric.pass_rate:.2%}, below --min-pass-rate {least:g}."
    due = metric.passed + metric.failed + missing
    if metric.pass_rate is not None and metric.passed / due >= least:
        return None
    if metric.fallbacks:
        return (
            f"A fallback answered for {name} on {metric.fallbacks:,} items, and its verdicts do not count "
            f"toward --min-pass-rate {least:g}."
        )
    if metric.pass_rate is None:
        return (
            f"{name} {'had errors and ' * bool(metric.errors)}gave no verdict, so --min-pass-rate is not met."
        )
    return (
        f"{name} has no score on {missing:,} items that had an error or did not finish. Counting them, "
        f"it passed {metric.passed / due:.2%}, below --min-pass-rate {least:g}."
    )
