"""What is left out can never make a comparison pass, and a pass says how much it knows."""

import pytest

from evalmesh import Evaluation, simple_eval
from evalmesh.experiments import compare, evaluate


def good(response):
    return {"good": True, "bad": False}[response]


def answers(responses, checks=(good,), **options):
    rows = [{"id": n, "question": f"Q{n}", "response": each} for n, each in enumerate(responses) if each]
    return evaluate(rows, evaluators=checks, **options)


def crashing_on(*questions, size=100):
    rows = [{"question": n} for n in range(size)]
    return evaluate(rows, lambda inputs: {False: "good"}[inputs["question"] in questions], [good])


def test_even_one_new_crash_is_a_regression_and_a_swap_of_crashes_is_no_pass():
    comparison = compare(crashing_on(), crashing_on(7))
    assert comparison.verdict == "regressed" and comparison.regressions[0].worse == [(7, 7)]
    assert compare(crashing_on(3), crashing_on(7)).verdict == "inconclusive"
    assert compare(crashing_on(3, 7), crashing_on(7)).verdict == "passed"


def test_a_margin_counts_crashes_as_failures():
    before = crashing_on(size=1000)
    assert compare(before, crashing_on(7, size=1000), margin=0.03).verdict == "passed"
    assert compare(before, crashing_on(*range(30), size=1000), margin=0.03).verdict == "regressed"


def test_removing_the_items_that_would_fail_gives_no_pass_and_adding_items_is_free():
    whole, part = answers(["good"] * 100), answers([None] * 30 + ["good"] * 70)
    comparison = compare(whole, part)
    assert comparison.verdict == "inconclusive" and comparison.only_baseline == list(range(30))
    assert "Items were removed" in str(comparison) and compare(part, whole)


def test_the_largest_drop_takes_in_what_was_left_out():
    whole = answers(["good"] * 100)
    few_removed = compare(whole, answers([None] * 3 + ["good"] * 97))
    assert few_removed.metrics[0].largest_drop > 0.03 + compare(whole, whole).metrics[0].largest_drop
    assert "left out" in compare(whole, few_removed.candidate, margin=0.04).doubt


def test_a_check_that_the_candidate_lacks_gives_no_pass():
    steady = simple_eval("steady", lambda record: True)
    both, one = answers(["good"] * 20, [good, steady]), answers(["bad"] * 20, [steady])
    comparison = compare(both, one)
    assert (comparison.verdict, comparison.doubt) == ("inconclusive", "the candidate lacks good")
    assert "make a baseline without it" in str(comparison) and compare(one, both)


def test_errors_in_the_baseline_cannot_excuse_the_candidate_and_are_listed():
    comparison = compare(answers(["?"] * 30 + ["good"] * 70), answers(["bad"] * 30 + ["good"] * 70))
    assert comparison.verdict == "inconclusive" and comparison.metrics[0].unscored == [
        (n, n) for n in range(30)
    ]
    assert "id 0: was KeyError" in str(comparison) and "now failed" in str(comparison)


def test_labels_alone_cannot_pass():
    def topic(response):
        return response

    assert compare(answers(["a"] * 9, [topic]), answers(["b"] * 9, [topic])).verdict == "inconclusive"


def noisy(worse, better, size):
    before = ["good"] * worse + ["bad"] * better + ["good"] * (size - worse - better)
    return answers(before), answers(["bad"] * worse + ["good"] * (size - worse))


def test_a_pass_states_the_drop_that_it_cannot_rule_out():
    comparison = compare(*noisy(19, 9, 200))
    [metric] = comparison.metrics
    assert comparison.verdict == "passed" and metric.largest_drop == -metric.interval[0] > 0.1
    assert "It cannot rule out a drop of up to 10.1 pts in good." in str(comparison)


def test_a_margin_says_how_many_items_it_takes_and_that_many_are_enough():
    comparison = compare(*noisy(10, 10, 200), margin=0.03)
    needed = comparison.metrics[0].items_needed
    assert comparison.verdict == "inconclusive" and 800 < needed < 1000
    assert f"about {needed} items" in str(comparison)
    enough = compare(*noisy(needed // 20 + 5, needed // 20, needed), margin=0.03)
    assert enough.verdict == "passed" and enough.metrics[0].largest_drop < 0.03


def test_a_real_drop_passes_only_inside_the_margin():
    runs = noisy(10, 0, 1000)
    verdicts = [compare(*runs, margin=margin).verdict for margin in (None, 0.01, 0.03, {"good": 0.03})]
    assert verdicts == ["regressed", "regressed", "passed", "passed"]


def test_scores_that_did_not_move_on_a_few_items_rule_out_little():
    run = answers([0.9] * 20, [simple_eval("size", lambda record: record["response"], None)])
    assert compare(run, run, margin=0.03).verdict == "inconclusive"


@pytest.mark.parametrize("margin", [0, -1, float("nan"), "0.1", True, {"godo": 0.1}])
def test_a_margin_that_makes_no_sense_is_refused(margin):
    run = answers(["good"])
    with pytest.raises(ValueError, match="margin"):
        compare(run, run, margin=margin)


def test_several_candidates_are_one_table_and_one_family_of_tests():
    base, same = answers(["good"] * 40), answers(["good"] * 40, name="same")
    six, twenty = (answers(["bad"] * n + ["good"] * (40 - n), name=f"lost {n}") for n in (6, 20))
    assert compare(base, six).verdict == "regressed"
    table = compare(base, same, six, twenty)
    assert [each.verdict for each in table] == ["passed", "passed", "regressed"]
    assert table.verdict == "regressed" and not table and str(table).count("Change [95%]") == 1
    assert table[0].metrics[0].largest_drop > compare(base, same).metrics[0].largest_drop
    assert "lost 20: Regressed: good." in str(table)


@pytest.mark.parametrize("exported", [False, True])
def test_an_edit_to_a_column_that_a_check_reads_is_not_blamed_on_the_task(exported):
    def run(edited, note):
        rows = [
            {"id": n, "query": n, "gold": "new" if n < edited else "old", "note": note} for n in range(90)
        ]
        return evaluate(rows, lambda query: "old", [lambda output, gold: output == gold])

    before, after = run(0, "draft"), run(9, "final")
    before = before.to_json() if exported else before
    comparison = compare(before, after)
    assert (comparison.verdict, comparison.paired, len(comparison.changed_inputs)) == ("inconclusive", 81, 9)
    assert compare(before, after, ignore="gold").verdict == "regressed"


@pytest.mark.parametrize(
    "score, threshold, verdict", [(0.3, 0.2, "regressed"), (0.9, 0.2, "passed"), (0.9, 0.95, "passed")]
)
def test_a_new_threshold_neither_hides_a_drop_nor_makes_one(score, threshold, verdict):
    def run(score, threshold):
        check = Evaluation(lambda output: output, name="quality", threshold=threshold)
        return evaluate([{"question": n} for n in range(50)], lambda question: score, [check])

    comparison = compare(run(0.9, 0.8).to_json(), run(score, threshold))
    assert (comparison.verdict, comparison.metrics[0].measure) == (verdict, "mean")
    assert "quality has another threshold" in str(comparison)


@pytest.mark.parametrize(
    "size, worse, verdict",
    [
        (2, 2, "inconclusive"),
        (5, 5, "inconclusive"),
        (10, 5, "inconclusive"),
        (5, 1, "passed"),
        (6, 6, "regressed"),
    ],
)
def test_a_few_items_that_mostly_get_worse_are_no_pass(size, worse, verdict):
    after = answers(["bad"] * worse + ["good"] * (size - worse))
    assert compare(answers(["good"] * size), after).verdict == verdict
