"""Whether a context supports a response."""

from typing import Any, ClassVar

from evalmesh.core.errors import BadInput
from evalmesh.core.outcome import Score
from evalmesh.evaluators.builtin import text_of
from evalmesh.evaluators.local.base import Local, rounded
from evalmesh.evaluators.local.classify import read, sigmoid
from evalmesh.evaluators.local.windows import claims
from evalmesh.judges import Probability, Question

_CONTEXT_TOKENS, _CLAIM_TOKENS = 384, 112
MAX_PAIRS = 5_000

_QUESTION = Question(
    """
Give the probability that the context supports all that the response claims. Check each claim against the
context, with care for names, numbers, dates, negations and conditions. A claim that the context neither
states nor plainly implies is unsupported, even if you know it to be true. Leaving something out is no fault.
""",
    Probability(),
)


class FTLResponseFaithfulness(Local):
    """The probability that the context supports the response: that of its least supported sentence."""

    default_checkpoint: ClassVar[str] = "cross-encoder/nli-deberta-v3-xsmall"
    main_parameter: ClassVar[str] = "response"

    async def score(self, response: str, context: str | list[str]) -> Any:
        response, context = self.checked("response", response), self.checked("context", _joined(context))
        if self.judge:
            verdict = await self.judge.ask(_QUESTION, {"context": context, "response": response})
            return Score(verdict.value, reasoning=verdict.reasoning, usage=verdict.usage)

        reading = await read(self.local, context, _CONTEXT_TOKENS)
        statements = await self.local.call(
            lambda network: [
                part for each in claims(response) for part in network.windows(each, _CLAIM_TOKENS)
            ]
        )
        if len(statements) * len(reading.windows) > MAX_PAIRS:
            raise BadInput(
                f"{len(statements):,} sentences against {len(reading.windows):,} windows of context is "
                f"more than the limit of {MAX_PAIRS:,} pairs. Score the response in parts."
            )
        support = map(max, zip(*await reading.log_odds(statements), strict=True))
        odds, weakest = min(zip(support, statements, strict=True))
        return Score(rounded(sigmoid(odds)), reasoning=f"Least supported: {weakest}")


def _joined(context: Any) -> object:
    documents = context.tolist() if hasattr(context, "tolist") else context
    if isinstance(documents, list | tuple):
        return "\n".join(text_of("Each document of context", each) for each in documents)
    return "" if documents == "[]" else documents  # An empty list, as a CSV file holds it.
