"""The evaluations that a worker may run."""

from collections.abc import Iterable

from evalmesh.backends.remote.wire import Wanted
from evalmesh.core.errors import ErrorInfo
from evalmesh.core.evaluation import Evaluation, to_evaluation


class Registry:
    def __init__(self, evaluations: Iterable[object] = ()) -> None:
        self._loaded: dict[tuple[str, str], Evaluation] = {}
        self._bound: dict[Wanted, Evaluation] = {}
        for each in evaluations:
            self.add(each)

    @property
    def names(self) -> list[str]:
        return sorted({name for name, _ in self._loaded})

    def add(self, given: object, fingerprint: str | None = None) -> None:
        """Fingerprints are taken now, before the evaluation runs or its file is edited."""
        evaluation = to_evaluation(given)
        self._loaded.setdefault((evaluation.name, fingerprint or evaluation.fingerprint), evaluation)
        if evaluation.fallback is not None:
            self.add(evaluation.fallback)

    def find(self, wanted: Wanted) -> Evaluation | ErrorInfo:
        """Return the evaluation, reading the fields that it reads for the caller."""
        if found := self._bound.get(wanted):
            return found
        if loaded := self._loaded.get((wanted.name, wanted.fingerprint)):
            return self._bound.setdefault(wanted, loaded.bound_as(wanted.binding))
        if wanted.name in self.names:
            message = (
                f"The worker has other code or settings for {wanted.name}. Restart it after an edit, and "
                "give it the caller's judge model and base URL."
            )
            return ErrorInfo("stale_evaluation", message, fatal=True)
        message = (
            f"The worker has no evaluation named {wanted.name}. It has: {', '.join(self.names) or 'none'}. "
            "It sees only what its file defines outside the __main__ guard."
        )
        return ErrorInfo("unknown_evaluation", message, fatal=True)
