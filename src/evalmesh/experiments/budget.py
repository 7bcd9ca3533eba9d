"""Stop a run before it spends more than it may, allowing for the calls that are in flight.

Each call reserves ten times what the most expensive call of its evaluation so far would cost at its size,
or more if its `max_tokens` allows more. So calls run side by side while there is plenty left, and one at a
time at the very end.
"""

import threading
from collections import defaultdict, deque
from functools import partial

import msgspec

from evalmesh.core.backend import ScheduledBackend, check_positive
from evalmesh.core.errors import BatchStopped, ErrorInfo
from evalmesh.core.evaluation import Evaluation
from evalmesh.core.job import CANCELLED, Columns, Deliver, Job
from evalmesh.core.outcome import Cell
from evalmesh.core.records import Record, snapshot
from evalmesh.core.usage import Usage
from evalmesh.evaluators.judged import Judged
from evalmesh.experiments.previewing import Preview, can_preview, preview_context
from evalmesh.reports.formats import dollars

KIND = "budget"
MARGIN = 10
"""A model that thinks first may write ten times as much on one row as on the others."""
MAX_RUNNING = 512
"""For each evaluation. One that has been free so far may begin to pay."""


class _Call(msgspec.Struct):
    """One evaluation of one record."""

    backend: ScheduledBackend
    job: Job
    deliver: Deliver
    size: int
    ceiling: float
    """The most that its requests can cost, or 0 if nothing bounds them."""
    reserved: float | None = None
    """None if nothing is known yet of what it costs."""


class _Account(msgspec.Struct):
    """What one evaluation's calls have cost."""

    waiting: deque[_Call] = msgspec.field(default_factory=deque)
    running: int = 0
    measured: int = 0
    max_cost: float = 0.0
    max_cost_per_byte: float = 0.0

    def next_reservation(self) -> float | None:
        call = self.waiting[0]
        most = max(self.max_cost, self.max_cost_per_byte * call.size)
        return max(MARGIN * most, call.ceiling) if self.measured else None


class Budget:
    """Holds calls back while they might not fit. It is thread-safe."""

    def __init__(self, limit: float) -> None:
        check_positive("budget", limit)
        self._limit, self._spent, self._reserved = limit, 0.0, 0.0
        self._assumed = 0.0
        """The part of `_spent` that stands for requests that got no reply."""
        self._accounts: dict[tuple[str, bool], _Account] = defaultdict(_Account)
        self._paying = self._unknown = 0
        """How many of the running calls have a reservation, and how many have an unknown cost."""
        self._unpriced: str | None = None
        self._lock, self._is_starting = threading.Lock(), False

    def raise_if_spent(self) -> None:
        """Once all that was started has ended, so that nothing that was paid for is thrown away."""
        with self._lock:
            accounts = self._accounts.values()
            if any(each.running or self._may_start(each) for each in accounts):
                return
            if not any(each.waiting for each in accounts):
                return
        message = f"It has spent {dollars(self._spent)} of its budget of {dollars(self._limit)}."
        if self._assumed:
            message += f" That allows {dollars(self._assumed)} for requests that got no reply."
        if self._unpriced is not None:
            message = f"{self._unpriced}, so the budget cannot be kept."
        raise BatchStopped(ErrorInfo(KIND, message, fatal=True))

    def waiting(self, job: Job) -> int:
        with self._lock:
            return max(len(self._account(job, each).waiting) for each in job.evaluations)

    def schedule(self, backend: ScheduledBackend, job: Job, deliver: Deliver) -> None:
        calls = [
            _Call(
                backend,
                job.only([evaluation], [row]),
                deliver,
                _size(evaluation, record),
                _ceiling(evaluation, record),
            )
            for evaluation in job.evaluations
            for row, record in enumerate(job.records)
        ]
        with self._lock:
            for call in calls:
                self._account(call.job).waiting.append(call)
        self._start_what_fits()

    def cancel(self) -> None:
        with self._lock:
            calls = [call for account in self._accounts.values() for call in account.waiting]
            for account in self._accounts.values():
                account.waiting.clear()
        for call in calls:
            call.deliver(call.job, call.job.not_started(CANCELLED))

    def _account(self, job: Job, evaluation: Evaluation | None = None) -> _Account:
        return self._accounts[(evaluation or job.evaluations[0]).name, job.is_fallback]

    def _start_what_fits(self) -> None:
        """A backend may deliver before `schedule` returns, so only one caller at a time is in this loop."""
        with self._lock:
            if self._is_starting:
                return
            self._is_starting = True
        while True:
            with self._lock:
                # The newest accounts go first: scoring an output comes before paying for another.
                calls = [
                    self._take(each) for each in reversed(self._accounts.values()) if self._may_start(each)
                ]
                if not calls:
                    self._is_starting = False
                    return
            for call in calls:
                call.backend.schedule(call.job, partial(self._ended, call))

    def _may_start(self, account: _Account) -> bool:
        if not account.waiting or account.running > min(account.measured, MAX_RUNNING):
            return False
        if account.waiting[0].job.batch is None:  # Nobody would tell its caller that the run has stopped.
            return True
        left, reservation = self._limit - self._spent - self._reserved, account.next_reservation()
        if self._unpriced is not None:
            return False
        if reservation is None:
            return left > 0 and not self._unknown
        is_alone = not (self._paying or self._unknown)
        return not reservation or reservation <= left or (is_alone and account.max_cost <= left)

    def _take(self, account: _Account) -> _Call:
        account.waiting[0].reserved = account.next_reservation()
        self._count(account, account.waiting[0], 1)
        return account.waiting.popleft()

    def _count(self, account: _Account, call: _Call, sign: int) -> None:
        account.running += sign
        self._unknown += sign * (call.reserved is None)
        self._paying += sign * bool(call.reserved)
        self._reserved += sign * (call.reserved or 0.0)

    def _ended(self, call: _Call, part: Job, columns: Columns) -> None:
        (evaluation,), cell = call.job.evaluations, columns[0][0]
        usage = sum((each.usage for each in cell if each.usage), Usage())
        says_its_cost, error = _says_its_cost(evaluation, cell, usage), cell[0].error
        unanswered = usage.unreported + (error is not None and error.kind in ("timeout", "deadline"))
        call.deliver(part, columns)  # First, so that the run cannot stop between this and the count.
        with self._lock:
            account, cost = self._account(call.job), usage.cost or 0.0
            self._count(account, call, -1)
            account.measured += says_its_cost
            account.max_cost = max(account.max_cost, cost)
            account.max_cost_per_byte = max(account.max_cost_per_byte, cost / call.size)
            assumed = unanswered * max(account.max_cost, call.ceiling)  # The provider may charge for those.
            self._spent += cost + assumed
            self._assumed += assumed
            if usage.is_unpriced:
                self._unpriced = f"{evaluation.name} used tokens at an unknown price"
            elif unanswered and not (assumed or account.measured) and _asks_a_judge(evaluation, usage):
                self._unpriced = f"{evaluation.name} timed out before any reply had shown its cost"
        self._start_what_fits()


class BudgetedBackend(ScheduledBackend):
    def __init__(self, backend: ScheduledBackend, budget: Budget) -> None:
        self._backend, self._budget, self.profile = backend, budget, backend.profile

    def schedule(self, job: Job, deliver: Deliver) -> None:
        self._budget.schedule(self._backend, job, deliver)

    def room(self, job: Job) -> int:
        return max(0, self._backend.room(job) - self._budget.waiting(job))

    def close(self) -> None:
        self._budget.cancel()


def _says_its_cost(evaluation: Evaluation, cell: Cell, usage: Usage) -> bool:
    """A call that ended before it could pay, or that reused a verdict, says nothing of the next."""
    if usage.total_tokens or usage.cost:
        return True
    return not (usage.reused or _asks_a_judge(evaluation, usage) or cell[0].error)


def _asks_a_judge(evaluation: Evaluation, usage: Usage) -> bool:
    return isinstance(evaluation.source, Judged) or usage.unreported > 0


def _ceiling(evaluation: Evaluation, record: Record) -> float:
    """Price a built-in's requests as if each byte were a token, and each reply used all its `max_tokens`."""
    judge = evaluation.source.judge if isinstance(evaluation.source, Judged) else None
    if not (judge and judge.max_tokens and can_preview(evaluation)):
        return 0.0
    preview = Preview(evaluation, record, preview_context())
    preview.abandon()
    return sum(judge.cost_of(each.prompt.size, judge.max_tokens) or 0.0 for each in preview.calls)


def _size(evaluation: Evaluation, record: Record) -> int:
    """Of the fields that the evaluation reads, or of the whole record if that is not known."""
    fields = [field for field in evaluation.binding.mapping.values() if field in record]
    return snapshot({field: record[field] for field in fields} or record)[1]
