"""A queue of items in front of one evaluator."""

from collections import deque
from collections.abc import Callable, Iterator

from evalmesh.core.job import Bulk
from evalmesh.core.records import Record
from evalmesh.experiments.work import Work
from evalmesh.runner.evaluator import FrameworkEvaluator


class Stage:
    """It never waits, so one loop can drive several, and a slow item holds up no other."""

    def __init__(self, evaluator: FrameworkEvaluator, bulk: Bulk, wake: Callable[[], object]) -> None:
        self.queue: deque[tuple[Work, Record]] = deque()
        self._sent: deque[Work] = deque()
        self._positions: deque[int] = deque()
        bulk.position_of = lambda _: self._positions.popleft()
        self.window = evaluator.window(bulk)
        self.window.wake = wake

    def send(self) -> None:
        while self.queue and (room := self.window.room()):
            self.window.fill(self._records(), room)

    def delivered(self) -> list[Work]:
        """Return the items whose outcomes have been exported since the last call."""
        return [self._sent.popleft() for _ in self.window.ready()]

    def _records(self) -> Iterator[Record]:
        queue, sent, positions = self.queue, self._sent, self._positions
        while queue:
            work, record = queue.popleft()
            sent.append(work)
            positions.append(work.item.position)
            yield record
