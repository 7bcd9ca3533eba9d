import json
from itertools import combinations, permutations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evalmesh import blocking_evaluator
from evalmesh.agents import ToolTrajectory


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
        ([{"role": "user", "content": "Hi"}], "error", "invocations_from_messages"),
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
