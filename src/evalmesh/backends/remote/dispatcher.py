"""Sees each job through an engine: sends it, reports its replies, and hands back what was lost."""

import threading
import uuid
from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from time import monotonic

from msgspec.structs import replace

from evalmesh.backends.remote.config import EngineConfig
from evalmesh.backends.remote.health import EngineHealth
from evalmesh.backends.remote.packing import pack
from evalmesh.backends.remote.routing import Router
from evalmesh.backends.remote.sent import Losses, SentJob
from evalmesh.backends.remote.transport import CannotTravel, EngineListener, Loss, Transport
from evalmesh.backends.remote.wire import EvaluationRef, Reply, decode_reply
from evalmesh.core.backend import Profile
from evalmesh.core.errors import ErrorInfo, describe
from evalmesh.core.job import CANCELLED, Job, not_started
from evalmesh.core.outcome import Cell
from evalmesh.runtime.logs import logger
from evalmesh.runtime.timers import Alarm, clock
from evalmesh.scheduling import RunningJob, Scheduler
from evalmesh.scheduling.queue import UNBOUNDED
from evalmesh.scheduling.running import Place

MAX_CRASHING_RECORDS = 10
"""Records in a row that may crash one evaluation before a batch stops."""
CRASHES_BEFORE_ISOLATION = 2
"""One crash is usually a worker that was stopped, and isolation is slow."""

_MIN_LOSSES = 3
_SEARCH_PIECES = 8
_CHECK_SECONDS = 0.1
_GATHER_SHARE = 0.1
"""After hand-offs are sent, the next wait this share of `job_seconds`, so that many go in one job."""


class RemoteDispatcher:
    """The scheduler's executor, and the transport's listener. The scheduler holds the queue."""

    def __init__(
        self,
        config: EngineConfig,
        profile_for: Callable[[int], Profile],
        max_bytes: int,
        connect: Callable[[EngineListener], Transport],
    ) -> None:
        self.health = EngineHealth(config, monotonic())
        self.profile = profile_for(0)
        self.scheduler = Scheduler(self, overbooking=self._overbooking)
        self._config, self._profile_for, self._max_bytes = config, profile_for, max_bytes
        self._router = Router()
        self._in_flight: dict[str, SentJob] = {}
        self._crashing: Counter[str] = Counter()
        self._may_send = threading.Event()
        self._alarm = Alarm(self._check, clock)
        self._checked: float | None = None
        self._closed = self._is_gathering = False
        self._transport = connect(self)
        threading.Thread(target=self._send_for_ever, name="evalmesh-dispatcher", daemon=True).start()

    def close(self) -> None:
        self._closed = True
        self._may_send.set()
        self._give_up_on_overdue()
        self._transport.close()

    # What the scheduler asks.

    def wake(self) -> None:
        self._may_send.set()
        self._alarm.set(monotonic() + _CHECK_SECONDS)

    def _overbooking(self, job: Job) -> int:
        """A hand-off is safe only once it is with the engine, so only a bound that the user set holds it."""
        is_bounded = self._config.max_workers or self._config.max_concurrency
        return UNBOUNDED if job.live_run and not is_bounded else 1

    def split(self, running: RunningJob) -> None:
        """The worker splits a slow job unasked, since only it knows when the job started."""

    def stop(self, running: RunningJob, error: ErrorInfo) -> None:
        for sent in self._in_flight.copy().values():
            if sent.running is running:
                self._withdraw(sent)

    # What the transport reports.

    def starting(self) -> None:
        self.health.starting(monotonic())

    def reached(self, processes: Mapping[str, int], problem: str = "") -> None:
        was_up, before, total = self.health.is_up, self.health.processes, sum(processes.values())
        self._router.processes = {version: count for version, count in processes.items() if count}
        self.health.reached(total, problem, monotonic())
        if not was_up or total != before:
            self.profile = self._profile_for(total)
            self.scheduler.wake()
            self._may_send.set()

    def unreachable(self, reason: str) -> None:
        self.health.unreachable(reason, monotonic())

    def replied(self, job_id: str, reply: bytes, last: bool) -> None:
        if sent := self._in_flight.pop(job_id, None) if last else self._in_flight.get(job_id):
            self._settle(sent, decode_reply(reply), last)

    def lost(self, job_id: str, loss: Loss) -> None:
        if (sent := self._in_flight.pop(job_id, None)) is None:
            return
        sent.take_back()
        now, config = monotonic(), self._config
        before = sent.losses or Losses(now)
        crashes = before.crashes + (loss == "crashed")
        # A process that died only after the timeout was frozen, and another would be for as long.
        froze = loss == "frozen" or (loss == "crashed" and now - sent.time >= config.timeout_seconds)
        isolated = before.isolated or froze or crashes >= CRASHES_BEFORE_ISOLATION
        losses = Losses(before.first, before.count + 1, crashes, isolated)
        if (
            losses.count >= _MIN_LOSSES
            and now - losses.first > config.outage_seconds + config.timeout_seconds
        ):
            sent.running.fail(_lost_too_often(losses, loss))
        else:
            # A crash in spite of isolation may be a record that takes down the whole worker.
            pieces = _SEARCH_PIECES if before.isolated and loss == "crashed" else 1
            sent.running.hand_back(pieces=pieces, note=losses)

    # Sending.

    def _send_for_ever(self) -> None:
        while not self._closed:
            self._may_send.wait()
            self._may_send.clear()
            while (
                self.health.is_up and not self._closed and (running := self.scheduler.take(self._may_start))
            ):
                if running.queue.is_handed_off and not running.queue.waiting:
                    self._is_gathering = True
                    clock.call_later(_GATHER_SHARE * self.profile.job_seconds, self._stop_gathering)
                try:
                    self._send(running)
                except CannotTravel as error:
                    running.fail(ErrorInfo("cannot_travel", str(error), fatal=True), started=False)
                except Exception as error:
                    running.fail(describe(error), started=False)

    def _may_start(self, job: Job) -> bool:
        return not (self._is_gathering and job.live_run)

    def _stop_gathering(self) -> None:
        self._is_gathering = False
        self._may_send.set()

    def _send(self, running: RunningJob) -> None:
        evaluations, batch = running.job.evaluations, running.job.batch
        refs = [
            EvaluationRef(each.name, self._transport.identify(each), each.binding) for each in evaluations
        ]
        max_workers = (batch and batch.max_workers) or self._config.max_workers or 0
        shares = evaluations[0].is_async or max_workers > max(self.health.processes, 1)
        shares = shares or running.queue.is_handed_off
        sent = SentJob(uuid.uuid4().hex, running, refs, self._router.choose(refs), shares, monotonic())
        if (body := pack(sent, self.profile, self._max_bytes)) is None:
            return
        self._in_flight[sent.id] = sent
        try:
            self._transport.send(sent, body)
        except Exception as error:
            self.unreachable(str(error) or type(error).__name__)
            self.lost(sent.id, "dropped")

    def _withdraw(self, sent: SentJob) -> None:
        if self._in_flight.pop(sent.id, None):
            sent.take_back()
            self._transport.withdraw(sent.id)

    def _stop_waiting_for(self, sent: SentJob) -> None:
        """A hand-off runs on. A caller that stays saves its errors, which show the trouble until then."""
        if sent.live_run is None or (sent.job.has_fallback_backend and not self._closed):
            self._withdraw(sent)
        elif self._in_flight.pop(sent.id, None):
            if not self._closed:
                sent.take_back()
            self._transport.leave(sent.id)

    # Replies.

    def _settle(self, sent: SentJob, reply: Reply, last: bool) -> None:
        running, losses, names = sent.running, sent.losses, [ref.name for ref in sent.refs]
        if sent.live_run is not None:
            _note_who_saves(sent, reply)
        if reply.error:
            return running.fail(reply.error)
        if reply.columns and not sent.is_isolated:
            self._crashing.clear()
            return running.finish(reply.read_columns(names))
        if cells := reply.read_cells(names):
            running.report(self._count_crashes(cells))
        if reply.unstarted:
            running.hand_back(reply.unstarted, note=losses)
        if reply.left_out:
            pieces = 1 + len(reply.left_out) // max(len(reply.cells), 1)
            running.hand_back(reply.left_out, pieces=pieces, note=losses)
        if last:
            for column, error in reply.mismatches.items():
                self._router.record_mismatch(sent.refs[column], reply.version, sent.version)
                self._find_another_worker(sent, column, error)
            missing = [place for place in running.open_places() if place[0] not in reply.mismatches]
            if missing:
                running.hand_back(missing, pieces=1, note=losses)
        return None

    def _find_another_worker(self, sent: SentJob, column: int, error: ErrorInfo) -> None:
        running, evaluation = sent.running, sent.job.evaluations[column]
        places = [place for place in running.open_places() if place[0] == column]
        wait = self._router.seconds_before_resending(sent.refs[column], monotonic())
        if wait is None or (wait and sent.job.has_fallback_backend):
            error = replace(error, message=f"{error.message} {self._config.how_to_start_workers(evaluation)}")
            running.report({place: not_started(evaluation.name, error) for place in places})
        elif places:
            clock.call_later(wait, partial(running.hand_back, places, pieces=1, note=sent.losses))

    def _count_crashes(self, cells: dict[Place, Cell]) -> dict[Place, Cell]:
        """Make the error fatal once every record seems to crash the evaluation."""
        for outcome, *_ in cells.values():
            if outcome.error is None or outcome.error.kind != "worker_lost":
                self._crashing.pop(outcome.eval_name, None)
                continue
            self._crashing[outcome.eval_name] += 1
            if self._crashing[outcome.eval_name] >= MAX_CRASHING_RECORDS:
                outcome.error = replace(outcome.error, fatal=True)
        return cells

    # Bounds on waiting.

    def _check(self) -> None:
        now = monotonic()
        self.health.allow_for_pause(max(0.0, now - (self._checked or now) - 5 * _CHECK_SECONDS))
        self._give_up_on_overdue()
        self._checked = None if self.scheduler.is_idle else now
        if self._checked is not None:
            self._alarm.set(now + _CHECK_SECONDS)

    def _give_up_on_overdue(self) -> None:
        now = monotonic()

        def reason(job: Job, since: float) -> ErrorInfo | None:
            return CANCELLED if self._closed else self.health.reason_to_give_up(job, since, now)

        self.scheduler.end_waiting(reason)
        for sent in self._in_flight.copy().values():
            if error := reason(sent.job, sent.time):
                self._stop_waiting_for(sent)
                sent.running.fail(error)
            elif sent.version and sent.version not in self._router.processes:
                self._transport.withdraw(sent.id)  # The last worker on its queue has gone.
                self.lost(sent.id, "dropped")


def _note_who_saves(sent: SentJob, reply: Reply) -> None:
    run = sent.live_run
    assert run is not None
    if reply.error or reply.mismatches:
        return sent.take_back()
    if (reply.columns or reply.cells) and not reply.saves and not run.has_worker_without_store:
        run.has_worker_without_store = True
        logger.warning(
            "A worker has no store, so this process saves the records of %r itself, and they do not "
            "outlive it. Give the workers --store or EVALMESH_URL.",
            run.name,
        )
    return sent.accepted()


def _lost_too_often(losses: Losses, loss: Loss) -> ErrorInfo:
    cause = {
        "dropped": "the engine lost the task. Is the broker short of memory, and evicting keys?",
        "crashed": "the worker died. See its log.",
        "frozen": "the worker process stopped responding, or the broker evicted its replies.",
    }[loss]
    return ErrorInfo("worker_lost", f"This work was sent {losses.count} times. The last time, {cause}")
