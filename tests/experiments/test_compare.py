import random
from pathlib import Path

import pytest
from scipy import stats

from evalmesh import Score, Skip, simple_eval
from evalmesh.evaluators import EvalFn, ExactMatch
from evalmesh.evaluators.builtin import BuiltIn
from evalmesh.experiments import Experiment, compare, evaluate
from evalmesh.experiments.connection import current_store
from tests.store.builders import item, scored, start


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


def test_a_key_pairs_text_with_numbers_and_a_changed_question_can_be_allowed():
    def run(ticket, **columns):
        return evaluate([{"Ticket": ticket, "response": "good", **columns}], evaluators=[good])

    before, after = run(7, question="Q", model="a"), run("7", question="Q?", model="b")
    assert compare(before, after, key="ticket").changed_inputs == [(0, 0)]
    assert compare(before, after, key="ticket", ignore="question").passed
    with pytest.raises(ValueError, match="They have: Ticket, response"):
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
    assert not compare(run(0, opaque), run(10, opaque))
    assert compare(run(0, opaque), run(10, opaque), key="article").regressions


def test_errors_are_not_compared_and_too_many_give_no_verdict():
    def several(response):
        return {"a": good(response), "b": True}

    checks = [several, simple_eval("steady", lambda record: True)]
    before = answers(["good"] * 10, checks)
    assert compare(before, answers(["good"] * 5 + ["?"] * 5, checks)).passed
    for kept in (4, 0):
        comparison = compare(before, answers(["good"] * kept + ["?"] * (10 - kept), checks))
        assert not comparison.conclusive and not comparison.regressions


def test_a_task_is_compared_with_an_export_and_one_item_is_too_few_to_vouch_for_it():
    rows = [{"question": "Same", "expected": "good"}] * 12
    evaluate(rows, lambda inputs: "good", [good]).export("baseline.jsonl")
    comparison = compare("baseline.jsonl", evaluate(rows, lambda inputs: "bad", [good]))
    assert (comparison.paired, comparison.clusters, len(comparison.metrics[0].worse)) == (12, 1, 1)
    assert comparison.verdict == "inconclusive" and "too few different items" in comparison.doubt


def test_a_file_that_is_no_export_is_refused(tmp_path):
    (tmp_path / "rows.jsonl").write_text('{"response": "good"}\n')
    with pytest.raises(ValueError, match="not what `evalmesh export` writes"):
        compare("rows.jsonl", answers(["good"]))


SIDE_COLUMNS = {
    "finish_reason": lambda n, answer, run: "stop" if answer == "good" else "length",
    "latency_ms": lambda n, answer, run: 100 + n + (answer != "good") * 500,
    "model": lambda n, answer, run: run,
}


@pytest.mark.parametrize("column", SIDE_COLUMNS)
@pytest.mark.parametrize("asked", ["question", "article"])
@pytest.mark.parametrize("has_id", [False, True])
def test_a_column_beside_the_answer_hides_no_regression(column, asked, has_id):
    def run(bad):
        rows = [
            {asked: f"Q{n}", "response": answer, column: SIDE_COLUMNS[column](n, answer, bad)}
            | ({"id": n} if has_id else {})
            for n, answer in enumerate(["bad"] * bad + ["good"] * (30 - bad))
        ]
        return evaluate(random.Random(bad).sample(rows, 30), evaluators=[good])

    before, after = run(0), run(10)
    before.export("baseline.jsonl")
    for baseline in (before, "baseline.jsonl"):
        comparison = compare(baseline, after)
        assert comparison.paired == 30 and len(comparison.regressions[0].worse) == 10
        assert f"such as {column}, differ" in str(comparison)


def test_one_question_with_several_contexts_pairs_by_them():
    def run(order):
        rows = [
            {"question": f"Q{n % 4}", "context": f"C{n}", "response": "good" if n < 20 else "bad"}
            for n in order
        ]
        return evaluate(rows, evaluators=[good])

    comparison = compare(run(range(40)), run(reversed(range(40))))
    assert comparison.paired == 40 and comparison.metrics[0].worse == []


def test_a_question_that_repeats_is_not_enough_to_pair_by():
    def run(*tickets):
        return evaluate(
            [{"prompt": "P", "ticket": each, "response": "good"} for each in tickets], evaluators=[good]
        )

    comparison = compare(run(1, 2, 3), run(4, 2, 1))
    assert (comparison.only_baseline, comparison.only_candidate) == ([2], [0])


def test_a_small_change_is_not_printed_as_none():
    report = str(compare(answers(["good"] * 4000), answers(["bad"] + ["good"] * 3999)))
    assert "99.975%" in report and "-0.025 [" in report
    assert "Q0 -> bad" in report


@pytest.mark.parametrize("has_id", [False, True])
def test_a_broken_retriever_is_a_regression(has_id):
    def run(broken):
        rows = [
            {
                "question": f"Q{n}",
                "contexts": [] if n < broken else [f"C{n}"],
                "response": "bad" if n < broken else "good",
            }
            | ({"id": n} if has_id else {})
            for n in range(100)
        ]
        return evaluate(rows, evaluators=[good])

    comparison = compare(run(0), run(40))
    assert comparison.paired == 100 and len(comparison.regressions[0].worse) == 40


def test_a_context_that_the_task_is_given_is_part_of_the_question():
    def run(edited):
        rows = [{"id": n, "question": f"Q{n}", "context": "bad" if n < edited else "good"} for n in range(40)]
        return evaluate(rows, lambda inputs: inputs["context"], [good])

    comparison = compare(run(0), run(10))
    assert len(comparison.changed_inputs) == 10 and not comparison.regressions and not comparison


@pytest.mark.parametrize("exported", [False, True])
def test_a_task_that_now_crashes_is_a_regression_and_its_items_are_listed(exported):
    rows = [{"question": n} for n in range(100)]
    before = evaluate(rows, lambda inputs: "good", [good])
    after = evaluate(rows, lambda inputs: {True: "good"}[inputs["question"] >= 45], [good])
    after.export("candidate.jsonl")
    comparison = compare(before, "candidate.jsonl" if exported else after)
    [crashes] = comparison.regressions
    assert (crashes.name, crashes.worse) == ("task succeeded", [(n, n) for n in range(45)])
    assert not comparison and "item 1: 0 -> KeyError" in str(comparison)
    assert compare(after, before) and compare(after, after)


@pytest.mark.parametrize("has_id", [False, True])
@pytest.mark.parametrize("task", [None, lambda inputs: "Paris"])
def test_an_edited_expected_output_is_listed_and_not_blamed_on_the_candidate(has_id, task):
    def run(edited):
        rows = [
            {"question": f"Q{n}", "expected": "Rome" if n < edited else "Paris"}
            | ({} if task else {"output": "Paris"})
            | ({"id": n} if has_id else {})
            for n in range(200)
        ]
        return evaluate(rows, task, [ExactMatch()])

    before = run(0)
    before.export("baseline.jsonl")
    for baseline in (before, "baseline.jsonl"):
        comparison = compare(baseline, run(12))
        assert comparison.changed_expected == [(n, n) for n in range(12)] and not comparison.regressions
        assert not comparison.conclusive and "was Paris, now Rome" in str(comparison)
    assert compare(before, run(2)) and compare(before, run(12), ignore="expected").regressions


@pytest.mark.parametrize("has_id", [False, True])
@pytest.mark.parametrize("answer", ["bad", "good"])
def test_reworded_questions_give_no_verdict_even_if_they_pass(has_id, answer):
    def run(reworded):
        rows = [
            (
                {"question": f"Q{n}, please", "response": answer}
                if n < reworded
                else {"question": f"Q{n}", "response": "good"}
            )
            | ({"id": n} if has_id else {})
            for n in range(200)
        ]
        return evaluate(rows, evaluators=[good])

    comparison = compare(run(0), run(95))
    assert comparison.verdict == "inconclusive" and comparison.metrics[0].largest_drop > 95 / 200


@pytest.mark.parametrize("scores", [{"good": True}, {"good": 0.9}])
@pytest.mark.parametrize("answer", ["erring", "skipping"])
def test_scores_that_the_candidate_lost_cannot_make_it_pass(scores, answer):
    def check(response):
        if response == "skipping":
            raise Skip("There is nothing to check.")
        return scores[response]

    before, after = answers(["good"] * 100, [check]), answers([answer] * 30 + ["good"] * 70, [check])
    comparison = compare(before, after)
    assert comparison.metrics[0].verdict == "inconclusive" and "could hide a regression" in str(comparison)
    assert compare(after, after).passed == (answer == "skipping")  # An error on both sides may hide a change.


def test_a_candidate_that_was_stopped_cannot_pass_on_the_part_that_it_finished():
    items = [item(n, scored("check", 1.0, True)) for n in range(100)]
    store = current_store()
    before, after = (Experiment(store, start(store, part, total=100)[0]) for part in (items, items[:70]))
    after.export("candidate.jsonl")
    for candidate in (after, "candidate.jsonl"):
        comparison = compare(before, candidate)
        assert comparison.metrics[0].verdict == "inconclusive" and "yet to finish 30" in str(comparison)


def test_a_comparison_never_passes_on_fallbacks():
    check = simple_eval("good", lambda record: good(record["response"]), required_fields=["response"])
    checks = [check.with_fallback(simple_eval("lenient", lambda record: True))]
    before, after = answers(["good"] * 20, checks), answers(["?"] + ["good"] * 19, checks)
    after.export("candidate.jsonl")
    for candidate in (after, "candidate.jsonl"):
        comparison = compare(before, candidate)
        assert comparison.metrics[0].pairs == 19 and not comparison and "fallback" in comparison.doubt
    assert not compare(answers(["?"] * 20, checks), before)


def test_a_loosened_threshold_is_mentioned_against_an_export():
    def run(threshold):
        return answers([0.6] * 5, [simple_eval("size", lambda record: record["response"], threshold)])

    run(0.7).export("baseline.jsonl")
    assert "settings of size changed" in str(compare("baseline.jsonl", run(0.5)))
    assert "changed between" not in str(compare("baseline.jsonl", run(0.7)))


def test_a_check_is_the_same_whether_it_reads_a_column_or_a_task():
    def is_brief(response):
        return len(response) < 5

    rows = [{"question": f"Q{number}", "response": "Yes"} for number in range(5)]
    logged = evaluate(rows, evaluators=[is_brief])
    answered = evaluate(rows, task=lambda question: {"response": "No"}, evaluators=[is_brief])
    comparison = compare(logged, answered)
    assert comparison.metrics[0].pairs == 5 and "changed between" not in str(comparison)


EXPORTS = Path(__file__).parents[1] / "reports" / "fixtures"


@pytest.mark.parametrize("suffix", ["jsonl", "json"])
def test_the_first_releases_exports_serve_as_baselines(suffix):
    rows = [{"question": f"Q{n}", "response": "bad", "latency_ms": 900 + n} for n in reversed(range(6))]
    comparison = compare(EXPORTS / f"recorded.{suffix}", evaluate(rows, evaluators=[good]))
    assert comparison.regressions[0].worse == [(5 - n, n) for n in range(6)]

    rows = [{"inputs": {"text": f"T{n}"}, "expected_outputs": {"city": "Paris"}} for n in range(7)]
    comparison = compare(EXPORTS / f"task.{suffix}", evaluate(rows, lambda inputs: "bad", [good]))
    assert comparison.paired == 7 and comparison.baseline.summary.task_errors == 1
    assert len(comparison.metrics[1].worse) == 6 and "edited" not in str(comparison)


def test_the_digests_of_a_migrated_run_are_worked_out_again():
    items = [
        item(
            n,
            scored("good", 1.0, True),
            inputs={"question": f"Q{n}", "response": "good"},
            inputs_digest=n + 1,
        )
        for n in range(10)
    ]
    store = current_store()
    run, _ = start(store, items, evaluations=["good"], flat=True, answer_fields=["response"])
    comparison = compare(Experiment(store, run), answers(["bad"] * 10))
    assert comparison.paired == 10 and comparison.regressions and "edited" not in str(comparison)


@pytest.mark.parametrize("seed", range(10))
def test_no_mix_of_lost_items_lets_a_real_regression_pass(seed):
    chance = random.Random(seed)
    before = [{"question": f"Q{n}", "response": "good", "note": 0} for n in range(60)]
    if seed % 2:
        before = [row | {"id": n} for n, row in enumerate(before)]
    after = [dict(row) for row in before]
    for row in chance.sample(after, chance.randint(8, 25)):
        disguises = [{}, {"note": 1}, {"question": f"{row['question']}?"}, {"response": "unreadable"}]
        row |= {"response": "bad"} | chance.choice(disguises)
    chance.shuffle(after)
    assert not compare(evaluate(before, evaluators=[good]), evaluate(after, evaluators=[good]))


def test_items_are_named_by_the_key_as_the_dataset_spells_it():
    rows = [{"ID": 70 + n, "question": n} for n in range(3)]
    old, new = (evaluate(rows, lambda question, ok=ok: ok, [lambda output: output]) for ok in (True, False))
    assert "ID 71: 1 -> false" in str(compare(old, new))


def test_a_moved_threshold_does_not_hide_a_fall_in_a_checks_own_verdicts():
    def run(answer, threshold):
        check = simple_eval("safe", lambda row: Score(0.9, passed=row["response"] == "good"), threshold)
        return answers([answer] * 50, [check])

    assert compare(run("good", 0.5), run("bad", 0.6)).verdict == "regressed"


@pytest.mark.parametrize(("items", "repeats"), [(3, 1), (3, 2), (4, 2), (2, 3)])
def test_a_collapse_of_a_few_items_does_not_pass_however_often_they_are_repeated(items, repeats):
    rows = [{"question": f"Q{n}"} for n in range(items)]
    runs = [evaluate(rows, task, [good], repeats=repeats) for task in (lambda row: "good", lambda row: "bad")]
    assert compare(*runs).verdict == "inconclusive"
