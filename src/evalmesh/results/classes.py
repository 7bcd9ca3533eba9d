"""Confusion matrices, and the figures that follow from them."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Self

import msgspec

from evalmesh.core.outcome import Score
from evalmesh.core.roles import names_expected
from evalmesh.results.figures import Matrix
from evalmesh.results.identity import as_text, digest
from evalmesh.results.items import Item

EXPECTED_CLASS = "expected_class"
"""The key in a score's details that makes it a classification. Its label is the predicted class."""
NO_ANSWER = "(no answer)"
MAX_CELLS = 20_000

_LONGEST_NAME = 100
_WHOLE_NUMBER = re.compile(r"(-?(?:0|[1-9]\d*))\.0+")

ClassPair = tuple[str, str]
"""The expected class and the predicted one, which name a cell of the matrix."""


class Confusion(msgspec.Struct, omit_defaults=True):
    counts: Matrix = {}
    overflowed: bool = False

    def add(self, cells: Mapping[ClassPair, int]) -> None:
        for (expected, predicted), count in cells.items():
            row = self.counts.setdefault(expected, {})
            row[predicted] = row.get(predicted, 0) + count
        if self.overflowed or sum(map(len, self.counts.values())) > MAX_CELLS:
            self.counts, self.overflowed = {}, True

    def merge(self, other: Self) -> None:
        self.overflowed |= other.overflowed
        self.add(cells_of(other.counts))


def class_name(text: str) -> str:
    """Give a class one short name, whether a file spelled it True or true, and 1 or 1.0."""
    text = unicodedata.normalize("NFC", text)
    if text.lower() in ("true", "false"):
        return text.lower()
    if number := _WHOLE_NUMBER.fullmatch(text):
        text = number[1]
    if text == NO_ANSWER or text != text.strip():
        text = repr(text)
    if len(text) > _LONGEST_NAME:
        return f"{text[: _LONGEST_NAME - 20]}...{digest(text) % 2**64:x}"
    return text or NO_ANSWER


def cell_of(score: Score) -> ClassPair | None:
    expected = score.details and score.details.get(EXPECTED_CLASS)
    return (expected, score.label) if isinstance(expected, str) and score.label is not None else None


def cells_of(matrix: Matrix) -> Counter[ClassPair]:
    return Counter({(expected, each): row[each] for expected, row in matrix.items() for each in row})


def possible_classes(item: Item) -> Iterator[tuple[str, str]]:
    """Yield each field that could be the item's expected class, with that class."""
    given = {name: value for name, value in item.inputs.items() if names_expected(name)}
    for name, value in (given | item.expected_outputs).items():
        if isinstance(value, str | int | float) and value != "":
            yield name, class_name(as_text(value))


def f1_by_class(cells: Mapping[ClassPair, int]) -> dict[str, float]:
    """For each class that was expected or predicted. No answer is a miss, and is no class itself."""
    mentions = Counter[str]()
    for (expected, predicted), count in cells.items():
        mentions[expected] += count
        mentions[predicted] += count
    del mentions[NO_ANSWER]
    return {name: 2 * cells.get((name, name), 0) / count for name, count in mentions.items()}


def macro_f1(cells: Mapping[ClassPair, int], strays: int = 0) -> float:
    """`strays` counts further classes, which were predicted and never expected."""
    scores = f1_by_class(cells)
    return math.fsum(scores.values()) / (len(scores) + strays)
