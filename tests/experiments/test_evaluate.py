import asyncio
import dataclasses
import json
import threading
from datetime import date

import pytest

from evalmesh import BatchStopped, Skip, custom_eval, enrich_span
from evalmesh.evaluators import Coherence, Evaluator, ExactMatch, Score, evaluator
from evalmesh.experiments import (
    Application,
    Dataset,
    Experiment,
    ExperimentItemStatus,
    NewDatasetItem,
    Project,
    ScoreStatus,
    evaluate,
    init,
)
from evalmesh.resilience import ResilienceConfig, RetryConfig
from tests.judges.endpoint import Endpoint, failure, page


def numbers(count):
    return [{"inputs": {"n": n}, "ground_truths": {"answer": 2 * n}} for n in range(count)]


def double(inputs):
    return 2 * inputs["n"]


@evaluator
def exact(outputs, inputs, ground_truths):
    return outputs == ground_truths["answer"]


def test_the_style_with_a_stored_dataset(tmp_path):
    class WordCount(Evaluator):
        def score(self, output: str) -> Score:
            return Score(name="words", evaluator_name=self.name, value=len(output.split()))

    def answer(inputs, extras, metadata):
        if metadata["tier"] == "broken":
            raise RuntimeError("The model is down.")
        return {"reply": f"{inputs['ticket']} {extras['sign']}"}

    def echoes(response, user_query):
        return user_query in response

    init(url=f"sqlite:///{tmp_path}/team.db")
    project = Project.get_or_create(name="support")
    application = Application.get_or_create(name="bot", project_id=project.id)
    dataset = Dataset.create(name="refunds", application_id=application.id)
    ids = dataset.insert(
        NewDatasetItem(inputs={"ticket": "Help me"}, metadata={"tier": tier}, extras={"sign": "Bye"})
        for tier in ("gold", "broken", "gold")
    )
    mapping = {"response": "reply", "output": "reply", "user_query": lambda item: item["inputs"]["ticket"]}
    run = evaluate(
        dataset,
        answer,
        [WordCount(), echoes],
        name_prefix="nightly",
        metadata={"model": "a"},
        score_fn_kwargs_mapping={**mapping, "unused": lambda item: 1 / 0},
    )
    good, bad, _ = run.results
    assert [each.experiment_item.dataset_item_id for each in run.results] == ids
    assert (good.experiment_item.status, good.experiment_item.outputs) == (
        "success",
        {"reply": "Help me Bye"},
    )
    assert [(each.name, each.value, each.status) for each in good.scores] == [
        ("words", 3, ScoreStatus.SUCCESS),
        ("echoes", 1, ScoreStatus.SUCCESS),
    ]
    assert bad.experiment_item.status is ExperimentItemStatus.FAILED
    assert "The model is down." in bad.experiment_item.error_message
    assert run.results[1:] == list(run.results)[1:] and run.results[9:] == []
    assert run.results[-2] == bad and run.results[::-2] == [run.results[2], good]
    assert (
        run.name.startswith("nightly") and run.dataset_id == dataset.id and run.run.project_id == project.id
    )
    assert run.stats["evaluations"]["WordCount"]["coverage"] == "2 of 3 scored, 1 not run"
    assert "echoes read response = outputs.reply, user_query = lambda(item)" in str(run)
    assert {tier: each.task_errors for tier, each in run.breakdown("tier").items()} == {
        "broken": 1,
        "gold": 0,
    }
    assert Experiment.get(run.run_id).metadata == {"model": "a"}
    assert not (tmp_path / ".evalmesh").exists()


def test_the_style_with_a_function(tmp_path):
    async def answer(case, truths):
        await asyncio.sleep(0)
        enrich_span(metrics={"hops": 2}, metadata={"route": "short"})
        return truths["answer"] if case["n"] else -1

    def is_small(result, case, truths):
        enrich_span(metrics={"checked": True})
        return result <= truths["answer"]

    run = evaluate(
        function=answer, dataset=numbers(2), evaluators=[exact, is_small], name="sums", project="p"
    )
    assert (run.status, run.suite, run.name) == ("completed", "experiments", "sums")
    assert run.data["outputs"] == [-1, 2] and run.data["ground_truths"] == [{"answer": 0}, {"answer": 2}]
    assert run.data["metrics"][0] == {"hops": 2, "checked": True, "exact": 0, "is_small": 1}
    assert len(set(run.session_ids)) == 2 and list(run.breakdown("route")) == ["short"]
    assert (
        run.dataset_id == evaluate(double, numbers(2)).dataset_id != evaluate(double, numbers(3)).dataset_id
    )
    assert run.to_json().name == "experiments.json"
    exported = json.loads((tmp_path / "experiments.json").read_text())
    assert exported["evaluations"]["exact"]["mean"] == 0.5 and len(exported["items"]) == 2
    assert list(run.to_pandas()["exact.status"]) == ["failed", "passed"]
    assert (tmp_path / ".evalmesh" / ".gitignore").read_text() == "*\n"


@pytest.mark.parametrize(
    "options, message",
    [
        ({"task": double, "function": double}, "not both"),
        ({"task": double, "dataset_id": "x"}, "not both"),
        ({"task": double, "dataset": []}, "no items"),
        ({"task": double, "dataset": ["text"]}, "must be a dict"),
        ({"task": double, "dataset": [{"n": 1}, {"n": object()}]}, "Item 2 cannot be saved"),
        ({"task": lambda a, b, c, d: 1}, "needs the field 'a'"),
        ({"task": double, "key": "absent"}, "not one of the fields: n"),
        ({"task": double, "max_workers": 0}, "max_workers"),
        ({"evaluators": [exact, exact]}, "name="),
        ({}, "nothing to run"),
    ],
)
def test_a_mistake_is_refused_before_a_run_exists(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        evaluate(**{"dataset": numbers(2), **options})
    assert Experiment.recent() == []


def test_an_output_that_json_cannot_hold_errs_alone():
    @dataclasses.dataclass
    class Fruit:
        name: str
        picked: date

    deep = []
    for _ in range(300):
        deep = [deep]
    outputs = [Fruit("pear", date(2024, 1, 2)), object(), {"x": [float("nan")]}, deep, "\ud800", None]
    run = evaluate(lambda inputs: outputs[inputs["n"]], numbers(6), [lambda outputs: True])
    items = [each.experiment_item for each in run.results]
    assert [each.status for each in items] == ["success", *["failed"] * 3, "success", "success"]
    assert items[0].outputs == {"name": "pear", "picked": "2024-01-02"}
    for item, why in zip(items[1:], ["type object", "nan", "nested"], strict=False):
        assert why in item.error_message


def test_a_run_keeps_the_inputs_that_it_saw():
    def vandal(inputs):
        inputs["tags"].append("task")
        return "done"

    def check(inputs, tags):
        tags.append("check")
        return inputs["tags"] == []

    dataset = Dataset.create("twins")
    dataset.insert([{"inputs": {"tags": []}}] * 2)
    mapping = {"tags": lambda item: item["inputs"]["tags"].append("mapping") or []}
    run = evaluate(dataset_id=dataset.id, task=vandal, evaluators=[check], score_fn_kwargs_mapping=mapping)
    dataset.delete()
    assert run.data["inputs"] == [{"tags": []}] * 2 and run.summary.metrics[0].passed == 2


@pytest.mark.parametrize("max_workers, width", [(None, 10), (3, 3), (20, 20)])
def test_so_many_task_calls_run_at_once(max_workers, width):
    together, running, seen = threading.Barrier(width, timeout=30), set(), []

    def task(inputs):
        running.add(inputs["n"])
        together.wait()
        seen.append(len(running))
        running.remove(inputs["n"])
        return 0

    run = evaluate(task, numbers(3 * width), [exact], max_workers=max_workers)
    assert (run.summary.task_errors, max(seen)) == (0, width)


def test_a_hung_task_holds_up_no_scoring_and_times_out():
    release, scored = threading.Event(), []

    def task(inputs):
        if inputs["n"] == 0:
            release.wait(60)
        if inputs["n"] == 1:
            raise Skip("Not this one.")
        return 1 / (inputs["n"] - 2)

    run = evaluate(
        task, numbers(30), [lambda outputs: not scored.append(outputs)], max_workers=5, timeout_seconds=1
    )
    release.set()
    reasons = [each.experiment_item.error_reason for each in run.results[:4]]
    assert reasons == ["timeout", "skipped", "ZeroDivisionError", None]
    assert (len(scored), run.summary.task_errors, run.summary.done) == (27, 2, 30)


def test_resilience_covers_the_task_and_the_evaluators():
    tried = set()

    def flaky(step):
        if step not in tried:
            tried.add(step)
            raise ConnectionError
        return True

    retry = ResilienceConfig(retry=RetryConfig(base_delay_seconds=0.001))
    run = evaluate(
        lambda inputs: flaky(inputs["n"]), numbers(3), [lambda outputs: flaky("check")], resilience=retry
    )
    assert run.summary.metrics[0].passed == 3


def test_an_average_shows_its_coverage():
    @custom_eval
    def fussy(inputs):
        return 0.9 if inputs["n"] < 2 else 1 / 0

    run = evaluate(numbers(10), evaluators=[fussy])
    assert "0.900" in str(run) and "2 of 10 scored, 8 errors" in str(run)
    assert "2 of 10 scored, 8 errors" in run.to_json("run.json").read_text()


def test_structured_output_reaches_the_judge_and_one_bad_reply_loses_nothing():
    with Endpoint(lambda request: page() if "row3" in request.text else None) as endpoint:
        run = evaluate(
            lambda inputs: {"fruit": "pear", "name": f"row{inputs['n']}"},
            numbers(5),
            [Coherence(endpoint.judge(max_retries=0))],
            score_fn_kwargs_mapping={"response": lambda item: item["outputs"]},
        )
    assert all("fruit" in each.text and "pear" in each.text for each in endpoint.requests)
    [metric] = run.summary.metrics
    assert (metric.passed, metric.errors, metric.usage.input_tokens) == (4, 1, 400)


def test_a_bad_key_stops_the_run():
    with Endpoint(lambda request: failure(401)) as endpoint, pytest.raises(BatchStopped) as raised:
        evaluate([{"response": str(n)} for n in range(2000)], evaluators=[Coherence(endpoint.judge())])
    stopped = Experiment.get("latest")
    assert stopped.status == "failed" and stopped.run_id in raised.value.__notes__[0]
    assert len(endpoint.requests) < 1000


def test_a_file_or_a_frame_is_a_dataset(tmp_path):
    import pandas

    def task(inputs):
        return ",".join(inputs) + inputs["question"]

    (tmp_path / "rows.csv").write_text("Question;Expected\n007;Question007\n")
    for dataset in (
        tmp_path / "rows.csv",
        pandas.DataFrame([{"Question": "007", "expected": "Question007"}]),
    ):
        assert evaluate(dataset, task, [ExactMatch()]).summary.metrics[0].passed == 1


def test_it_runs_inside_a_running_loop():
    async def main():
        return evaluate(double, numbers(2), [exact])

    assert asyncio.run(main()).summary.metrics[0].passed == 2


@pytest.mark.parametrize("place", [0, 1, 128, 129])
def test_a_table_row_among_items_with_sections_is_read_alike_wherever_it_falls(place):
    rows = [{"inputs": {"question": f"Q{n}", "target": "French"}, "id": n} for n in range(200)]
    rows.insert(place, {"question": "Q", "reference": "secret"})
    run = evaluate(rows, lambda inputs: sorted(inputs))
    seen = run.data["outputs"]
    assert seen.pop(place) == ["question"] and seen == [["question", "target"]] * 200
    exported = json.loads(run.to_json().read_text())["items"]
    assert exported[-1]["record"]["id"] == "199"
