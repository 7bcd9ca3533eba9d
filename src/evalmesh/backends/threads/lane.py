"""A job in progress, and the lanes that work through its cells one at a time."""

from collections import deque
from collections.abc import Collection
from contextlib import AbstractContextManager, nullcontext
from contextvars import Context, copy_context
from typing import TYPE_CHECKING, Any

from evalmesh.core.errors import ErrorInfo
from evalmesh.core.evaluation import Evaluation
from evalmesh.core.execute import execute, execute_async
from evalmesh.core.job import Job, Report
from evalmesh.core.outcome import Cell, erred

if TYPE_CHECKING:
    from asyncio import Task

    from evalmesh.runtime.loops import LoopThread

_NOTHING_AROUND = nullcontext()


class Progress:
    """Cells are numbered record by record. Any number of lanes may take from `todo`."""

    __slots__ = ("cells", "is_async", "job", "lanes", "report", "todo")

    def __init__(self, job: Job, report: Report) -> None:
        size = len(job.records) * len(job.evaluations)
        self.job, self.report = job, report
        self.is_async = job.evaluations[0].is_async
        self.todo = deque(range(size))
        self.cells: list[Any] = [None] * size
        self.lanes = 0

    def evaluation_at(self, index: int) -> Evaluation:
        return self.job.evaluations[index % len(self.job.evaluations)]

    def take(self) -> int | None:
        try:
            return self.todo.popleft()
        except IndexError:
            return None

    def drop(self, error: ErrorInfo, names: Collection[str] | None = None) -> None:
        """End the cells that have not started: all of them, or those of the evaluations named."""
        kept = []
        while (index := self.take()) is not None:
            name = self.evaluation_at(index).name
            if names is None or name in names:
                self.cells[index] = erred(name, error)
            else:
                kept.append(index)
        self.todo.extend(kept)

    def finish(self) -> None:
        width = len(self.job.evaluations)
        self.report([self.cells[column::width] for column in range(width)])


class Lane:
    """One thread's or one task's turn at a job.

    `held` contains the cell that is running. Whoever removes it, the lane or the pool's watch, owns
    that cell; so a result and a timeout never both count, and no cell needs a lock.
    """

    __slots__ = ("first", "held", "loop", "progress", "seen", "since", "started", "task")

    def __init__(self, progress: Progress, index: int) -> None:
        self.progress, self.first, self.held = progress, index, [index]
        self.seen, self.since, self.started = -1, 0.0, False
        self.loop: LoopThread | None = None
        self.task: Task[None] | None = None

    def run(self, context: Context, timeout: float) -> None:
        """Each cell gets a copy of the context, so that what one sets does not reach the next."""
        job, index, self.started = self.progress.job, self.first, True
        evaluations, records, width = job.evaluations, job.records, len(job.evaluations)
        if job.bulk is not None and job.bulk.around is not None:
            while index >= 0:
                index = context.copy().run(self._run_record, index, timeout)
        while index >= 0:
            cell = context.copy().run(execute, evaluations[index % width], records[index // width], timeout)
            index = self._advance(cell)

    def _run_record(self, index: int, timeout: float) -> int:
        """Go on, inside the record's own context, for as long as the cells are that record's."""
        evaluations = self.progress.job.evaluations
        row = index // (width := len(evaluations))
        record = self.progress.job.records[row]
        with self._around(row):
            while index // width == row:
                index = self._advance(
                    copy_context().run(execute, evaluations[index % width], record, timeout)
                )
        return index

    async def run_async(self) -> None:
        job, index, self.started = self.progress.job, self.first, True
        while index >= 0 and self.held:
            row, column = divmod(index, len(job.evaluations))
            with self._around(row):
                cell = await execute_async(job.evaluations[column], job.records[row])
            index = self._advance(cell)

    def seize(self, index: int) -> bool:
        """Take the running cell away from the lane, unless it has just finished."""
        try:
            self.held.remove(index)
        except ValueError:
            return False
        return True

    def _advance(self, cell: Cell) -> int:
        """Hand in a cell and return the next, or -1 if there is none or the lane was given up."""
        progress, held = self.progress, self.held
        try:
            progress.cells[held.pop()] = cell
            index = progress.todo.popleft()
        except IndexError:
            return -1
        held.append(index)
        return index

    def _around(self, row: int) -> AbstractContextManager[Any]:
        job = self.progress.job
        return job.bulk.around(job.positions[row]) if job.bulk and job.bulk.around else _NOTHING_AROUND
