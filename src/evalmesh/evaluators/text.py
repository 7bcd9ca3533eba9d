"""Checks that compare an output with what was expected. docs/text-checks.md gives the rule."""

import re
from collections import Counter
from typing import Any

from evalmesh.core.conversion import parse_literal
from evalmesh.core.errors import BadInput
from evalmesh.core.outcome import Score
from evalmesh.evaluators.builtin import BuiltIn
from evalmesh.evaluators.values import Pair, as_pair

# The time grows with the product of the lengths, and no other thread runs meanwhile. This is about 0.2 s.
_MAX_CHARACTER_PAIRS = 100_000**2
_QUOTED_CHARACTERS = 80

# Scripts that are written without spaces count a token a character.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_LETTER = rf"(?:[^\W{_UNSPACED}]|[\u0300-\u036f\u0900-\u0963\u0966-\u0dff])"
_TOKEN = re.compile(
    rf"""
    (?P<sign> (?<!{_LETTER})(?<![-%)]) [-\u2212] [$€£¥]? )?  # Not the hyphen of COVID-19 or 3-4.
    (?P<number> (?: [1-9]\d{{0,2}} (?:,\d{{3}})+ (?!\d) | \d+ | (?<![\w.]) \.\d+ ) (?:\.\d+)* {_LETTER}* )
    | (?P<word> [{_UNSPACED}] | {_LETTER}+ )
    """,
    re.VERBOSE,
)


class Comparing(BuiltIn):
    def __init__(self, *, case_sensitive: bool = True, **options: Any) -> None:
        super().__init__(**options)
        self.case_sensitive = case_sensitive


class ExactMatch(Comparing):
    """1 if the output equals what is expected. `case_sensitive=False` ignores case.

    They need not be text: 12 equals "12", and a dict equals its JSON. Two different texts never do.

        ExactMatch().score(output="Paris", expected="Paris")
    """

    def score(self, output: object, expected: object) -> Any:
        _refuse_blank(expected)
        if output is None and expected is not None:
            return Score(0.0, reasoning="The output is None.")
        pair = as_pair(output, expected, case_sensitive=self.case_sensitive)
        if pair.output == pair.expected and pair.is_comparable:
            return 1.0
        if len(wanted := parse_literal(pair.expected) or ()) == 1 and isinstance(wanted, dict):
            [(key, value)] = wanted.items()
            if value == output:
                raise BadInput(
                    f"expected is a dict, and output is only its {key!r}. If the task returns that dict, "
                    "score all of it with .bind(output='outputs')."
                )
        return Score(0.0, reasoning=_describe_difference(pair))


class Contains(Comparing):
    """1 if the expected text occurs in the output. `case_sensitive=False` ignores case.

    A number must not be part of another: 42 is in "42 days", but not in "142" or "42.5".

        Contains().score(output="It is in Paris.", expected="Paris")
    """

    def score(self, output: object, expected: object) -> Any:
        pair = _comparable(output, expected, self.case_sensitive)
        if not pair.expected:
            raise BadInput("expected is empty, and every output contains that.")
        if _occurs(pair.expected, pair.output):
            return 1.0
        if isinstance(output, list | tuple | dict) or isinstance(expected, list | tuple | dict):
            raise BadInput(
                "Contains looks for text in text, and cannot tell if one list or dict is in another."
            )
        return Score(0.0, reasoning=f"The output does not contain {_quote(pair.expected)}.")


class FuzzyMatch(Comparing):
    """Similarity from 0 to 1, by the characters to insert or delete to turn one text into the other.

    `case_sensitive=False` ignores case. Texts that differ over more than 100,000 characters are an error.

        FuzzyMatch(threshold=0.8).score(output="colour", expected="color")
    """

    def score(self, output: object, expected: object) -> Any:
        from rapidfuzz.distance import Indel

        _refuse_blank(expected)
        pair = _comparable(output, expected, self.case_sensitive)
        if len(pair.output) * len(pair.expected) > _MAX_CHARACTER_PAIRS:
            _refuse_if_slow(pair.output, pair.expected)
        return _explained(self, Indel.normalized_similarity(pair.output, pair.expected), pair)


class TokenF1(BuiltIn):
    """The harmonic mean of precision and recall over words, ignoring case and punctuation.

    A number keeps its sign and its decimal point, and `4,000` is `4000`.

        TokenF1().score(output="About 4,000 people.", expected="4000 people")
    """

    def score(self, output: object, expected: object) -> Any:
        pair = _comparable(output, expected, case_sensitive=False)
        found, wanted = _tokens(pair.output), _tokens(pair.expected)
        if not wanted:
            raise BadInput("expected has no words to compare with.")
        return _explained(self, 2 * (found & wanted).total() / (found.total() + wanted.total()), pair)


def _refuse_blank(expected: object) -> None:
    """A CSV has a blank cell where JSON has null, and a missing answer must not count against the output."""
    if isinstance(expected, str) and not expected:
        raise BadInput("expected is empty, so there is nothing to compare the output with.")


def _occurs(part: str, text: str) -> bool:
    if part not in text or not (number := re.fullmatch(r"-?\d+(\.\d+)?", part)):
        return part in text
    starts = r"(?<!\d)(?<!\d\.)(?<!\d,(?=\d{3}\b))"
    ends = r"0*(?!\d)" if number[1] else r"(?!\d|,\d{3}\b|\.0*[1-9])"
    return re.search(starts + re.escape(part) + ends, text) is not None


def _comparable(output: object, expected: object, case_sensitive: bool) -> Pair:
    pair = as_pair(output, expected, case_sensitive=case_sensitive)
    if not pair.is_comparable:
        kinds = f"{type(output).__name__} and {type(expected).__name__}"
        raise BadInput(f"output and expected are {kinds}. A list or a dict compares only with another.")
    return pair


def _refuse_if_slow(one: str, other: str) -> None:
    from rapidfuzz.distance import Postfix, Prefix

    start = Prefix.similarity(one, other)  # What the two share at either end costs nothing.
    shared = start + Postfix.similarity(one[start:], other[start:])
    if (len(one) - shared) * (len(other) - shared) > _MAX_CHARACTER_PAIRS:
        sizes = f"{len(one):,} and {len(other):,} characters"
        raise BadInput(f"Texts of {sizes} are too long for FuzzyMatch. TokenF1 takes any length.")


def _tokens(text: str) -> Counter[str]:
    found = _TOKEN.findall(text)
    return Counter([word or ("-" if sign else "") + number.replace(",", "") for sign, number, word in found])


def _explained(check: BuiltIn, value: float, pair: Pair) -> float | Score:
    if check.threshold is None or value >= check.threshold:
        return value
    return Score(value, reasoning=_describe_difference(pair))


def _describe_difference(pair: Pair) -> str:
    """Quote both texts, from just before they part if they start alike for long."""
    start = 0
    if pair.output[:_QUOTED_CHARACTERS] == pair.expected[:_QUOTED_CHARACTERS]:
        from rapidfuzz.distance import Prefix

        start = max(0, Prefix.similarity(pair.output, pair.expected) - _QUOTED_CHARACTERS // 4)
    return f"Expected {_quote(pair.expected, start)}, but got {_quote(pair.output, start)}."


def _quote(text: str, start: int = 0) -> str:
    end = start + _QUOTED_CHARACTERS
    return ("..." if start else "") + repr(text[start:end]) + ("..." if len(text) > end else "")
