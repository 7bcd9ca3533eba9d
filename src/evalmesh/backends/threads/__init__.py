"""Runs jobs in this process: plain functions on daemon threads, coroutines on a loop thread."""

from evalmesh.backends.threads.pool import Pool
from evalmesh.core.backend import DEFAULT_WORKERS, Backend, BackendConfig, Profile
from evalmesh.core.job import Job, Report
from evalmesh.runtime.nesting import depth


class ThreadPoolConfig(BackendConfig, frozen=True, kw_only=True):
    pass


class ThreadPoolBackend(Backend):
    """Threads are borrowed from the process and expire when idle, so there is nothing to close."""

    def __init__(self, config: ThreadPoolConfig | None = None) -> None:
        self.config = config = config or ThreadPoolConfig()
        workers = config.max_workers or DEFAULT_WORKERS
        self.profile = Profile(
            job_seconds=0.002, workers=workers, concurrency=config.concurrency, max_records=128
        )
        self._one_bound = config.has_one_bound
        self._pools: dict[tuple[int, bool], Pool] = {}

    def submit(self, job: Job, report: Report) -> None:
        # A fallback, like a nested call, must not queue behind the evaluations that hang.
        level = job.context.get(depth, 0) + job.is_fallback
        coroutines = job.evaluations[0].is_async and not self._one_bound
        pool = self._pools.get((level, coroutines))
        if pool is None:
            limit = self.profile.concurrency if coroutines else self.profile.workers
            pool = Pool(limit, self.config.timeout_seconds, level)
            pool = self._pools.setdefault((level, coroutines), pool)
        pool.submit(job, report)
