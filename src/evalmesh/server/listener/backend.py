"""The listener's threads, on which a check that lacks a field of a trace is told why the trace lacks it."""

from evalmesh.backends.threads import ThreadPoolBackend, ThreadPoolConfig
from evalmesh.core.errors import BadInput, ErrorInfo, MissingField
from evalmesh.core.job import Columns, Deliver, Job

UNREADABLE = "unreadable"
"""The field of a trace's record that says why it has no reply."""


class TraceBackend(ThreadPoolBackend):
    """The usual error would suggest another field, but no binding can mend such a trace."""

    def __init__(self, timeout_seconds: float | None = None) -> None:
        super().__init__(
            None if timeout_seconds is None else ThreadPoolConfig(timeout_seconds=timeout_seconds)
        )

    def schedule(self, job: Job, deliver: Deliver) -> None:
        def deliver_explained(part: Job, columns: Columns) -> None:
            for column in columns:
                for record, (outcome, *_) in zip(part.records, column, strict=True):
                    if outcome.error and outcome.error.kind == MissingField.kind:
                        outcome.error = ErrorInfo(BadInput.kind, record[UNREADABLE])
            deliver(part, columns)

        is_unreadable = all(isinstance(record.get(UNREADABLE), str) for record in job.records)
        super().schedule(job, deliver_explained if is_unreadable else deliver)
