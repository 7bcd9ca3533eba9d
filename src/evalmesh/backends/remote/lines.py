"""Errands that wait their turn, and the choice of which go next. The courier's lock guards all of it."""

import math
from collections import Counter, deque
from collections.abc import Callable, Iterable, Sequence

import msgspec

from evalmesh.backends.remote.config import EngineConfig
from evalmesh.backends.remote.errand import Errand
from evalmesh.core.backend import DEFAULT_CONCURRENCY, Profile
from evalmesh.core.errors import ErrorInfo
from evalmesh.core.job import Columns, Job

MAX_CRASHES = 3
"""Deaths of a worker, the last with nothing else running, after which a cell is an error."""
MAX_RECORDS = 1000

_TRIVIAL_SECONDS = 0.001


class Sizing(msgspec.Struct, frozen=True):
    config: EngineConfig
    job_seconds: float
    max_overlap: int
    max_bytes: int

    @property
    def overlap(self) -> int:
        return max(
            1, self.max_overlap * min(self.config.concurrency, DEFAULT_CONCURRENCY) // DEFAULT_CONCURRENCY
        )

    def workers(self, processes: int) -> int:
        """Two for each process, so that its next task is always on its way."""
        return self.config.max_workers or 2 * max(processes, 1)

    def profile(self, processes: int) -> Profile:
        return Profile(
            job_seconds=self.job_seconds,
            workers=self.workers(processes),
            concurrency=self.config.concurrency,
            overlap=self.overlap,
            max_records=MAX_RECORDS,
        )


class Load(msgspec.Struct, eq=False):
    """Errands with the same evaluations, which travel together and hold `width` places meanwhile."""

    errands: list[Errand]
    width: int
    budget: tuple[bool, bool]


class Lines:
    """A line for each set of evaluations and each batch. They take turns."""

    def __init__(self, sizing: Sizing) -> None:
        self._sizing, config = sizing, sizing.config
        self._one_bound = config.has_one_bound
        self._lines: dict[object, deque[Errand]] = {}
        self._suspects: deque[Errand] = deque()
        self._taken: Counter[tuple[bool, bool]] = Counter()
        self._on_trial = False
        self._seconds: dict[str, float] = {}

    def __bool__(self) -> bool:
        return bool(self._lines or self._suspects)

    def add(self, errand: Errand) -> None:
        self._line_for(errand).append(errand)

    def put_back(self, errands: Sequence[Errand]) -> None:
        for errand in reversed(errands):
            self._line_for(errand).appendleft(errand)

    def take(self, processes: int, may_go: Callable[[Job], bool]) -> Load | None:
        """Return the next load that there is room for."""
        if self._suspects or self._on_trial:
            # A cell is blamed for a crash only if nothing else was running.
            if self._taken.total():
                return None
            self._on_trial = True
            return self._hold(Load([self._suspects.popleft()], 1, (False, False)))
        for key, line in self._lines.items():
            if may_go(line[0].job) and (load := self._load_from(line, processes)):
                del self._lines[key]
                if line:
                    self._lines[key] = line
                return self._hold(load)
        return None

    def release(self, load: Load) -> None:
        self._taken[load.budget] -= load.width
        self._on_trial = False

    def observe(self, columns: Columns) -> None:
        for cells in columns:
            sample = cells[:8]
            mean_ms = sum([cell[0].latency_ms for cell in sample]) / len(sample)
            self._seconds[sample[0][0].eval_name] = mean_ms / 1000 or math.inf

    def remove(self, reason: Callable[[Errand], ErrorInfo | None]) -> Iterable[tuple[Errand, ErrorInfo]]:
        """Take out errands that have a reason to end. The oldest come first, so only heads are asked."""
        removed = []
        for line in (self._suspects, *self._lines.values()):
            while line and (error := reason(line[0])):
                removed.append((line.popleft(), error))
        self._lines = {key: line for key, line in self._lines.items() if line}
        return removed

    def _line_for(self, errand: Errand) -> deque[Errand]:
        if errand.crashes == MAX_CRASHES - 1:
            return self._suspects
        job = errand.job
        key = (*job.evaluations, job.bulk, job.is_fallback, job.has_fallback_backend, job.width)
        return self._lines.setdefault(key, deque())

    def _hold(self, load: Load) -> Load:
        self._taken[load.budget] += load.width
        return load

    def _load_from(self, line: deque[Errand], processes: int) -> Load | None:
        sizing, first = self._sizing, line[0]
        job, is_async = first.job, first.job.evaluations[0].is_async
        coroutines = is_async and not self._one_bound
        budget = (coroutines, job.is_fallback)  # A fallback must not wait behind the evaluations that hang.
        limit = sizing.config.concurrency if coroutines else sizing.workers(processes)
        widest = min(sizing.overlap if is_async else 1, job.width or limit)
        # Records that share a parcel wait for each other. That is worth it only if they are
        # trivial, or would have to queue anyway.
        seconds = sum([self._seconds.get(evaluation.name, math.inf) for evaluation in job.evaluations])
        most = min(MAX_RECORDS, sizing.job_seconds / seconds)
        free = limit - self._taken[budget]
        if seconds > _TRIVIAL_SECONDS:
            most = min(most, math.ceil(len(line) / max(free, 1)))
        if len(line) > limit:
            most = max(most, widest)
        if free < min(widest, max(first.cells, min(most, len(line)))):
            return None
        errands, records = [line.popleft()], len(job.records)
        while line and not (first.apart or line[0].apart) and records + len(line[0].job.records) <= most:
            records += len(line[0].job.records)
            errands.append(line.popleft())
        return Load(errands, min(widest, free, records * len(job.evaluations)), budget)
