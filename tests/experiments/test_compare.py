import random

import pytest
from scipy import stats

from evalmesh import simple_eval
from evalmesh.evaluators import EvalFn
from evalmesh.evaluators.builtin import BuiltIn
from evalmesh.experiments import compare, evaluate


def good(response):
    return {"good": True, "bad": False}[response]


def answers(responses, checks=(good,), **columns):
    rows = [{"question": f"Q{n}", "response": each, **columns} for n, each in enumerate(responses)]
    random.Random(len(str(responses))).shuffle(rows)
    return evaluate(rows, evaluators=checks)


def test_ten_worse_fails_and_five_worse_with_two_better_passes():
    comparison = compare(answers(["good"] * 40), answers(["bad"] * 10 + ["good"] * 30))
    [metric] = comparison.regressions
    assert (metric.test, round(metric.p_value, 3), metric.change) == ("McNemar", 0.002, -0.25)
    assert metric.interval[0] < -0.25 < metric.interval[1] < 0
    assert comparison.paired_by == "inputs" and not comparison.passed
    assert "Worse on good (10):" in str(comparison) and ": Q9" in str(comparison)

    comparison = compare(answers(["good"] * 38 + ["bad"] * 2), answers(["bad"] * 5 + ["good"] * 35))
    assert comparison.passed and round(comparison.metrics[0].p_value, 2) == 0.45


def test_p_values_are_corrected_across_metrics():
    checks = [good, simple_eval("steady", lambda record: True)]
    before, after = ["good"] * 20, ["bad"] * 6 + ["good"] * 14
    assert not compare(answers(before), answers(after)).passed
    assert compare(answers(before, checks), answers(after, checks)).passed


@pytest.mark.parametrize("higher_is_better, verdict", [(True, "improved"), (False, "regressed")])
@pytest.mark.parametrize("suffix", [None, "jsonl", "json"])
def test_numbers_get_a_paired_t_test_in_their_own_direction(higher_is_better, verdict, suffix):
    chance = random.Random(0)
    before = [chance.random() for _ in range(30)]
    after = [value + chance.gauss(0.1, 0.1) for value in before]
    check = simple_eval("size", lambda record: record["response"], None, higher_is_better=higher_is_better)
    sides = [answers(values, [check]) for values in (before, after)]
    if suffix:
        for number, side in enumerate(list(sides)):
            sides[number] = f"{number}.{suffix}"
            side.export(sides[number])
    [metric] = compare(*sides).metrics
    expected = stats.ttest_rel(after, before)
    assert (metric.verdict, metric.p_value) == (verdict, pytest.approx(expected.pvalue))
    assert metric.interval == pytest.approx(tuple(expected.confidence_interval()))


def test_a_wrapped_function_is_tested_and_a_classifiers_confidence_is_not():
    class Topic(BuiltIn):
        threshold = None

        def score(self, response):
            return {"score": response, "label": "sport"}

    checks = [EvalFn(lambda response: response), Topic()]
    comparison = compare(answers([0.9] * 10, checks), answers([0.5] * 10, checks))
    assert [metric.verdict for metric in comparison.metrics] == ["regressed", "not tested"]


def test_each_run_shows_its_own_inputs():
    def run(**questions):
        rows = [{"id": id, "question": text, "response": "good"} for id, text in questions.items()]
        return evaluate(rows, evaluators=[good])

    comparison = compare(run(a="A", b="B", c="C"), run(d="D", b="Edited", a="A"))
    assert (comparison.paired, comparison.changed_inputs) == (1, [(1, 1)])
    assert (comparison.only_baseline, comparison.only_candidate) == ([2], [0])
    assert not comparison.conclusive
    assert all(
        line in str(comparison) for line in ("id b: Edited", "id c: C", "id d: D", "differs in question")
    )


def test_a_key_pairs_text_with_numbers_and_other_columns_can_be_ignored():
    def run(ticket, **columns):
        return evaluate([{"Ticket": ticket, "q": "Q", "response": "good", **columns}], evaluators=[good])

    before, after = run(7, model="a", note="x"), run("7", model="b", note="y")
    assert compare(before, after, key="ticket").changed_inputs == [(0, 0)]
    assert compare(before, after, key="ticket", ignore=["note"]).passed
    with pytest.raises(ValueError, match="They have: Ticket, q"):
        compare(before, after, key="absent")


def test_items_never_pair_by_an_answer_with_an_unusual_name():
    def run(bad, check):
        rows = [
            {"article": f"A{n}", "answer": "gold", "summary": "bad" if n < bad else "good"} for n in range(40)
        ]
        return evaluate(rows, evaluators=[check])

    def by_name(summary):
        return good(summary)

    assert compare(run(0, by_name), run(10, by_name)).regressions
    opaque = simple_eval("opaque", lambda record: good(record["summary"]))
    unsure = compare(run(0, opaque), run(10, opaque))
    assert not unsure.passed and "--key" in str(unsure)
    assert compare(run(0, opaque), run(10, opaque), key="article").regressions


def test_errors_are_not_compared_and_too_many_give_no_verdict():
    def several(response):
        return {"a": good(response), "b": True}

    checks = [several, simple_eval("steady", lambda record: True)]
    before = answers(["good"] * 10, checks)
    assert compare(before, answers(["good"] * 5 + ["?"] * 5, checks)).passed
    for scored in (4, 0):
        comparison = compare(before, answers(["good"] * scored + ["?"] * (10 - scored), checks))
        assert not comparison.conclusive and not comparison.regressions


def test_a_task_is_compared_with_an_export_and_duplicates_stay_apart():
    rows = [{"question": "Same", "expected": "good"}] * 12
    evaluate(rows, lambda inputs: "good", [good]).export("baseline.jsonl")
    assert (
        len(compare("baseline.jsonl", evaluate(rows, lambda inputs: "bad", [good])).regressions[0].worse)
        == 12
    )


def test_a_file_that_is_no_export_is_refused(tmp_path):
    (tmp_path / "rows.jsonl").write_text('{"response": "good"}\n')
    with pytest.raises(ValueError, match="not what `evalmesh export` writes"):
        compare("rows.jsonl", answers(["good"]))


@pytest.mark.parametrize("column", ["finish_reason", "notes"])
def test_a_column_that_changes_with_the_answer_hides_no_regression(column):
    def run(bad):
        endings = [("bad", "length")] * bad + [("good", "stop")] * (30 - bad)
        rows = [{"question": n, "response": a, column: b} for n, (a, b) in enumerate(endings)]
        return evaluate(rows, evaluators=[good])

    run(0).export("baseline.jsonl")
    assert compare(run(0), run(10)).regressions and compare("baseline.jsonl", run(10)).regressions


def test_a_question_that_repeats_is_not_enough_to_pair_by():
    def run(*tickets):
        return evaluate(
            [{"prompt": "P", "ticket": each, "response": "good"} for each in tickets], evaluators=[good]
        )

    comparison = compare(run(1, 2, 3), run(4, 2, 1))
    assert (comparison.only_baseline, comparison.only_candidate) == ([2], [0])


def test_a_small_change_is_not_printed_as_none():
    report = str(compare(answers(["good"] * 4000), answers(["bad"] + ["good"] * 3999)))
    assert "99.975%" in report and "-0.025%" in report
    assert "Q0 -> bad" in report
