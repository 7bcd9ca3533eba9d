"""Outcomes that a durable engine finished for a caller that was no longer there."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from hashlib import blake2b

import msgspec

from evalmesh.backends.remote.errand import Errand
from evalmesh.backends.remote.transport import Exchange, Transport
from evalmesh.backends.remote.wire import Wanted, decode_reply, decode_request
from evalmesh.core.errors import ErrorInfo
from evalmesh.core.job import Bulk, Job
from evalmesh.core.outcome import Cell, error_of
from evalmesh.core.plain import to_plain
from evalmesh.core.records import Record
from evalmesh.runtime.timers import clock


class Recollection:
    """Asks the engine once for each batch that has a scope. Only the sending thread uses it."""

    def __init__(self, transport: Transport, wake: Callable[[], None]) -> None:
        self._transport, self._wake = transport, wake
        self._asked: set[Bulk] = set()
        self._answers: defaultdict[str | None, list[Future[list[Exchange]]]] = defaultdict(list)
        self._leftovers: defaultdict[str | None, _Leftovers] = defaultdict(_Leftovers)

    def is_complete(self, job: Job) -> bool:
        """Batches may share a scope, and each waits for all the answers: any may hold its results."""
        bulk = job.bulk
        if bulk is None or bulk.scope is None:
            return True
        if bulk not in self._asked:
            self._asked = {bulk, *(other for other in self._asked if not other.abandoned)}
            if answer := self._transport.recall(bulk.scope):
                self._answers[bulk.scope].append(answer)
                answer.add_done_callback(lambda _: clock.call_later(0, self._wake))
        return all(answer.done() for answer in self._answers.get(bulk.scope, ()))

    def settle(self, scope: str | None, errands: list[Errand], wanted: Sequence[Wanted]) -> list[Errand]:
        """Report the cells that are already known, and return errands for the others."""
        for answer in self._answers.pop(scope, ()):
            self._leftovers[scope].add(answer.result())
        if not (leftovers := self._leftovers.get(scope)):
            return errands
        return [part for errand in errands for part in leftovers.settle(errand, wanted)]


class _Leftovers:
    """Jobs are cut differently after a resume, so a cell is found by its evaluation and its record.

    Each is handed out once: equal records are separate samples, and get separate outcomes.
    """

    def __init__(self) -> None:
        self._cells: dict[tuple[Wanted, bytes], list[Cell]] = {}

    def __bool__(self) -> bool:
        return bool(self._cells)

    def add(self, exchanges: Sequence[Exchange]) -> None:
        for body, reply in exchanges:
            request = decode_request(body)
            columns = decode_reply(reply, [each.name for each in request.evaluations])
            if isinstance(columns, ErrorInfo):
                continue
            digests = list(map(_digest, request.records.read()))
            for wanted, cells in zip(request.evaluations, columns, strict=True):
                for digest, cell in zip(digests, cells, strict=True):
                    if error_of(cell) is None:
                        self._cells.setdefault((wanted, digest), []).append(cell)

    def settle(self, errand: Errand, wanted: Sequence[Wanted]) -> list[Errand]:
        digests = list(map(_digest, errand.job.records))
        found = [[self._take(each, digest) for digest in digests] for each in wanted]
        if not any(map(any, found)):
            return [errand]
        rows: defaultdict[tuple[int, bool], list[int]] = defaultdict(list)
        for column, cells in enumerate(found):
            for row, cell in enumerate(cells):
                rows[column, bool(cell)].append(row)
        parts = errand.divide([([column], each) for (column, _), each in rows.items()], apart=False)
        for part, (column, known) in zip(parts, rows, strict=False):
            if known:
                part.finish([list(filter(None, found[column]))])
        return [part for part in parts if part.waiting]

    def _take(self, wanted: Wanted, digest: bytes) -> Cell | None:
        cells = self._cells.get((wanted, digest))
        if cells and len(cells) == 1:
            del self._cells[wanted, digest]
        return cells.pop() if cells else None


def _digest(record: Record) -> bytes:
    return blake2b(msgspec.json.encode(to_plain(record), order="sorted"), digest_size=16).digest()
