"""Comparisons with one baseline, as the blocks of a report."""

from collections.abc import Callable, Iterator, Sequence

from evalmesh.core.outcome import status_of
from evalmesh.reports.blocks import Block
from evalmesh.reports.formats import count, money, p_value, percent, points, score, signed
from evalmesh.reports.lists import in_brief, item_name, label, listing
from evalmesh.reports.terminal import LISTED, printable, with_interval
from evalmesh.results.changes import MetricChange
from evalmesh.results.comparison import Comparison
from evalmesh.results.items import Item
from evalmesh.results.metrics import outcome_for
from evalmesh.results.pairing import Pair
from evalmesh.results.wins import Wins

HEADINGS = ("Metric", "Measure", "Baseline", "Candidate", "Change [95%]", "Largest drop", "Pairs", "Scored")
HEADINGS_OF_TEST = ("Worse", "Better", "p", "Verdict")


def comparison_blocks(comparisons: Sequence[Comparison]) -> Iterator[Block]:
    yield headings(comparisons)
    yield changes_table(comparisons)
    yield from item_lists(comparisons)
    yield Block(sentences=[*notes(comparisons), *conclusions(comparisons)])


def headings(comparisons: Sequence[Comparison]) -> Block:
    return Block(sentences=list(map(_heading, comparisons)))


def changes_table(comparisons: Sequence[Comparison]) -> Block:
    rows = [(name, *change_cells(change)) for name, each in _named(comparisons) for change in each.metrics]
    return Block(rows=[("Run", *HEADINGS, *HEADINGS_OF_TEST), *rows])


def item_lists(comparisons: Sequence[Comparison]) -> Iterator[Block]:
    for name, each in _named(comparisons):
        yield from _item_lists(each, _prefix(name))


def notes(comparisons: Sequence[Comparison]) -> list[str]:
    named = _named(comparisons)
    wins = [_prefix(name) + _wins(each.wins) for name, each in named if each.wins]
    return [_prefix(name) + note for name, each in named for note in each.notes] + wins


def conclusions(comparisons: Sequence[Comparison]) -> list[str]:
    return [_prefix(name) + conclusion(each) for name, each in _named(comparisons)]


def _named(comparisons: Sequence[Comparison]) -> list[tuple[str, Comparison]]:
    """An only candidate needs no name."""
    names = candidate_names(comparisons) if comparisons[1:] else [""] * len(comparisons)
    return list(zip(names, comparisons, strict=True))


def _prefix(name: str) -> str:
    return f"{name}: " if name else ""


def candidate_names(comparisons: Sequence[Comparison]) -> list[str]:
    """Runs' names if they tell them apart, and else their ids."""
    origins = [each.candidate.origin for each in comparisons]
    for names in ([printable(each.name, 40) for each in origins], [each.id for each in origins]):
        if all(names) and len(set(names)) == len(names):
            return names
    return [f"candidate {number}" for number in range(1, len(origins) + 1)]


def conclusion(comparison: Comparison) -> str:
    if comparison.regressions:
        return f"Regressed: {', '.join(each.name for each in comparison.regressions)}."
    if not comparison.conclusive:
        needed = max((each.items_needed or 0 for each in comparison.metrics), default=0)
        return f"Inconclusive: {comparison.doubt}." + f" It would take about {needed:,} items." * bool(needed)
    tested = [each for each in comparison.metrics if each.test]
    # Rates come first, since only they are on one scale.
    tested.sort(key=lambda each: (not each.is_rate, -(each.largest_drop or 0)))
    drops = [f"{largest_drop(each) or 'any amount'} in {each.name}" for each in tested[:3]]
    rest = ", and others in the table" * (len(tested) > 3)
    has_margins = all(each.margin is not None for each in tested)
    passed = "every drop is within the margin" if has_margins else "no significant regression"
    return f"Passed: {passed}. It cannot rule out a drop of up to {', '.join(drops)}{rest}."


def largest_drop(change: MetricChange) -> str:
    return "" if change.largest_drop is None else _size(change, change.largest_drop)


def change_cells(change: MetricChange) -> tuple[str, ...]:
    if change.verdict == "missing":
        return (change.name, *[""] * (len(HEADINGS) + len(HEADINGS_OF_TEST) - 2), change.verdict)
    is_rate = change.is_rate
    amount = percent if is_rate else score
    moved = with_interval(change.change, change.interval, points if is_rate else signed)
    margin = "" if change.margin is None or not change.test else f" (margin {_size(change, change.margin)})"
    sizes = [count(change.pairs), "", count(len(change.worse)), count(len(change.better))]
    if change.measure == "run figure":  # No item is worse or better on it.
        sizes = [count(change.pairs) * bool(change.pairs), "", "", ""]
    return (
        change.name,
        change.measure if change.direction > 0 else f"{change.measure}, lower is better",
        amount(change.baseline),
        amount(change.candidate),
        moved + " pts" * is_rate,
        largest_drop(change) + margin,
        *(sizes if change.scored is None else ["", " and ".join(map(count, change.scored)), "", ""]),
        p_value(change.p_corrected),
        change.verdict,
    )


def _item_lists(comparison: Comparison, prefix: str) -> Iterator[Block]:
    """The first few items of each group that needs a look."""
    old, new, key = comparison.baseline, comparison.candidate, comparison.key

    def in_candidate(pair: Pair) -> str:
        return label(news[pair[1]], new.origin, key)

    def both_expected(pair: Pair) -> str:
        was, now = olds[pair[0]], news[pair[1]]
        values = in_brief(old.origin.expected(was)), in_brief(new.origin.expected(now))
        return f"{item_name(now, key)}: was {values[0]}, now {values[1]}"

    def why_unscored(change: MetricChange) -> Callable[[Pair], str]:
        def describe(pair: Pair) -> str:
            was, now = _status(olds[pair[0]], change), _status(news[pair[1]], change)
            return f"{item_name(news[pair[1]], key)}: was {was}, now {now}"

        return describe

    groups: list[tuple[str, Sequence[Pair], Callable[[Pair], str]]] = [
        *((f"Worse on {each.name}", each.worse, in_candidate) for each in comparison.metrics),
        *(
            (f"Not scored by {each.name} in both runs", each.unscored, why_unscored(each))
            for each in comparison.metrics
            if each.doubt and each.measure != "win rate"  # The judge's errors are in a run of its own.
        ),
        ("Inputs changed, so not compared", comparison.changed_inputs, in_candidate),
        ("Expected output changed, so not compared", comparison.changed_expected, both_expected),
    ]
    shown = [pair for _, pairs, _ in groups for pair in pairs[:LISTED]]
    # Each side is read once, since a file is read from its start.
    olds = old.items_at([*comparison.only_baseline[:LISTED], *(was for was, _ in shown)])
    news = new.items_at([*comparison.only_candidate[:LISTED], *(now for _, now in shown)])
    for title, pairs, describe in groups:
        yield listing(prefix + title, len(pairs), list(map(describe, pairs[:LISTED])))
    for side, items, positions in (
        (new, news, comparison.only_candidate),
        (old, olds, comparison.only_baseline),
    ):
        title = f"{prefix}Only in the {'candidate' if side is new else 'baseline'}"
        yield listing(
            title, len(positions), [label(items[at], side.origin, key) for at in positions[:LISTED]]
        )


def _heading(comparison: Comparison) -> str:
    old, new = comparison.baseline, comparison.candidate
    items = f"{comparison.paired:,} of {comparison.total:,} items paired by {comparison.paired_by}"
    if comparison.paired_by is None:
        items = f"{old.summary.total:,} and {count(new.summary.total, 'item')}, not paired"
    groups = f", clustered by {comparison.cluster}" if comparison.cluster else ""
    if comparison.clusters:
        groups += f", which count as {comparison.clusters:,} independent ones"
    return f"Baseline {old.origin.id}, candidate {new.origin.id}: {items}{groups}"


def _wins(wins: Wins) -> str:
    rate = with_interval(wins.rate, wins.interval, percent)
    counts = f"{wins.wins:,} won, {wins.ties:,} tied, {wins.losses:,} lost, {wins.unjudged:,} not judged"
    reasons = f" The judge's reasons are in run {wins.run_id}." * bool(wins.run_id)
    cost = f" Cost: {money(wins.usage)}." * bool(money(wins.usage))
    return f"The candidate's win rate is {rate}, with a tie as half: {counts}.{reasons}{cost}"


def _status(item: Item, change: MetricChange) -> str:
    outcome = outcome_for(item, change)
    if error := item.error or (outcome and outcome.error):
        return printable(error.message, 60)
    return "without a score" if outcome is None else status_of(outcome)


def _size(change: MetricChange, size: float) -> str:
    return f"{points(size).lstrip('+')} pts" if change.is_rate else score(size)
