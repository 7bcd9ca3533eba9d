"""A judge chooses the better of two outputs."""

from typing import Any

from evalmesh.core.outcome import Score
from evalmesh.core.usage import add_usage
from evalmesh.evaluators.judged import Judged, Model, check_wording
from evalmesh.evaluators.material import needed
from evalmesh.judges import OneOf

_SHARE_OF_A = {"a": 1.0, "b": 0.0, "tie": 0.5}
_IN_ORDER = {"first": "a", "second": "b", "tie": "tie"}
_SWAPPED = {"first": "b", "second": "a", "tie": "tie"}


class Pairwise(Judged):
    """Which of two outputs better meets `criteria`. The label is a, b or tie, and the value is a's share.

    Judges favour a position, so it asks in both orders, and calls it a tie unless the answers agree.

        Pairwise("Which is clearer?").score(input="When?", output_a="Today.", output_b="Soon.").label
    """

    threshold = None
    answer = OneOf(_IN_ORDER)
    instructions = """
Two responses answer the same query. Decide which better meets the criteria below. Weigh each against the
criteria before you compare them. Their order means nothing, and length or a confident tone is no merit
unless the criteria say so.

first: the first response is better.
second: the second response is better.
tie: the criteria give no reason to prefer either.
"""

    def __init__(
        self,
        criteria: str = "The response does what was asked, and is accurate and helpful.",
        model: Model = None,
        credential: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(model, credential, **options)
        self.criteria = check_wording("criteria", criteria)

    async def score(self, input: object, output_a: object, output_b: object) -> Any:
        query = needed("query", input)
        if isinstance(output_a, str) and isinstance(output_b, str) and output_a == output_b:
            return Score(_SHARE_OF_A["tie"], label="tie", reasoning="The two outputs are the same.")
        orders = (output_a, output_b), (output_b, output_a)
        in_order, swapped = await self.judge.ask_each(
            self.question,
            [query | {"first_response": first, "second_response": second} for first, second in orders],
        )
        usage = add_usage(in_order.usage, swapped.usage)
        choices = {"in_order": _IN_ORDER[in_order.value], "swapped": _SWAPPED[swapped.value]}
        label = choices["in_order"] if choices["in_order"] == choices["swapped"] else "tie"
        reasoning = f"With a first: {in_order.reasoning or '-'}\nWith b first: {swapped.reasoning or '-'}"
        return Score(_SHARE_OF_A[label], label=label, reasoning=reasoning, details=choices, usage=usage)
