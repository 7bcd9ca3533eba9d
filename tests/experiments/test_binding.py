import pytest

from evalmesh import custom_eval, simple_eval
from evalmesh.agents import ToolTrajectory
from evalmesh.evaluators import Contains, ExactMatch, RegexSearch
from evalmesh.experiments import BindingError, Experiment, evaluate

ITEM = {"inputs": {"question": "Q"}, "expected_outputs": {"answer": "A"}, "extras": {"hint": "H"}}


def bindings(check, value, item=ITEM, **mapping):
    run = evaluate([item], lambda inputs: value, [check], score_fn_kwargs_mapping=mapping)
    assert run.summary.metrics[0].scored == 1
    return run.run.evaluations[0].bindings


def test_names_bind_in_order_of_precedence():
    def check(question, hint, output, expected, metadata, user_query, tone=None):
        return (question, hint, output, expected, metadata, user_query, tone) == (
            1,
            "H",
            {"question": 1},
            "A",
            {},
            "Q",
            None,
        )

    assert evaluate([ITEM], lambda inputs: {"question": 1}, [check]).summary.metrics[0].passed == 1


def test_a_built_in_takes_the_string_or_the_only_value():
    assert bindings(Contains(), "A") == {"output": "outputs", "expected": "expected_outputs.answer"}
    assert bindings(RegexSearch("A"), {"reply": "A"}) == {"output": "outputs.reply"}


def test_one_name_can_mean_two_things():
    whole = simple_eval("whole", lambda record: record["output"] == {"reply": "A"} and record["hint"] == "H")
    run = evaluate(
        [ITEM], lambda inputs: {"reply": "A"}, [ExactMatch(), lambda output: "reply" in output, whole]
    )
    assert [each.passed for each in run.summary.metrics] == [1, 1, 1]


def test_a_function_binds_by_position_unless_a_name_says_otherwise():
    assert list(bindings(lambda a, b, c: True, "A").values()) == ["outputs", "inputs", "expected_outputs"]
    for check in (lambda reply, question: True, lambda reply, expected: True):
        with pytest.raises(BindingError, match="needs 'reply'"):
            bindings(check, "A")


def test_the_right_answer_is_never_scored_by_mistake():
    @custom_eval(required_fields=["answer"])
    def named(inputs):
        return True

    for check, mapping in [
        (named, {}),
        (RegexSearch("A"), {"output": "answer"}),
        (RegexSearch("A"), {"output": "question"}),
    ]:
        with pytest.raises(BindingError, match="the output: reply, tone; inputs: question"):
            bindings(check, {"reply": "B", "tone": "calm"}, **mapping)
    assert bindings(
        lambda expected_turns: True, "A", {**ITEM, "expected_outputs": {"expected_turns": 1, "b": 2}}
    )


def test_a_missing_expected_output_is_found_before_any_call():
    calls = []
    with pytest.raises(BindingError, match="ExactMatch needs 'expected'"):
        evaluate([{"inputs": {"q": 1}}], calls.append, [ExactMatch()])
    assert calls == []


@pytest.mark.parametrize("wrong", ["replay", lambda item: item["outputs"]["replay"]])
def test_a_wrong_mapping_costs_a_few_calls_which_a_resume_reuses(wrong):
    calls = []

    def run(key, **options):
        def task(inputs):
            calls.append(inputs["n"])
            return {"reply": "A", "tone": "calm"}

        rows = [{"n": n} for n in range(200)]
        return evaluate(rows, task, [RegexSearch("A")], score_fn_kwargs_mapping={"output": key}, **options)

    with pytest.raises(BindingError, match=r"replay.*the output: reply, tone"):
        run(wrong)
    assert 5 <= len(calls) <= 16
    resumed = run("reply", resume="latest")
    assert resumed.summary.metrics[0].passed == 200 and resumed.run.reused.outputs >= 5


def test_an_odd_item_errs_alone_and_nothing_is_scored_in_its_place():
    def task(inputs):
        return {"oops": 1, "why": 2} if inputs["n"] == 0 else {"reply": "new"}

    rows = [{"n": n} for n in range(8)]
    checks = [simple_eval("named", lambda record: True, required_fields=["reply"]), lambda ratio: ratio]
    run = evaluate(
        rows, task, checks, score_fn_kwargs_mapping={"ratio": lambda item: 1 / (item["inputs"]["n"] - 1)}
    )
    kinds = [[each.error and each.error.kind for each in result.outcomes] for result in run.results[:3]]
    assert kinds == [["missing_field", None], [None, "bad_mapping"], [None, None]]


def test_a_function_of_the_whole_record_that_lacks_a_field_stops_the_run():
    check = simple_eval("brief", lambda record: len(record["response"]) < 5)
    with pytest.raises(BindingError, match=r"brief needs the field 'response', but the record has: reply"):
        evaluate([{"reply": "A"}] * 50, evaluators=[check])
    assert Experiment.get("latest").status == "failed"
    sparse = [{"reply": "A"}] * 50 + [{"reply": "A", "response": "B"}]
    assert evaluate(sparse, evaluators=[check]).summary.metrics[0].passed == 1


def test_recorded_outputs_are_scored_without_a_task():
    run = evaluate([{**ITEM, "outputs": "A"}], evaluators=[ExactMatch(), lambda a, b, c: a == c["answer"]])
    assert [each.passed for each in run.summary.metrics] == [1, 1]


def test_the_output_is_never_held_against_itself():
    mapping = {"expected": "answer"}
    saved = evaluate(
        [ITEM | {"outputs": {"answer": "B"}}], evaluators=[ExactMatch()], score_fn_kwargs_mapping=mapping
    )
    assert saved.summary.metrics[0].failed == 1
    with pytest.raises(BindingError, match="expected_outputs"):
        bindings(lambda answer, expected_text: True, {"answer": "B"}, expected_text="answer")


@pytest.mark.parametrize("key", ["invocations", "expected_invocations"])
def test_expected_invocations_come_from_the_expected_outputs(key):
    turns = [{"intermediate_steps": {"tool_calls": [{"name": "find"}]}}]
    item = {"inputs": {"question": "Q"}, "expected_outputs": {key: turns, "answer": "A"}}
    assert bindings(ToolTrajectory(), {"invocations": turns}, item) == {
        "invocations": "outputs.invocations",
        "expected_invocations": f"expected_outputs.{key}",
    }


def test_an_empty_first_output_does_not_fail_the_rest():
    items = [ITEM | {"inputs": {"n": n}} for n in range(3)]
    run = evaluate(
        items, lambda inputs: {"reply": "A"} if inputs["n"] else None, [ExactMatch()], max_workers=1
    )
    assert run.summary.metrics[0].passed == 2


def test_a_datapoint_and_an_optional_ground_truth_are_filled_in():
    def function(datapoint):
        return [datapoint.get("inputs", {}).get("question"), datapoint["ground_truth"]]

    def check(outputs, inputs, ground_truth=None):
        return outputs == ["Q", {"answer": "A"}] and ground_truth == {"answer": "A"}

    dataset = [{"inputs": {"question": "Q"}, "ground_truth": {"answer": "A"}}]
    assert evaluate(function, dataset, [check]).summary.metrics[0].passed == 1
    assert evaluate(dataset, lambda datapoint: datapoint).data["outputs"] == [{"question": "Q"}]
