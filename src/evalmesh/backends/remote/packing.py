"""Turn errands into one request, and weed out the records that cannot go."""

import math
from collections.abc import Sequence
from time import monotonic

from evalmesh import telemetry
from evalmesh.backends.remote.errand import Errand, narrow
from evalmesh.backends.remote.wire import Records, Request, Wanted, encode_request
from evalmesh.core.errors import ErrorInfo
from evalmesh.core.plain import NotJson
from evalmesh.core.records import Record


def pack(
    errands: Sequence[Errand], wanted: list[Wanted], width: int, timeout: float, max_bytes: int
) -> bytes | None:
    """Return the request, or None if a record is not JSON or the whole is too large."""
    jobs = [errand.job for errand in errands]
    try:
        records = Records.of([record for job in jobs for record in job.records])
    except NotJson:
        return None
    # Cheap beside a trip to a worker is not cheap beside starting a coroutine, so those always overlap.
    cheap = all(job.cheap for job in jobs) and not jobs[0].evaluations[0].is_async
    request = Request(wanted, records, timeout, width, cheap, max_bytes)
    if (deadline := max(job.deadline for job in jobs)) < math.inf:
        request.seconds_left = deadline - monotonic()
    if telemetry.is_imported():
        from evalmesh.backends.remote.traces import headers_for

        request.traces = headers_for(jobs)
    body = encode_request(request)
    return body if len(body) <= max_bytes else None


def repack(errands: Sequence[Errand], max_bytes: int) -> list[Errand]:
    """After `pack` has refused them, fail the records at fault and return what should be sent instead."""
    faults = [[_fault(record, max_bytes) for record in errand.job.records] for errand in errands]
    if any(map(any, faults)):
        return [rest for each in zip(errands, faults, strict=True) for rest in _without_faulty(*each)]
    if len(faults) == len(faults[0]) == 1:  # It fits only without its envelope.
        errands[0].fail(_too_large(f"With its envelope, the record takes over {max_bytes:,}", max_bytes))
        return []
    return narrow(errands)


def _without_faulty(errand: Errand, faults: list[ErrorInfo | None]) -> list[Errand]:
    columns = range(len(errand.job.evaluations))
    bad = {row: fault for row, fault in enumerate(faults) if fault}
    good = [row for row in range(len(faults)) if row not in bad]
    parts = errand.divide([(columns, rows) for rows in [*([row] for row in bad), good] if rows], apart=False)
    for part, fault in zip(parts, bad.values(), strict=False):
        part.fail(fault)
    return parts[len(bad) :]


def _fault(record: Record, max_bytes: int) -> ErrorInfo | None:
    try:
        size = len(Records.of([record]).json)
    except NotJson as error:
        field = next((f" (field {key!r})" for key in record if not _is_json({key: record[key]})), "")
        return ErrorInfo("cannot_travel", f"The record cannot be sent to a worker{field}: {error}.")
    return _too_large(f"The record takes {size:,}", max_bytes) if size > max_bytes else None


def _is_json(record: Record) -> bool:
    try:
        Records.of([record])
    except NotJson:
        return False
    return True


def _too_large(size: str, max_bytes: int) -> ErrorInfo:
    return ErrorInfo(
        "too_large",
        f"{size} bytes as JSON, and this engine carries at most {max_bytes:,}. "
        "Send a reference to the content instead, and read it in the evaluation.",
    )
