"""Two runs, read and paired, with the groups that their items form."""

from array import array
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial

import msgspec

from evalmesh.core.roles import EXPECTED, fold
from evalmesh.results.changes import TASK_METRIC
from evalmesh.results.gates import Limits
from evalmesh.results.identity import NOTHING_EXPECTED, digest_of_texts
from evalmesh.results.items import Item
from evalmesh.results.pairing import Pairing, first_alike
from evalmesh.results.questions import column_digests, identifying_column, tells_items_apart
from evalmesh.results.roles import Roles, value_at
from evalmesh.results.runs import Run
from evalmesh.results.sides import Scores, Side


class SummaryFunction(msgspec.Struct):
    """A summary evaluator that is at hand, so that it can be called on resamples."""

    name: str
    higher_is_better: bool
    as_result: Callable[[Item], object]
    call: Callable[[Sequence[object]], Mapping[str, float]]
    """Takes results. Raises `EvaluationFailed`, whatever went wrong."""


class PairJudge(msgspec.Struct):
    name: str
    ask: Callable[["Match"], tuple[Sequence[float], Run | None]]
    """Gives the candidate's share of each pair (1, 0.5, 0 or NaN), and the judge's run."""


class Criteria(msgspec.Struct, kw_only=True):
    """How to compare."""

    key: str | None = None
    ignore: Sequence[str] = ()
    cluster: str | None = None
    margins: Limits = msgspec.field(default_factory=partial(Limits, "margin"))
    candidates: int = 1
    """How many are held against the baseline at once."""
    functions: Sequence[SummaryFunction] = ()
    judge: PairJudge | None = None

    def check_margins(self, baseline: Side) -> None:
        names = [
            name
            for each in baseline.summary.figures
            if each.confusion is None
            for name in (each.name, *each.values)
        ]
        names += [f"{each.name}.macro_f1" for each in baseline.summary.figures if each.confusion is not None]
        names += [each.name for each in (*self.functions, self.judge) if each is not None]
        self.margins.check_names(baseline.summary.metrics, TASK_METRIC, *names)


class Match:
    def __init__(self, old: Side, new: Side, criteria: Criteria) -> None:
        self.sides = sides = old, new
        own_keys = (side.origin.key for side in (new, old) if fold(side.origin.key) != "id")
        self.key = criteria.key or next(own_keys, "id")
        self.cluster = criteria.cluster or new.origin.cluster or old.origin.cluster
        self.ignored = sorted({*old.origin.answer_fields, *new.origin.answer_fields, *criteria.ignore})
        before, after = old.origin.thresholds, new.origin.thresholds
        ranked = (before.keys() & after.keys()).difference(new.origin.unranked)
        self.new_thresholds = {
            name: (before[name], after[name]) for name in ranked if before[name] != after[name]
        }
        """The baseline's threshold and the candidate's, for each evaluation in which they differ."""
        roles = list(map(self._roles_for, sides))
        self.old, self.new = scores = [
            Scores(side.summary.total, own, side.score_pages(own))
            for side, own in zip(sides, roles, strict=True)
        ]
        for side, own in zip(sides, scores, strict=True):
            if criteria.key is not None and not own.keys:
                raise no_such_field(side, criteria.key)
            if not {EXPECTED, *side.origin.expected_names()}.isdisjoint(criteria.ignore):
                own.expected = array("q", [NOTHING_EXPECTED]) * len(own.expected)
        if criteria.cluster is not None and not any(self.old.clusters) and not any(self.new.clusters):
            raise no_such_field(new, criteria.cluster)
        self.items = first_alike(self.old.items) if old.may_repeat else None
        """By the baseline's position, the first repeat of that item. None if no item has repeats."""
        self.pairing = self._pair(roles)
        if self.items is None and self.pairing.shared:
            self.items = array("i", range(old.summary.total))
        self.clusters = (first_alike(self.marks) if self.cluster else None) or self.items
        """The same for the first item of its cluster."""

    def is_enough(self, pairs: int) -> bool:
        return 2 * pairs >= max(side.summary.total for side in self.sides)

    def count_clusters(self) -> int | None:
        """Count the independent groups among the pairs. None if each pair is one."""
        if self.clusters is None:
            return None
        is_used = bytearray(len(self.clusters))
        for was in self.pairing.pairs.olds:
            is_used[self.clusters[was]] = True
        return sum(is_used)

    def _roles_for(self, side: Side) -> Roles:
        cluster = self.cluster and field_name(side, self.cluster)
        key = field_name(side, self.key)
        return msgspec.structs.replace(side.origin, key=key, cluster=cluster, answer_fields=self.ignored)

    def _pair(self, roles: list[Roles]) -> Pairing:
        old, new, sides = self.old, self.new, self.sides
        same_content = sides[0].content_digest == sides[1].content_digest != ""
        if tells_items_apart(old.questions) and tells_items_apart(new.questions):
            pairing = Pairing(old, new, same_content, trust_key=False)
            if not pairing.loose or not (paths := self._read_by_both()):
                return pairing
            # An edit to a column that a check reads, such as `gold`, is none of the task's doing.
            for side, own in zip(sides, (old, new), strict=True):
                for item in side.items():
                    own.questions[item.position] ^= digest_of_texts([value_at(item, each) for each in paths])
            return Pairing(old, new, same_content, trust_key=False)
        old.items, new.items = old.items, new.items  # Settle the repeats before the questions are replaced.
        old.questions, new.questions = (array("q", [0]) * each.size for each in (old, new))
        pairing = Pairing(old, new, same_content, trust_key=False)
        has_misfits = pairing.changed_inputs or (pairing.only_baseline and pairing.only_candidate)
        # A task may have read any input, but beside a recorded answer any column may describe that answer.
        if not has_misfits or all(each.task_reads is not None for each in roles):
            return pairing
        before, after = map(column_digests, sides, roles)
        if column := identifying_column(before, after):
            old.questions, new.questions = before[column], after[column]
        return Pairing(old, new, same_content, trust_key=True)

    def _read_by_both(self) -> list[str]:
        """Return the inputs that the checks of both runs read, and that the question leaves out."""
        old, new = (side.origin for side in self.sides)
        known = (*old.question_paths(), *(f"inputs.{name}" for name in (self.key, *self.ignored)))
        shared = [path for path in old.check_reads if path in new.check_reads]
        return [path for path in shared if not any(f"{path}.".startswith(f"{each}.") for each in known)]

    @cached_property
    def marks(self) -> "array[int]":
        """By the baseline's position, a number that the items of one cluster share."""
        if not self.cluster:
            return self.old.items
        clusters = self.old.clusters
        if not any(clusters):  # Only the candidate's dataset has the field.
            for was, now in self.pairing.pairs:
                clusters[was] = self.new.clusters[now]
        return array("q", (own or item for own, item in zip(clusters, self.old.items, strict=True)))


def field_name(side: Side, name: str) -> str:
    """Return the name as the run's items spell it."""
    fields = side.summary.fields
    return name if name in fields else next((each for each in fields if fold(each) == fold(name)), name)


def no_such_field(side: Side, name: str) -> ValueError:
    fields = ", ".join(side.summary.fields)
    return ValueError(f"No item of run {side.origin.id} has {name!r}. They have: {fields}.")
