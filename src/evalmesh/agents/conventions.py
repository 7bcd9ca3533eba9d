"""Rename the attributes of OpenInference, OpenLLMetry and Google's ADK to those of the GenAI conventions."""

from typing import Any

from evalmesh.agents.span import INPUT, OPERATION, OUTPUT, Attributes, Span
from evalmesh.chats.parts import parse_if_json

_ADK = "gcp.vertex.agent."
_OPERATIONS = {"LLM": "chat", "AGENT": "invoke_agent", "TOOL": "execute_tool"}
_ARGUMENTS, _RESULT, _CALL_ID = (f"gen_ai.tool.call.{name}" for name in ("arguments", "result", "id"))
_RENAMED = {
    "llm.model_name": "gen_ai.response.model",
    "llm.token_count.prompt": "gen_ai.usage.input_tokens",
    "llm.token_count.completion": "gen_ai.usage.output_tokens",
    "gen_ai.usage.prompt_tokens": "gen_ai.usage.input_tokens",
    "gen_ai.usage.completion_tokens": "gen_ai.usage.output_tokens",
    "session.id": "gen_ai.conversation.id",
    f"{_ADK}session_id": "gen_ai.conversation.id",
    "tool.name": "gen_ai.tool.name",
    "tool.id": _CALL_ID,
}
_KEPT = frozenset(
    {*_RENAMED.values(), INPUT, OUTPUT, OPERATION, _ARGUMENTS, _RESULT, "error.type"}
    | {"gen_ai.request.model", "gen_ai.request.choice.count", "gen_ai.system_instructions"}
)


def make_span(
    ids: tuple[str, str, str],
    times: tuple[int, int],
    failed: bool,
    given: Attributes,
    service: dict[str, str],
    flags: int = 0,
) -> Span:
    """Return the span that any format describes. `ids` are its trace's, its own and its parent's."""
    return Span(
        *ids,
        *times,
        failed=failed or "error.type" in given,
        attributes=_to_genai(given, is_root=not ids[2]),
        service=service,
        # In OTLP, one bit says that this is known, and the next that it is so.
        has_remote_parent=flags & 0x300 == 0x300,
    )


def _to_genai(given: Attributes, is_root: bool) -> Attributes:
    """Return the attributes that are read. One that has the conventions' own name is preferred."""
    found = {new: given[old] for old, new in _RENAMED.items() if old in given}
    if "openinference.span.kind" in given:
        found |= _openinference(given, is_root)
    elif f"{_ADK}llm_request" in given or f"{_ADK}tool_call_args" in given:
        found |= _adk(given)
    elif INPUT not in given and OUTPUT not in given:
        found |= _openllmetry(given)
    found |= {key: value for key, value in given.items() if key in _KEPT}
    if found.get("gen_ai.tool.name") == "(merged tools)":  # ADK's sum of calls that each have a span.
        return {}
    if found.get(_CALL_ID) == "<not specified>":
        del found[_CALL_ID]
    return found


def service_of(resource: Attributes) -> dict[str, str]:
    """Return what a resource's attributes say of the service that made a span."""
    found = {
        "service": resource.get("service.name"),
        "release": resource.get("service.version"),
        "environment": resource.get("deployment.environment.name") or resource.get("deployment.environment"),
    }
    return {name: str(value)[:200] for name, value in found.items() if value}


def _adk(given: Attributes) -> Attributes:
    """With capture off, and wherever one does not apply, each of these is `{}`."""
    names = ("llm_request", "llm_response", "tool_call_args", "tool_response")
    request, response, arguments, result = (_object(given.get(_ADK + name)) for name in names)
    if f"{_ADK}tool_call_args" in given:
        return _present({_ARGUMENTS: arguments, _RESULT: result})
    # Text that is no object was cut short. It is passed on, for the reader of messages to refuse.
    heard = request.get("contents") if isinstance(request, dict) else request
    said = response.get("content") and [response["content"]] if isinstance(response, dict) else response
    return {OPERATION: "generate_content", **_present({INPUT: heard, OUTPUT: said})}


def _openinference(given: Attributes, is_root: bool) -> Attributes:
    kind = str(given["openinference.span.kind"]).upper()
    if kind == "TOOL":
        match result := parse_if_json(given.get("output.value")):
            case {"id": _, "name": _, "response": inner}:  # From ADK.
                result = inner
        return {OPERATION: _OPERATIONS[kind], _ARGUMENTS: given.get("input.value"), _RESULT: result}
    messages = {}
    for key, side, role in ((INPUT, "input", "user"), (OUTPUT, "output", "assistant")):
        listed = [_openinference_message(each, role) for each in _numbered(given, f"llm.{side}_messages.")]
        text = given.get(f"{side}.value")
        is_text = isinstance(text, str) and not isinstance(parse_if_json(text), dict | list)
        if not listed and is_text and given.get(f"{side}.mime_type", "text/plain") == "text/plain":
            listed = [{"role": role, "content": text}]
        messages[key] = listed
    if kind == "CHAIN" and is_root and all(messages.values()):  # It says what was asked and answered.
        kind = "AGENT"
    return {OPERATION: _OPERATIONS[kind], **_present(messages)} if kind in _OPERATIONS else {}


def _openinference_message(given: Attributes, role: str) -> Attributes:
    parts = _numbered(given, "message.contents.")
    texts = [each.get("message_content.text") for each in parts if each.get("message_content.type") == "text"]
    calls = [
        {key: each.get(f"tool_call.{name}") for key, name in _CALL_FIELDS.items()}
        for each in _numbered(given, "message.tool_calls.")
    ]
    if name := given.get("message.function_call_name"):
        calls.append({"name": name, "arguments": given.get("message.function_call_arguments_json")})
    return {
        "role": given.get("message.role", role),
        "content": given.get("message.content") or "\n".join(map(str, filter(None, texts))),
        "name": given.get("message.name"),
        "tool_call_id": given.get("message.tool_call_id"),
        "tool_calls": calls,
    }


_CALL_FIELDS = {"id": "id", "name": "function.name", "arguments": "function.arguments"}


def _openllmetry(given: Attributes) -> Attributes:
    heard = [_openllmetry_message(each, "user") for each in _numbered(given, "gen_ai.prompt.")]
    said = [_openllmetry_message(each, "assistant") for each in _numbered(given, "gen_ai.completion.")]
    said = [each for each in said if each["role"] != "thinking"][:1]  # The rest are other choices.
    return {OPERATION: "chat", **_present({INPUT: heard, OUTPUT: said})} if heard or said else {}


def _openllmetry_message(given: Attributes, role: str) -> Attributes:
    message = {key: given.get(key) for key in ("content", "refusal", "tool_call_id")}
    match parse_if_json(message["content"]):
        case [{"type": "text" | "image" | "image_url" | "tool_use" | "tool_result"}, *_] as parts:
            message["content"] = parts
    return message | {"role": given.get("role") or role, "tool_calls": _numbered(given, "tool_calls.")}


def _numbered(given: Attributes, prefix: str) -> list[Attributes]:
    """Return the list that was flattened into attributes such as `prefix.0.role`."""
    found: dict[int, Attributes] = {}
    for key, value in given.items():
        if key.startswith(prefix):
            number, _, rest = key.removeprefix(prefix).partition(".")
            if number.isdecimal() and len(number) < 10:
                found.setdefault(int(number), {})[rest] = value
    return [found[number] for number in sorted(found)]


def _object(text: object) -> Any:
    return parse_if_json(text) or {}


def _present(attributes: Attributes) -> Attributes:
    return {key: value for key, value in attributes.items() if value}
