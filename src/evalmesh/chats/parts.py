"""Read one part of a chat message: a text, a tool call or a tool's result, in any provider's spelling."""

import functools
import re
from typing import Any

from evalmesh.chats.calls import ToolCallData, ToolResponseData
from evalmesh.core.plain import decode, encode

Fields = dict[str, Any]

TEXT_TYPES = ("text", "input_text", "output_text", "refusal", "citations_content", "guard_content")
# Calls that name their tool. A provider's own tools, such as `web_search_call`, go by their type.
NAMED_CALL_TYPES = frozenset(
    {"custom", "custom_tool_call", "function", "function_call", "invalid_tool_call", "tool_call", "tool_use"}
    | {"mcp_approval_request"}
)
# A turn has no place for media, the model's thoughts or an API's bookkeeping.
SKIPPED_TYPES = frozenset(
    {"audio", "blob", "container_upload", "document", "file", "file_data", "image", "image_url"}
    | {"inline_data", "input_audio", "input_file", "input_image"}
    | {"search_result", "text_plain", "uri", "video"}
    | {"reasoning", "reasoning_content", "reasoning_deadline", "redacted_thinking", "thinking", "thought"}
    | {"additional_tools", "cache_point", "compaction", "compaction_trigger", "configuration_update"}
    | {"current_time_reminder", "fallback", "mcp_approval_response", "mcp_list_tools", "mcp_tool_listing"}
    | {"thought_signature", "tool_addition", "tool_removal"}
)
ARGUMENT_KEYS = ("arguments", "args", "input", "parameters", "params", "input_parameters", "kwargs")

_CALL_ID_KEYS = ("approval_request_id", "tool_call_id", "tool_use_id", "call_id", "id")
_OUTPUT_KEYS = ("response", "server_tool_call_response", "result", "results", "output", "outputs", "error")
_CALL_METADATA = frozenset(
    {*_CALL_ID_KEYS, *_OUTPUT_KEYS, "type", "name", "tool_name", "function", "status", "index", "caller"}
    | {"async", "async_", "namespace", "server_label", "server_name", "cache_control", "extras"}
    | {"_meta", "meta", "thought_signature"}
)


class Unreadable(Exception):
    """Its text says what is wrong with the message."""


def fields_in(given: object) -> Fields:
    """Return an object's fields that are set, with `functionCall` and the like in snake case."""
    if not isinstance(given, dict):
        raise Unreadable(f"it has {type(given).__name__} where a dict belongs")
    return {_snake_case(key): value for key, value in given.items() if value is not None}


def typed(given: object) -> tuple[str, Fields]:
    """Return a part's type and fields. Gemini and Bedrock have no `type`, and use the part's one key."""
    part = fields_in(given)
    if isinstance(part.get("type"), str):
        kind = _snake_case(part["type"])
        return typed(part.get("value")) if kind == "non_standard" else (kind, part)
    kinds = [key for key in part if key in TEXT_TYPES or is_call(key) or is_result(key)]
    if len(kinds) > 1:
        raise Unreadable(f"one part is both {kinds[0]} and {kinds[1]}")
    if not (kinds := kinds or [key for key in part if key in SKIPPED_TYPES]):
        raise Unreadable(f"a part has no known type, only {', '.join(part) or 'nothing'}")
    if kinds == ["text"] and part.get("thought"):
        return "thought", part
    return kinds[0], fields_in(inner) if isinstance(inner := part[kinds[0]], dict) else part


def is_call(kind: str) -> bool:
    return kind in (*NAMED_CALL_TYPES, "executable_code", "program") or kind.endswith(("_call", "_tool_use"))


def is_result(kind: str) -> bool:
    return kind.endswith(("_output", "_result", "_response")) and kind not in SKIPPED_TYPES


def read_text(part: object) -> str:
    if isinstance(part, str):
        return part
    if isinstance(part, list):
        return "\n".join(map(read_text, part))
    texts = [value for key, value in fields_in(part).items() if key in ("text", "content", "refusal")]
    return read_text(texts[0]) if texts else ""


def read_call(kind: str, part: Fields) -> ToolCallData:
    nested = first(part, "function", "custom", "server_tool_call")
    call = part | fields_in(nested) if isinstance(nested, dict) else part
    name = first(call, "name", "tool_name", "tool_type") or (nested if isinstance(nested, str) else None)
    arguments = [parse_if_json(call[key]) for key in ARGUMENT_KEYS if key in call]
    others = {key: value for key, value in call.items() if key not in _CALL_METADATA and value is not nested}
    if any(each != arguments[0] for each in arguments):
        raise Unreadable(f"the call to {name} has two sets of arguments")
    if kind not in NAMED_CALL_TYPES:
        name, arguments = name or kind.removesuffix("_call"), arguments or [others]
    elif not name:
        raise Unreadable("a tool call has no name")
    elif others and not arguments and others.keys() != {"tool_type"}:
        raise Unreadable(f"the call to {name} has {', '.join(others)}, but no arguments or args")
    return tool_call(name, arguments[0] if arguments else None, first(call, *_CALL_ID_KEYS))


def has_result(call: Fields) -> bool:
    """A call that the provider ran may hold its own result."""
    return first(call, *_OUTPUT_KEYS) is not None


def read_result(part: Fields) -> ToolResponseData:
    value = first(part, "structured_content", "content", *_OUTPUT_KEYS, "tools")
    if isinstance(value, list) and value and all(isinstance(each, dict) for each in value):
        if all(each.get("type") in TEXT_TYPES or each.keys() == {"text"} for each in value):
            value = read_text(value)
        elif len(value) == 1 and value[0].keys() == {"json"}:  # Bedrock's.
            value = value[0]["json"]
    failed = bool(first(part, "is_error", "error")) or part.get("status") in ("error", "failed")
    name = first(part, "name", "tool_name") or ""
    return tool_result(name, value, first(part, *_CALL_ID_KEYS), failed=failed)


def tool_call(name: object, arguments: object, call_id: object) -> ToolCallData:
    """Arguments that are not a JSON object, as when a model garbles them, are kept under `value`."""
    arguments = parse_if_json(arguments)
    if not isinstance(arguments, dict):
        arguments = {} if arguments in (None, "") else {"value": arguments}
    return ToolCallData(str(name), arguments, None if call_id is None else str(call_id))


def tool_result(name: object, value: object, call_id: object, *, failed: bool) -> ToolResponseData:
    text = value if isinstance(value, str) else "" if value is None else encode(value).decode()
    call_id = None if call_id is None else str(call_id)
    return ToolResponseData(str(name), text, "error" if failed else None, call_id, parse_if_json(value))


def parse_if_json(value: object) -> Any:
    try:
        return decode(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        return value


def first(fields: Fields, *keys: str) -> Any:
    return next((fields[key] for key in keys if key in fields), None)


@functools.lru_cache(maxsize=1024)
def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|-", "_", name).lower()
