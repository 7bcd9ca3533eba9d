"""Let a task say what its own calls to a model cost."""

import math
from functools import lru_cache
from typing import TYPE_CHECKING

from evalmesh.core import spending
from evalmesh.core.backend import check_count
from evalmesh.core.usage import Usage

if TYPE_CHECKING:
    from evalmesh.judges.judge import Judge


def report_usage(
    input_tokens: int = 0,
    output_tokens: int = 0,
    *,
    cached_tokens: int = 0,
    model: str | None = None,
    cost: float | None = None,
) -> None:
    """From a task or a check, add one call of a model to the run's cost and its budget.

    Args:
        input_tokens: All that the model read, `cached_tokens` included.
        model: As "provider/name", to use its list price.
        cost: In dollars, in place of that. With neither, the run's cost is unknown.

    Example:
        report_usage(reply.usage.prompt_tokens, reply.usage.completion_tokens, model="openai/gpt-6-luna")
    """
    counts = {"input_tokens": input_tokens, "output_tokens": output_tokens, "cached_tokens": cached_tokens}
    for name, count in counts.items():
        check_count(name, count, least=0)
    if cost is not None and not 0 <= cost < math.inf:
        raise ValueError(f"cost must be a number of dollars, 0 or more, not {cost!r}.")
    if spending.current.get() is not None:
        if cost is None and model is not None:
            cost = _judge(model).cost_of(input_tokens, output_tokens, cached_tokens)
        spending.add(Usage(input_tokens, output_tokens, cached_tokens, None if cost is None else float(cost)))


@lru_cache(maxsize=64)
def _judge(model: str) -> "Judge":
    from evalmesh.judges.judge import Judge

    return Judge(model)
