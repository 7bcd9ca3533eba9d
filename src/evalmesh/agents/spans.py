"""Find an agent's turns in the spans of one trace, by the GenAI semantic conventions."""

from bisect import insort
from collections.abc import Iterable, Iterator
from itertools import takewhile
from statistics import median
from typing import Any

from msgspec.structs import replace

from evalmesh.agents.protocol import InvocationData
from evalmesh.agents.side_calls import BRIEF, Exchange, side_calls
from evalmesh.agents.span import INPUT, OPERATION, OUTPUT, Span
from evalmesh.agents.turns import Turn
from evalmesh.chats.messages import Message, read_messages
from evalmesh.chats.parts import parse_if_json, tool_call, tool_result
from evalmesh.core.errors import BadInput

MAX_DEPTH = 200
"""Each span's ancestors are listed, which would take the square of a long chain's length."""

_MODEL, _AGENT, _TOOL = "model", "agent", "tool"
_TOKENS = "gen_ai.usage.input_tokens", "gen_ai.usage.output_tokens"
_MODEL_NAMES = "gen_ai.request.model", "gen_ai.response.model"
_KINDS = {
    "chat": _MODEL,
    "generate_content": _MODEL,
    "text_completion": _MODEL,
    "invoke_agent": _AGENT,
    "invoke_workflow": _AGENT,
    "execute_tool": _TOOL,
}


def is_genai(span: Span) -> bool:
    return _kind(span) is not None


def find_invocations(trace_id: str, spans: dict[str, Span]) -> tuple[list[InvocationData], Span | None]:
    """Return the turns, if the trace records what was said or done, and the last model call in them."""
    # Copies, since parents are mended and messages are parsed in place.
    spans = {id: replace(span, attributes=dict(span.attributes)) for id, span in spans.items()}
    ordered = sorted(filter(is_genai, spans.values()), key=lambda span: (span.start, -span.end))
    if not any(_kind(span) == _TOOL or _has_messages(span) for span in ordered):
        return [], None
    _adopt_orphans(spans, [span for span in ordered if _kind(span) == _AGENT])
    above = {span: list(filter(is_genai, _ancestors(span, spans))) for span in ordered}
    tokens = _tokens(above)
    repeats = {repeat for span in ordered if above[span] and (repeat := _repeat(span, above[span][0]))}
    ordered = [span for span in ordered if span not in repeats]

    turns: list[tuple[Span, Turn]] = []
    speakers: list[Span] = []
    for group in _group_by_agent(ordered, above):
        # A model call inside a tool belongs to the tool, and is not the agent's reply.
        own = [s for s in group if _kind(s) == _TOOL or _TOOL not in map(_kind, above[s])]
        aside = _side_calls(own)
        own = [span for span in own if span not in aside]
        speakers += [span for span in own if _kind(span) == _MODEL]
        turns += [(own[0], _agent_turn(own))] if own and _kind(own[0]) == _AGENT else _bare_turns(own)

    turns.sort(key=lambda pair: pair[0].start)
    metrics = _measure(ordered, len(turns), *tokens)
    invocations = []
    for anchor, turn in turns:
        invocation = turn.invocation(anchor.span_id)
        invocation.trace_id, invocation.span_id = trace_id, anchor.span_id
        invocation.performance_metrics = metrics
        invocations.append(invocation)
    return invocations, max(speakers, key=lambda span: span.start, default=None)


def trace_attributes(spans: Iterable[Span], speaker: Span | None) -> dict[str, str]:
    """Return what a trace says of its service and its conversation, and the model that gave the reply."""
    ordered = sorted(spans, key=lambda span: (span.start, -span.end))
    models = [speaker, *reversed(ordered)] if speaker else ordered[::-1]
    found = {
        "model": _first(models, *_MODEL_NAMES),
        **next(filter(is_genai, ordered)).service,
        "conversation_id": _first(ordered, "gen_ai.conversation.id"),
    }
    return {name: str(value) for name, value in found.items() if value}


def _first(spans: list[Span], *keys: str) -> Any:
    return next((span.attributes[key] for span in spans for key in keys if span.attributes.get(key)), None)


def _kind(span: Span) -> str | None:
    # The conventions let a provider use a name of its own for a model call.
    operation = str(span.attributes.get(OPERATION)).lower()
    return _KINDS.get(operation, _MODEL if OUTPUT in span.attributes else None)


def _tool_name(span: Span) -> object:
    return span.attributes.get("gen_ai.tool.name", "")


def _has_messages(span: Span) -> bool:
    return INPUT in span.attributes or OUTPUT in span.attributes


def _ancestors(span: Span, spans: dict[str, Span]) -> Iterator[Span]:
    """Yield the spans above this one, nearest first."""
    seen = {span}
    while (parent := spans.get(span.parent_id)) and parent not in seen:
        seen.add(span := parent)
        if len(seen) > MAX_DEPTH:
            raise BadInput(f"its spans are nested more than {MAX_DEPTH} deep.")
        yield parent


def _adopt_orphans(spans: dict[str, Span], agents: list[Span]) -> None:
    """Put a span whose parent is missing under the agent that was at work when it began."""
    for span in spans.values():
        if span.parent_id and span.parent_id not in spans:
            for agent in reversed(agents):
                if agent.start <= span.start < agent.end:
                    line = [agent, *_ancestors(agent, spans)]
                    if line[-1].parent_id != span.parent_id:  # Else it lies above the agent, or beside it.
                        span.parent_id = agent.span_id
                    break


def _side_calls(spans: list[Span]) -> set[Span]:
    models = [span for span in spans if _kind(span) == _MODEL]
    said = {span: _messages(span, OUTPUT)[-1:] for span in models if len(models) > 1}
    replies = {span: last[0].text for span, last in said.items() if last and last[0].text}
    if len(replies) < 2 or all(len(reply) > BRIEF for reply in replies.values()):
        return set()
    exchanges = []
    for span, reply in replies.items():
        heard = _messages(span, INPUT)
        instructions = [span.attributes.get("gen_ai.system_instructions", "")]
        instructions += [message.text for message in heard if message.role == "system"]
        question = next((message.text for message in reversed(heard) if message.opens_turn), "")
        exchanges.append(Exchange(span, " ".join(map(str, instructions)), question, reply))
    return side_calls(exchanges)


def _repeat(span: Span, parent: Span) -> Span | None:
    """If a framework and the client under it both traced one call, return the span to leave out."""
    if _kind(span) == _kind(parent) == _MODEL:
        return parent if _has_messages(span) else span
    same_tool = _kind(span) == _kind(parent) == _TOOL and _tool_name(span) == _tool_name(parent)
    return span if same_tool else None


def _group_by_agent(ordered: list[Span], above: dict[Span, list[Span]]) -> list[list[Span]]:
    """Group spans under their outermost agent, which comes first. Those under none form one group."""
    groups: dict[Span | None, list[Span]] = {}
    for span in ordered:
        outer = takewhile(lambda each: _kind(each) != _TOOL, reversed([span, *above[span]]))
        agent = next((each for each in outer if _kind(each) == _AGENT), None)
        group = groups.setdefault(agent, [agent] if agent else [])
        if span is not agent:
            group.append(span)
    beside = groups.get(None, [])
    if len(groups) > 1 and not (_TOOL in map(_kind, beside) and any(map(_has_messages, beside))):
        # A lone call beside an agent is a guardrail, a router or a judge, and a lone tool is the agent's.
        groups.pop(None, None)
        teams = list(groups.values())
        for tool in (span for span in beside if _kind(span) == _TOOL):
            team = next((each for each in reversed(teams) if each[0].start <= tool.start), teams[0])
            insort(team, tool, lo=1, key=lambda span: span.start)
    return list(groups.values())


def _agent_turn(spans: list[Span]) -> Turn:
    agent, turn = spans[0], Turn()
    # An agent that runs elsewhere has no model calls here, and its own messages are used.
    speakers = {s for s in spans if _kind(s) == _MODEL and _has_messages(s)} or {agent}
    for span in spans:
        if _kind(span) == _TOOL or span in speakers:
            _add_span(turn, span)
    if agent not in speakers:
        outside = Turn()
        _add_span(outside, agent)
        turn.user_content = outside.user_content or turn.user_content
        turn.final_response = outside.final_response or turn.final_response
    return turn


def _bare_turns(spans: list[Span]) -> list[tuple[Span, Turn]]:
    """With no agent span, a turn starts at each model call that follows a reply with words from the user."""
    turns: list[tuple[Span, Turn]] = []
    for span in spans:
        if not turns or (turns[-1][1].answered and any(m.opens_turn for m in _messages(span, INPUT)[-1:])):
            turns.append((span, Turn()))
        _add_span(turns[-1][1], span)
    return turns


def _add_span(turn: Turn, span: Span) -> None:
    get = span.attributes.get
    if _kind(span) == _TOOL:
        name, call_id, value = _tool_name(span), get("gen_ai.tool.call.id"), get("gen_ai.tool.call.result")
        known = value is not None or span.failed
        result = tool_result(name, value, call_id, failed=span.failed) if known else None
        turn.add_execution(tool_call(name, get("gen_ai.tool.call.arguments"), call_id), result)
        return
    # A call's input repeats the whole conversation, of which only the end is new.
    history = _messages(span, INPUT)
    if turn.answered:
        new = [message for message in history[_last(history, "assistant") + 1 :] if message.results]
    else:
        turn.user_content = ""  # An earlier call failed, and this one tries again.
        new = history[_start_of_turn(history) :]
    choices = get("gen_ai.request.choice.count", 1)
    for message in new + _messages(span, OUTPUT)[: None if choices == 1 else 1]:
        turn.add(message)


def _last(messages: list[Message], role: str) -> int:
    return max((index for index, message in enumerate(messages) if message.role == role), default=-1)


def _start_of_turn(messages: list[Message]) -> int:
    opening = [index for index, message in enumerate(messages) if message.opens_turn]
    return _last(messages[: opening[-1]], "assistant") + 1 if opening else 0


def _messages(span: Span, key: str) -> list[Message]:
    try:
        if (messages := span.attributes.get(f"{key} read")) is None:
            given = parse_if_json(span.attributes.get(key) or [])
            messages = span.attributes[f"{key} read"] = read_messages(given)
        return list(messages)
    except BadInput as error:
        hint = "If it is cut short, raise OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT."
        raise BadInput(f"{key} of span {span.span_id}: {error} {hint}") from None


def _tokens(above: dict[Span, list[Span]]) -> Iterator[int]:
    """Yield the tokens read, then those written. A span may have the sum of those under it, or only it."""
    for key in _TOKENS:
        counts = {span: count for span in above if isinstance(count := span.attributes.get(key), int)}
        outer = {each for span in counts for each in above[span]}
        innermost = sum(count for span, count in counts.items() if span not in outer)
        yield max(
            innermost, sum(count for span, count in counts.items() if counts.keys().isdisjoint(above[span]))
        )


def _measure(spans: list[Span], turns: int, read: int, written: int) -> dict[str, Any]:
    """Describe the whole trace, under the keys that agentevals uses."""
    models, tools = ([span for span in spans if _kind(span) == kind] for kind in (_MODEL, _TOOL))
    counts = [
        [each for key in _TOKENS if isinstance(each := span.attributes.get(key), int)] for span in models
    ]
    per_call = _summarise([sum(each) for each in counts if each])
    return {
        "latency": {
            "overall": _summarise([(max(span.end for span in spans) - spans[0].start) / 1e6]),
            "llm_calls": _summarise([(span.end - span.start) / 1e6 for span in models]),
            "tool_executions": _summarise([(span.end - span.start) / 1e6 for span in tools]),
        },
        "tokens": {
            "total_prompt": read,
            "total_output": written,
            "total": read + written,
            "per_llm_call": per_call,
        },
        "models": sorted({str(name) for span in models if (name := _first([span], *_MODEL_NAMES))}),
        "tool_names": sorted({str(_tool_name(span)) for span in tools}),
        "counts": {"llm_calls": len(models), "tool_calls": len(tools), "invocations": turns},
    }


def _summarise(given: list[float]) -> dict[str, float]:
    ranked = sorted(given) or [0.0]
    middle, tail = median(ranked), {f"p{p}": ranked[len(ranked) * p // 100] for p in (95, 99)}
    return {"count": len(given), "min": ranked[0], "median": middle, "max": ranked[-1], "p50": middle, **tail}
