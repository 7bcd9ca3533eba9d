"""Hand each trace that is ready to the evaluator, as fast as it has room."""

import logging
import threading
from datetime import UTC, datetime
from time import monotonic, sleep, time

import msgspec

from evalmesh.agents.span import Span
from evalmesh.agents.spans import is_genai
from evalmesh.agents.traces import record_of
from evalmesh.core.errors import BadInput
from evalmesh.core.plain import encode
from evalmesh.runner.evaluator import FrameworkEvaluator
from evalmesh.runtime.logs import OccasionalWarning
from evalmesh.server.listener.assembly import Assembler, Trace
from evalmesh.server.listener.backend import UNREADABLE
from evalmesh.store.types import SPAN_COUNT

_NO_REPLY = "No span of the trace has the model's reply. Is the instrumentation set to record messages?"
_PAUSE_SECONDS = 0.02
_CLOCK_SKEW_SECONDS = 300
_log = logging.getLogger("evalmesh.server")


class TraceScorer:
    """Works on a thread of its own until `close`."""

    def __init__(self, assembler: Assembler, evaluator: FrameworkEvaluator) -> None:
        self.assembler, self.evaluator = assembler, evaluator
        self._deadline: float | None = None
        self._warn_of_no_reply = OccasionalWarning()
        self._thread = threading.Thread(target=self._work, name="evalmesh-traces", daemon=True)
        self._thread.start()

    def close(self, timeout: float) -> None:
        """Score the traces in hand, whole or not, and close the evaluator, all within this time."""
        self._deadline = monotonic() + timeout * 0.75  # The rest is for saving.
        self._thread.join(timeout)
        if left := self.assembler.backlog:
            _log.warning("%d traces were received and not scored, since the listener had to stop.", left)
        self.evaluator.close(timeout=max(0, self._deadline - monotonic()) + timeout * 0.25)

    def _work(self) -> None:
        while (deadline := self._deadline) is None or (self.assembler.backlog and monotonic() < deadline):
            if self.evaluator.room and (ready := self.assembler.take(hurry=deadline is not None)):
                try:
                    self._score(*ready)
                except Exception:  # One trace must not end the scoring of all the others.
                    _log.exception("Trace %s could not be scored.", ready[0].id)
            else:
                sleep(_PAUSE_SECONDS)

    def _score(self, trace: Trace, spans: dict[str, Span]) -> None:
        if not (starts := [span.start for span in spans.values() if is_genai(span)]):
            return
        try:
            record, attributes = record_of(trace.id, spans)
        except (BadInput, RecursionError) as error:
            record, attributes = {"trace_id": trace.id, UNREADABLE: f"The trace cannot be read: {error}"}, {}
        if record.get("output") is None:
            record.pop("output", None)  # A check could pass a reply of None.
            why = record.setdefault(UNREADABLE, _NO_REPLY)
            self._warn_of_no_reply("Trace %s has no reply to score. %s", trace.id, why)
        text = encode(record)
        if trace.scored == (digest := hash(text)):  # The late spans changed nothing.
            return
        trace.scored = digest
        began = min(starts) / 1e9
        is_plausible = 0 < began < time() + _CLOCK_SKEW_SECONDS  # Or it would be in every window until then.
        self.evaluator.run(
            msgspec.json.decode(text),
            attributes={**attributes, SPAN_COUNT: len(spans)},
            id=trace.id,
            time=datetime.fromtimestamp(began if is_plausible else time(), UTC),
            trace_id=trace.id,
        )
