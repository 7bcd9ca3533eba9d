"""Compare the figures of two whole runs: work each out again over the pairs, and bootstrap it."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain

from evalmesh.core.errors import EvaluationFailed
from evalmesh.core.outcome import PENDING
from evalmesh.results.bootstrap import MOST_GROUPS, UNKNOWN, Group, Resampled, resample
from evalmesh.results.changes import LEFT_OUT, Finding, Measured, MetricChange, too_few, untested
from evalmesh.results.classes import NO_ANSWER, ClassPair, cell_of, macro_f1
from evalmesh.results.figures import RunFigures
from evalmesh.results.gates import Limits
from evalmesh.results.identity import digest
from evalmesh.results.items import Item
from evalmesh.results.matching import Criteria, Match, SummaryFunction
from evalmesh.results.paired import CRASHED
from evalmesh.results.sides import Side

MOST_ITEMS = 100_000
"""A function is called on whole items, which are held in memory, so larger runs are not resampled."""


def measure_figures(match: Match, criteria: Criteria) -> Iterator[Measured]:
    old, new = (side.summary.figures for side in match.sides)
    margins, at_hand = criteria.margins, {each.name for each in criteria.functions}
    for was in old:
        now = next((each for each in new if each.name == was.name), RunFigures(was.name))
        if was.confusion is not None:  # Its accuracy is its pass rate, which has an exact test.
            yield _macro_f1(match, was, now, margins)
        elif was.name not in at_hand:
            yield from _as_saved(was, now, margins)
    for function in criteria.functions:
        yield from _of_function(match, function, margins)


def _as_saved(was: RunFigures, now: RunFigures, margins: Limits) -> Iterator[Measured]:
    for name in was.values or [was.name]:
        change = _change(name, was, margins)
        change.baseline, change.candidate = before, after = was.values.get(name), now.values.get(name)
        change.change = None if before is None or after is None else after - before
        change.note = (
            f"{was.name} is shown as it was saved, and is not tested, since its function is not at hand. "
            "Give it with --summary-evaluator (summary_evaluators= in Python)."
        )
        if change.change is None or change.got_worse or change.margin is not None:
            untested(change, f"{name} cannot be tested without its function")
        yield change, None


def _of_function(match: Match, function: SummaryFunction, margins: Limits) -> Iterator[Measured]:
    whole = _change(function.name, function, margins)
    if max(side.summary.total for side in match.sides) > MOST_ITEMS:
        yield untested(whole, f"{function.name} cannot be resampled on more than {MOST_ITEMS:,} items")
        return
    olds, news = ({item.position: item for item in side.items()} for side in match.sides)
    group_of, moved = _grouper(match), set()
    groups: dict[int, Group[list[object]]] = defaultdict(lambda: ([], []))
    for was, now in match.pairing.pairs:
        if PENDING not in (olds[was].status, news[now].status):
            for part, item in zip(groups[group_of[was]], (olds[was], news[now]), strict=True):
                part.append(function.as_result(item))
            if _answers(olds[was]) != _answers(news[now]):
                moved.add(group_of[was])
    pairs = sum(len(part) for part, _ in groups.values())
    if not match.is_enough(pairs):
        yield too_few(whole)
        return
    try:
        found = dict(resample(list(groups.values()), lambda parts: function.call(list(chain(*parts)))))
    except EvaluationFailed as error:
        yield untested(whole, f"{function.name} had an error on the paired items, or on a resample ({error})")
        return
    # Nothing is known of what the function would make of the items that are left out.
    has_gaps = pairs < len(match.pairing.pairs) or next(match.pairing.not_compared(), None) is not None
    saved = [
        name for each in match.sides[0].summary.figures if each.name == function.name for name in each.values
    ]
    for name in dict.fromkeys([*found, *saved]) or [function.name]:
        change = _change(name, function, margins)
        if (seen := found.get(name)) is None:
            yield untested(change, f"{name} has no value on one side, or on some resamples")
            continue
        if 2 * len(moved) < len(groups):
            seen.padding = max(1.0, abs(seen.baseline), abs(seen.candidate)) / _independent(match)
        finding = _finding(change, match, pairs, seen)
        if has_gaps:
            finding.at_worst, finding.doubt = UNKNOWN, LEFT_OUT
        yield change, finding


def _macro_f1(match: Match, was: RunFigures, now: RunFigures, margins: Limits) -> Measured:
    change = _change(f"{was.name}.macro_f1", was, margins)
    if not (was.confusion and now.confusion):
        lacks = "the candidate lacks it" if now.confusion is None else "there are too many classes"
        return untested(change, f"{change.name} cannot be tested, since {lacks}")
    olds, news = (_cells(side, was.name) for side in match.sides)
    group_of = _grouper(match)
    seen: dict[int, Group[Counter[ClassPair]]] = defaultdict(lambda: (Counter(), Counter()))
    at_worst: dict[int, Group[Counter[ClassPair]]] = defaultdict(lambda: (Counter(), Counter()))
    partners = ((at, news[partner]) for at, partner in match.pairing.pairs)
    for at, after in chain(partners, ((at, None) for at in match.pairing.not_compared())):
        before, group = olds[at], group_of[at]
        if before and after:
            seen[group][0][before] += 1
            seen[group][1][after] += 1
        elif (known := before or after) and match.old.task.verdicts[at] != CRASHED:
            at_worst[group][0][before or (known[0], known[0])] += 1
            at_worst[group][1][after or (known[0], NO_ANSWER)] += 1
    pairs = sum(part.total() for part, _ in seen.values())
    if not match.is_enough(pairs):
        return too_few(change)
    finding = _finding(change, match, pairs, _resampled_f1(match, list(seen.values())))
    if at_worst:
        for group, parts in seen.items():
            for whole, part in zip(at_worst[group], parts, strict=True):
                whole.update(part)
        finding.at_worst = _resampled_f1(match, list(at_worst.values()))
    return change, finding


def _resampled_f1(match: Match, groups: Sequence[Group[Counter[ClassPair]]]) -> Resampled:
    olds, news = (_set_strays_apart(side) for side in zip(*groups, strict=True))
    [(_, found)] = resample(list(zip(olds, news, strict=True)), _f1_of_draw)
    if 2 * sum(old != new for old, new in groups) < len(groups):
        sizes = Counter[str]()
        for old, _ in groups:
            for (expected, _), count in old.items():
                sizes[expected] += count
        # A cluster moves the F1 of the rarest class the most.
        found.padding = min(1.0, sizes.total() / _independent(match) / min(sizes.values())) / len(sizes)
    return found


def _set_strays_apart(parts: Sequence[Counter[ClassPair]]) -> list[tuple[Counter[ClassPair], int]]:
    """Take out of each part, and count, the classes that were never expected and that only it predicts.

    Other items would give other such outputs, so one that is drawn twice must count as two classes.
    """
    expected = {NO_ANSWER, *(name for part in parts for name, _ in part)}
    spread = Counter(name for part in parts for name in {name for _, name in part} - expected)
    found = []
    for part in parts:
        strays, cells = {name for _, name in part if spread[name] == 1}, Counter[ClassPair]()
        for (was, now), count in part.items():
            cells[was, NO_ANSWER if now in strays else now] += count
        found.append((cells, len(strays)))
    return found


def _f1_of_draw(parts: Sequence[tuple[Counter[ClassPair], int]]) -> dict[str, float]:
    total: dict[ClassPair, int] = defaultdict(int)
    for cells, _ in parts:
        for cell, count in cells.items():
            total[cell] += count
    return {"macro_f1": macro_f1(total, sum(strays for _, strays in parts))}


def _cells(side: Side, evaluation: str) -> list[ClassPair | None]:
    """Return each item's cell, by position. Equal cells are one object, which spares memory."""
    cells: list[ClassPair | None] = [None] * side.summary.total
    known: dict[ClassPair | None, ClassPair | None] = {}
    for item in side.items():
        for each in item.outcomes:
            if each.eval_name == evaluation and not each.degraded and (cell := cell_of(each.value)):
                cells[item.position] = known.setdefault(cell, cell)
    return cells


def _grouper(match: Match) -> Sequence[int]:
    """Return, by the baseline's position, a group that holds all of that item's cluster."""
    clusters = match.clusters or range(match.old.size)
    if _independent(match) <= MOST_GROUPS:
        return clusters
    return array("H", (digest(each) % MOST_GROUPS for each in clusters))


def _independent(match: Match) -> int:
    return match.count_clusters() or len(match.pairing.pairs)


def _answers(item: Item) -> object:
    return item.inputs, item.outputs, [(each.status, each.value.value) for each in item.outcomes]


def _change(name: str, source: RunFigures | SummaryFunction, margins: Limits) -> MetricChange:
    metric = name.removeprefix(f"{source.name}.")
    change = MetricChange.named(name, source.name, metric, margins, source.higher_is_better)
    change.measure = "run figure"
    return change


def _finding(change: MetricChange, match: Match, pairs: int, seen: Resampled) -> Finding:
    change.pairs, change.baseline, change.candidate = pairs, seen.baseline, seen.candidate
    change.change = seen.change
    return Finding(change, seen, seen, max(1, pairs // match.sides[1].origin.repeats))
