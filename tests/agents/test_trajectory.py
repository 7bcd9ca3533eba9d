import json
from itertools import combinations, permutations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evalmesh import blocking_evaluator
from evalmesh.agents import ToolTrajectory
from evalmesh.experiments import BindingError, evaluate


def turn(names, **args):
    return {"intermediate_steps": {"tool_calls": [{"name": name, "args": args} for name in names]}}


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(made=st.text("abc", max_size=4), wanted=st.text("abc", max_size=3))
def test_each_match_agrees_with_its_definition(made, wanted):
    definitions = {
        "exact": made == wanted,
        "in_order": tuple(wanted) in combinations(made, len(wanted)),
        "any_order": tuple(wanted) in permutations(made, len(wanted)),
    }
    for match, passes in definitions.items():
        assert ToolTrajectory(match).score([turn(made)], [turn(wanted)]).passed is passes


def test_arguments_compare_as_json():
    made = [turn("a", x=1, y=[{"z": 2.0}])]
    assert ToolTrajectory().score(made, [turn("a", y=[{"z": 2}], x=1)]).passed
    assert not ToolTrajectory().score(made, [turn("a", y=[{"z": 2}], x=True)]).passed
    assert ToolTrajectory(check_args=False).score(made, [turn("a")]).passed


def test_the_score_is_the_share_of_turns_and_the_reason_names_the_first_fault():
    made, wanted = [turn("a"), turn("b", id=1)], [turn("a"), turn("c")]
    score = ToolTrajectory().score(json.dumps(made), wanted)
    assert (score.value, score.passed, score.details) == (0.5, False, {"per_invocation_scores": [1.0, 0.0]})
    assert score.reasoning == 'Turn 2 called b({"id":1}), but should have called c({}).'
    assert ToolTrajectory(threshold=0.5).score(made, wanted).passed
    assert ToolTrajectory().score(made[:1], made).reasoning == "Turn 2 is missing."
    assert ToolTrajectory().score(made, made[:1]).reasoning == "Turn 2 was not expected."


@pytest.mark.parametrize(
    ("expected", "status", "message"),
    [
        (None, "skipped", ""),
        ([], "skipped", ""),
        ("", "skipped", ""),
        ("find", "error", "must be a list of turns"),
        ([{"role": "user", "content": "Hi"}, {"user_content": "Hi"}], "error", "none of user_content"),
        ([{"name": "a", "options": {"b": 1}}], "error", "options"),
        (["a"], "error", "must be a list of turns"),
        ([{"user_content": "Hi", "tool_calls": [{"name": "a"}]}], "error", "intermediate_steps.tool_calls"),
        ([{"intermediate_steps": {"tool_calls": [{"name": "a", "arguments": {}}]}}], "error", "in args"),
    ],
)
def test_nothing_to_compare_with_is_never_a_pass(expected, status, message):
    record = {"invocations": [turn("a")], "expected_invocations": expected}
    (result,) = blocking_evaluator(ToolTrajectory("in_order")).run(record).batch.results
    assert result.status == status
    assert message in (result.error.message if result.error else "")


def test_an_unknown_match_is_refused():
    with pytest.raises(ValueError, match="exact, in_order, any_order"):
        ToolTrajectory("fuzzy")


@pytest.mark.parametrize(
    "steps",
    [
        {"intermediateSteps": {"toolCalls": [{"name": "find"}]}},
        {"intermediate_data": {"tool_uses": [{"name": "find"}]}},
        {"intermediate_steps": {"toolCalls": [{"name": "find"}]}},
        {"intermediate_steps": {"tool_calls": [{"name": "find", "input": {"id": 1}}]}},
    ],
)
def test_expected_calls_under_another_name_are_not_read_as_none(steps):
    with pytest.raises(ValueError, match="belong in"):
        ToolTrajectory().score([{"user_content": "Q"}], [{"user_content": "Q", **steps}])


def chat(*calls):
    """A turn for each call."""
    turns = [
        [{"role": "user", "content": "Next."}, {"role": "assistant", "tool_calls": [call]}] for call in calls
    ]
    return [message for each in turns for message in each]


FIND, REFUND = {"name": "find", "args": {"id": 7}}, {"name": "refund", "args": {"id": 7, "why": "late"}}
ARGUMENTS = st.lists(st.dictionaries(st.sampled_from("xyz"), st.just(1)), max_size=4)


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(made=ARGUMENTS, wanted=ARGUMENTS.filter(bool))
def test_extra_arguments_agree_with_their_definition(made, wanted):
    choices = {
        "exact": [made] * (len(made) == len(wanted)),
        "in_order": combinations(made, len(wanted)),
        "any_order": permutations(made, len(wanted)),
    }
    messages, calls = (
        chat(*[{"name": "a", "args": each} for each in made]),
        [{"name": "a", "args": each} for each in wanted],
    )
    for match, chosen in choices.items():
        passes = any(
            all(one.keys() >= other.keys() for one, other in zip(each, wanted, strict=True))
            for each in chosen
        )
        check = ToolTrajectory(match, extra_args=True)
        assert check.score(messages=messages, expected_invocations=calls).passed is passes


def test_a_call_that_fits_two_goes_to_the_one_that_needs_it():
    made = chat({"name": "a", "args": {"x": 1, "y": 1, "z": 1}}, {"name": "a", "args": {"x": 1, "z": 1}})
    wanted = [{"name": "a", "args": {"x": 1}}, {"name": "a", "args": {"y": 1}}]
    assert ToolTrajectory("any_order", extra_args=True).score(made, wanted).passed
    assert not ToolTrajectory("any_order").score(made, wanted).passed
    wanted[1]["args"]["y"] = 2
    assert not ToolTrajectory("any_order", extra_args=True).score(made, wanted).passed


@pytest.mark.parametrize("spell", [list, json.dumps, repr])
@pytest.mark.parametrize("expected", [chat(FIND, REFUND), [FIND, REFUND]], ids=["messages", "calls"])
def test_messages_need_no_conversion(spell, expected):
    def passed(*calls):
        record = {"messages": spell(chat(*calls)), "expected_invocations": spell(expected)}
        return blocking_evaluator(ToolTrajectory()).run(record).batch.results[0].status

    assert (passed(FIND, REFUND), passed(REFUND, FIND), passed(FIND)) == ("passed", "failed", "failed")


def test_a_task_may_return_its_messages():
    rows = [{"question": "Where is 7?", "expected_invocations": [FIND]}]
    run = evaluate(rows, lambda question: {"messages": chat(FIND)}, [ToolTrajectory()])
    assert run.summary.metrics[0].mean == 1


@pytest.mark.parametrize("record", [{"messages": chat(FIND)}, {"expected_invocations": [FIND]}])
def test_an_absent_field_is_an_error(record):
    assert blocking_evaluator(ToolTrajectory()).run(record).batch.results[0].error.kind == "missing_field"


@pytest.mark.parametrize("field", ["messages", "invocations"])
@pytest.mark.parametrize("wrap", [list, lambda messages: {"messages": messages, "cost": 1}])
def test_what_a_task_returns_is_scored_and_never_an_old_column(field, wrap):
    def status(old, new):
        rows = [{"question": "Where?", field: chat(old), "expected_invocations": [FIND]}]
        return (
            evaluate(rows, lambda question: wrap(chat(new)), [ToolTrajectory()]).results[0].outcomes[0].status
        )

    assert (status(FIND, REFUND), status(REFUND, FIND)) == ("failed", "passed")


def test_a_tasks_prompt_is_not_taken_for_its_calls():
    rows = [{"messages": chat(FIND), "expected_invocations": [FIND]}]
    with pytest.raises(BindingError, match="invocations"):
        evaluate(rows, lambda messages: "Done.", [ToolTrajectory(), lambda output: True])


def test_invocations_come_before_messages():
    record = {"invocations": [turn(["find"], id=7)], "messages": chat(REFUND), "expected_invocations": [FIND]}
    assert blocking_evaluator(ToolTrajectory()).run(record).batch.passed
    assert not blocking_evaluator(ToolTrajectory().bind(invocations="messages")).run(record).batch.passed


def test_one_mapping_of_messages_serves_every_check():
    rows = [{"log": chat(FIND), "expected_invocations": [FIND]}]
    run = evaluate(rows, None, [ToolTrajectory()], score_fn_kwargs_mapping={"messages": "log"})
    assert run.summary.metrics[0].passed == 1


@pytest.mark.parametrize("expected", [[], "[]"])
def test_an_empty_list_expects_no_call(expected):
    assert ToolTrajectory().score([turn(""), turn("")], expected).passed
    assert "should have called no tool" in ToolTrajectory().score([turn("a")], expected).reasoning
