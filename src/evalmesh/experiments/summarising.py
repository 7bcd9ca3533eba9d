"""Summary evaluators: functions of all a run's results, whose figures are saved with the run."""

import inspect
import math
import reprlib
from collections.abc import Mapping, Sequence
from numbers import Real

from evalmesh.core.errors import BadReturn, EvaluationFailed, describe
from evalmesh.core.evaluation import Evaluation
from evalmesh.core.outcome import ERROR
from evalmesh.core.plain import clean_text
from evalmesh.experiments.item_results import Results
from evalmesh.experiments.recorder import Recorder
from evalmesh.reports.formats import count
from evalmesh.results.figures import RunFigures
from evalmesh.results.runs import Run, RunStatus
from evalmesh.store.base import Store

MOST_FIGURES = 100

_NOT_CURRENT = "It has not been called on the run as it is now. Give it to a resume or a rescore."


def check_summary_evaluators(given: Sequence[Evaluation], others: Sequence[str] = ()) -> None:
    """Find a mistake before the run is paid for. `others` names the run's evaluations."""
    for each in given:
        if each.name in others:
            raise ValueError(f"An evaluation and a summary evaluator are both named {each.name!r}.")
        try:
            inspect.signature(each.function).bind([])
        except TypeError:
            raise TypeError(
                f"The summary evaluator {each.name} must take one argument: the results."
            ) from None
        if each.threshold is not None or each.fallback is not None:
            raise ValueError(f"The summary evaluator {each.name} can have no threshold and no fallback.")


def without_values(saved: Sequence[RunFigures], given: Sequence[Evaluation]) -> list[RunFigures]:
    """Return the figures of a run whose items are about to change. A function may have read any of them."""
    directions = {each.name: each.higher_is_better for each in saved}
    directions |= {each.name: each.higher_is_better for each in given}
    return [RunFigures(name, higher_is_better=up, problem=_NOT_CURRENT) for name, up in directions.items()]


def add_figures(store: Store, run: Run, token: str, given: Sequence[Evaluation]) -> None:
    """Call each function, if the run is complete, and note on the run what it returned or raised."""
    if not given or run.status is not RunStatus.COMPLETED:
        return
    erred, found = store.run(run.id).summary.statuses[ERROR], {each.name: each for each in run.figures}
    coverage = count(run.total, "item") + f", {erred:,} with errors" * bool(erred)
    with Recorder(store, run.id, token, lambda: None):  # It renews the lease, which a function may outlast.
        for each in given:
            figures = found[each.name] = RunFigures(each.name, {}, each.higher_is_better, coverage)
            try:
                figures.values = call_summary_evaluator(each, Results(store, run))
            except EvaluationFailed as error:
                figures.problem, figures.has_erred = str(error), True
    run.figures = list(found.values())


def call_summary_evaluator(evaluation: Evaluation, results: Sequence[object]) -> dict[str, float]:
    try:
        returned = evaluation.function(results)
        if inspect.iscoroutine(returned):
            from evalmesh.runtime.loops import wait_for

            returned = wait_for(returned)
        return _values(evaluation.name, returned)
    except Exception as error:
        raise EvaluationFailed(describe(error)) from error


def _values(name: str, returned: object) -> dict[str, float]:
    named = {name: returned}
    if isinstance(returned, Mapping) and 0 < len(returned) <= MOST_FIGURES:
        named = {clean_text(f"{name}.{key}"): value for key, value in returned.items()}
    values = {}
    for key, value in named.items():
        if not isinstance(value, Real) or not math.isfinite(value):
            raise BadReturn(
                f"{key} is {reprlib.repr(value)}. Return a finite number, or a dict of up to {MOST_FIGURES}."
            )
        values[key] = float(value)
    return values
