"""Read chat messages in full, or refuse them. A dropped call would let a wrong agent pass."""

import re
from collections.abc import Iterable, Iterator, Mapping

import msgspec

from evalmesh.chats import parts
from evalmesh.chats.calls import ToolCallData, ToolResponseData
from evalmesh.chats.parts import Fields, Unreadable, fields_in, first
from evalmesh.core.conversion import parse_literal
from evalmesh.core.errors import BadInput
from evalmesh.core.plain import NotJson, encode

_ROLES = {
    **dict.fromkeys(["system", "developer"], "system"),
    **dict.fromkeys(["user", "human"], "user"),
    **dict.fromkeys(["assistant", "model", "ai"], "assistant"),
    **dict.fromkeys(["tool", "function"], "tool"),
}
_CONTENT_KEYS = ("parts", "content", "refusal")
_CALL_KEYS = ("tool_calls", "invalid_tool_calls", "function_call")
_KNOWN_KEYS = (
    {*_CONTENT_KEYS, *_CALL_KEYS, "audio", "tool_call_chunks", "reasoning", "reasoning_content"}
    | {"role", "type", "name", "id", "status", "finish_reason"}
    | {"additional_kwargs", "response_metadata"}
)
_LIKE_CALLS = re.compile(r"(^|_)(tool|call|function|action)s?($|_)")


class Message(msgspec.Struct):
    number: int
    role: str
    """One of system, user, assistant and tool."""
    text: str = ""
    """For the assistant, this leaves out what it says on its way to a tool."""
    calls: list[ToolCallData] = []
    results: list[ToolResponseData] = []
    all_text: str = ""
    """The assistant's text with that left in."""

    @property
    def opens_turn(self) -> bool:
        return self.role == "user"


def read_chat(given: object) -> list[Message]:
    """Read messages as a user has them: dicts, an SDK's objects, or the text of a cell."""
    given = spelled if isinstance(given, str) and (spelled := parse_literal(given)) is not None else given
    if isinstance(given, str | Mapping) or not isinstance(given, Iterable):
        raise BadInput(f"messages must be a list, not {type(given).__name__}.")
    try:
        return read_messages(msgspec.json.decode(encode(list(given))))
    except NotJson as error:
        raise BadInput(f"messages cannot be read: {error}.") from None


def looks_like_a_chat(listed: list[object]) -> bool:
    """Go by the first entry. LangChain's pairs do not count, since any two texts would pass for one."""
    try:
        return (
            bool(listed) and isinstance(listed[0], dict) and str(_unwrap(listed[0])["role"]).lower() in _ROLES
        )
    except Unreadable:
        return False


def read_messages(messages: object) -> list[Message]:
    """Read a list of messages that are plain JSON values."""
    if not isinstance(messages, list):
        raise BadInput(f"messages must be a list, not {type(messages).__name__}.")
    read: list[Message] = []
    for number, message in enumerate(messages, 1):
        try:
            read += _read_message(number, _unwrap(message))
        except Unreadable as error:
            raise BadInput(f"Message {number} cannot be read: {error}.") from None
    return read


def _unwrap(given: object) -> Fields:
    """Return any form of message as one with a role."""
    match given:
        case [str(role), content]:  # LangChain's shorthand.
            return {"role": role, "content": content}
        case {"lc": _, "kwargs": inner}:  # LangChain's two saved forms.
            return _unwrap(inner)
        case {"type": str(kind), "data": {"content": _} as inner}:
            return _unwrap({"type": kind, **inner})
        case {"method": "tools/call", "params": call, **others}:  # MCP's request, and its two replies.
            return {"role": "assistant", "tool_calls": [fields_in(call) | {"id": others.get("id")}]}
        case {"jsonrpc": _, "id": call_id, "result": result}:
            return fields_in(result) | {"role": "tool", "id": call_id}
        case {"jsonrpc": _, "id": call_id, "error": error}:
            return {"role": "tool", "id": call_id, "error": error}
    message = fields_in(given)
    if "role" in message:
        return message
    role = str(message.get("type")).lower().removesuffix("messagechunk")
    if role in _ROLES and "content" in message:
        return message | {"role": role}
    # An item of the Responses API is a part that stands alone.
    kind = parts.typed(message)[0] if "type" in message else ""
    if kind in parts.SKIPPED_TYPES:
        return {"role": "system"}
    if not (parts.is_call(kind) or parts.is_result(kind)):
        raise Unreadable(f"it has no role, and {kind!r} is no known type" if kind else "it has no role")
    return {"role": "assistant" if parts.is_call(kind) else "tool", "parts": [message]}


def _read_message(number: int, given: Fields) -> Iterator[Message]:
    role = _ROLES.get(str(given["role"]).lower())
    if role is None:
        raise BadInput(f"Message {number} has the role {given['role']!r}. Use user, assistant or tool.")
    if role == "system":
        yield Message(number, role, str(first(given, *_CONTENT_KEYS) or ""))
        return
    _check_keys(given, role)
    content = next((given[key] for key in _CONTENT_KEYS if given.get(key)), None) or []
    if role == "tool" and "parts" not in given and not _holds_results(content):
        yield Message(number, role, results=[parts.read_result(given)])
        return
    if not content and "audio" in given:
        content = fields_in(given["audio"]).get("transcript", [])

    message = Message(number, role)
    _read_content(message, content if isinstance(content, list) else [content])
    _add_listed_calls(message, given)
    if message.calls and role != "assistant":
        raise Unreadable(f"a message from the {role} has tool calls")
    if role == "tool" and not message.results and message.text:
        message.results.append(parts.read_result(given | {"content": message.text}))
    if role == "user" and message.results:  # Anthropic, Gemini and Bedrock send results as the user's.
        yield Message(number, "tool", results=message.results)
        yield from [Message(number, role, message.text)] if message.text else []
    else:
        yield message


def _check_keys(given: Fields, role: str) -> None:
    """Refuse a message that may keep its text or its calls under a name that is not read."""
    unknown = [key for key, value in given.items() if value and key not in _KNOWN_KEYS]
    if calls := [key for key in unknown if _LIKE_CALLS.search(key) and isinstance(given[key], list | dict)]:
        raise Unreadable(f"it has {calls[0]}, but tool calls belong in tool_calls")
    if role == "tool" and parts.read_result(given).output:
        return
    unknown = [key for key in unknown if isinstance(given[key], str | list | dict) and key[-3:] != "_id"]
    if unknown and not any(key in given for key in (*_CONTENT_KEYS, *_CALL_KEYS)):
        raise Unreadable(f"it has {', '.join(unknown)}, but no content")


def _holds_results(content: object) -> bool:
    match content:
        case [{"type": "tool_result" | "tool-result"}, *_]:
            return True
    return False


def _read_content(message: Message, content: list[object]) -> None:
    texts: list[str] = []
    last_start, awaits_tool = 0, False
    for given in filter(_is_not_empty, content):
        kind, part = ("text", {"text": given}) if isinstance(given, str) else parts.typed(given)
        if kind in parts.TEXT_TYPES:
            texts.append(parts.read_text(part))
        elif parts.is_call(kind):
            if "approval_request_id" not in part:  # Otherwise that request was the call.
                message.calls.append(parts.read_call(kind, part))
            if parts.has_result(part) and kind != "invalid_tool_call":
                message.results.append(parts.read_result(part))
            last_start = len(texts)
            awaits_tool |= kind in parts.NAMED_CALL_TYPES
        elif parts.is_result(kind):
            message.results.append(parts.read_result(part))
            awaits_tool = False
        elif kind not in parts.SKIPPED_TYPES:
            raise Unreadable(f"{kind!r} is no known type of part")
    message.text = "" if awaits_tool else "\n".join(texts[last_start:])
    message.all_text = "\n".join(texts)


def _is_not_empty(part: object) -> bool:
    return not isinstance(part, dict) or bool(fields_in(part))


def _add_listed_calls(message: Message, given: Fields) -> None:
    """Add the calls beside the content. LangChain has each in both places, and the listed one is whole."""
    in_content = list(message.calls)
    listed = _listed_calls(given) or ([] if in_content else _listed_calls(given.get("additional_kwargs", {})))
    for part in listed:
        call = parts.read_call("tool_call", part)
        if twin := next((each for each in in_content if _is_same(each, call)), None):
            in_content.remove(twin)
            twin.args, twin.id = call.args or twin.args, call.id or twin.id
        else:
            message.calls.append(call)
            message.text = ""
        if first(part, "output", "result") is not None:
            message.results.append(parts.read_result(part))


def _listed_calls(given: object) -> list[Fields]:
    found = [fields_in(given).get(key) or [] for key in _CALL_KEYS]
    return [fields_in(call) for each in found for call in (each if isinstance(each, list) else [each])]


def _is_same(one: ToolCallData, other: ToolCallData) -> bool:
    return one.name == other.name and (one.id == other.id if one.id and other.id else one.args == other.args)
