"""Put the paired outputs of two runs before a judge. That is a run too, with an item for each pair."""

import math
from functools import partial
from typing import Any

from evalmesh.core.evaluation import Evaluation, to_evaluation
from evalmesh.core.outcome import PENDING
from evalmesh.core.roles import INPUT, OUTPUT, role_of
from evalmesh.experiments.backends import Placement
from evalmesh.experiments.runner import run_experiment
from evalmesh.experiments.spec import RunSpec
from evalmesh.results.identity import as_text
from evalmesh.results.items import Item
from evalmesh.results.matching import Match, PairJudge
from evalmesh.results.roles import value_at
from evalmesh.results.runs import Run
from evalmesh.results.sides import Origin, Side
from evalmesh.results.wins import LOSS, TIE, WIN
from evalmesh.store.base import Store

_SHARES = {"a": LOSS, "b": WIN, "tie": TIE}
"""The baseline's output is a, and the candidate's is b."""

Exchange = tuple[str, str | None]
"""What was asked, and the output, if there was one."""


def pair_judge(store: Store, given: object, placement: Placement) -> PairJudge:
    evaluation = to_evaluation(given)
    if not {"output_a", "output_b"} <= set(evaluation.binding.names):
        raise TypeError(
            f"The judge must take output_a and output_b, as Pairwise does. {evaluation.name} does not."
        )
    return PairJudge(evaluation.name, partial(_ask, store, placement, evaluation))


def _ask(
    store: Store, placement: Placement, judge: Evaluation, match: Match
) -> tuple[list[float], Run | None]:
    pairs, (old, new) = match.pairing.pairs, match.sides
    shares, rows = [math.nan] * len(pairs), list[dict[str, Any]]()
    if not match.is_enough(len(pairs)):  # Nothing would be concluded, so nothing is paid for.
        return shares, None
    olds, news = _exchanges(old), _exchanges(new)
    for number, (was, now) in enumerate(pairs):
        if was not in olds or now not in news:
            continue
        (question, a), (_, b) = olds[was], news[now]
        if a is None or b is None:
            shares[number] = TIE if a is b else WIN if a is None else LOSS
        else:
            places = {"baseline_item": was + 1, "candidate_item": now + 1}
            rows.append({"id": number, INPUT: question, "output_a": a, "output_b": b} | places)
    if not rows:
        return shares, None
    details = {"name": f"{judge.name} of {old.origin.id} and {new.origin.id}", "judges_pairs": True}
    run = run_experiment(
        store, RunSpec(rows=rows, evaluations=(judge,), placement=placement, details=details)
    )
    for item in store.iter_items(run.id):
        labels = [each.value.label or "" for each in item.outcomes if not (each.error or each.degraded)]
        shares[item.inputs["id"]] = next((_SHARES[each] for each in labels if each in _SHARES), math.nan)
    return shares, run


def _exchanges(side: Side) -> dict[int, Exchange]:
    """Return them by position, leaving out the items whose task has yet to run."""
    origin, found = side.origin, {}
    if origin.task_reads is None and OUTPUT not in origin.paths:
        raise ValueError(
            f"Run {origin.id} does not say which column is its output. Make it with --role output=COLUMN."
        )
    for item in side.items():
        output = None if item.error else _output(item, origin)
        if output is not None or item.status is not PENDING:
            question = _text_for(
                value_at(item, origin.paths[INPUT]) if INPUT in origin.paths else _asked(item, origin), INPUT
            )
            found[item.position] = question or "", output
    return found


def _asked(item: Item, origin: Origin) -> dict[str, Any]:
    return {
        name: value
        for name, value in origin.question(item).items()
        if name not in (origin.key, origin.cluster)
    }


def _output(item: Item, origin: Origin) -> str | None:
    return _text_for(value_at(item, origin.paths.get(OUTPUT, "outputs")), OUTPUT)


def _text_for(value: Any, role: str) -> str | None:
    """Of a dict, take the key with the role, or its only value, or else all of it as JSON."""
    if isinstance(value, dict):
        held = [each for name, each in value.items() if role_of(name) == role] or list(value.values())
        value = held[0] if len(held) == 1 else value
    return None if value is None else as_text(value)
