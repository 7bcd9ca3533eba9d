import random
import threading
from pathlib import Path

import pytest

from evalmesh import simple_eval
from evalmesh.evaluators import Coherence, RegexSearch
from evalmesh.experiments import Experiment, RunBusy, evaluate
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
    broken = {1}

    def fragile(inputs):
        assert inputs["n"] not in broken
        return task(inputs)

    evaluate(rows(range(3)), fragile, [small])
    broken.clear()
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
    assert resume(task, small) == ([], ["size was removed"], [2])
    assert Experiment.get("latest").summary.statuses["passed"] == 2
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
