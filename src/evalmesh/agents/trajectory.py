"""Did the agent call the tools that it should have?"""

from collections.abc import Hashable, Mapping
from itertools import zip_longest
from operator import eq, ge
from typing import ClassVar, Literal

import msgspec

from evalmesh.agents.matching import MATCHES, Call
from evalmesh.agents.protocol import EvalResult, InvocationData, ToolCallData
from evalmesh.agents.scoring import as_plain, to_expected_turns, to_score, to_turns
from evalmesh.chats.parts import Unreadable, fields_in, read_call
from evalmesh.core.authoring import DEFAULT
from evalmesh.core.errors import BadInput, Skip
from evalmesh.core.outcome import Score
from evalmesh.core.roles import MESSAGES
from evalmesh.evaluators.builtin import BuiltIn


class ToolTrajectory(BuiltIn):
    """The share of turns whose tool calls match the expected turn's. By default, all must.

    It reads `invocations` or `messages`. `expected_invocations` holds turns, messages, or just the calls of
    the whole conversation. With "exact", an empty list means that no tool should be called.

    Args:
        match: "exact" allows no other calls. "in_order" allows others between them, and "any_order" also
            allows another order.
        check_args: With False, only the tools' names count.
        extra_args: With True, a call may have arguments that the expected call does not name.

    Example:
        ToolTrajectory("in_order").score(messages=chat, expected_invocations=[{"name": "list_orders"}])
    """

    main_parameter = "invocations"
    aliases: ClassVar[Mapping[str, str]] = {"invocations": MESSAGES}
    threshold = 1.0

    def __init__(
        self,
        match: Literal["exact", "in_order", "any_order"] = "exact",
        check_args: bool = True,
        *,
        extra_args: bool = False,
        name: str | None = None,
        threshold: float | None = DEFAULT,
    ) -> None:
        if match not in MATCHES:
            raise ValueError(f"match must be one of {', '.join(MATCHES)}, not {match!r}.")
        for option, value in ("check_args", check_args), ("extra_args", extra_args):
            if not isinstance(value, bool):
                raise TypeError(f"{option} must be True or False, not {value!r}.")
        super().__init__(name=name, threshold=threshold)
        self.match = match
        self.check_args = check_args
        self.extra_args = extra_args

    def score(self, invocations: object, expected_invocations: object) -> Score:
        turns = _calls_by_turn(to_turns("invocations", invocations))
        calls = _bare_calls(expected_invocations)
        if calls or (calls == [] and self.match == "exact"):  # The other matches would pass anything.
            fault = self._fault([call for turn in turns for call in turn], calls)
            return Score(float(fault is None), reasoning=fault and f"The agent {fault}.")
        if not (expected := _calls_by_turn(to_expected_turns(expected_invocations) or [])):
            raise Skip("The record has no expected invocations.")
        faults = [self._fault(turn, wanted) for turn, wanted in zip_longest(turns, expected)]
        scores: list[float | None] = [float(fault is None) for fault in faults]
        reason = next((f"Turn {number} {fault}." for number, fault in enumerate(faults, 1) if fault), None)
        score = to_score(self.name, EvalResult(faults.count(None) / len(faults), None, scores))
        score.reasoning = reason
        return score

    def _fault(self, made: list[ToolCallData] | None, wanted: list[ToolCallData] | None) -> str | None:
        if made is None or wanted is None:
            return "is missing" if made is None else "was not expected"
        if MATCHES[self.match](self._keys(made), self._keys(wanted), ge if self.extra_args else eq):
            return None
        return f"called {self._describe(made)}, but should have called {self._describe(wanted)}"

    def _keys(self, calls: list[ToolCallData]) -> list[Call]:
        return [
            frozenset([call.name, *map(_comparable, call.args.items() if self.check_args else ())])
            for call in calls
        ]

    def _describe(self, calls: list[ToolCallData]) -> str:
        shown = [
            f"{call.name}({msgspec.json.encode(call.args).decode()[:200]})" if self.check_args else call.name
            for call in calls[:20]
        ]
        return ", ".join(shown + ["..."] * (len(calls) > len(shown))) or "no tool"


def _calls_by_turn(turns: list[InvocationData]) -> list[list[ToolCallData]]:
    return [turn.intermediate_steps.tool_calls for turn in turns]


def _bare_calls(expected: object) -> list[ToolCallData] | None:
    """Return the calls, if that is all that is listed: neither turns nor messages."""
    match listed := as_plain(expected):
        case []:
            return []
        case [{"name": _} | {"function": _} as first, *_] if first.keys().isdisjoint({"role", "content"}):
            try:
                return [read_call("tool_call", fields_in(each)) for each in listed]
            except Unreadable as error:
                raise BadInput(f"An expected call cannot be read: {error}.") from None
    return None


def _comparable(value: object) -> Hashable:
    """Compare as JSON does: the order of keys is free, 1 is 1.0, and true is not 1."""
    if isinstance(value, dict):
        return frozenset((key, _comparable(item)) for key, item in value.items())
    if isinstance(value, list | tuple):
        return tuple(map(_comparable, value))
    return (bool, value) if isinstance(value, bool) else value
