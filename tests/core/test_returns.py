import json
import os
import sys
from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalmesh import BatchEvalResult, Score, ScoreStatus, Skip, blocking_evaluator, simple_eval


def outcomes_of(returned, threshold=0.7, **options):
    check = simple_eval("check", lambda _: returned, threshold, **options)
    return blocking_evaluator(check).run({}).batch.results


@pytest.mark.parametrize(
    ("returned", "threshold", "status", "value"),
    [
        (True, 0.7, "passed", 1.0),
        (False, 0.0, "failed", 0.0),
        (np.bool_(True), None, "passed", 1.0),
        (0.7, 0.7, "passed", 0.7),
        (0.69, 0.7, "failed", 0.69),
        (3, None, "measured", 3.0),
        (np.float32(0.7), 0.7, "passed", 0.7),
        (np.float64(0.25), 0.5, "failed", 0.25),
        (np.int64(2), 0.5, "passed", 2.0),
        (Decimal("0.75"), 0.7, "passed", 0.75),
        ({"score": 0.1, "passed": True}, 0.7, "passed", 0.1),
        ({"score": 0.9}, 0.7, "passed", 0.9),
        ({"passed": False}, 0.7, "failed", 0.0),
        (Score(0.9, passed=False), 0.7, "failed", 0.9),
        (Score(label="calm"), 0.7, "measured", None),
        (Score(status=ScoreStatus.SKIPPED), 0.7, "skipped", None),
        ("calm", None, "measured", None),
    ],
)
def test_a_usable_return_becomes_a_score(returned, threshold, status, value):
    (outcome,) = outcomes_of(returned, threshold)
    assert (outcome.status, outcome.value.score, outcome.value.name) == (status, value, "check")
    assert type(outcome.value.score) in (float, type(None))


@pytest.mark.parametrize(
    "returned",
    [
        *(None, float("nan"), float("inf"), 10**400, "0.9", b"1", 1j, [], {}, [0.5], object(), np.ones(1)),
        *({"score": None}, {"score": "0.9"}, {"score": float("nan"), "passed": True}, {"passed": "false"}),
        *(Score(), Score(float("nan")), [Score(1.0), Score(0.0)]),
    ],
    ids=lambda each: type(each).__name__,
)
def test_anything_else_is_an_error_and_never_a_score(returned):
    (outcome,) = outcomes_of(returned)
    assert (outcome.status, outcome.error.kind) == ("error", "bad_return")
    assert (outcome.value.score, outcome.value.passed, outcome.value.status) == (
        None,
        False,
        ScoreStatus.FAILED,
    )


def test_lower_can_be_better():
    verdicts = [outcomes_of(value, 0.3, higher_is_better=False)[0].status for value in (0.2, 0.3, 0.4)]
    assert verdicts == ["passed", "passed", "failed"]


def test_a_dict_keeps_its_label_reason_and_details():
    returned = {"score": 1, "label": "ok", "reason": "fine", "details": {"seen": (1, np.int8(2))}, "words": 3}
    score = outcomes_of(returned)[0].value
    assert (score.label, score.reasoning, score.details) == ("ok", "fine", {"words": 3, "seen": [1, 2]})


def test_each_metric_gets_an_outcome_and_a_bad_one_errs_alone():
    outcomes = outcomes_of({"precision": 0.9, "recall": {"score": 0.1}, "f1": None})
    assert [(each.eval_name, each.value.name, each.status) for each in outcomes] == [
        ("check", "precision", "passed"),
        ("check", "recall", "failed"),
        ("check", "f1", "error"),
    ]


def test_a_returned_score_is_not_changed():
    shared = Score(0.9)
    assert outcomes_of(shared)[0].value.passed is True
    assert shared == Score(0.9)


@pytest.mark.parametrize("is_async", [False, True])
def test_what_an_evaluation_raises_is_data(make_evaluator, is_async):
    def act(inputs):
        return inputs["action"]()

    async def act_async(inputs):
        return act(inputs)

    def skip():
        raise Skip("not English")

    evaluator = make_evaluator(simple_eval("act", act_async if is_async else act))
    records = [{"action": skip}, {"action": lambda: 1 / 0}, {"action": sys.exit}, {"other": 1}]
    skipped, raised, exited, missing = (batch.results[0] for batch in evaluator.run_many(records))
    assert (skipped.status, skipped.value.reasoning) == ("skipped", "not English")
    assert (raised.error.exception_type, raised.error.retryable) == ("ZeroDivisionError", False)
    assert "1 / 0" in raised.error.traceback
    assert exited.error.exception_type == "SystemExit"
    assert missing.error.kind == "missing_field"
    assert "'action'" in missing.error.message and "other" in missing.error.message


def test_ctrl_c_interrupts_a_blocking_run():
    def interrupted(x):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        blocking_evaluator(interrupted).run({"x": 1})


def test_a_batch_counts_errors_against_itself_and_leaves_out_the_unjudged():
    batch = BatchEvalResult({}, outcomes_of({"a": True, "b": False, "c": None, "d": 4}, None))
    assert (batch.total_count, batch.success_count, batch.failure_count, batch.error_count) == (4, 1, 2, 1)
    assert (batch.success_rate, batch.passed) == (1 / 3, False)
    assert [each.value.name for each in batch.get_failures()] == ["b", "c"]
    assert (len(batch.get_by_name("check")), len(batch.get_by_name("d"))) == (4, 1)
    assert BatchEvalResult.merge([batch, batch]).total_count == 8
    measured = BatchEvalResult({}, outcomes_of(4, None))
    assert (measured.passed, measured.success_rate) == (False, 0.0)


KEYS = st.sampled_from(["score", "passed", "label", "reason", "details"]) | st.text(
    st.characters(), max_size=3
)
ATOMS = st.none() | st.booleans() | st.floats() | st.integers() | st.text(st.characters()) | st.builds(object)


@given(st.recursive(ATOMS, lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner), max_leaves=8))
def test_any_return_ends_in_outcomes_that_json_can_hold(returned):
    batch = BatchEvalResult({"returned": returned}, outcomes_of(returned))
    assert batch.results
    assert all((each.status == "error") == (each.error is not None) for each in batch.results)
    assert json.loads(json.dumps(batch.to_dict(), allow_nan=False))["total_count"] == len(batch.results)


def test_an_exception_that_cannot_be_read_is_still_an_error(make_evaluator):
    class Unreadable(Exception):
        @property
        def response(self):
            raise RuntimeError

    def check(x):
        raise Unreadable

    assert make_evaluator(check).run({"x": 1}).wait(20).results[0].error.exception_type == "Unreadable"


def test_a_reason_is_never_a_metric():
    (labelled,) = outcomes_of({"label": "pii", "reason": "private"}, None)
    assert (labelled.value.label, labelled.value.reasoning) == ("pii", "private")
    several = outcomes_of({"relevance": 0.9, "tone": 0.1, "reason": "why"})
    assert [(each.value.name, each.value.reasoning) for each in several] == [
        ("relevance", "why"),
        ("tone", "why"),
    ]


def test_a_key_error_from_elsewhere_is_not_a_missing_field():
    batch = (
        blocking_evaluator(simple_eval("env", lambda _: os.environ["NOT_SET_ANYWHERE"])).run({"a": 1}).batch
    )
    assert batch.results[0].error.kind == "exception"


def test_a_key_that_an_exception_quotes_is_left_out(monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", "sk-0123456789")

    def check(x):
        raise RuntimeError(f"{os.environ['SHOP_API_KEY']} was refused")

    batch = blocking_evaluator(check).run({"x": 1}).batch
    assert "0123456789" not in repr(batch) and "[SHOP_API_KEY] was refused" in repr(batch)


@pytest.mark.parametrize("returned", [2, 4.5, {"score": 80}, Score(3)])
def test_the_default_threshold_is_not_held_against_another_scale(returned):
    (outcome,) = blocking_evaluator(simple_eval("check", lambda _: returned)).run({}).batch.results
    assert outcome.error.kind == "bad_return" and "Set threshold=" in outcome.error.message
    assert outcomes_of(returned, threshold=0.7)[0].status == "passed"


@pytest.mark.parametrize("returned", [1 + 1e-9, {"score": 5, "passed": True}])
def test_the_default_threshold_allows_rounding_and_a_verdict_of_the_checks_own(returned):
    assert blocking_evaluator(simple_eval("check", lambda _: returned)).run({}).batch.passed


@pytest.mark.parametrize("text", ["fail", "PASS", " Fail\n"])
def test_a_verdict_in_words_is_not_taken_for_a_label(text):
    assert outcomes_of(text, None)[0].error.kind == "bad_return"
    assert outcomes_of(Score(label=text), None)[0].status == "measured"
