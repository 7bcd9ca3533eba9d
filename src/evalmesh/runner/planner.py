"""The cost model: measure each evaluation as it runs, and size jobs from that."""

import math
from collections.abc import Sequence

import msgspec

from evalmesh.core.backend import Backend
from evalmesh.core.evaluation import Evaluation
from evalmesh.core.job import Columns, Job

CHEAP_SHARE = 0.05
"""An evaluation is cheap if it takes less than this share of the work that is worth a hand-off."""

_SAMPLES = 8
_WEIGHT = 0.3


class Group(msgspec.Struct, frozen=True):
    """Evaluations that share a job."""

    columns: tuple[int, ...]
    evaluations: tuple[Evaluation, ...]
    cheap: bool


class Planner:
    """Threads update the estimates without a lock: a lost measurement does no harm."""

    def __init__(self, evaluations: Sequence[Evaluation], backend: Backend) -> None:
        self._evaluations, self._backend = evaluations, backend
        self._cheap_ms = backend.profile.job_seconds * CHEAP_SHARE * 1000
        self._cost_ms = {evaluation.name: math.inf for evaluation in evaluations}
        self._regroup()

    @property
    def overlap(self) -> int:
        return self._backend.profile.overlap

    def is_cheap(self, evaluation: Evaluation) -> bool:
        return self._cost_ms[evaluation.name] < self._cheap_ms

    def observe(self, job: Job, columns: Columns) -> None:
        costs, limit, changed = self._cost_ms, self._cheap_ms, False
        for evaluation, column in zip(job.evaluations, columns):  # noqa: B905 (strict= is slow)
            if len(column) == 1:
                latest = column[0][0].latency_ms
            else:
                # Without the longest, which is often just a wait for the GIL.
                sample = [cell[0].latency_ms for cell in column[:: len(column) // _SAMPLES or 1]]
                latest = sum(sorted(sample)[:-1]) / (len(sample) - 1)
            if latest:  # Zero means that it never ran.
                before = costs[evaluation.name]
                after = latest if before == math.inf else before + _WEIGHT * (latest - before)
                costs[evaluation.name] = after
                changed |= (before < limit) != (after < limit)
        if changed:
            self._regroup()

    def records_a_job(self) -> int:
        profile = self._backend.profile
        size = profile.max_records
        for group in self.groups:
            cost_ms = sum([self._cost_ms[evaluation.name] for evaluation in group.evaluations])
            least = profile.overlap if group.evaluations[0].is_async else 1
            size = min(size, max(least, int(profile.job_seconds * 1000 / cost_ms)))
        return size

    def jobs_in_flight(self, records_a_job: int) -> int:
        """Twice what can run, so that the next job is always on its way."""
        profile = self._backend.profile
        waits = any(group.evaluations[0].is_async and not group.cheap for group in self.groups)
        return 2 * max(profile.workers, math.ceil(profile.concurrency / records_a_job) if waits else 1)

    def _regroup(self) -> None:
        """Cheap evaluations of one kind share a hand-off. Slow and unknown ones run side by side."""
        members: dict[tuple[bool, object], list[int]] = {}
        for column, evaluation in enumerate(self._evaluations):
            key = (True, evaluation.is_async) if self.is_cheap(evaluation) else (False, column)
            members.setdefault(key, []).append(column)
        self.groups = [
            Group(tuple(columns), tuple(self._evaluations[column] for column in columns), cheap)
            for (cheap, _), columns in members.items()
        ]
