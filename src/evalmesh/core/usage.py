"""The tokens and dollars that calls to a model used."""

import msgspec


class Usage(msgspec.Struct, frozen=True, gc=False):
    """What was spent on a model.

        Usage(input_tokens=1200, output_tokens=40, cost=0.0034)

    Args:
        input_tokens: All that the model read, `cached_tokens` included.
        cached_tokens: The input that came from the provider's prompt cache.
        cost: In dollars, or None if the price is unknown. A sum with an unknown part is unknown.
        reused: How many verdicts came from evalmesh's cache, and so cost nothing.
        unreported: How many requests have no count of their tokens. A reply without a count makes the cost
            unknown, and a request without a reply makes it a lower bound.
    """

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cost: float | None = None
    reused: int = 0
    unreported: int = 0

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @property
    def is_unpriced(self) -> bool:
        """Something was spent at an unknown price."""
        return self.cost is None and self.total_tokens + self.unreported > 0

    def __add__(self, other: "Usage") -> "Usage":
        if self.cost is not None and other.cost is not None:
            cost: float | None = round(self.cost + other.cost, 12)  # The same total in any order.
        elif self.is_unpriced or other.is_unpriced:
            cost = None
        else:
            cost = other.cost if self.cost is None else self.cost
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cached_tokens + other.cached_tokens,
            cost,
            self.reused + other.reused,
            self.unreported + other.unreported,
        )


REUSED = Usage(cost=0.0, reused=1)


def add_usage(one: Usage | None, other: Usage | None) -> Usage | None:
    return one + other if one and other else one or other
