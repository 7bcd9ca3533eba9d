"""Checks on text that need no model."""

import math
import re
import unicodedata
from collections import Counter
from functools import cached_property
from typing import Any

import msgspec

from evalmesh.core.authoring import Function
from evalmesh.core.errors import BadInput
from evalmesh.core.evaluation import to_evaluation
from evalmesh.core.outcome import Score
from evalmesh.core.plain import NotJson, encode
from evalmesh.evaluators.builtin import BuiltIn, text_of

# Scripts that are written without spaces count a token a character.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_TOKEN = re.compile(rf"[{_UNSPACED}]|(?:[^\W{_UNSPACED}]|[\u0300-\u036f\u0900-\u0963\u0966-\u0dff])+")


def _as_json(value: object) -> object:
    try:
        return msgspec.json.decode(encode(value))
    except NotJson:
        return value


def _tokens(parameter: str, value: object) -> Counter[str]:
    return Counter(_TOKEN.findall(unicodedata.normalize("NFC", text_of(parameter, value).casefold())))


class _Regex(BuiltIn):
    def __init__(self, pattern: str | re.Pattern[str], flags: int = 0, **options: Any) -> None:
        super().__init__(**options)
        try:
            self.pattern = re.compile(pattern, flags)
        except re.error as error:
            raise ValueError(f"{pattern!r} is not a regular expression: {error}.") from None


class RegexSearch(_Regex):
    """1 if the pattern occurs anywhere in the output."""

    def score(self, output: str) -> Any:
        return float(self.pattern.search(text_of("output", output)) is not None)


class RegexMatch(_Regex):
    """1 if the output starts with the pattern, as in `re.match`. End it with `$` to match the whole."""

    def score(self, output: str) -> Any:
        return float(self.pattern.match(text_of("output", output)) is not None)


class _Comparison(BuiltIn):
    def __init__(self, *, case_sensitive: bool = True, **options: Any) -> None:
        super().__init__(**options)
        self.case_sensitive = case_sensitive

    def _texts(self, output: object, expected: object) -> tuple[str, str]:
        pair = text_of("output", output), text_of("expected", expected)
        return pair if self.case_sensitive else (pair[0].casefold(), pair[1].casefold())


class ExactMatch(_Comparison):
    """1 if the output equals what is expected. They need not be text."""

    def score(self, output: Any, expected: Any) -> Any:
        if expected is None or (isinstance(expected, float) and math.isnan(expected)):
            raise BadInput(f"expected is {expected}, so there is nothing to compare with.")
        if isinstance(output, str) and isinstance(expected, str):
            output, expected = self._texts(output, expected)
        elif isinstance(output, list | tuple | dict):  # As on an engine, where a tuple arrives as a list.
            output, expected = _as_json(output), _as_json(expected)
        return float(output == expected)


class Contains(_Comparison):
    """1 if the expected text occurs in the output."""

    def score(self, output: str, expected: str) -> Any:
        output, expected = self._texts(output, expected)
        if not expected:
            raise BadInput("expected is empty, and every output contains that.")
        return float(expected in output)


class FuzzyMatch(_Comparison):
    """Similarity from 0 to 1, by the characters to insert or delete to turn one text into the other."""

    def score(self, output: str, expected: str) -> Any:
        from rapidfuzz.distance import Indel

        return Indel.normalized_similarity(*self._texts(output, expected))


class TokenF1(BuiltIn):
    """The harmonic mean of precision and recall over words, ignoring case and punctuation."""

    def score(self, output: str, expected: str) -> Any:
        found, wanted = _tokens("output", output), _tokens("expected", expected)
        if not wanted:
            raise BadInput("expected has no words to compare with.")
        return 2 * (found & wanted).total() / (found.total() + wanted.total())


class ValidJson(BuiltIn):
    """1 if the output is JSON, and fits the JSON Schema if there is one."""

    def __init__(self, schema: dict[str, Any] | None = None, **options: Any) -> None:
        super().__init__(**options)
        self.schema = schema
        if schema is not None:
            from jsonschema import SchemaError, validators

            try:
                validators.validator_for(schema).check_schema(schema)
            except SchemaError as error:
                raise ValueError(f"schema is not a JSON Schema: {error.message}.") from None

    @cached_property
    def _validator(self) -> Any:
        from jsonschema import validators
        from referencing import Registry

        # An empty registry keeps a $ref from being fetched over the network.
        schema = self.schema or {}
        return validators.validator_for(schema)(schema, registry=Registry())

    def score(self, output: str) -> Any:
        try:
            value = msgspec.json.decode(text_of("output", output))
        except (msgspec.DecodeError, UnicodeError) as error:
            return Score(0.0, reasoning=str(error))
        if self.schema is not None and (problem := next(self._validator.iter_errors(value), None)):
            return Score(0.0, reasoning=f"{problem.json_path}: {problem.message}")
        return 1.0


class EvalFn(BuiltIn):
    """A plain function as an evaluator. Its parameters bind by name."""

    threshold = None  # Its numbers may be on any scale.

    def __init__(self, fn: Function, score_name: str | None = None, **options: Any) -> None:
        if hasattr(fn, "as_evaluation"):
            raise TypeError(
                "EvalFn takes a plain function. This is an evaluation already, so use it as it is."
            )
        if score_name is not None and options.get("name") is not None:
            raise ValueError("Give score_name or name, not both.")
        self.name = score_name or to_evaluation(fn).name
        super().__init__(**options)
        self.fn = fn

    def scorer(self) -> Function:
        return self.fn

    def score(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.fn(*args, **kwargs)
