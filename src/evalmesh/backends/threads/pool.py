"""Shares a bounded number of lanes among jobs, and gives up on evaluations that hang.

Cheap jobs queue for one lane, since more threads would only fight over the GIL. Slow ones get a lane
for each cell. A watch looks in every few milliseconds: it opens more lanes when work has stalled,
and replaces a lane whose evaluation is overdue.
"""

import threading
from collections import Counter, deque
from time import monotonic

from evalmesh.backends.threads.lane import Lane, Progress
from evalmesh.core.errors import ErrorInfo
from evalmesh.core.execute import timed_out
from evalmesh.core.job import Job, Report
from evalmesh.core.outcome import Cell, erred
from evalmesh.runtime.forks import start_now_and_after_fork
from evalmesh.runtime.nesting import depth, one_deeper
from evalmesh.runtime.threads import call_logged, shared_threads
from evalmesh.runtime.timers import clock
from evalmesh.runtime.turns import waiting_for_turn

WATCH_SECONDS = 0.02
MAX_HUNG_THREADS = 256
"""For each evaluation. A thread cannot be killed, only left behind."""

_TOO_MANY_HUNG = ErrorInfo(
    "overloaded",
    f"{MAX_HUNG_THREADS} earlier calls of this evaluation timed out and are still running, so it is not "
    "started again until one returns. Give its network calls a timeout, or make it a coroutine.",
    retryable=True,
)


class Pool:
    def __init__(self, limit: int, timeout: float, level: int) -> None:
        self._limit, self._timeout, self._level = limit, timeout, level
        start_now_and_after_fork(self)

    def start_afresh(self) -> None:
        self._lock = threading.Lock()
        self._queue: deque[Progress] = deque()
        self._lanes: set[Lane] = set()
        self._cheap_lanes = 0
        self._hung: Counter[str] = Counter()
        self._refused: set[str] = set()
        self._left_behind: dict[Lane, str] = {}
        self._watching = self._summoned = False
        self._last_look = 0.0
        self._head_at_last_look: Progress | None = None

    def submit(self, job: Job, report: Report) -> None:
        progress = Progress(job, report)
        with self._lock:
            self._queue.append(progress)
            if job.cheap and (self._cheap_lanes or self._summoned):
                return
            watching, self._watching = self._watching, True
            if summon := job.cheap and not progress.is_async:
                self._summoned = True
        if summon:  # The thread claims its own lane, which takes a third off what the caller pays.
            shared_threads.start(self._answer_summons)
        else:
            self._open(1 if job.cheap else len(progress.cells))
        if not watching:
            clock.call_later(WATCH_SECONDS, self._watch)

    def _answer_summons(self) -> None:
        self._summoned = False
        self._work(self._next_lane())

    def _open(self, count: int) -> None:
        while count and (lane := self._next_lane()):
            self._launch(lane)
            count -= 1

    def _next_lane(self, after: Lane | None = None) -> Lane | None:
        """Free the place of `after`, and claim the oldest waiting cell if there is a place for it."""
        lane, ended = None, []
        with self._lock:
            if after is not None:
                self._remove(after)
            queue = self._queue
            while queue and lane is None and len(self._lanes) < self._limit:
                progress = queue[0]
                job = progress.job
                if progress.todo and self._drop_unwanted(progress) and not progress.lanes:
                    ended.append(progress)
                elif progress.lanes != job.width and (index := progress.take()) is not None:
                    lane = Lane(progress, index)
                    self._lanes.add(lane)
                    self._cheap_lanes += job.cheap
                    progress.lanes += 1
                if lane is None or not progress.todo:
                    queue.popleft()
        for progress in ended:
            call_logged(progress.finish)
        return lane

    def _drop_unwanted(self, progress: Progress) -> bool:
        """End the cells that must not start, and return whether none is left."""
        if error := progress.job.reason_to_stop(monotonic()):
            progress.drop(error)
        elif self._refused:
            progress.drop(_TOO_MANY_HUNG, self._refused)
        else:
            return False
        return not progress.todo

    def _remove(self, lane: Lane) -> None:
        self._lanes.remove(lane)
        self._cheap_lanes -= lane.progress.job.cheap

    def _launch(self, lane: Lane) -> None:
        if not lane.progress.is_async:
            shared_threads.start(self._work, lane)
            return
        from evalmesh.runtime.loops import loop_at

        lane.loop = loop_at(self._level)
        lane.loop.call_soon(self._start_task, lane)

    def _work(self, lane: Lane | None) -> None:
        while lane is not None and not lane.progress.is_async:
            lane.run(one_deeper(lane.progress.job.context, self._level), self._timeout)
            lane = self._leave(lane)
        if lane is not None:
            self._launch(lane)

    def _start_task(self, lane: Lane) -> None:
        assert lane.loop is not None
        context = one_deeper(lane.progress.job.context, self._level)
        lane.task = lane.loop.loop.create_task(self._work_async(lane), context=context)

    async def _work_async(self, lane: Lane) -> None:
        await lane.run_async()
        depth.set(self._level)  # What reacts to the report is not inside the evaluation.
        if following := self._leave(lane):
            self._launch(following)

    def _leave(self, lane: Lane) -> Lane | None:
        """Report the job if this was its last lane, and return the lane to go on with."""
        progress = lane.progress
        with self._lock:
            if lane not in self._lanes:
                if name := self._left_behind.pop(lane, None):
                    self._count_hung(name, -1)
                return None
            progress.lanes -= 1
            complete = not progress.lanes and not progress.todo
        if complete:
            call_logged(progress.finish)
        return self._next_lane(after=lane)

    def _count_hung(self, name: str, change: int) -> None:
        self._hung[name] += change
        if self._hung[name] >= MAX_HUNG_THREADS:
            self._refused.add(name)
        else:
            self._refused.discard(name)

    def _watch(self) -> None:
        with self._lock:
            lanes, head = list(self._lanes), self._queue[0] if self._queue else None
            watching = self._watching = bool(lanes) or head is not None
        if watching:
            clock.call_later(WATCH_SECONDS, self._watch)
        now = monotonic()
        elapsed, self._last_look = now - self._last_look, now
        blocked: dict[object, float] = {
            loop: loop.blocked_for(now) for loop in {lane.loop for lane in lanes} if loop
        }
        stalled = head is not None and head is self._head_at_last_look
        self._head_at_last_look = head
        for lane in lanes:
            for index in lane.held.copy():
                if index != lane.seen or not lane.started:
                    lane.seen, lane.since = index, now
                else:
                    stalled = True
                    lane.since += elapsed if lane.task in waiting_for_turn else 0.0
                self._check(lane, index, now, blocked.get(lane.loop, 0.0))
        if stalled:
            self._open(self._limit)

    def _check(self, lane: Lane, index: int, now: float, blocked_for: float) -> None:
        evaluation, loop = lane.progress.evaluation_at(index), lane.loop
        stop = lane.progress.job.reason_to_stop(now)
        overdue = now - lane.since >= self._timeout
        if loop and (stop or overdue or not lane.started) and blocked_for >= min(self._timeout / 2, 1.0):
            loop.set_aside()
        if stop:
            self._give_up(lane, index, erred(evaluation.name, stop, (now - lane.since) * 1000))
        elif loop and loop.is_aside and (lane.task is None or lane.task is not loop.current_task()):
            self._give_up(lane, index, None)
        elif overdue:
            self._give_up(lane, index, timed_out(evaluation, self._timeout))

    def _give_up(self, lane: Lane, index: int, cell: Cell | None) -> None:
        """Replace the lane. Its cell ends as `cell`, or starts again if that is None."""
        progress = lane.progress
        with self._lock:
            if not lane.seize(index):
                return
            self._remove(lane)
            progress.lanes -= 1
            if not progress.is_async:
                name = self._left_behind[lane] = progress.evaluation_at(index).name
                self._count_hung(name, 1)
            if cell is None:
                progress.todo.appendleft(index)
            else:
                progress.cells[index] = cell
            if progress.todo:
                self._queue.appendleft(progress)
            complete = not progress.lanes and not progress.todo
        if lane.loop and lane.task:
            lane.loop.call_soon(lane.task.cancel)
        if complete:
            call_logged(progress.finish)
        self._open(1)
