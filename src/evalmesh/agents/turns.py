"""Group chat messages into an agent's turns."""

from collections.abc import Iterable

import msgspec

from evalmesh.agents.protocol import IntermediateStepData, InvocationData, ToolCallData, ToolResponseData
from evalmesh.chats.messages import Message, read_chat
from evalmesh.core.errors import BadInput


def invocations_from_messages(messages: Iterable[object]) -> list[InvocationData]:
    """Return a turn for each time that the user speaks in a chat.

    `messages` are those of OpenAI, Anthropic, Gemini, Bedrock, LangChain or MCP, as dicts or as an SDK's
    objects. One that cannot be read in full raises a `ValueError` that gives its number.

        chat = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
        invocations_from_messages(chat)[0].final_response  # "Hello"
    """
    turns: list[Turn] = []
    for message in read_chat(messages):
        if message.role == "system":
            continue
        if not turns or (message.opens_turn and turns[-1].answered):
            turns.append(Turn())
        for result in turns[-1].add(message):
            # The user may speak again before a tool returns.
            if not any(turn.add_result(result) for turn in reversed(turns)):
                raise BadInput(f"Message {message.number} has the result of a tool that no message called.")
    return [turn.invocation(str(number)) for number, turn in enumerate(turns, 1)]


class _Step(msgspec.Struct, eq=False):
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
        self._open: list[_Step] = []  # Those that wait for a result.

    def add(self, message: Message) -> list[ToolResponseData]:
        """Add a message, and return those of its results that answer no call of this turn."""
        if message.opens_turn:
            self.user_content = "\n".join(filter(None, [self.user_content, message.text]))
        elif message.role == "assistant":
            self.answered = True
            self._add_steps(message.calls)
            self.final_response = message.text or (None if message.calls else self.final_response)
        return [result for result in message.results if not self.add_result(result)]

    def add_result(self, result: ToolResponseData) -> bool:
        """Give a result to its call, and return whether there was one."""
        if step := _find(self._open, result):
            step.result = result
            self._open.remove(step)
        return step is not None

    def add_execution(self, call: ToolCallData, result: ToolResponseData | None) -> None:
        """Note that a tool ran, whether or not a message asked for it."""
        waiting = [step for step in self._open if not step.executed and step.call.name == call.name]
        step = _find(sorted(waiting, key=lambda step: step.call.args != call.args), call)
        # If the model gave no id, a framework may make up two: for the message, and for the run.
        step = step or next((each for each in waiting if call.args in ({}, each.call.args)), None)
        step = step or self._add_steps([call])[0]
        if call.args.keys() - {"value"} or not step.call.args:  # Bare text says less than the message.
            step.call.args = call.args
        step.executed, step.result = True, result
        if result:
            self._open.remove(step)

    def _add_steps(self, calls: list[ToolCallData]) -> list[_Step]:
        steps = list(map(_Step, calls))
        self._steps += steps
        self._open += steps
        return steps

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
