import datetime
import decimal
import json
import pickle
import random
import re
import threading

import numpy
import pytest

from evalmesh import EvaluationFailed, blocking_evaluator, evaluate
from evalmesh.core.errors import BadInput
from evalmesh.evaluators import (
    Contains,
    EvalFn,
    ExactMatch,
    FuzzyMatch,
    RegexMatch,
    RegexSearch,
    TokenF1,
    ValidJson,
)
from evalmesh.evaluators.catalog import CATALOG, find

SCHEMA = {"type": "object", "required": ["id"]}


@pytest.mark.parametrize(
    ("check", "fields", "value"),
    [
        (RegexSearch(r"\d+"), ["order 66"], 1),
        (RegexMatch(r"\d+"), ["order 66"], 0),
        (RegexMatch(r"\d+"), ["66 orders"], 1),
        (ExactMatch(), ["Paris", "paris"], 0),
        (ExactMatch(case_sensitive=False), ["Straße", "STRASSE"], 1),
        (ExactMatch(), [{"a": [1]}, {"a": [1]}], 1),
        (Contains(), ["in Paris", "Paris"], 1),
        (FuzzyMatch(), ["abcd", "abce"], 0.75),
        (TokenF1(), ["The cat, the hat", "the cat"], 2 / 3),
        (TokenF1(), ["東京です", "東京"], 2 / 3),
        (TokenF1(), ["", "cat"], 0),
        (TokenF1(), ["7", "-7"], 0),
        (TokenF1(), ["-$7", "\u22127"], 1),
        (TokenF1(), ["4,000.", "4000"], 1),
        (TokenF1(), ["3.5 or .5", "5.3 5"], 0),
        (TokenF1(), ["COVID-19, 3-4, 1,2", "covid 19 3 4 1 2"], 1),
        (Contains(), ["It costs 12 dollars", 12.0], 1),
        (Contains(), ["That is True.", True], 1),
        (RegexMatch(r"\d+$"), [12], 1),
        (RegexMatch("caf\u00e9$"), ["cafe\u0301"], 1),
        (RegexMatch(r"\w+$", re.ASCII), ["é"], 0),
        (RegexSearch(re.compile("^a.b", re.I | re.M | re.S)), ["\nA\nB"], 1),
        (ValidJson(SCHEMA), [{"id": 1}], 1),
        (ValidJson(SCHEMA), [{}], 0),
        (ValidJson({"pattern": "^a"}), ['"ba"'], 0),
        (ValidJson(), ['{"a": 1}'], 1),
        (ValidJson(), ["NaN"], 0),
        (ValidJson(SCHEMA), ['{"id": 1}'], 1),
        (ValidJson(SCHEMA), ["{}"], 0),
    ],
)
def test_the_score_is_the_same_called_directly_and_in_an_evaluator(check, fields, value):
    score = check.score(*fields)
    assert (score.value, score.passed) == (pytest.approx(value), value >= 0.5)
    assert score.passed or score.reasoning
    record = dict(zip(["output", "expected"], fields, strict=False))
    assert blocking_evaluator(check).run(record).batch.results[0].value == score


@pytest.mark.parametrize(
    ("check", "output", "expected"),
    [
        (RegexSearch("None"), None, ""),
        (Contains(), "a", ""),
        (ExactMatch(), None, None),
        (TokenF1(), "a", "?"),
        (ExactMatch(), "a", float("nan")),
        (ExactMatch(), {"text": "a", "cost": 1}, "a"),
        (Contains(), "a b", ["a", "b"]),
        (Contains(), ["a", "b"], ["a"]),
        (RegexSearch("a"), {"text": "a", "cost": 1}, ""),
    ],
)
def test_missing_text_is_an_error_and_not_a_score(check, output, expected):
    (outcome,) = blocking_evaluator(check).run({"output": output, "expected": expected}).batch.results
    assert outcome.error.kind == "bad_input"


@pytest.mark.parametrize("check", [ExactMatch(), Contains(), FuzzyMatch(), TokenF1()], ids=lambda c: c.name)
@pytest.mark.parametrize(
    ("one", "other"),
    [
        (12, "12"),
        (12.0, "12"),
        (12, "12.0"),
        (numpy.int64(12), 12.0),
        (decimal.Decimal("3.10"), "3.1"),
        (True, "TRUE"),
        (numpy.False_, "0"),
        (("a", 1), "['a', 1.0]"),
        ({"b", "a"}, ["b", "a"]),
        ({"a": 1, "b": ["\u00e9"]}, '{"b": ["e\\u0301"], "a": 1}'),
        (datetime.date(2026, 1, 2), "2026-01-02"),
        ("caf\u00e9", "cafe\u0301"),
    ],
)
def test_one_value_in_two_types_is_equal(check, one, other):
    assert check.score(one, other).value == check.score(other, one).value == 1


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("0042", "42"),
        ("0042", 42),
        ("12.0", "12"),
        ("True", "true"),
        ("[1]", "[ 1]"),
        (2**53 + 1, str(2**53)),
        (["12"], [12]),
        (["a"], "a"),
        (2, True),
    ],
)
def test_different_values_stay_different(one, other):
    assert ExactMatch().score(one, other).value == ExactMatch().score(other, one).value == 0


def test_the_format_of_the_expected_value_never_decides():
    def value(depth=2):
        if not depth or chance.random() < 0.6:
            return chance.choice([0, 1, 12, 12.0, -0.5, 1e22, True, False])
        return chance.choice([[value(depth - 1), "é"], [{"a": value(depth - 1)}]])

    chance, check = random.Random(1), ExactMatch()
    for output, expected in ((value(), value()) for _ in range(500)):
        cells = [expected, json.dumps(expected), str(expected)]
        assert len({check.score(output, cell).value for cell in cells}) == 1
        assert check.score(expected, cells[1]).passed and check.score(expected, cells[2]).passed


def test_the_reason_shows_where_long_texts_part():
    reason = ExactMatch().score("a" * 999 + "left", "a" * 999 + "right").reasoning
    assert "aleft" in reason and "aright" in reason and len(reason) < 250


def test_fuzzy_match_refuses_what_would_take_long():
    with pytest.raises(BadInput, match="too long"):
        FuzzyMatch().score("ab" * 500_000, "ba" * 500_000)
    assert FuzzyMatch().score("a" * 500_000 + "b" * 500_000, "a" * 500_000 + "c" + "b" * 500_000).passed


def test_a_runaway_pattern_is_stopped_and_other_threads_run_meanwhile():
    batches, turns = [], 0
    evaluator = blocking_evaluator(RegexSearch("(a|aa)+$"))
    thread = threading.Thread(target=lambda: batches.append(evaluator.run({"output": "a" * 99 + "b"}).batch))
    thread.start()
    while thread.is_alive():
        thread.join(0.001)
        turns += 1
    assert "was stopped" in batches[0].results[0].error.message and turns > 20
    assert not RegexSearch(r"\w+@\w+\.com").score("a" * 40_000).passed


@pytest.mark.parametrize(
    ("name", "good"),
    [
        ("date", "2026-01-02"),
        ("date-time", "2026-01-02T03:04:05Z"),
        ("email", "a@example.com"),
        ("hostname", "example.com"),
        ("uri", "https://example.com"),
        ("uuid", "00000000-0000-4000-8000-000000000000"),
    ],
)
def test_a_schemas_format_is_checked(name, good):
    check = ValidJson({"properties": {"a": {"format": name}}})
    assert check.score({"a": good}).passed
    assert not pickle.loads(pickle.dumps(check)).score({"a": "not one"}).passed


def test_a_format_that_cannot_be_checked_is_refused():
    with pytest.raises(ValueError, match="format-nongpl"):
        ValidJson({"items": {"format": "iri"}})


def test_name_and_threshold():
    assert FuzzyMatch(threshold=None).score("a", "b").passed is None
    score = FuzzyMatch(name="close", threshold=0.8).score("abcd", "abce")
    assert (score.name, score.passed) == ("close", False)


def test_eval_fn_binds_the_parameters_of_its_function():
    check = EvalFn(lambda reply, limit=5: len(reply) <= limit, score_name="short")
    assert check.score(reply="hi").name == "short"
    assert not blocking_evaluator(check).run({"reply": "hi", "limit": 1}).batch.passed


def test_evaluate_by_name():
    assert evaluate("regex_search", output="order 66", pattern=r"\d+").passed
    assert not evaluate("fuzzy_match", output="abcd", expected="abce", threshold=0.9).passed
    with pytest.raises(EvaluationFailed, match="expected"):
        evaluate("contains", output="a")
    with pytest.raises(TypeError, match="takes no colour"):
        evaluate("valid_json", output="1", colour="red")
    with pytest.raises(ValueError, match="token_f1"):
        evaluate("tokenf1", output="a")


@pytest.mark.parametrize("name", CATALOG)
def test_every_name_in_the_catalog_is_an_evaluator(name):
    assert hasattr(find(name), "as_evaluation")


@pytest.mark.parametrize("kind", [str, json.loads])
@pytest.mark.parametrize(
    ("number", "inside", "outside"),
    [
        (
            "42",
            ["42", "It is 42.", "$42.00", "ORD-42", "41,42,43", "142 or 42"],
            ["142", "420", "42.5", "1.42"],
        ),
        ("420", ["420 km"], ["1,420", "420,000"]),
        ("3.5", ["3.5 kg", "3.50"], ["13.5", "3.51", "3.501"]),
    ],
)
def test_a_number_is_not_contained_in_a_longer_one(kind, number, inside, outside):
    assert [text for text in inside + outside if Contains().score(text, kind(number)).passed] == inside


@pytest.mark.parametrize(
    ("schema", "message"),
    [({"items": {"format": "dateTime"}}, "spells 'date-time'"), ({"$ref": "other.json"}, "not fetched")],
)
def test_a_schema_that_could_not_be_applied_as_meant_is_refused(schema, message):
    with pytest.raises(ValueError, match=message):
        ValidJson(schema)


@pytest.mark.parametrize("check", [ExactMatch(), FuzzyMatch(), Contains(), TokenF1()])
@pytest.mark.parametrize("expected", ["", None])
@pytest.mark.parametrize("output", ["Paris", ""])
def test_a_blank_cell_is_a_missing_answer_as_null_is(check, expected, output):
    (outcome,) = blocking_evaluator(check).run({"output": output, "expected": expected}).batch.results
    assert outcome.error.kind == "bad_input"
