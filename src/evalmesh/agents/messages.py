"""Read chat messages, in OpenAI's styles or OpenTelemetry's, as the turns of an agent."""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from evalmesh.agents.protocol import IntermediateStepData, InvocationData, ToolCallData, ToolResponseData
from evalmesh.core.errors import BadInput
from evalmesh.core.plain import encode

# Each style has its own word for the same three kinds of part.
_TEXT = ("text", "input_text", "output_text", "refusal")
_CALL = ("tool_call", "function", "function_call", "tool_use")
_RESULT = ("tool_call_response", "function_call_output", "tool_result")


class Message(msgspec.Struct):
    role: str
    text: str = ""
    calls: list[ToolCallData] = []
    results: list[ToolResponseData] = []

    @property
    def opens_turn(self) -> bool:
        return self.role == "user" and not self.results


def invocations_from_messages(messages: Iterable[object]) -> list[InvocationData]:
    """Return a turn for each time that the user speaks. A message is a dict, or an SDK's object."""
    if isinstance(messages, str | Mapping):
        raise BadInput(f"messages must be a list, not {type(messages).__name__}.")
    turns: list[Turn] = []
    for number, message in enumerate(read_messages(msgspec.json.decode(encode(list(messages)))), 1):
        if message.role in ("system", "developer"):
            continue
        if message.role not in ("user", "assistant", "tool", "function"):
            raise BadInput(f"Message {number} has the role {message.role!r}. Use user, assistant or tool.")
        if not turns or (message.opens_turn and turns[-1].answered):
            turns.append(Turn())
        turns[-1].add(message)
    return [turn.invocation(str(number)) for number, turn in enumerate(turns, 1)]


class _Step(msgspec.Struct):
    call: ToolCallData
    result: ToolResponseData | None = None
    executed: bool = False


class Turn:
    """Collects one turn, pairing each tool call with its result."""

    def __init__(self) -> None:
        self.user_content = ""
        self.final_response: str | None = None
        self.answered = False
        self._steps: list[_Step] = []

    def add(self, message: Message) -> None:
        if message.opens_turn:
            self.user_content = "\n".join(filter(None, [self.user_content, message.text]))
        elif message.role == "assistant":
            self.answered = True
            self._steps += map(_Step, message.calls)
            # What the model says on its way to a tool is not its answer.
            self.final_response = None if message.calls else message.text or self.final_response
        for result in message.results:
            if step := _find([step for step in self._steps if step.result is None], result):
                step.result = result

    def add_execution(self, call: ToolCallData, result: ToolResponseData | None) -> None:
        """Note that a tool ran, whether or not a message asked for it."""
        waiting = [step for step in self._steps if not step.executed and step.result is None]
        waiting = [step for step in waiting if step.call.name == call.name]
        step = _find(sorted(waiting, key=lambda step: step.call.args != call.args), call)
        if step is None:
            self._steps.append(step := _Step(call))
        step.call.args = call.args or step.call.args
        step.executed, step.result = True, result

    def invocation(self, invocation_id: str) -> InvocationData:
        calls = [step.call for step in self._steps]
        results = [
            msgspec.structs.replace(step.result, name=step.call.name, id=step.call.id or step.result.id)
            for step in self._steps
            if step.result
        ]
        steps = IntermediateStepData(calls, results)
        return InvocationData(invocation_id, self.user_content, self.final_response, steps)


def _find(steps: list[_Step], wanted: ToolCallData | ToolResponseData) -> _Step | None:
    """Return the first step with the same id or, where an id is lacking, the same name."""
    for step in steps:
        call = step.call
        if call.id == wanted.id if call.id and wanted.id else wanted.name in ("", call.name):
            return step
    return None


def read_messages(messages: Any) -> list[Message]:
    """Read a list of messages that are plain JSON values."""
    if not isinstance(messages, list):
        raise BadInput(f"messages must be a list, not {type(messages).__name__}.")
    read = []
    for number, message in enumerate(messages, 1):
        try:
            read.append(_read_message(message))
        except (AttributeError, KeyError, TypeError):
            shape = "a role, content that is text or a list of parts, and a name for each tool call"
            raise BadInput(f"Message {number} cannot be read. It needs {shape}.") from None
    return read


def _read_message(given: dict[str, Any]) -> Message:
    if "role" not in given:  # An item of the Responses API is a part that stands alone.
        given = {"role": "tool" if given["type"] in _RESULT else "assistant", "parts": [given]}
    message = Message("assistant" if given["role"] == "model" else given["role"])
    content = given.get("parts") or given.get("content") or given.get("refusal") or []
    if given["role"] in ("tool", "function") and "parts" not in given:
        message.results.append(_read_result(given))
        return message
    texts = []
    for part in [content] if isinstance(content, str) else content:
        if isinstance(part, str):
            texts.append(part)
        elif part["type"] in _TEXT:
            texts.append(_first(part, "text", "content", "refusal") or "")
        elif part["type"] in _CALL:
            message.calls.append(_read_call(part))
        elif part["type"] in _RESULT:
            message.results.append(_read_result(part))
    message.calls += map(_read_call, given.get("tool_calls") or filter(None, [given.get("function_call")]))
    message.text = "\n".join(texts)
    return message


def _read_call(given: dict[str, Any]) -> ToolCallData:
    inner = _first(given, "function", "custom") or given
    return tool_call(inner["name"], _first(inner, "arguments", "input"), _first(given, "call_id", "id"))


def _read_result(given: dict[str, Any]) -> ToolResponseData:
    value = _first(given, "response", "result", "output", "content")
    if (
        isinstance(value, list)
        and value
        and all(isinstance(p, dict) and p.get("type") in _TEXT for p in value)
    ):
        value = "\n".join(_first(part, "text", "content") for part in value)
    call_id = _first(given, "tool_call_id", "tool_use_id", "call_id", "id")
    return tool_result(given.get("name") or "", value, call_id, failed=bool(given.get("is_error")))


def _first(given: dict[str, Any], *keys: str) -> Any:
    return next((given[key] for key in keys if given.get(key) is not None), None)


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
        return msgspec.json.decode(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        return value
