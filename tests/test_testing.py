import pickle

import pytest

from evalmesh import Score, Skip, async_evaluator, blocking_evaluator, custom_eval
from evalmesh.evaluators import Coherence
from evalmesh.experiments import evaluate
from evalmesh.judges import Reply
from evalmesh.testing import FakeJudge, assert_passes


def short(response):
    return Score(len(response), passed=len(response) < 5, reasoning="counted")


def broken(response):
    raise OSError("no disk")


def length(response):
    return len(response)


def absent(response):
    raise Skip("not for this one")


def complaint(result):
    with pytest.raises(AssertionError) as raised:
        assert_passes(result)
    return str(raised.value)


def test_a_fake_judge_replies_in_turn_and_repeats_the_last():
    judge = FakeJudge(replies=["yes", {"verdict": "no", "reasoning": "garbled"}])
    scores = [Coherence(judge).score(text) for text in "abc"]
    assert [score.label for score in scores] == ["yes", "no", "no"]
    assert scores[2].reasoning == "garbled" and len(judge.calls) == 3
    assert Coherence(pickle.loads(pickle.dumps(judge))).score("d").label == "no"


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        ("It depends.", "unreadable_verdict"),
        (ConnectionError("down"), "judge_unavailable"),
        (Reply("No.", ending="refused"), "judge_refused"),
    ],
)
def test_a_fake_judge_can_fail(reply, kind):
    (outcome,) = blocking_evaluator(Coherence(FakeJudge([reply]))).run({"response": "Paris"}).batch.results
    assert (outcome.value.score, outcome.error.kind) == (None, kind)


def test_each_shape_of_result_can_pass():
    evaluator, record = async_evaluator(short, length, absent), {"response": "Hi"}
    result = evaluator.run(record)
    for shape in result, result.batch, result.batch.results, evaluator.run_many([record] * 2), short("Hi"):
        assert assert_passes(shape) is None


def test_each_failure_is_explained():
    assert complaint(blocking_evaluator(short, broken, length).run({"response": "Too long"})) == (
        "short failed (8): counted\nbroken had an error (exception): OSError: no disk"
    )


def test_nothing_passes_by_default():
    assert "no results" in complaint([])
    said = complaint(blocking_evaluator(length, absent).run({"response": "Hi"}))
    assert "length only measured (2)" in said and "absent was skipped: not for this one" in said
    with pytest.raises(TypeError):
        assert_passes(True)


def test_a_fallbacks_verdict_passes_only_if_that_is_allowed():
    evaluator = blocking_evaluator(custom_eval(name="safe")(lambda record: 1 / 0).with_fallback(short))
    result = evaluator.run({"response": "Hi"})
    assert complaint(result) == "safe did not answer, and its fallback passed (2): counted"
    assert assert_passes(result, allow_fallback=True) is None
    with pytest.raises(AssertionError, match="its fallback failed"):
        assert_passes(evaluator.run({"response": "Too long"}), allow_fallback=True)


def test_a_batch_names_its_records_and_stays_short():
    said = complaint(blocking_evaluator(short).run_many({"response": "x" * n} for n in range(100)))
    assert said.startswith("95 of 100 records did not pass.\nRecord 6:\n  short failed (5)")
    assert said.endswith("And 75 more.")


def test_an_experiment_is_checked_item_by_item(tmp_path, monkeypatch):
    monkeypatch.setenv("EVALMESH_URL", f"sqlite:///{tmp_path}/runs.db")

    def task(inputs, extras, metadata):
        return {"response": "x" * (10 // inputs["n"])}

    def run(*numbers):
        return evaluate(dataset=[{"inputs": {"n": n}} for n in numbers], task=task, evaluators=[short])

    assert_passes(run(5, 10))
    said = complaint(run(5, 1, 0))
    assert "2 of 3" in said and "short failed (10)" in said and "ZeroDivisionError" in said
