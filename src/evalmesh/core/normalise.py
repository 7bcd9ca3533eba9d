"""Turn whatever an evaluation returned into outcomes."""

import math
import reprlib
from collections.abc import Mapping
from typing import Any, Protocol

from msgspec.structs import replace

from evalmesh.core.errors import BadReturn, ErrorInfo, describe
from evalmesh.core.outcome import (
    FAILED,
    PASSED,
    STATUS_OF_VERDICT,
    Cell,
    Outcome,
    Score,
    ScoreStatus,
    TaskOutput,
    completed,
    erred,
    skipped,
)
from evalmesh.core.plain import clean_text, fields_of, to_plain
from evalmesh.core.usage import REUSED, Usage

_SCORE_KEYS = frozenset({"score", "passed", "pass", "label", "reason", "reasoning", "details"})
_VERDICT_KEYS = ("passed", "pass")
_NOTES: dict[str, type] = {"reason": str, "reasoning": str, "details": Mapping}


class Scoring(Protocol):
    """The part of an evaluation that gives a return value its meaning."""

    name: str
    threshold: float | None
    _highest_score: float
    higher_is_better: bool


def to_outcomes(evaluation: Scoring, returned: Any, latency_ms: float) -> Cell:
    name, kind = evaluation.name, type(returned)
    # Nearly every cheap check returns one of these two, and needs none of the checks below.
    if kind is bool:
        score = Score(1.0 if returned else 0.0, name, name, returned)
        return (Outcome(name, PASSED if returned else FAILED, score, latency_ms),)
    if kind is float and math.isfinite(returned):
        passed = _verdict(evaluation, returned)
        return (Outcome(name, STATUS_OF_VERDICT[passed], Score(returned, name, name, passed), latency_ms),)
    if kind is TaskOutput:
        return completed(name, latency_ms, returned)

    if isinstance(returned, Mapping) and returned and not _is_one_score(returned):
        return _several(evaluation, returned, latency_ms)
    if isinstance(returned, list | tuple) and returned and all(isinstance(s, Score) for s in returned):
        metrics = [(each.name or name, each) for each in returned]
        if len(dict(metrics)) < len(metrics):
            raise BadReturn(f"{name} returned two scores with one name. Give each Score its own name=.")
    else:
        metrics = [(returned.name or name if isinstance(returned, Score) else name, returned)]
    return tuple([_outcome(evaluation, metric, each, latency_ms) for metric, each in metrics])


def _several(evaluation: Scoring, returned: Mapping[Any, Any], latency_ms: float) -> Cell:
    """An outcome for each metric. A reason or details beside them explain them all."""
    notes = {key: returned[key] for key in _NOTES if isinstance(returned.get(key), _NOTES[key])}
    metrics = {key: each for key, each in returned.items() if key not in notes} or {evaluation.name: None}
    outcomes = tuple(
        _outcome(evaluation, clean_text(str(key)), each, latency_ms) for key, each in metrics.items()
    )
    for score in (outcome.value for outcome in outcomes if notes):
        score.reasoning = score.reasoning or _text(notes.get("reason", notes.get("reasoning")))
        score.details = score.details or to_plain(notes.get("details"))
    return outcomes


def _outcome(evaluation: Scoring, metric: str, returned: Any, latency_ms: float) -> Outcome:
    name = evaluation.name
    try:
        given = returned if isinstance(returned, Score) else _as_score(evaluation, returned)
        if given.status == ScoreStatus.SUCCESS:
            score = _checked(evaluation, metric, given)
            return Outcome(name, STATUS_OF_VERDICT[score.passed], score, latency_ms, usage=score.usage)
        if given.status == ScoreStatus.SKIPPED:
            (outcome,) = skipped(name, _text(given.reasoning) or "", latency_ms)
            outcome.usage = outcome.value.usage = _usage(evaluation, given.usage)
        else:
            error = ErrorInfo("exception", _text(given.reasoning) or f"{name} returned a failed Score.")
            (outcome,) = erred(name, error, latency_ms, _usage(evaluation, given.usage))
    except BadReturn as error:
        (outcome,) = erred(name, describe(error), latency_ms)
    outcome.value.name = clean_text(str(metric))
    return outcome


def _is_one_score(returned: Mapping[str, Any]) -> bool:
    return (
        "score" in returned
        or "passed" in returned
        or "pass" in returned
        or ("label" in returned and returned.keys() <= _SCORE_KEYS)
    )


def _as_score(evaluation: Scoring, returned: Any) -> Score:
    if isinstance(returned, str):
        if returned.strip().casefold() in ("pass", "fail"):  # As a label, "fail" would fail nothing.
            raise BadReturn(
                f"{evaluation.name} returned the text {returned!r}. Return True or False for a verdict, "
                f"or Score(label={returned!r}) for a label that decides nothing."
            )
        if evaluation.threshold is not None:
            raise BadReturn(
                f"{evaluation.name} returned the text {reprlib.repr(returned)}, which cannot be held "
                "against a threshold. Return a number, or set threshold=None to record it as a label."
            )
        return Score(label=returned)
    if not (isinstance(returned, Mapping) and _is_one_score(returned)):
        return Score(returned)
    value, details = returned.get("score"), returned.get("details")
    verdicts = {_boolean(evaluation, returned[key]) for key in _VERDICT_KEYS if returned.get(key) is not None}
    if len(verdicts) > 1:
        raise BadReturn(f"{evaluation.name} returned 'pass' and 'passed', and they disagree.")
    passed = verdicts.pop() if verdicts else None
    if extra := {key: each for key, each in returned.items() if key not in _SCORE_KEYS}:
        details = {**extra, **(_as_mapping(details) or {})}
    if "score" not in returned and passed is not None:
        value = passed
    reason = returned.get("reason", returned.get("reasoning"))
    return Score(value, passed=passed, label=returned.get("label"), reasoning=reason, details=details)


def _checked(evaluation: Scoring, metric: str, given: Score) -> Score:
    """Return a new score of plain values, so that it reads the same after a trip through JSON."""
    value, passed = _unboxed(given.value), given.passed
    if passed is not None:
        passed = _boolean(evaluation, passed)
    elif isinstance(value, bool):
        passed = value
    if value is not None or (passed is None and given.label is None):
        value = _number(evaluation, value)
        if passed is None:
            passed = _verdict(evaluation, value)
    details = None if given.details is None else to_plain(_as_mapping(given.details))
    label, reasoning, source = _text(given.label), _text(given.reasoning), given.evaluator_name
    return Score(
        value,
        clean_text(str(metric)),
        _text(source) or evaluation.name,
        passed,
        label,
        reasoning,
        details,
        usage=_usage(evaluation, given.usage),
    )


def _verdict(evaluation: Scoring, value: float) -> bool | None:
    threshold = evaluation.threshold
    if threshold is None:
        return None
    if value > evaluation._highest_score:
        raise BadReturn(
            f"{evaluation.name} scored {value:g}, but the default threshold of {threshold:g} is for scores "
            "from 0 to 1. Set threshold= for your scale, or threshold=None to only measure."
        )
    return value >= threshold if evaluation.higher_is_better else value <= threshold


def _number(evaluation: Scoring, value: Any) -> float:
    try:
        if not getattr(value, "shape", None) and math.isfinite(value):
            return float(value)
    except (TypeError, ValueError, OverflowError):
        pass
    raise BadReturn(
        f"{evaluation.name} gave {reprlib.repr(value)} as its score. Return a bool, a finite number, "
        "a Score, or a dict with 'score' or 'passed'; or raise Skip('why')."
    )


def _boolean(evaluation: Scoring, passed: Any) -> bool:
    passed = _unboxed(passed)
    if isinstance(passed, int | float) and passed in (0, 1):
        return bool(passed)
    raise BadReturn(f"{evaluation.name} gave {reprlib.repr(passed)} as 'passed'. Use True or False.")


def _usage(evaluation: Scoring, usage: Any) -> Usage | None:
    """Also take a provider's own account of tokens, as a dict or a model."""
    if usage is None or usage is REUSED:
        return usage
    given = fields_of(usage) or {}
    counts = {
        "input_tokens": given.get("input_tokens", given.get("prompt_tokens")),
        "output_tokens": given.get("output_tokens", given.get("completion_tokens")),
    }
    known = {name: _unboxed(count) for name, count in counts.items() if count is not None}
    if not known or not all(type(count) is int and 0 <= count < 2**53 for count in known.values()):
        raise BadReturn(
            f"{evaluation.name} gave {reprlib.repr(usage)} as its usage. "
            "Use Usage(input_tokens=..., output_tokens=...), with whole numbers."
        )
    return replace(usage, **known) if isinstance(usage, Usage) else Usage(**known)


def _unboxed(value: Any) -> Any:
    """Return the plain value of a NumPy or torch scalar."""
    if getattr(value, "shape", None) != ():
        return value
    # Widening float32(0.7) would give 0.69999..., which fails a threshold of 0.7.
    return float(str(value)) if str(value.dtype) in ("float16", "float32") else value.item()


def _as_mapping(details: Any) -> Any:
    return details if details is None or isinstance(details, Mapping) else {"details": details}


def _text(value: object) -> str | None:
    return None if value is None else clean_text(value if isinstance(value, str) else str(value))
