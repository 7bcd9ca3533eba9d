"""The backend that answers judges' questions from the cache, and sends on only those that are new."""

import asyncio
from collections.abc import Mapping
from contextvars import Context, ContextVar
from functools import partial
from itertools import product
from typing import Any

from msgspec import UNSET
from msgspec.structs import replace

from evalmesh.core.backend import ScheduledBackend
from evalmesh.core.errors import describe
from evalmesh.core.job import Columns, Deliver, Job
from evalmesh.core.outcome import Cell, error_of
from evalmesh.core.spending import count_asking, wants_replies
from evalmesh.experiments.cache import ReplyCache
from evalmesh.experiments.previewing import Preview, can_preview, preview_context
from evalmesh.experiments.work import current_position
from evalmesh.judges.asking import JudgeCall, all_of, answerer
from evalmesh.judges.question import Verdict
from evalmesh.runtime.threads import Threads

MAX_WAITING = 4096
"""Records that wait for an identical question's answer, before no more are read."""
_AT_ONCE = 32
"""Records in one look-up. More paused coroutines than this keep the garbage collector busy."""


class CachingBackend(ScheduledBackend):
    """Built-ins are looked up before they are sent anywhere, and bring their replies back with them.

    Any other function meets the cache only when it asks a judge, and so only on this process's threads.
    """

    def __init__(self, backend: ScheduledBackend, cache: ReplyCache) -> None:
        self._backend, self._cache, self.profile = backend, cache, backend.profile
        self._waiting: set[Job] = set()
        self._waker = Threads(limit=1)

    def room(self, job: Job) -> int:
        return 0 if len(self._waiting) >= MAX_WAITING else self._backend.room(job)

    def close(self) -> None:
        self._cache.save()

    def schedule(self, job: Job, deliver: Deliver) -> None:
        built_ins = list(filter(can_preview, job.evaluations))
        if others := [each for each in job.evaluations if each not in built_ins]:
            context = _with(job.context, answerer, self._answer)
            self._backend.schedule(replace(job, evaluations=tuple(others), context=context), deliver)
        rows = range(len(job.records))
        for start, evaluation in product(rows[::_AT_ONCE], built_ins):
            self._serve(job.only([evaluation], rows[start : start + _AT_ONCE]), deliver, may_wait=True)

    def _serve(self, job: Job, deliver: Deliver, may_wait: bool) -> None:
        answered, missing = self._look_up(job)
        if answered:
            deliver(job.only(job.evaluations, list(answered)), [list(answered.values())])
        claims, rows = {}, []
        for row, keys in missing.items():
            if not (may_wait and keys):  # After one wait, the other request has failed, and each tries alone.
                rows.append(row)
            elif (other := self._cache.claim(keys)) is None:
                rows.append(row)
                claims[job.positions[row]] = keys
            else:
                self._waiting.add(waiting := job.only(job.evaluations, [row]))
                other.add_done_callback(partial(self._waker.start, self._serve_again, waiting, deliver))
        if rows:
            part = job.only(job.evaluations, rows)
            part.context = _with(job.context, wants_replies, True)
            self._backend.schedule(part, partial(self._keep_replies, claims, deliver))

    def _serve_again(self, job: Job, deliver: Deliver, _: object) -> None:
        self._waiting.remove(job)
        try:
            self._serve(job, deliver, may_wait=False)
        except Exception as error:  # Somebody waits for this job, and must get an answer.
            deliver(job, job.not_started(describe(error)))

    def _look_up(self, job: Job) -> tuple[dict[int, Cell], dict[int, list[str]]]:
        """By row, return the cells that need no request, and the keys of the other rows' questions."""
        (evaluation,), context = job.evaluations, preview_context()
        previews = {row: Preview(evaluation, record, context) for row, record in enumerate(job.records)}
        keys = {
            row: [self._cache.key(each.digest, job.positions[row]) for each in preview.calls if each.digest]
            for row, preview in previews.items()
        }
        replies, answered = self._cache.find([key for each in keys.values() for key in each]), {}
        for row, preview in previews.items():
            known = zip(preview.calls, map(replies.get, keys[row]))  # noqa: B905 (a function has no key)
            found = [verdict for each, reply in known if reply and (verdict := each.reuse(reply))]
            if found and len(found) == len(preview.calls):
                preview.go_on(found)
            # An error here may not be one on a worker, which has its own settings.
            if preview.cell is not None and error_of(preview.cell) is None:
                answered[row] = preview.cell
                del keys[row]
                for outcome in preview.cell:
                    outcome.latency_ms = 0.0  # Its clock ran on while the other rows were looked up.
            else:
                preview.abandon()
        return answered, keys

    def _keep_replies(
        self, claims: Mapping[int, list[str]], deliver: Deliver, part: Job, columns: Columns
    ) -> None:
        for position, (outcome, *_) in zip(part.positions, columns[0], strict=True):
            replies, outcome.replies = outcome.replies or {}, UNSET
            self._cache.keep({self._cache.key(digest, position): reply for digest, reply in replies.items()})
            self._cache.release(claims.get(position, ()))
        deliver(part, columns)

    async def _answer(self, calls: list[JudgeCall]) -> list[Verdict]:
        return await all_of(map(self._answer_one, calls))

    async def _answer_one(self, call: JudgeCall) -> Verdict:
        if call.digest is None:
            return await call.send()
        # A function that asks several times, to take a vote, must get several verdicts.
        times = count_asking(call.digest)
        key, claimed = self._cache.key(call.digest + f"+{times}" * bool(times), current_position.get()), []
        reply = (await asyncio.to_thread(self._cache.find, [key])).get(key)
        if reply is None:
            if (other := self._cache.claim([key])) is None:
                claimed = [key]
            else:
                await asyncio.wrap_future(other)
                reply = (await asyncio.to_thread(self._cache.find, [key])).get(key)
        try:
            if reply is not None and (verdict := call.reuse(reply)):
                return verdict
            verdict = await call.send()
            self._cache.keep({key: verdict.reply})
            return verdict
        finally:
            self._cache.release(claimed)


def _with(context: Context, variable: ContextVar[Any], value: object) -> Context:
    copy = context.copy()
    copy.run(variable.set, value)
    return copy
