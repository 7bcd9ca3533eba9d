import threading

import pytest

from evalmesh import Score, custom_eval, simple_eval
from evalmesh.agents import ToolTrajectory
from evalmesh.evaluators import (
    AnswerRelevance,
    Coherence,
    Contains,
    ExactMatch,
    GoalCompletion,
    RAGFaithfulness,
    RegexSearch,
    Retrieval,
    ValidJson,
)
from evalmesh.experiments import BindingError, Experiment, evaluate
from evalmesh.testing import FakeJudge

ITEM = {"inputs": {"question": "Q"}, "expected_outputs": {"answer": "A"}, "extras": {"hint": "H"}}
GOLD = [{"question": "Capital of France?", "answer": "Paris"}]


def bindings(check, value, item=ITEM, **mapping):
    run = evaluate([item], lambda inputs: value, [check], score_fn_kwargs_mapping=mapping)
    assert run.summary.metrics[0].scored == 1
    return run.run.evaluations[0].bindings


def statuses(run):
    return [[str(each.status) for each in result.outcomes] for result in run.results]


def test_names_bind_in_order_of_precedence():
    def check(question, hint, output, expected, metadata, tone=None):
        return (question, hint, output, expected, metadata, tone) == (1, "H", "B", "A", {}, None)

    run = evaluate([ITEM], lambda inputs: {"question": 1, "reply": "B"}, [check])
    assert statuses(run) == [["passed"]] and run.run.evaluations[0].bindings["tone"] == "absent"
    assert run.run.roles == {
        "input": "inputs.question",
        "output": "outputs.reply",
        "expected": "expected_outputs.answer",
    }


def test_the_output_is_the_value_or_the_key_with_that_role_or_the_only_value():
    assert bindings(Contains(), "A") == {"output": "outputs", "expected": "expected_outputs.answer"}
    assert bindings(RegexSearch("A"), {"reply": "A", "tone": "calm"}) == {"output": "outputs.reply"}
    assert bindings(lambda response: True, {"city": "A"}) == {"response": "outputs.city"}
    with pytest.raises(BindingError, match="from 'reply' or 'answer'"):
        bindings(RegexSearch("A"), {"reply": "A", "answer": "B"})


def test_only_output_and_outputs_get_a_whole_dict():
    def no_email(response: str):
        return "@" not in response

    def typed(output: dict):
        return "reply" in output

    several = {"text": "a@example.com", "tone": "calm"}
    assert bindings(lambda output: True, several) == {"output": "outputs"}
    assert bindings(typed, {"reply": "A"}) == {"output": "outputs"}
    assert bindings(lambda outputs: True, {"reply": "A"}) == {"outputs": "outputs"}
    with pytest.raises(BindingError, match="the output: text, tone"):
        bindings(no_email, several)
    assert statuses(evaluate([ITEM], lambda inputs: {"text": "a@example.com"}, [no_email])) == [["failed"]]


def test_a_gold_column_is_never_scored_as_the_answer():
    def unsure(question):
        return "I do not know"

    @custom_eval
    def of_the_record(record):
        return record["answer"] == "Paris"

    for check in (lambda answer: answer == "Paris", of_the_record):
        with pytest.raises(BindingError, match="the column 'answer'") as refused:
            evaluate(GOLD, unsure, [check])
        assert statuses(evaluate(GOLD, unsure, [check], score_fn_kwargs_mapping=refused.value.mapping)) == [
            ["failed"]
        ]
    both = [
        lambda output, answer: output != answer,
        simple_eval("whole", lambda r: r["output"] != r["answer"]),
    ]
    assert statuses(evaluate(GOLD, unsure, both)) == [["passed", "passed"]]


@pytest.mark.parametrize(
    "check",
    [
        lambda output, label: output == label,
        lambda outputs, label: outputs["label"] == label,
        lambda prediction, label: prediction == label,
        lambda label, expected: label == expected,
    ],
)
@pytest.mark.parametrize("roles", [{}, {"expected": "label"}])
def test_a_task_that_returns_the_gold_columns_name_is_not_held_against_itself(check, roles):
    def run(**options):
        return evaluate(
            [{"text": "Bad.", "label": "pos"}], lambda text: {"label": "neg"}, [check], roles=roles, **options
        )

    try:
        found = run()
    except BindingError as refused:
        found = run(score_fn_kwargs_mapping=refused.mapping)
    assert statuses(found) == [["failed"]]


@pytest.mark.parametrize(
    "check, output",
    [
        (simple_eval("get", lambda record: "@" not in record.get("response", "")), "a@example.com"),
        (lambda response="": "@" not in response, {"text": "a@example.com", "n": 1}),
        (lambda sql: "@" not in sql, "a@example.com"),
        (ValidJson({"required": ["name"]}), {"count": 3}),
    ],
)
def test_a_check_cannot_pass_without_seeing_the_output(check, output):
    def run(**options):
        return evaluate([{"question": "Q", "sql": "SELECT 1"}], lambda question: output, [check], **options)

    with pytest.raises(BindingError) as refused:
        run()
    assert statuses(run(score_fn_kwargs_mapping=refused.value.mapping)) == [["failed"]]


def test_a_role_overrules_the_names_and_hides_the_column_from_the_task():
    for options in ({"roles": {"expected": "answer"}}, {"score_fn_kwargs_mapping": {"expected": "answer"}}):
        run = evaluate(GOLD, lambda inputs: inputs.get("answer", "unseen"), [ExactMatch()], **options)
        assert run.data["outputs"] == ["unseen"] and statuses(run) == [["failed"]]
    rows = [{"instruction": "Add.", "output": "4", "prediction": "5"}]
    run = evaluate(rows, evaluators=[ExactMatch()], roles={"expected": "output", "output": "prediction"})
    assert statuses(run) == [["failed"]] and run.run.answer_fields == ["output", "prediction"]
    translated = evaluate(
        [{"text": "Hi", "target": "French"}], lambda target: target, roles={"expected": None}
    )
    assert translated.data["outputs"] == ["French"]


@pytest.mark.parametrize(
    "roles, message",
    [
        ({"gold": "answer"}, "no role 'gold'"),
        ({"expected": "x"}, "columns are"),
        ({"output": "answer"}, "task"),
    ],
)
def test_a_wrong_role_is_refused(roles, message):
    with pytest.raises(ValueError, match=message):
        evaluate(GOLD, lambda question: "A", roles=roles)


def test_a_built_in_judges_what_the_task_returned_and_not_an_old_column():
    judge = FakeJudge("yes")
    rows = [{"question": "Q", "response": "old reply", "retrieved_documents": "old document"}]
    evaluate(
        rows, lambda question: {"answer": "new reply", "contexts": ["new one"]}, [RAGFaithfulness(judge)]
    )
    assert "new reply" in judge.calls[0].material and "old" not in judge.calls[0].material
    run = evaluate(rows, lambda question: "new reply", [Coherence(FakeJudge("yes"))])
    assert run.run.evaluations[0].bindings == {"response": "outputs", "prompt": "inputs.question"}


def test_a_reference_is_the_expected_output():
    assert bindings(lambda output, reference: True, "A")["reference"] == "expected_outputs.answer"
    cited = {"answer": "B", "reference": "handbook.pdf"}
    assert bindings(ExactMatch(), cited) == {
        "output": "outputs.answer",
        "expected": "expected_outputs.answer",
    }


def test_a_task_gets_its_input_alone_and_never_the_right_answer():
    rows = [{"input": "2 + 2", "target": "4"}]
    assert evaluate(rows, lambda input: input).data["outputs"] == ["2 + 2"]
    assert evaluate(rows, lambda question: question).data["outputs"] == ["2 + 2"]
    assert evaluate(rows, lambda row: row).data["outputs"] == [{"input": "2 + 2"}]
    assert evaluate(rows, lambda ground_truths: ground_truths).data["outputs"] == [{"target": "4"}]
    for task in (lambda input, target: target, lambda input, reference: reference, lambda text: text):
        with pytest.raises(BindingError, match="The task <lambda> needs"):
            evaluate(rows, task)


def test_a_task_is_converted_and_mapped_as_an_evaluation_is():
    def task(count: int, ids: list[str]):
        return ids * count

    rows = [{"Count": "2", "Documents": "['a']"}]
    with pytest.raises(BindingError) as refused:
        evaluate(rows, task)
    assert evaluate(rows, task, score_fn_kwargs_mapping=refused.value.mapping).data["outputs"] == [["a", "a"]]
    assert evaluate(rows, lambda *args: len(args)).data["outputs"] == [3]


def test_position_is_used_only_where_no_name_speaks():
    def sources(check, **style):
        return list(
            evaluate(dataset=[ITEM], evaluators=[check], **style).run.evaluations[0].bindings.values()
        )

    in_order = ["outputs", "inputs", "expected_outputs"]
    assert sources(lambda a, b, c: True, function=lambda x, y: "A") == in_order
    assert sources(lambda outputs, b, c: True, task=lambda inputs: "A") == in_order
    assert sources(lambda outputs, reference: True, task=lambda inputs: "A")[1] == "expected_outputs.answer"
    for check, style in [(lambda a, b: True, "task"), (lambda a, question: True, "function")]:
        with pytest.raises(BindingError, match="needs the field 'a'"):
            sources(check, **{style: lambda inputs: "A"})


@pytest.mark.parametrize("first", range(4))
def test_the_order_in_which_outputs_arrive_changes_nothing(first):
    outputs, started = [{"reply": "A"}, "A", {"error": "A"}, {"city": "B"}], threading.Event()

    def task(n):
        if n != first:
            started.wait(30)
        return outputs[n]

    def opens(outputs):
        return not started.set()

    run = evaluate([{"n": n} for n in range(4)], task, [RegexSearch("A"), opens], max_workers=4)
    assert [each[0] for each in statuses(run)] == ["passed", "passed", "error", "failed"]
    assert run.run.evaluations[0].bindings == {"output": "outputs or outputs.city or outputs.reply"}


def test_a_column_never_stands_in_for_a_key_that_some_outputs_lack():
    def task(n):
        return {"summary": "new"} if n else {"refusal": "No."}

    rows, check = [{"n": n, "summary": "gold"} for n in range(3)], lambda summary: summary == "gold"
    assert statuses(evaluate(rows, task, [check])) == [["error"], ["failed"], ["failed"]]
    with pytest.raises(BindingError, match=r"from outputs\.summary, and from inputs\.summary"):
        evaluate(rows, task, [check, RegexSearch("new")])


def test_a_cell_that_spells_a_list_is_a_list(tmp_path):
    def recall(retrieved: list[str], relevant: list[str]):
        return len({*retrieved} & {*relevant}) / len(relevant)

    (tmp_path / "rows.csv").write_text('retrieved,relevant\n"[""d1"", ""d2""]",[\'d1\']\n')
    assert evaluate("rows.csv", evaluators=[recall]).summary.metrics[0].mean == 1
    with pytest.raises(BindingError, match="`retrieved: list`"):
        evaluate("rows.csv", evaluators=[lambda retrieved: len(retrieved)])


def test_data_is_never_renamed(tmp_path):
    def task(inputs):
        return [*inputs, inputs["Question"], inputs["question"]]

    (tmp_path / "rows.csv").write_text("Question,Topic\nQ,T\n")
    checks = [
        lambda question: {"question": question == "Q"},
        simple_eval("whole", lambda r: r["topic"] == "T"),
    ]
    run = evaluate("rows.csv", task, checks)
    assert run.data["outputs"] == [["Question", "Topic", "Q", "Q"]] and statuses(run) == [
        ["passed", "passed"]
    ]


def test_an_empty_column_has_no_role_and_a_label_is_not_taken_for_the_input():
    judge = FakeJudge("yes")
    evaluate(
        [{"actual_output": "A", "context": None, "retrieval_context": ["D"]}], None, [RAGFaithfulness(judge)]
    )
    assert "D" in judge.calls[0].material
    unset = {"context": None, "retrieval_context": ["D"]}
    assert statuses(evaluate([unset], None, [lambda context: context == ["D"]])) == [["passed"]]
    with pytest.raises(BindingError, match="needs the field 'user_query'"):
        evaluate([{"response": "A", "label": "good"}], evaluators=[AnswerRelevance(judge)])


def test_a_mapped_key_is_one_of_the_output():
    @custom_eval(required_fields=["text"])
    def named(inputs):
        return True

    for check, mapping in [
        (named, {"text": "question"}),
        (RegexSearch("A"), {"output": "answer"}),
        (RegexSearch("A").bind(output="question"), {}),
    ]:
        with pytest.raises(BindingError, match="the output: reply, tone; inputs: question"):
            bindings(check, {"reply": "B", "tone": "calm"}, **mapping)
    assert bindings(named, "A", text="inputs.question") == {"text": "inputs.question"}
    assert bindings(named, {"a": {"b": ["A"]}}, text="a.b.0") == {"text": "outputs.a.b.0"}


def test_a_missing_expected_output_is_found_before_any_call():
    calls = []
    with pytest.raises(BindingError, match="ExactMatch needs the field 'expected'"):
        evaluate([{"inputs": {"q": 1}}], lambda inputs: calls.append(1), [ExactMatch()])
    assert calls == []


@pytest.mark.parametrize("wrong", ["replay", lambda item: item["outputs"]["replay"]])
def test_a_wrong_mapping_costs_a_few_calls_which_a_resume_reuses(wrong):
    def task(n):
        return {"reply": "A", "tone": "calm"}

    def run(key, **options):
        rows = [{"n": n} for n in range(200)]
        return evaluate(rows, task, [RegexSearch("A")], score_fn_kwargs_mapping={"output": key}, **options)

    with pytest.raises(BindingError, match=r"replay.*the output: reply, tone"):
        run(wrong)
    refused = Experiment.get("latest")
    resumed = run("reply", resume=refused)
    assert (resumed.run_id, resumed.summary.metrics[0].passed) == (refused.run_id, 200)
    assert resumed.run.reused.outputs == 16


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
    with pytest.raises(
        BindingError, match="brief needs the field 'response', but the record has: reply"
    ) as no:
        evaluate([{"reply": "A"}] * 50, evaluators=[check])
    assert Experiment.get("latest").status == "failed"
    assert statuses(evaluate([{"reply": "A"}], None, [check], score_fn_kwargs_mapping=no.value.mapping)) == [
        ["passed"]
    ]
    sparse = [{"reply": "A"}] * 50 + [{"reply": "A", "response": "B"}]
    assert evaluate(sparse, evaluators=[check]).summary.metrics[0].passed == 1


def test_one_name_can_mean_two_things():
    checks = [RegexSearch("A", name="a").bind(output="one"), RegexSearch("B", name="b").bind(output="two")]
    checks.append(simple_eval("whole", lambda record: record["output"] == "C" and record["hint"] == "H"))
    run = evaluate([ITEM], lambda inputs: {"one": "A", "two": "B", "reply": "C"}, checks)
    assert statuses(run) == [["passed"] * 3]


def test_recorded_outputs_are_scored_without_a_task():
    run = evaluate(
        [{**ITEM, "outputs": "A"}], None, [ExactMatch(), lambda outputs, b, c: outputs == c["answer"]]
    )
    assert statuses(run) == [["passed", "passed"]]


def test_the_output_is_never_held_against_itself():
    mapping = {"expected": "answer"}
    saved = evaluate(
        [ITEM | {"outputs": {"answer": "B"}}], None, [ExactMatch()], score_fn_kwargs_mapping=mapping
    )
    assert statuses(saved) == [["failed"]]
    assert bindings(lambda answer, expected_text: True, {"answer": "B"}, expected_text="answer") == {
        "answer": "outputs.answer",
        "expected_text": "expected_outputs.answer",
    }


@pytest.mark.parametrize("key", ["invocations", "expected_invocations"])
def test_expected_invocations_come_from_the_expected_outputs(key):
    turns = [{"intermediate_steps": {"tool_calls": [{"name": "find"}]}}]
    item = {"inputs": {"question": "Q"}, "expected_outputs": {key: turns, "answer": "A"}}
    assert bindings(ToolTrajectory(), {"invocations": turns}, item) == {
        "invocations": "outputs.invocations",
        "expected_invocations": f"expected_outputs.{key}",
    }


def test_a_datapoint_and_an_optional_ground_truth_are_filled_in():
    def function(datapoint):
        return [datapoint.get("inputs", {}).get("question"), datapoint["ground_truth"]]

    def check(outputs, inputs, ground_truth=None):
        return outputs == ["Q", {"answer": "A"}] and ground_truth == {"answer": "A"}

    dataset = [{"inputs": {"question": "Q"}, "ground_truth": {"answer": "A"}}]
    assert statuses(evaluate(function, dataset, [check])) == [["passed"]]


def test_a_bad_row_or_score_costs_only_its_own_item():
    deep = []
    for _ in range(201):
        deep = [deep]
    rows = [{"value": deep}, {"value": "\ud83d"}, {"value": "usage"}, {"value": "fine"}]
    run = evaluate(rows, None, [lambda value: Score(1, usage={"x": 1}) if value == "usage" else True])
    assert statuses(run) == [["error"], ["passed"], ["error"], ["passed"]]


def test_built_ins_find_their_right_answers_among_the_expected_outputs():
    item = {"inputs": {"question": "Q"}, "expected_outputs": {"relevant_ids": ["d1"], "goal": "A refund"}}
    said = [{"role": "assistant", "content": "Done."}]
    value = {"retrieved_ids": ["d2"], "relevant_ids": ["d2"], "messages": said}
    assert bindings(Retrieval(), value, item)["relevant_ids"] == "expected_outputs.relevant_ids"
    assert bindings(GoalCompletion(FakeJudge("yes")), value, item)["goal"] == "expected_outputs.goal"


def test_a_task_of_the_whole_row_is_shown_an_answer_only_on_request():
    def seen(**options):
        return evaluate(GOLD, lambda row: list(row), **options).results[0].experiment_item.outputs

    with pytest.raises(BindingError, match="would see the column 'answer'"):
        seen()
    assert seen(roles={"expected": "answer"}) == ["question"]
    assert seen(roles={"expected": None}) == ["question", "answer"]


@pytest.mark.parametrize("column", ["Correct Answer", "gold", "label", "solution"])
def test_other_usual_names_for_the_answer_are_not_shown_to_a_task_unasked(column):
    with pytest.raises(BindingError, match=f"would see the column '{column}'"):
        evaluate([{"question": "Q", column: "A"}], lambda row: str(row), [lambda output: True])


def test_a_right_dict_does_not_fail_for_having_been_unwrapped():
    rows = [{"question": "Q", "expected": {"city": "Paris"}}]
    [outcome] = evaluate(rows, lambda question: {"city": "Paris"}, [ExactMatch()]).results[0].outcomes
    assert ".bind(output='outputs')" in outcome.error.message
    whole = evaluate(rows, lambda question: {"city": "Paris"}, [ExactMatch().bind(output="outputs")])
    assert statuses(whole) == [["passed"]]


@pytest.mark.parametrize("documents", [["One.", "Two."], '["One.", "Two."]'])
def test_a_list_of_documents_is_no_text_however_it_was_saved(documents):
    def cites(context: str):
        return "One." in context

    assert statuses(evaluate([{"context": documents}], None, [cites])) == [["error"]]


def test_a_column_that_is_named_as_a_right_answer_is_suggested_first():
    with pytest.raises(BindingError) as refused:
        evaluate([{"trial": 0, "messages": [], "expected_actions": []}], None, [ToolTrajectory()])
    assert refused.value.mapping == {"expected_invocations": "expected_actions"}
