import pytest

from evalmesh import EvaluationFailed, blocking_evaluator, evaluate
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
        (ValidJson(), ['{"a": 1}'], 1),
        (ValidJson(), ["NaN"], 0),
        (ValidJson(SCHEMA), ['{"id": 1}'], 1),
        (ValidJson(SCHEMA), ["{}"], 0),
    ],
)
def test_the_score_is_the_same_called_directly_and_in_an_evaluator(check, fields, value):
    score = check.score(*fields)
    assert (score.value, score.passed) == (pytest.approx(value), value >= 0.5)
    record = dict(zip(["output", "expected"], fields, strict=False))
    assert blocking_evaluator(check).run(record).batch.results[0].value == score


@pytest.mark.parametrize(
    ("check", "output", "expected"),
    [
        (RegexSearch("None"), None, ""),
        (Contains(), "a", ""),
        (ExactMatch(), None, None),
        (TokenF1(), "a", "?"),
    ],
)
def test_missing_text_is_an_error_and_not_a_score(check, output, expected):
    (outcome,) = blocking_evaluator(check).run({"output": output, "expected": expected}).batch.results
    assert outcome.error.kind == "bad_input"


def test_name_and_threshold():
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
