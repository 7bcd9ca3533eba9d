"""What one call of an evaluation or a task spends, so that its outcome counts it whatever it returns."""

from contextvars import ContextVar

import msgspec

from evalmesh.core.outcome import ERROR, Cell
from evalmesh.core.usage import Usage

is_counted = False
"""Off until something exists that can spend, which spares cheap checks the work."""

wants_replies = ContextVar("evalmesh_wants_replies", default=False)
"""The caller keeps a cache, so outcomes are to bring the judges' replies back to it."""


class Spending(msgspec.Struct, gc=False):
    usages: list[Usage] = []
    replies: dict[str, str] = {}
    asked: list[str] = []

    def add_to(self, cell: Cell) -> Cell:
        """A function may report its own usage, which stands unless it is known to have used more."""
        if self.replies:
            cell[0].replies = self.replies
        if self.usages and self.usages != [cell[0].usage]:
            total, own = sum(self.usages, Usage()), sum((each.usage for each in cell if each.usage), Usage())
            costs_more = total.cost is not None and (own.cost or 0.0) > total.cost + 1e-9
            if total.total_tokens >= own.total_tokens and not costs_more:
                for outcome in cell:
                    outcome.usage = total if outcome is cell[0] else None
                    outcome.value.usage = None if outcome.status is ERROR else outcome.usage
        return cell


current: ContextVar[Spending | None] = ContextVar("evalmesh_spending", default=None)


def start_counting() -> None:
    global is_counted
    is_counted = True


def add(usage: Usage | None) -> None:
    if usage is not None and (spending := current.get()) is not None:
        spending.usages.append(usage)


def count_asking(digest: str) -> int:
    """Note that this call asks a question, and return how often it has asked it before."""
    asked = (current.get() or Spending()).asked
    asked.append(digest)
    return asked.count(digest) - 1


def keep_reply(digest: str, reply: str) -> None:
    if wants_replies.get() and (spending := current.get()) is not None:
        spending.replies[digest] = reply
