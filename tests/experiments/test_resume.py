import random
import threading
from pathlib import Path

import pytest

from evalmesh import Evaluation, simple_eval
from evalmesh.evaluators import Coherence, ExactMatch, RegexSearch
from evalmesh.experiments import BindingError, Experiment, RunBusy, evaluate
from tests.judges.endpoint import Endpoint

calls = []


@pytest.fixture(autouse=True)
def no_calls_yet():
    calls.clear()


def rows(numbers):
    return [{"n": n} for n in numbers]


def task(inputs):
    calls.append(("task", inputs["n"]))
    return {"twice": 2 * inputs["n"]}


def small(twice):
    calls.append(("small", twice // 2))
    return twice < 8


def listed(twice):
    calls.append(("listed", twice // 2))
    return str(twice) in Path("list.txt").read_text()


def test_only_scoring_is_repeated_when_only_scoring_erred():
    first = evaluate(rows(range(8)), task, [small, listed], name="first")
    assert first.summary.metrics[1].errors == 8
    Path("list.txt").write_text("4")
    calls.clear()
    resumed = evaluate(rows(range(8)), task, [small, listed], resume=first.run_id)
    assert sorted(calls) == [("listed", n) for n in range(8)]
    assert (resumed.run_id, resumed.name) == (first.run_id, "first")
    assert [each.scored for each in resumed.summary.metrics] == [8, 8]
    assert "Reused 8 task outputs and 8 scores." in str(resumed)


def test_a_failed_task_is_called_again():
    def fragile(inputs):
        assert inputs["n"] != 1 or Path("mended").exists()
        return task(inputs)

    evaluate(rows(range(3)), fragile, [small])
    Path("mended").touch()
    calls.clear()
    assert evaluate(rows(range(3)), fragile, [small], resume="latest").summary.task_errors == 0
    assert calls == [("task", 1), ("small", 1)]


def test_edits_to_evaluations_and_to_the_task():
    def resume(task, *checks):
        calls.clear()
        run = evaluate(rows(range(2)), task, checks, resume="latest")
        return (
            sorted({step for step, _ in calls}),
            run.run.reused.edited,
            [each.scored for each in run.summary.metrics],
        )

    def edited(threshold):
        return simple_eval("size", lambda record: calls.append(("size", 0)) or 0.5, threshold)

    evaluate(rows(range(2)), task, [small])
    assert resume(task, small) == ([], [], [2])
    assert resume(task, small, edited(0.1)) == (["size"], ["size was added"], [2, 2])
    assert resume(task, small, edited(0.9)) == (["size"], ["size was edited"], [2, 2])
    assert resume(task, small) == ([], [], [2, 2])
    assert Experiment.get("latest").summary.statuses["failed"] == 2
    assert resume(lambda inputs: task(inputs), small) == (["small", "task"], ["the task was edited"], [2])


@pytest.mark.parametrize("seed", range(5))
def test_after_any_edit_to_the_dataset_only_new_items_run(seed):
    chance = random.Random(seed)
    before = [0, 1, *chance.choices(range(8), k=12)]
    after = [*chance.sample(before, 8), 20, 21, 0]
    chance.shuffle(after)
    evaluate(rows(before), task, [small])
    calls.clear()
    resumed = evaluate(rows(after), task, [small], resume="latest")
    new = sum(max(0, after.count(n) - before.count(n)) for n in set(after))
    assert len(calls) == 2 * new
    unbroken = evaluate(rows(after), task, [small])
    assert resumed.data == unbroken.data and resumed.summary.statuses == unbroken.summary.statuses


@pytest.mark.parametrize("edit", ["task", "check", "dataset"])
def test_an_edit_leaves_the_saved_run_as_it_was(edit):
    first = evaluate(rows(range(6)), task, [small], name="sums")
    before = first.data
    resumed = evaluate(
        rows(range(edit == "dataset", 6)),
        (lambda n: {"twice": 0}) if edit == "task" else task,
        [Evaluation(lambda twice: True, name="small") if edit == "check" else small],
        resume=first,
    )
    assert resumed.data != before and (resumed.name, resumed.run.reused.copied_from) == ("sums", first.run_id)
    assert resumed.run.reused.outputs == {"task": 0, "check": 6, "dataset": 5}[edit]
    again = Experiment.get(first.run_id)
    assert (again.status, again.data, again.summary) == ("completed", before, first.summary)


def test_a_resume_with_only_a_new_evaluator_keeps_the_other_scores():
    first = evaluate(rows(range(6)), task, [small])
    resumed = evaluate(rows(range(6)), task, [lambda twice: True], resume=first)
    assert resumed.run_id == first.run_id
    assert [(each.name, each.passed) for each in resumed.summary.metrics] == [("small", 4), ("<lambda>", 6)]


def test_a_resume_asks_again_where_a_fallback_answered():
    guarded = Evaluation(listed).with_fallback(lambda twice: True)
    [metric] = evaluate(rows(range(3)), task, [guarded]).summary.metrics
    assert (metric.fallbacks, metric.passed, metric.pass_rate) == (3, 0, None)
    Path("list.txt").write_text("4")
    [metric] = evaluate(rows(range(3)), task, [guarded], resume="latest").summary.metrics
    assert (metric.fallbacks, metric.passed, metric.failed) == (0, 1, 2)


def test_a_resume_sees_a_changed_value_and_the_files_that_it_depends_on():
    def run(**options):
        found = evaluate(rows([1]), answer, [check], depends_on=["prompt.txt"], **options)
        return found.data["outputs"], found.data["metrics"], found.run.reused and found.run.reused.edited

    def answer(n):
        return settings["model"] + Path("prompt.txt").read_text()

    settings = {"model": "a"}
    Path("prompt.txt").write_text("1")
    Path("list.txt").write_text("a2")
    check = Evaluation(
        lambda output: output == Path("list.txt").read_text(), name="in", depends_on="list.txt"
    )
    run()
    assert run(resume="latest") == (["a1"], [{"in": 0}], [])
    Path("prompt.txt").write_text("2")
    assert run(resume="latest") == (["a2"], [{"in": 1}], ["the task was edited"])
    Path("list.txt").write_text("b2")
    assert run(resume="latest") == (["a2"], [{"in": 0}], ["in was edited"])
    settings["model"] = "b"
    assert run(resume="latest") == (["b2"], [{"in": 1}], ["the task was edited"])


def test_rescore_adds_and_replaces_scores_and_calls_no_task():
    def fragile(n):
        return task({"n": n}) | {"reply": str(1 / (n - 5))}

    run = evaluate([{"n": n, "gold": "-1.0"} for n in range(6)], fragile, [small], roles={"expected": "gold"})
    calls.clear()
    assert run.rescore([ExactMatch()]) is run and calls == []
    run.rescore([Evaluation(lambda twice: twice < 2, name="small")])
    saved = Experiment.get(run.run_id)
    assert (saved.status, saved.summary.task_errors, len(Experiment.recent())) == ("completed", 1, 1)
    assert [(each.name, each.passed, each.failed) for each in saved.summary.metrics] == [
        ("small", 1, 4),
        ("ExactMatch", 1, 4),
    ]


def test_a_rescore_that_does_not_bind_replaces_nothing():
    run = evaluate(rows(range(3)), task, [small])
    with pytest.raises(BindingError, match="needs the field 'thrice'"):
        run.rescore([Evaluation(lambda thrice: True, name="small")])
    with pytest.raises(ValueError, match="no score was replaced: ZeroDivisionError"):
        run.rescore([Evaluation(lambda twice: 1 / 0, name="small")])
    assert Experiment.get(run.run_id).summary == run.summary
    calls.clear()
    assert run.rescore([small]).summary.metrics[0].passed == len(calls) == 3


@pytest.mark.parametrize(
    "answer, reused", [(lambda question: "A", 2), (lambda inputs: inputs.get("best", "A"), 0)]
)
def test_naming_the_gold_column_repeats_only_a_task_that_could_see_it(answer, reused):
    dataset = [{"question": "Q", "best": "A"}, {"question": "R", "best": "B"}]
    first = evaluate(dataset, answer)
    resumed = evaluate(dataset, answer, [ExactMatch()], roles={"expected": "best"}, resume=first)
    assert (resumed.run.reused.outputs, resumed.summary.metrics[0].passed) == (reused, 1)


def test_the_wrong_dataset_wipes_nothing():
    first = evaluate(rows(range(3)), task, [small])
    with pytest.raises(ValueError, match="none of the items"):
        evaluate(rows(range(5, 9)), task, [small], resume=first)
    again = Experiment.get(first.run_id)
    assert (again.status, again.summary) == ("completed", first.summary)


def test_different_judges_share_no_results():
    dataset = [{"response": "Hello."}]
    with Endpoint() as one, Endpoint() as other:
        evaluate(dataset, evaluators=[Coherence(one.judge())])
        for judge in (one.judge(), one.judge("openai/other"), other.judge("openai/other")):
            evaluate(dataset, evaluators=[Coherence(judge)], resume="latest")
    assert (len(one.requests), len(other.requests)) == (2, 1)


def test_a_run_cannot_be_resumed_while_it_runs():
    started, release = threading.Event(), threading.Event()

    def slow(inputs):
        started.set()
        return release.wait(60)

    thread = threading.Thread(target=evaluate, args=(rows([1]), slow))
    thread.start()
    started.wait(60)
    with pytest.raises(RunBusy):
        evaluate(rows([1]), slow, resume="latest")
    release.set()
    thread.join()
    assert Experiment.get("latest").status == "completed"


def test_an_odd_item_that_is_all_that_is_left_does_not_rebind_the_run():
    def answer(inputs):
        return {"error": "An apology."} if inputs["n"] == 7 else {"reply": "A"}

    first = evaluate(rows(range(8)), answer, [RegexSearch("A")], max_workers=1)
    again = evaluate(rows(range(8)), answer, [RegexSearch("A")], resume=first)
    assert again.status == "completed" and again.summary.metrics[0].coverage == "7 of 8 scored, 1 error"
