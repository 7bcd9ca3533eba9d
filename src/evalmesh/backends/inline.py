"""Blocking mode's backend: the job runs on the caller's thread, before `submit` returns."""

from evalmesh.core.backend import Backend, Profile
from evalmesh.core.execute import execute
from evalmesh.core.job import Job, Report


class InlineBackend(Backend):
    profile = Profile(job_seconds=0.002, workers=1, concurrency=1, max_records=128)

    def submit(self, job: Job, report: Report) -> None:
        report([[execute(evaluation, record) for record in job.records] for evaluation in job.evaluations])
