"""Sees each job through an engine: sends it, sends it again if it is lost, and reports it once."""

import threading
import uuid
from collections import Counter
from collections.abc import Callable, Sequence
from time import monotonic

import msgspec

from evalmesh.backends.remote.config import EngineConfig
from evalmesh.backends.remote.errand import Errand, narrow
from evalmesh.backends.remote.leftovers import Recollection
from evalmesh.backends.remote.lines import MAX_CRASHES, Lines, Load, Sizing
from evalmesh.backends.remote.outlook import Outlook
from evalmesh.backends.remote.packing import pack, repack
from evalmesh.backends.remote.transport import CannotTravel, Events, Parcel, Transport
from evalmesh.backends.remote.wire import REPLY_TOO_LARGE, Wanted, decode_reply
from evalmesh.core.errors import ErrorInfo, describe
from evalmesh.core.job import Columns, Job, Report
from evalmesh.runtime.timers import clock

MAX_CRASHING_RECORDS = 10
"""Records in a row that may crash one evaluation before a batch stops."""

_WATCH_SECONDS = 0.1
_CLOSED = ErrorInfo("cancelled", "The backend was closed before this evaluation finished.")
_NOT_LOADED = frozenset({"unknown_evaluation", "stale_evaluation"})


class Courier:
    def __init__(self, config: EngineConfig, sizing: Sizing, connect: Callable[[Events], Transport]) -> None:
        self.outlook = Outlook(config, monotonic())
        self._config, self._sizing = config, sizing
        self._changed = threading.Condition(threading.Lock())
        self._lines = Lines(sizing)
        self._in_flight: dict[str, Load] = {}
        self._crashing: Counter[str] = Counter()
        self._watched_at: float | None = None
        self._closed = False
        self._transport = connect(self)
        self._recollection = Recollection(self._transport, self._nudge)
        threading.Thread(target=self._send_for_ever, name="evalmesh-courier", daemon=True).start()

    def submit(self, job: Job, report: Report) -> None:
        with self._changed:
            self._lines.add(Errand(job, [report], monotonic()))
            self._wake()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()
        self._sweep()
        self._transport.close()

    # What the transport reports.

    def starting(self) -> None:
        self.outlook.starting(monotonic())

    def reached(self, processes: int) -> None:
        with self._changed:
            self.outlook.reached(processes, monotonic())
            self._changed.notify()

    def unreachable(self, reason: str) -> None:
        with self._changed:
            self.outlook.unreachable(reason, monotonic())

    def answered(self, parcel_id: str, reply: bytes) -> None:
        if (load := self._land(parcel_id)) is None:
            return
        errands = load.errands
        columns = decode_reply(reply, [evaluation.name for evaluation in errands[0].job.evaluations])
        if not isinstance(columns, ErrorInfo):
            self._deliver(errands, columns)
        elif columns.kind != REPLY_TOO_LARGE:
            _fail(errands, columns)
        elif len(errands) > 1 or errands[0].cells > 1:
            self._put_back(narrow(errands))
        else:
            _fail(errands, msgspec.structs.replace(columns, kind="too_large"))

    def lost(self, parcel_id: str, crashed: bool) -> None:
        if load := self._land(parcel_id):
            self._put_back(self._after_crash(load.errands) if crashed else load.errands)

    # Sending.

    def _wake(self) -> None:
        self._changed.notify()
        if self._watched_at is None:
            self._watched_at = monotonic()
            clock.call_later(_WATCH_SECONDS, self._watch)

    def _nudge(self) -> None:
        with self._changed:
            self._changed.notify()

    def _send_for_ever(self) -> None:
        while True:
            with self._changed:
                while not self._closed and (load := self._next_load()) is None:
                    self._changed.wait()
                if self._closed or load is None:
                    return
                parcel_id = uuid.uuid4().hex
                self._in_flight[parcel_id] = load
            try:
                self._send(parcel_id, load)
            except Exception as error:
                self._land(parcel_id)
                known = isinstance(error, CannotTravel)
                reason = ErrorInfo("cannot_travel", str(error), fatal=True) if known else describe(error)
                _fail(load.errands, reason)

    def _next_load(self) -> Load | None:
        if not self.outlook.is_up:
            return None
        return self._lines.take(self.outlook.processes, self._recollection.is_complete)

    def _send(self, parcel_id: str, load: Load) -> None:
        errands, job, config = load.errands, load.errands[0].job, self._config
        wanted = [Wanted(each.name, self._transport.identify(each), each.binding) for each in job.evaluations]
        scope = job.bulk.scope if job.bulk else None
        rest = self._recollection.settle(scope, errands, wanted)
        limit = self._sizing.max_bytes
        body = pack(errands, wanted, load.width, config.timeout_seconds, limit) if rest == errands else None
        if body is None:
            self._land(parcel_id)
            return self._put_back(repack(errands, limit) if rest == errands else rest)
        waits = job.evaluations[0].is_async or (config.max_workers or 0) > max(self.outlook.processes, 1)
        try:
            self._transport.send(Parcel(parcel_id, body, tuple(job.evaluations), scope, waits))
        except Exception as error:
            self.unreachable(str(error) or type(error).__name__)
            self.lost(parcel_id, crashed=False)
        return None

    # Endings.

    def _land(self, parcel_id: str) -> Load | None:
        with self._changed:
            if load := self._in_flight.pop(parcel_id, None):
                self._lines.release(load)
                if self._lines:
                    self._changed.notify()
        return load

    def _put_back(self, errands: Sequence[Errand]) -> None:
        with self._changed:
            self._lines.put_back([errand for errand in errands if errand.waiting])
            self._wake()

    def _deliver(self, errands: Sequence[Errand], columns: Columns) -> None:
        self._lines.observe(columns)
        for evaluation, cells in zip(errands[0].job.evaluations, columns, strict=True):
            self._crashing.pop(evaluation.name, None)
            if (error := cells[0][0].error) and error.kind in _NOT_LOADED:
                message = f"{error.message} {self._config.how_to_start_workers(evaluation)}"
                for cell in cells:
                    cell[0].error = msgspec.structs.replace(error, message=message)
        start = 0
        for errand in errands:
            end = start + len(errand.job.records)
            errand.finish([cells[start:end] for cells in columns])
            start = end

    def _after_crash(self, errands: list[Errand]) -> list[Errand]:
        errand = errands[0]
        if len(errands) > 1 or errand.cells > 1:
            return narrow(errands)
        errand.crashes += 1
        if errand.crashes < MAX_CRASHES:
            return errands
        name = errand.job.evaluations[0].name
        self._crashing[name] += 1
        message = (
            f"The worker process died each of the {MAX_CRASHES} times that it ran {name} on this record: "
            "it crashed, ran out of memory, or froze the interpreter past the timeout. See the worker's log."
        )
        errand.fail(ErrorInfo("worker_lost", message, fatal=self._crashing[name] >= MAX_CRASHING_RECORDS))
        return []

    def _watch(self) -> None:
        with self._changed:
            now = monotonic()
            self.outlook.excuse(max(0.0, now - (self._watched_at or now) - 5 * _WATCH_SECONDS))
            self._watched_at = now if self._lines or self._in_flight else None
            if self._watched_at is not None:
                clock.call_later(_WATCH_SECONDS, self._watch)
        self._sweep()

    def _sweep(self) -> None:
        """End the errands that nobody waits for, or that have waited long enough for the engine."""
        now = monotonic()

        def reason(errand: Errand) -> ErrorInfo | None:
            if self._closed:
                return _CLOSED
            return errand.job.reason_to_stop(now) or self.outlook.reason_to_give_up(errand, now)

        with self._changed:
            ended, loads = list(self._lines.remove(reason)), list(self._in_flight.items())
        for parcel_id, load in loads:
            errors = [(errand, reason(errand)) for errand in load.errands if errand.waiting]
            ended += [(errand, error) for errand, error in errors if error]
            if errors and all(error for _, error in errors) and self._land(parcel_id):
                self._transport.withdraw(parcel_id)
        for errand, error in ended:
            errand.fail(error)


def _fail(errands: Sequence[Errand], error: ErrorInfo) -> None:
    for errand in errands:
        errand.fail(error)
