"""Find each item's partner in the other run."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress, cycle, repeat
from operator import not_
from typing import Any

from evalmesh.results.identity import NOTHING_EXPECTED
from evalmesh.results.sides import Scores

Pair = tuple[int, int]
"""An item's position in the baseline, and in the candidate."""

_PARTS = 16


class Pairs(Sequence[Pair]):
    """Reads as a list of pairs, in a fifteenth of the memory."""

    def __init__(self, olds: Iterable[int] = (), news: Iterable[int] = ()) -> None:
        self.olds, self.news = array("i", olds), array("i", news)

    def append(self, old: int, new: int) -> None:
        self.olds.append(old)
        self.news.append(new)

    def __len__(self) -> int:
        return len(self.olds)

    def __iter__(self) -> Iterator[Pair]:
        return zip(self.olds, self.news, strict=True)

    def __getitem__(self, index: Any) -> Any:
        found: Any = self.olds[index], self.news[index]
        return list(zip(*found, strict=True)) if isinstance(index, slice) else found

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def __repr__(self) -> str:
        return repr(list(self))


class Pairing:
    """Pairs by position if both runs had the very same items; else by key, then inputs, then question.

    With `trust_key`, items that share a key and have no question are the same case, whatever their inputs.
    """

    def __init__(self, old: Scores, new: Scores, same_content: bool, trust_key: bool) -> None:
        self.by = "position" if same_content else "key" if old.keys and new.keys else "inputs"
        self.changed_inputs, self.changed_expected = Pairs(), Pairs()
        self.loose = Pairs()
        """Those of `pairs` that differ in an input which is no part of the question."""
        partners = array("i", [-1]) * new.size
        taken = bytearray(old.size)
        for old_marks, new_marks in _marks(self.by, old, new):
            _match(old_marks, new_marks, taken, partners)
            if -1 not in partners or all(taken):
                break
        self.only_baseline = [
            at for at in compress(range(len(taken)), map(not_, taken)) if old.task.verdicts[at]
        ]
        self.only_candidate: list[int] = []
        is_compared = bytearray(len(partners))
        for now, was in enumerate(partners):
            if was < 0:
                if new.task.verdicts[now]:
                    self.only_candidate.append(now)
            elif old.inputs[was] != new.inputs[now] and not _same_question(old, new, was, now, trust_key):
                self.changed_inputs.append(was, now)
            elif old.expected[was] != new.expected[now] and _both_expect(old, new, was, now):
                self.changed_expected.append(was, now)
            else:
                is_compared[now] = True
                if old.inputs[was] != new.inputs[now]:
                    self.loose.append(was, now)
        self.pairs = Pairs(compress(partners, is_compared), compress(range(len(partners)), is_compared))
        alone = len(self.pairs)
        for was, now in _spare_repeats(old, self.only_baseline, self.pairs.olds, self.pairs.news):
            self.pairs.append(was, now)
        for now, was in _spare_repeats(new, self.only_candidate, self.pairs.news, self.pairs.olds):
            self.pairs.append(was, now)
        self.shared = len(self.pairs) - alone
        """How many of `pairs` reuse a partner, since one run repeats the item more often than the other."""

    def not_compared(self) -> Iterator[int]:
        """Yield the baseline's items that are in no pair."""
        yield from (*self.changed_inputs.olds, *self.changed_expected.olds, *self.only_baseline)


def first_alike(marks: Sequence[int]) -> "array[int] | None":
    """Return, for each position, the first that has its mark. None stands for each position itself."""
    firsts = None
    for part in _in_parts(marks, repeat(True)):
        own = list(map(marks.__getitem__, part))
        if len(set(own)) < len(own):
            firsts, seen = firsts or array("i", range(len(marks))), dict[int, int]()
            for position, mark in zip(part, own, strict=True):
                firsts[position] = seen.setdefault(mark, position)
    return firsts


def _spare_repeats(
    side: Scores, alone: list[int], paired: Sequence[int], partners: Sequence[int]
) -> list[Pair]:
    """Give each repeat in `alone` the partner of another repeat of its item, and take it off that list."""

    def case(at: int) -> tuple[int, int, int]:
        return side.items[at], side.questions[at] or side.inputs[at], side.expected[at]

    wanted, found = {side.items[at] for at in alone}, defaultdict(list)
    for at, partner in zip(paired, partners, strict=True) if wanted else ():
        if side.items[at] in wanted:
            found[case(at)].append(partner)
    in_turn = {each: cycle(others) for each, others in found.items()}
    pairs = [(at, next(in_turn[case(at)])) for at in alone if case(at) in in_turn]
    alone[:] = [at for at in alone if case(at) not in in_turn]
    return pairs


def _same_question(old: Scores, new: Scores, was: int, now: int, trust_key: bool) -> bool:
    before, after = old.questions[was], new.questions[now]
    return before == after if before and after else trust_key


def _both_expect(old: Scores, new: Scores, was: int, now: int) -> bool:
    return NOTHING_EXPECTED not in (old.expected[was], new.expected[now])


def _marks(by: str, *sides: Scores) -> Iterator[list[Sequence[int]]]:
    """Yield what to match the items of both runs by, the strictest first. A mark of 0 matches nothing."""
    if by == "position":
        yield [array("q", [saved and at for at, saved in enumerate(side.task.verdicts, 1)]) for side in sides]
        return
    if by == "key":
        yield [side.keys for side in sides]
    for name in ("inputs", "questions"):
        marks = [getattr(side, name) for side in sides]
        if by == "key":  # An item that has a key pairs by nothing else.
            marks = [_unless(side.keys, own) for side, own in zip(sides, marks, strict=True)]
        # Items with one question and different right answers each find their own partner.
        if any(side.expected.count(NOTHING_EXPECTED) < side.size for side in sides):
            yield [_with(side.expected, own) for side, own in zip(sides, marks, strict=True)]
        yield marks


def _unless(keys: Sequence[int], marks: Sequence[int]) -> Sequence[int]:
    return array("q", (0 if key else mark for key, mark in zip(keys, marks, strict=True)))


def _with(expected: Sequence[int], marks: Sequence[int]) -> Sequence[int]:
    return array("q", (mark and mark ^ each for each, mark in zip(expected, marks, strict=True)))


def _match(old: Sequence[int], new: Sequence[int], taken: bytearray, partners: "array[int]") -> None:
    """Give partners to the items that have none yet. Those with one mark pair in the order they occur."""
    if old == new and all(old) and not any(taken):  # The usual case: the same dataset, in the same order.
        partners[:], taken[:] = array("i", range(len(old))), b"\1" * len(old)
        return
    # A part at a time, since one dict of a million marks would outweigh all the rest.
    olds = _in_parts(old, map(not_, taken))
    news = _in_parts(new, map((-1).__eq__, partners))
    for old_part, new_part in zip(olds, news, strict=True):
        firsts: dict[int, int] = {}
        following = {}
        for was in reversed(old_part):
            following[was], firsts[mark] = firsts.get(mark := old[was], -1), was
        for now in new_part:
            if (was := firsts.get(mark := new[now], -1)) >= 0:
                partners[now], firsts[mark], taken[was] = was, following[was], True


def _in_parts(marks: Sequence[int], is_free: Iterable[bool]) -> "list[array[int]]":
    parts = [array("i") for _ in range(_PARTS)]
    for position, mark in compress(enumerate(marks), is_free):
        if mark:
            parts[mark % _PARTS].append(position)
    return parts
