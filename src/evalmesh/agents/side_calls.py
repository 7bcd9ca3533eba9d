"""Tell a model call that is about the conversation, such as one that titles or grades it, from a reply."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from evalmesh.agents.span import Span

BRIEF = 200
"""The most characters that a title or a verdict has."""

_COMPARED = 8
_ASKS_FOR_A_TITLE = re.compile(
    r"\b(write|generate|create|give|provide|suggest|make|summari[sz]e)\b[^.]{0,80}\btitle\b"
    r"|\b(title|name) (for |of )?(this|the) (chat|conversation|thread)\b|\b(chat|conversation) title\b",
    re.IGNORECASE,
)


class Exchange(NamedTuple):
    """A model call that gave a reply in words."""

    span: Span
    instructions: str
    question: str
    reply: str


def side_calls(exchanges: Sequence[Exchange]) -> set[Span]:
    """Return the brief ones that were asked for a title, or whose prompt quotes an earlier exchange."""
    found = {
        each.span
        for index, each in enumerate(exchanges)
        if len(each.reply) <= BRIEF
        and (
            _ASKS_FOR_A_TITLE.search(f"{each.instructions}. {each.question}")
            or any(_quotes(each, earlier) for earlier in exchanges[max(0, index - _COMPARED) : index])
        )
    }
    if len(found) < len(exchanges):
        return found
    # If all look so, the first is a user's own request, and so are those that carry on from it.
    return {each.span for each in exchanges if not _continues(each, exchanges[0])}


def _continues(later: Exchange, first: Exchange) -> bool:
    is_same_prompt = later.instructions == first.instructions
    return is_same_prompt and (later.question == first.question or bool(first.instructions.strip()))


def _quotes(later: Exchange, earlier: Exchange) -> bool:
    """A word or two, such as a router's label, turns up in later prompts without being their subject."""
    quoted = earlier.question in later.question and earlier.reply in later.question
    return quoted and bool(earlier.question) and len(earlier.reply.split()) > 2
