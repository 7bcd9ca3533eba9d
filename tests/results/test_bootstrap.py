"""How often the comparison of macro F1 raises a false alarm, and how often its interval holds the truth."""

import random

import pytest

from evalmesh.core.outcome import MEASURED, Outcome, Score
from evalmesh.results.changes import give_verdicts
from evalmesh.results.figure_changes import measure_figures
from evalmesh.results.items import Item
from evalmesh.results.matching import Criteria, Match
from evalmesh.results.runs import Step
from evalmesh.results.sides import Origin, Side
from evalmesh.results.summary import summarise
from evalmesh.results.tally import Tally


class Simulated(Side):
    """Both sides have the same items, and share half of their luck. A stray output is a class of its own."""

    def __init__(self, trial, side, clusters, size, classes, strays):
        shared, own = random.Random(trial), random.Random(f"{trial} {side}")
        self.origin, self._items, tally = Origin(cluster="topic"), [], Tally()
        for topic in range(clusters):
            expected = shared.choices(classes, range(1, len(classes) + 1))[0]
            draws = [(each.random(), each.choice(classes)) for each in (shared, own)]
            luck, guess = draws[shared.random() < 0.5]
            guess = f"Essay {luck}" if luck < strays else guess
            score = Score(
                1, "check", label=guess if luck < 0.3 else expected, details={"expected_class": expected}
            )
            for _ in range(size):
                at = len(self._items)
                outcomes = [Outcome("check", MEASURED, score)]
                self._items.append(
                    Item({"id": at, "topic": topic}, position=at, status=MEASURED, outcomes=outcomes)
                )
        tally.add(self._items)
        self.summary = summarise(tally, [Step("check", "")])

    def items(self):
        return iter(self._items)


def trials(count, *design):
    for trial in range(count):
        sides = (Simulated(trial, side, *design) for side in "ab")
        [(change, finding)] = measure_figures(Match(*sides, Criteria()), Criteria())
        give_verdicts([finding], 1)
        yield change


@pytest.mark.parametrize("design", [(60, 4, "abc", 0), (120, 1, "abcdefghijkl", 0.04)])
def test_two_equal_classifiers_seldom_differ(design):
    changes = list(trials(100, *design))
    assert sum(each.p_value < 0.05 for each in changes) <= 8
    assert sum(each.interval[0] <= 0 <= each.interval[1] for each in changes) >= 92
