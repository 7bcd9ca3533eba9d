import pytest

from evalmesh.agents import invocations_from_messages

CALL = {"name": "find", "arguments": '{"id": "A17"}'}
RESULT = '{"ships": "today"}'
STYLES = {
    "chat completions": [
        {"role": "assistant", "content": "Looking.", "tool_calls": [{"id": "c", "function": CALL}]},
        {"role": "tool", "tool_call_id": "c", "content": [{"type": "text", "text": RESULT}]},
    ],
    "responses": [
        {"type": "reasoning", "summary": []},
        {"type": "function_call", "id": "item", "call_id": "c", **CALL},
        {"type": "function_call_output", "call_id": "c", "output": RESULT},
    ],
    "content blocks": [
        {
            "role": "assistant",
            "content": [{"type": "tool_use", "id": "c", "name": "find", "input": {"id": "A17"}}],
        },
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": RESULT}]},
    ],
}


@pytest.mark.parametrize("style", STYLES)
def test_a_conversation_becomes_turns(style):
    first, second = invocations_from_messages(
        [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": "Hello."},
            {"role": "user", "content": [{"type": "text", "text": "Where is A17?"}, {"type": "image_url"}]},
            *STYLES[style],
            {"role": "assistant", "content": "It ships today."},
            {"role": "user", "content": "Thanks"},
        ]
    )
    assert (first.user_content, first.final_response) == ("Hello.\nWhere is A17?", "It ships today.")
    assert first.intermediate_steps.model_dump() == {
        "tool_calls": [{"name": "find", "args": {"id": "A17"}, "id": "c"}],
        "tool_responses": [
            {"name": "find", "output": RESULT, "status": None, "id": "c", "response": {"ships": "today"}}
        ],
    }
    assert (second.user_content, second.final_response) == ("Thanks", None)


def test_results_find_their_calls_in_any_order_and_garbled_arguments_are_kept():
    calls = [{"id": name, "function": {"name": name, "arguments": '{"id":'}} for name in "ab"]
    results = [{"role": "tool", "tool_call_id": name, "content": name.upper()} for name in "ba"]
    (turn,) = invocations_from_messages(
        [{"role": "assistant", "content": "Wait", "tool_calls": calls}, *results]
    )
    assert [(r.name, r.output) for r in turn.intermediate_steps.tool_responses] == [("a", "A"), ("b", "B")]
    assert (turn.intermediate_steps.tool_calls[0].args, turn.final_response) == ({"value": '{"id":'}, None)


@pytest.mark.parametrize("message", ["Hi", {"text": "Hi"}, {"role": "assistant", "tool_calls": [{}]}])
def test_an_unreadable_message_is_named(message):
    with pytest.raises(ValueError, match="Message 2 cannot be read"):
        invocations_from_messages([{"role": "user", "content": "Hi"}, message])


def test_an_unknown_role_is_refused():
    with pytest.raises(ValueError, match="Message 1 has the role 'customer'"):
        invocations_from_messages([{"role": "customer", "content": "Hi"}])
