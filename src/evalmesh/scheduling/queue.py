"""Jobs that wait, the slots that they wait for, and how much of them starts at a time.

The scheduler's lock guards all of it but the measurements.
"""

import math
from bisect import insort_left, insort_right
from collections import deque
from collections.abc import Sequence
from typing import Any

import msgspec

from evalmesh.core.backend import Profile
from evalmesh.core.errors import ErrorInfo
from evalmesh.core.job import Columns, Deliver, Job
from evalmesh.runtime.threads import call_logged
from evalmesh.scheduling.cost import Cost

HUNG_SECONDS = 1.0
"""No call counts as hung before it has run this long."""

UNBOUNDED = 1_000_000
"""An overbooking factor that holds no job back."""
OLDEST, NEWEST = 0, -1
"""The two sides of a queue."""

_OVERRUN_JOBS = 10  # No job has overrun before it has taken this many times `job_seconds`.
_HAND_OFF_RECORDS = 32
_MEASURE_EVERY = 8
_TRIVIAL_SECONDS = 0.001
_MARGIN_SECONDS = 0.005  # For getting a job to its thread, and its result back.


class PendingJob(msgspec.Struct, eq=False):
    """A job, or a piece of one, that has not been delivered yet."""

    job: Job
    deliver: Deliver
    since: float
    max_records: int | None = None
    """Set once it has been handed back: it then starts in pieces of this size, joined to nothing."""
    note: Any = None
    taken: int = 0
    """How many of its first records have left the queue."""

    @property
    def records(self) -> int:
        return len(self.job.records) - self.taken

    def with_job(self, job: Job) -> "PendingJob":
        return PendingJob(job, self.deliver, self.since, self.max_records, self.note)

    def cut(self, records: int) -> "PendingJob":
        """Take off its next records."""
        job, start = self.job, self.taken
        self.taken = end = start + records
        part = msgspec.structs.replace(
            job, records=job.records[start:end], positions=job.positions[start:end]
        )
        return self.with_job(part)

    def end(self, error: ErrorInfo) -> None:
        call_logged(self.deliver, self.job, self.job.not_started(error))


class Slots:
    """A bound on how much runs at once, which several queues share."""

    def __init__(self, for_coroutines: bool, fixed: int | None, overbooking: int) -> None:
        self._for_coroutines, self._fixed, self.overbooking = for_coroutines, fixed, overbooking
        self.taken = 0
        self.last_progress = -math.inf
        self.patience = HUNG_SECONDS
        """How long nothing may finish before a call of unknown cost is taken for hung."""

    def limit(self, profile: Profile) -> int:
        bound = profile.concurrency if self._for_coroutines else profile.workers
        return self._fixed or bound * self.overbooking

    def pass_hung_calls(self, profile: Profile) -> bool:
        """A bound that the user chose is never exceeded."""
        return profile.passes_hung_calls and not self._fixed and not self._for_coroutines


class JobQueue:
    """Waiting jobs with the same evaluations and settings, in the order of their deadlines."""

    def __init__(self, like: Job, level: int, costs: Sequence[Cost], slots: Slots) -> None:
        self.evaluations, self.batch, self.gate = like.evaluations, like.batch, like.gate
        self.level, self.costs, self.slots = level, costs, slots
        self.is_async = like.evaluations[0].is_async
        self.is_handed_off = like.live_run is not None
        self._is_unbounded_hand_off = self.is_handed_off and slots.overbooking > 1
        self.has_deadlines = like.deadline < math.inf or like.start_by < math.inf
        self.waiting: deque[PendingJob] = deque()
        self.records = 0
        """In the waiting jobs."""
        self.running = 0
        self.on_time = 0
        """The running jobs that have not overrun."""
        self.computing: set[object] = set()
        """The jobs that have overrun, or were given up, and still use the CPU in this process."""
        self.is_held_by_gate = False
        self._unmeasured = 0
        self.read_costs()

    # What the cost model says.

    def read_costs(self) -> None:
        self.is_cheap = all(cost.is_cheap for cost in self.costs)
        is_one_kind = all(each.is_async == self.is_async for each in self.evaluations)
        self.runs_together = len(self.costs) == 1 or self.is_handed_off or (is_one_kind and self.is_cheap)
        """The evaluations belong in one job."""

    def observe(self, columns: Columns, has_overrun: bool) -> None:
        """Measure a finished job. Single cheap records are sampled, since it would add much to each."""
        if self.is_cheap and len(columns[0]) == 1 and not has_overrun:
            self._unmeasured += 1
            if self._unmeasured < _MEASURE_EVERY:
                return
        self._unmeasured = 0
        for cost, cells in zip(self.costs, columns, strict=True):
            cost.observe(cells)

    def turned_slow(self) -> None:
        for cost in self.costs:
            cost.turned_slow()

    def seconds(self) -> float:
        """Return what one record takes."""
        total = 0.0
        for cost in self.costs:
            total += cost.seconds
        return total

    def overrun_seconds(self, records_in_turn: float, profile: Profile) -> float:
        """Return how long a job may take before it counts as slower than expected."""
        least = profile.job_seconds * _OVERRUN_JOBS
        if self.is_cheap or (expected := self.seconds() * records_in_turn) == math.inf:
            return least
        return max(least, 3 * expected)

    def widest(self, profile: Profile) -> int:
        """Return how many cells of one job may run at once, each in a slot."""
        return min(profile.overlap, self.slots.limit(profile)) if self.is_async else 1

    def job_size(self, like: Job, profile: Profile) -> int:
        """Return how many records are worth one hand-off."""
        worthwhile = min(profile.job_seconds, like.time_limit / 4) / self.seconds()
        evidence = self.costs[0].measured // 2 + 2  # The first records may be unlike the rest.
        size = max(self.widest(profile), int(min(worthwhile, evidence)))
        if self._is_unbounded_hand_off:  # A burst goes at once, before anything is measured, in a few jobs.
            size = max(size, _HAND_OFF_RECORDS, self.records // 4)
        return max(1, min(size, profile.max_records, profile.max_bytes // (like.record_bytes or 1)))

    def can_start(self, profile: Profile) -> bool:
        limit = self.slots.limit(profile)
        free = limit - self.slots.taken
        if free <= 0 or (free < profile.overlap and free < min(self.widest(profile), self.records)):
            return False
        if not (busy := self.on_time + len(self.computing)) or self.is_handed_off:
            return True
        if not profile.in_process:  # Cheap coroutines need processes, whatever their slots allow.
            return not (profile.joins_calls and self.is_cheap and busy >= profile.workers)
        return not self.is_cheap and busy + 1 <= min(self.costs[0].threads, limit)

    def shed_at(self, job: Job) -> float:
        """Return the time after which the job could not finish by its deadline."""
        return min(job.start_by, job.deadline - self._seconds_needed())

    def _seconds_needed(self) -> float:
        needed = sum([cost.seconds + 2 * cost.spread for cost in self.costs])
        return _MARGIN_SECONDS + (0.0 if needed == math.inf else needed)

    # Adding and removing.

    def add(self, pending: PendingJob, first: bool) -> None:
        waiting = self.waiting
        if first:
            insort_left(waiting, pending, key=_due)
        elif waiting and self.has_deadlines and _due(pending) < _due(waiting[-1]):
            insort_right(waiting, pending, key=_due)
        else:
            waiting.append(pending)
        self.records += len(pending.job.records)

    def side_to_serve(self, now: float) -> int:
        """Return whether the `OLDEST` or the `NEWEST` job goes next.

        In an overload the oldest job always has barely enough time, so serving in order would spend
        the whole capacity on calls that end too late.
        """
        oldest = self.waiting[OLDEST]
        if (deadline := oldest.job.deadline) == math.inf:
            return OLDEST
        return OLDEST if deadline - now > max(now - oldest.since, 2 * self._seconds_needed()) else NEWEST

    def records_to_start(self, side: int, profile: Profile) -> int:
        """Return how many records the next job should have."""
        if self.records == 1:
            return 1
        first = self.waiting[side]
        size = self.job_size(first.job, profile)
        # On threads a hand-off is dear only beside cheap work, and a task has the context of one caller.
        joins = profile.joins_calls and (not profile.in_process or (self.is_cheap and not self.is_async))
        if not joins or first.max_records is not None:
            return min(size, first.records, first.max_records or size)
        if not (profile.in_process or self._is_unbounded_hand_off) and self.seconds() > _TRIVIAL_SECONDS:
            # Records that share a job wait for each other, which is worth it only if they must queue anyway.
            limit = self.slots.limit(profile)
            least = self.widest(profile) if self.batch or self.records > limit else 1
            size = min(size, max(least, math.ceil(self.records / (limit - self.slots.taken))))
        return min(size, self.records)

    def remove(self, side: int, records: int) -> list[PendingJob]:
        """Take up to so many records from one side."""
        waiting, removed = self.waiting, []
        while True:
            first = waiting[side]
            if (count := first.records) <= records:
                del waiting[side]
            else:
                count = records
            removed.append(first if count == len(first.job.records) else first.cut(count))
            self.records -= count
            records -= count
            if not records or not waiting or waiting[side].max_records is not None:
                return removed

    def remove_one(self, side: int) -> PendingJob:
        return self.remove(side, self.waiting[side].records)[0]


def _due(pending: PendingJob) -> float:
    return min(pending.job.deadline, pending.job.start_by)
