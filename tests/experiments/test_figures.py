"""The figures of a whole run: saved, kept current, shown and compared."""

import json
import random
from pathlib import Path
from statistics import fmean

import pytest

from evalmesh.core.evaluation import Evaluation
from evalmesh.evaluators import Classification
from evalmesh.experiments import Experiment, compare, evaluate
from evalmesh.results import figure_changes

F1 = "Classification.macro_f1"


def tickets(size=200):
    """One in ten is urgent."""
    return [{"id": n, "question": n, "expected": "usual" if n % 10 else "urgent"} for n in range(size)]


def router(wrong=(), crashes=()):
    def route(question):
        if question in crashes:
            raise ConnectionError("Down.")
        return "usual" if bool(question % 10) != (question in wrong) else "urgent"

    return route


def urgent(results):
    return fmean(each.experiment_item.outputs == "urgent" for each in results)


def change_in(comparison, name):
    return next(each for each in comparison.metrics if each.name == name)


def test_figures_are_saved_shown_and_exported():
    async def sizes(results):
        return {"all": len(results), "last": results[-1].dataset_item.inputs["question"]}

    evaluate(tickets(20), router(crashes={0}), [Classification()], summary_evaluators=[urgent, sizes])
    run = Experiment.get("latest")
    assert run.summary.run_metrics == {
        "Classification.accuracy": 0.95,
        F1: pytest.approx((1 + 2 / 3) / 2),
        "Classification.confusion_matrix": {
            "urgent": {"urgent": 1, "(no answer)": 1},
            "usual": {"usual": 18},
        },
        "urgent": 0.05,
        "sizes.all": 20,
        "sizes.last": 19,
    }
    run.export("run.md")
    for text in (str(run), run._repr_html_(), Path("run.md").read_text()):
        assert "1 unscored and counted as wrong" in text and "20 items, 1 with errors" in text
        assert "0.833" in text and "(no answer)" in text
    assert json.loads(run.to_json().read_text())["run_metrics"] == run.summary.run_metrics
    assert run.breakdown("question")["10"].run_metrics[F1] == 1


@pytest.mark.parametrize(
    "returned", [float("nan"), "high", None, {}, {"a": [1]}, ZeroDivisionError("No rows.")]
)
def test_a_summary_evaluator_that_fails_loses_nothing(returned):
    def broken(results):
        if isinstance(returned, Exception):
            raise returned
        return returned

    run = evaluate(tickets(10), router(), summary_evaluators=[broken, urgent])
    assert (run.status, len(run.results), run.summary.run_metrics) == ("completed", 10, {"urgent": 0.1})
    assert "broken had an error: " in str(run) and list(run.stats["run_metric_problems"]) == ["broken"]


@pytest.mark.parametrize(
    "given", [lambda: 1, Evaluation(urgent, threshold=0.5), Evaluation(urgent, name="Classification")]
)
def test_a_mistaken_summary_evaluator_starts_nothing(given):
    with pytest.raises((TypeError, ValueError), match="summary evaluator"):
        evaluate(tickets(10), router(), [Classification()], summary_evaluators=[given])
    assert Experiment.recent() == []


def test_a_resume_never_leaves_an_old_figure():
    def route(question):
        if not Path("up").exists() and question == 0:
            raise ConnectionError("Down.")
        return "usual" if question else "urgent"

    run = evaluate(tickets(10), route, [Classification()], summary_evaluators=[urgent])
    assert (run.summary.run_metrics["urgent"], run.summary.run_metrics[F1]) == (0, 0.5)
    Path("up").touch()
    without = evaluate(tickets(10), route, [Classification()], resume=run.id)
    assert without.id == run.id and without.summary.run_metrics[F1] == 1
    assert "urgent" not in without.summary.run_metrics and "urgent: It has not been called" in str(without)
    assert evaluate(tickets(10), route, [Classification()], resume=run).summary.run_metrics["urgent"] == 0.1


def test_a_rescore_never_leaves_an_old_figure():
    def scores(results):
        return sum(len(each.scores) for each in results)

    run = evaluate(tickets(10), router(), summary_evaluators=[scores])
    assert run.rescore([Classification()]).summary.run_metrics["scores"] == 10
    later = Experiment.get(run.id).rescore(summary_evaluators=[urgent])
    assert (later.summary.run_metrics["scores"], later.summary.run_metrics["urgent"]) == (10, 0.1)
    later = Experiment.get(run.id).rescore([Classification(name="again")])
    assert later.status == "completed" and not {"scores", "urgent"} & later.summary.run_metrics.keys()


def test_an_interrupted_summary_evaluator_is_resumed():
    def impatient(results):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        evaluate(tickets(10), router(), summary_evaluators=[Evaluation(impatient, name="urgent")])
    run = evaluate(tickets(10), router(), summary_evaluators=[urgent], resume="latest")
    assert (run.run.reused.outputs, run.summary.run_metrics) == (10, {"urgent": 0.1})


def test_macro_f1_regresses_where_accuracy_does_not():
    old = evaluate(tickets(600), router(wrong=range(1, 400, 10)), [Classification()])
    new = evaluate(tickets(600), router(wrong=range(0, 400, 10)), [Classification()])
    old.export("old.jsonl")
    found = compare(old, new)
    assert [each.name for each in found.regressions] == [F1]
    change = change_in(found, F1)
    assert (change.baseline, change.candidate) == (old.summary.run_metrics[F1], new.summary.run_metrics[F1])
    assert change.interval[0] < change.change < change.interval[1] < 0
    assert change_in(compare("old.jsonl", new.id), F1) == change


def test_repeats_and_clusters_are_no_more_evidence():
    def interval(rows, **options):
        runs = [
            evaluate(rows, each, [Classification()], **options) for each in (router(), router({0, 10, 20}))
        ]
        return change_in(compare(*runs), F1).interval

    alone = interval(tickets(100))
    assert interval(tickets(100), repeats=4) == pytest.approx(alone)
    copies = [row | {"id": f"{row['id']}/{n}"} for row in tickets(100) for n in range(4)]
    assert interval(copies, cluster="question") == pytest.approx(alone)
    assert interval(copies)[1] < 0 < alone[1]


def test_unchanged_items_rule_out_only_as_much_as_their_number_allows():
    def verdicts(size):
        run = evaluate(tickets(size), router(), [Classification()], summary_evaluators=[urgent])
        found = compare(run, run, margin=0.03)
        return [change_in(found, name).verdict for name in (F1, "urgent")]

    assert verdicts(20) == ["inconclusive"] * 2
    assert verdicts(500) == ["within margin"] * 2


def test_what_is_left_out_cannot_pass():
    old = evaluate(tickets(), router(), [Classification()], summary_evaluators=[urgent])
    fewer = [row for row in tickets() if row["id"] not in range(0, 150, 10)]
    found = compare(old, evaluate(fewer, router(), [Classification()]), margin=0.15)
    assert change_in(found, "Classification").verdict == "within margin"
    assert {change_in(found, name).doubt for name in (F1, "urgent")} == {figure_changes.LEFT_OUT}


def test_a_function_is_tested_only_if_it_is_at_hand():
    old = evaluate(tickets(), router(), summary_evaluators=[urgent])
    old.export("old.json")
    new = evaluate(tickets(), router(range(0, 150, 10)), summary_evaluators=[urgent], baseline="old.json")
    assert new.comparison.verdict == compare(old, new).verdict == "regressed"
    assert compare("old.json", new.id, summary_evaluators=[urgent]).metrics == new.comparison.metrics
    fewer_is_better = Evaluation(urgent, higher_is_better=False)
    assert compare(old.id, new.id, summary_evaluators=[fewer_is_better]).metrics[0].verdict == "improved"

    found = compare("old.json", new.id)
    [change] = found.metrics
    assert (found.verdict, change.baseline, change.candidate) == ("inconclusive", 0.1, 0.025)
    assert change.interval is change.p_value is None and "not at hand" in str(found)
    assert compare(new.id, old.id).metrics[0].verdict == "not tested"


def test_a_function_that_cannot_be_resampled_is_inconclusive(monkeypatch):
    def of_the_first(results):
        return 1 / sum(each.dataset_item.position == 0 for each in results)

    run = evaluate(tickets(20), router(), summary_evaluators=[of_the_first])
    assert "ZeroDivisionError" in compare(run, run).doubt
    monkeypatch.setattr(figure_changes, "MOST_ITEMS", 10)
    assert "more than 10 items" in compare(run, run).doubt


def test_the_bootstrap_of_a_mean_agrees_with_the_t_interval():
    def value(output):
        return output

    def mean(results):
        return fmean(each.experiment_item.outputs for each in results)

    def run(seed):
        task = lambda question: random.Random(question + seed).gauss(0, 1)  # noqa: E731
        return evaluate(tickets(1000), task, [value], summary_evaluators=[mean])

    exact, resampled = compare(run(0), run(5000)).metrics
    assert resampled.change == pytest.approx(exact.change)
    assert resampled.interval == pytest.approx(exact.interval, abs=0.015)


def test_a_run_with_figures_does_not_stop_early_as_passed():
    old = evaluate(tickets(1000), router(), [Classification()])
    new = evaluate(tickets(1000), router(), [Classification()], baseline=old, margin=0.05, stop_early=True)
    assert (new.status, new.comparison.verdict) == ("completed", "passed")
