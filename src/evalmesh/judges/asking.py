"""A question on its way to a judge, and the point at which a run's cache can answer it instead."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from contextvars import ContextVar
from functools import reduce
from typing import TYPE_CHECKING

import msgspec

from evalmesh.core import spending
from evalmesh.core.errors import EvalError
from evalmesh.core.usage import REUSED, add_usage
from evalmesh.judges.material import Prompt, take_apart
from evalmesh.judges.question import Question, Verdict
from evalmesh.judges.reading import read_verdict

if TYPE_CHECKING:
    from evalmesh.judges.judge import Judge

spending.start_counting()


class JudgeCall(msgspec.Struct, gc=False):
    """One question about one piece of material, for one judge."""

    judge: "Judge"
    question: Question
    prompt: Prompt
    digest: str | None
    """Of all that reaches the model. None outside a cache, and for a function, whose request is not known."""

    def read(self, reply: str) -> Verdict:
        """Raises `ValueError` if the reply is no verdict."""
        verdict = read_verdict(self.question, reply, take_apart(self.prompt.system, self.prompt.user)[1])
        verdict.reply = reply
        return verdict

    def reuse(self, reply: str) -> Verdict | None:
        """Return the verdict in an earlier reply, unless the question no longer accepts it."""
        try:
            verdict = self.read(reply)
        except ValueError:
            return None
        verdict.usage = REUSED
        return verdict

    async def send(self) -> Verdict:
        verdict = await self.judge.send(self)
        if self.digest is not None:
            spending.keep_reply(self.digest, verdict.reply)
        return verdict


answerer: ContextVar[Callable[[list[JudgeCall]], Awaitable[list[Verdict]]] | None] = ContextVar(
    "evalmesh_answerer", default=None
)
"""Set within a run that keeps a cache."""


def has_cache() -> bool:
    """Here, or in the caller that waits for this call's outcome."""
    return answerer.get() is not None or spending.wants_replies.get()


async def answer(calls: list[JudgeCall]) -> list[Verdict]:
    cache = answerer.get()
    verdicts = await (all_of(each.send() for each in calls) if cache is None else cache(calls))
    for verdict in verdicts:
        if verdict.usage is REUSED:  # The others were counted as their replies came.
            spending.add(REUSED)
    return verdicts


async def all_of(asked: Iterable[Awaitable[Verdict]]) -> list[Verdict]:
    """Await them side by side. If one fails, the others still finish, and its error has the usage of all."""
    if len(pending := list(asked)) == 1:
        return [await pending[0]]
    ends = await asyncio.gather(*pending, return_exceptions=True)
    usages = [each.usage for each in ends if isinstance(each, Verdict | EvalError)]
    for end in ends:
        if isinstance(end, EvalError):
            end.usage = reduce(add_usage, usages)
        if isinstance(end, BaseException):
            raise end
    return [each for each in ends if isinstance(each, Verdict)]
