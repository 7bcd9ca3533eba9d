"""Results that Temporal finished for an experiment whose caller was no longer there."""

import asyncio
import contextlib
import json
from collections import defaultdict
from hashlib import blake2b, sha256
from weakref import WeakKeyDictionary

import msgspec
from temporalio.api.enums.v1 import PendingActivityState
from temporalio.api.workflowservice.v1 import DeleteActivityExecutionRequest
from temporalio.client import ActivityFailureError, Client
from temporalio.service import RPCError

from evalmesh.backends.remote import wire
from evalmesh.backends.remote.sent import SentJob
from evalmesh.backends.temporal.client import split_replies
from evalmesh.core.job import Batch
from evalmesh.core.outcome import Cell, error_of
from evalmesh.core.plain import encode
from evalmesh.runtime.logs import logger

MAX_RECOVERED_ACTIVITIES = 1000

_DELETION_SECONDS = 300  # The server deletes at its leisure.


def activity_id(sent: SentJob) -> str:
    return ("evalmesh/" if sent.scope is None else _prefix(sent.scope)) + sent.id


class RecoveredResults:
    """Asks the server once for each batch that has a scope. Only the transport's loop uses it.

    Jobs are cut differently after a resume, so a cell is found by its evaluation and its record.
    Each is handed out once: equal records are separate samples, and get separate outcomes.
    """

    def __init__(self, client: Client, timeout: float) -> None:
        self.claimed: set[str] = set()
        """Activities that this caller is waiting for or has just read, which a resume must not take."""
        self._client, self._timeout = client, timeout
        self._searches: WeakKeyDictionary[Batch, asyncio.Task[None]] = WeakKeyDictionary()
        self._cells: defaultdict[str, dict[tuple[wire.EvaluationRef, bytes], list[Cell]]] = defaultdict(dict)

    async def reply_to(self, sent: SentJob, body: bytes) -> bytes | None:
        """Return a reply with those of the job's cells that are already known, if any are."""
        batch = sent.job.batch
        if batch is None or (scope := batch.scope) is None:
            return None
        if batch not in self._searches:
            self._searches[batch] = asyncio.create_task(self._search(scope))
        # Batches may share a scope, and the search of any may hold this one's results.
        searches = [task for other, task in self._searches.items() if other.scope == scope]
        if unfinished := [task for task in searches if not task.done()]:
            await asyncio.wait(unfinished)
        if not (known := self._cells.get(scope)):
            return None
        reply = wire.Reply()
        for row, digest in enumerate(_digests(wire.decode_request(body))):
            for column, ref in enumerate(sent.refs):
                if cells := known.pop((ref, digest), None):
                    reply.cells.append((column, row, wire.pack_cell(cells.pop())))
                if cells:
                    known[ref, digest] = cells
        return encode(reply) if reply.cells else None

    async def delete(self, name: str) -> None:
        """A result that was read must not be found again, and given to a second record like the first."""
        request = DeleteActivityExecutionRequest(namespace=self._client.namespace, activity_id=name)
        with contextlib.suppress(RPCError):  # The namespace's retention removes it in the end.
            await self._client.workflow_service.delete_activity_execution(request, retry=True)
            asyncio.get_running_loop().call_later(_DELETION_SECONDS, self.claimed.discard, name)

    async def _search(self, scope: str) -> None:
        query = f'ActivityId STARTS_WITH "{_prefix(scope)}"'
        try:
            found = self._client.list_activities(query, limit=MAX_RECOVERED_ACTIVITIES)
            names = {each.activity_id async for each in found} - self.claimed
        except RPCError as error:
            logger.warning("Earlier results could not be listed, so their work is done again: %s", error)
            return
        self.claimed |= names
        await asyncio.gather(*(self._collect(scope, name) for name in names))

    async def _collect(self, scope: str, name: str) -> None:
        """Wait for an activity that is running, but not for one that is still queued."""
        handle = self._client.get_activity_handle(name)
        with contextlib.suppress(RPCError, ActivityFailureError, TimeoutError, msgspec.DecodeError):
            async with asyncio.timeout(self._timeout):
                description = await handle.describe(include_input=True)
                is_queued = (
                    description.raw_info.run_state == PendingActivityState.PENDING_ACTIVITY_STATE_SCHEDULED
                )
                if not is_queued and (inputs := await description.input()):
                    self._add(scope, wire.decode_request(inputs[0]), await handle.result())
        await self.delete(name)

    def _add(self, scope: str, request: wire.Request, result: bytes) -> None:
        refs, digests = request.evaluations, _digests(request)
        for reply in map(wire.decode_reply, split_replies(result)[0]):
            for (column, row), cell in reply.read_cells([ref.name for ref in refs]).items():
                if error_of(cell) is None:
                    self._cells[scope].setdefault((refs[column], digests[row]), []).append(cell)


def _prefix(scope: str) -> str:
    return f"evalmesh/{sha256(scope.encode()).hexdigest()[:24]}/"  # A digest needs no quoting in a query.


def _digests(request: wire.Request) -> list[bytes]:
    texts = (json.dumps(record, sort_keys=True) for record in request.records.read())
    return [blake2b(text.encode(), digest_size=16).digest() for text in texts]
