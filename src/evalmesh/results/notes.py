"""What else a reader of a comparison should know, and what to do about it."""

from collections.abc import Iterator

from evalmesh.core.outcome import ERROR, PENDING
from evalmesh.results.changes import MetricChange
from evalmesh.results.matching import Match
from evalmesh.results.pairing import Pair
from evalmesh.results.sides import Side


def notes_on_runs(old: Side, new: Side, changes: list[MetricChange]) -> Iterator[str]:
    compared = {(change.evaluation, change.metric) for change in changes}
    added = [
        each.name
        for each in new.summary.metrics
        if each.scored and (each.evaluation, each.metric) not in compared
    ]
    known = {*added, *(change.evaluation for change in changes)}
    if names := ", ".join([*added, *(each.name for each in new.summary.figures if each.name not in known)]):
        yield f"Only the candidate has {names}."
    if names := ", ".join(each.name for each in changes if each.verdict == "missing"):
        yield f"Only the baseline has {names}. Run it on the candidate too, or make a baseline without it."
    yield from dict.fromkeys(change.note for change in changes if change.note)
    for name, side in (("baseline", old), ("candidate", new)):
        summary = side.summary
        unfinished = (
            "was stopped early, and did not run" if side.origin.stopped_early else "has yet to finish"
        )
        for words, count, advice in (
            ("has errors on", summary.statuses[ERROR], "Mend their cause and resume it"),
            ("has a fallback's answers on", summary.fallbacks, "Resume it"),
            (unfinished, summary.statuses[PENDING], "Resume it"),
        ):
            if count:
                yield f"The {name} {words} {count:,} of its items. {advice} to compare their scores."
    for name, fingerprint in old.origin.fingerprints.items():
        if new.origin.fingerprints.get(name, fingerprint) != fingerprint:
            yield f"The code or settings of {name} changed between the runs."


def notes_on_pairing(match: Match) -> Iterator[str]:
    (old, new), pairing, ignored = match.sides, match.pairing, [match.key, *match.ignored]

    def differing(pair: Pair) -> str:
        was, now = (side.items_at([at])[at].inputs for side, at in zip((old, new), pair, strict=True))
        return ", ".join(name for name in was | now if was.get(name) != now.get(name) and name not in ignored)

    if pairing.loose:
        names = differing(pairing.loose[0])
        yield f"Other columns, such as {names}, differ in {len(pairing.loose):,} of the compared pairs."
    if pairing.changed_inputs:
        names = differing(pairing.changed_inputs[0])
        yield f"The first changed pair differs in {names}. To allow that, use --ignore COLUMN."
    if pairing.changed_expected:
        yield (
            "Run the baseline on the edited dataset, or use --ignore expected "
            "to compare the items whose expected output changed."
        )
    if pairing.by == "inputs" and pairing.only_baseline and pairing.only_candidate:
        yield (
            "An item whose inputs differ has no partner. Name a column that identifies each item with "
            "--key COLUMN, or allow one to differ with --ignore COLUMN (key= and ignore= in Python)."
        )
    elif pairing.only_baseline and not new.summary.statuses[PENDING]:
        yield "Items were removed. Run the baseline on the edited dataset, or put them back."
    if pairing.shared:
        yield "Some items have more repeats in one run than in the other. All of the repeats were used."
