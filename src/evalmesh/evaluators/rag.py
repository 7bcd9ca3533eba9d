"""The RAG built-ins for which a judge rules on each claim or each document, in one request."""

import math
from typing import Any, ClassVar

from evalmesh.core.outcome import Score, ScoreStatus
from evalmesh.evaluators.checklist import Boolean, Checklist, Claims
from evalmesh.evaluators.judged import Judged, nothing_retrieved, scored
from evalmesh.evaluators.local.windows import sentences
from evalmesh.evaluators.material import NO_DOCUMENTS, Material, by_rank, documents, needed, optional
from evalmesh.evaluators.retrieval import average_precision
from evalmesh.evaluators.values import as_documents, as_text

MAX_PASSAGES = 20
"""A longer text has several sentences to a number, since providers limit the size of a schema."""

_LIST_CLAIMS = """
List all factual claims in each passage of the {}. Greetings and "I don't know" are none.
A claim is supported only if the documents state or plainly imply it, whatever you know.
"""


class _ByClaim(Judged):
    """The share of a text's claims that the documents support."""

    answer = Checklist([1], Claims())

    async def _check_claims(self, sources: Material, part: str, text: str) -> Score:
        passages = _passages(text)
        question = self._question(Checklist(passages, Claims()))
        verdict = await self.judge.ask(question, sources | {part: passages})
        claims = [claim for listed in verdict.value.values() for claim in listed]
        if not claims:
            reason = f"The judge found no claim to check. {verdict.reasoning or ''}".strip()
            return Score(reasoning=reason, status=ScoreStatus.SKIPPED, usage=verdict.usage)
        if NO_DOCUMENTS.keys() <= sources.keys():  # Whatever the judge knows.
            claims = [claim | {"supported": False} for claim in claims]
        details: dict[str, Any] = {"claims": claims}
        if passed_over := [passages[number] for number, listed in verdict.value.items() if not listed]:
            details["without_claims"] = passed_over
        return scored(verdict, sum(claim["supported"] for claim in claims) / len(claims), None, details)


class ClaimFaithfulness(_ByClaim):
    """The share of the output's claims that the context supports. By default, all must be.

    `details["claims"]` has each claim and its verdict. An output that claims nothing is skipped.

        ClaimFaithfulness().score(output="It ships today.", context=["Orders ship on the same day."])
    """

    threshold = 1.0
    instructions = _LIST_CLAIMS.format("response") + "Mind names, numbers and negations."

    async def score(self, output: object, context: object, input: object = None) -> Any:
        text, sources = as_text("output", output), documents(context) | optional("query", input)
        if not text.strip():
            return Score(reasoning="The output is empty, so it makes no claim.", status=ScoreStatus.SKIPPED)
        return await self._check_claims(sources, "response", text)


class ContextRecall(_ByClaim):
    """The share of the expected answer's claims that the context supports. `details["claims"]` has each.

    ContextRecall().score(input="When?", context=["It ships today."], expected="Today, by air.")
    """

    main_parameter: ClassVar[str] = "context"
    instructions = _LIST_CLAIMS.format("expected answer")

    async def score(self, input: object, context: object, expected: object) -> Any:
        query, text = needed("query", input), as_text("expected", expected)
        needed("expected", text)
        if not as_documents(context):
            return nothing_retrieved()
        return await self._check_claims(documents(context) | query, "expected", text)


class ContextPrecision(Judged):
    """Whether the useful documents come first: the mean of the precision at the rank of each.

    `details["documents"]` says which are useful.

        ContextPrecision().score(input="When?", context=["Hats.", "It ships today."], expected="Today.")
    """

    main_parameter: ClassVar[str] = "context"
    answer = Checklist([1], Boolean())
    instructions = """
Say whether each document, by number, gives a fact that the expected answer uses, even if another does too.
Sharing a subject is not enough.
"""

    async def score(self, input: object, context: object, expected: object) -> Any:
        asked = needed("query", input) | needed("expected", expected)
        if not (retrieved := as_documents(context)):
            return nothing_retrieved()
        shown = by_rank(retrieved)
        question = self._question(Checklist(shown, Boolean()))
        verdict = await self.judge.ask(question, documents(retrieved) | asked)
        # A blank document is not shown, but it holds its rank.
        useful = [rank in shown and verdict.value[rank] for rank in range(1, len(retrieved) + 1)]
        details = {"documents": [{"number": rank, "useful": each} for rank, each in enumerate(useful, 1)]}
        return scored(verdict, average_precision(useful, sum(useful)), None, details)


def _passages(text: str) -> dict[int, str]:
    """Number the sentences, so that a judge cannot leave one out unseen."""
    found = list(sentences(text))
    size = math.ceil(len(found) / MAX_PASSAGES)
    starts = range(0, len(found), size)
    return {number: " ".join(found[start : start + size]) for number, start in enumerate(starts, 1)}
