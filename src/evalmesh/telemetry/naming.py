"""What outcomes are called in every signal."""

from evalmesh.core.outcome import Outcome, Status
from evalmesh.core.usage import Usage

STATUS_TEXT = {status: status.value for status in Status}
"""Quicker than reading an enum's value."""


def by_name(outcomes: list[Outcome]) -> dict[str, Outcome]:
    """Name each outcome for its evaluation, and also for its metric if the evaluation has several."""
    named = {outcome.eval_name: outcome for outcome in outcomes}
    if len(named) == len(outcomes):
        return named
    names = [outcome.eval_name for outcome in outcomes]
    return {
        name if names.count(name) == 1 else f"{name}.{outcome.value.name}": outcome
        for name, outcome in zip(names, outcomes, strict=True)
    }


def spent(prefix: str, usage: Usage) -> dict[str, float]:
    """A cost that is unknown is left out."""
    figures = {"input_tokens": usage.input_tokens, "output_tokens": usage.output_tokens, "cost": usage.cost}
    return {f"{prefix}.{name}": figure for name, figure in figures.items() if figure is not None}


def score_name(name: str, outcome: Outcome) -> str:
    """A fallback's figures go under a name of their own, so that no query on the real check takes them in."""
    return f"{name}.fallback" if outcome.degraded else name
