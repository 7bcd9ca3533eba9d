"""What to run. Both styles of `evaluate`, `rescore` and the command line all come down to a `RunSpec`."""

import copy
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from evalmesh.core.binder import BindingError, KwargsMapping
from evalmesh.core.binding import BY_POSITION
from evalmesh.core.evaluation import Evaluation
from evalmesh.core.fields import INPUTS, OUTPUTS, TRUTHS, Fields, named
from evalmesh.core.fingerprint import file_digests, fingerprint
from evalmesh.core.roles import EXPECTED, fold, names_expected
from evalmesh.evaluators.builtin import BuiltIn
from evalmesh.experiments.backends import Placement
from evalmesh.experiments.binding import RunBinder, as_argument
from evalmesh.experiments.layout import Layout, RoleColumns
from evalmesh.experiments.summarising import check_summary_evaluators
from evalmesh.experiments.tasks import Task
from evalmesh.results.runs import Run, Step

if TYPE_CHECKING:
    from evalmesh.experiments.stopping import EarlyStop

_MAY_BE_THE_ANSWER = ("answer", "correct_answer", "gold", "gold_answer", "gold_label", "label", "solution")


class RunSpec(msgspec.Struct, kw_only=True):
    rows: Iterable[object] = ()
    task: Callable[..., Any] | None = None
    takes_truths: bool = False
    """The task was given as `function=`."""
    evaluations: tuple[Evaluation, ...]
    summary_evaluators: tuple[Evaluation, ...] = ()
    mapping: KwargsMapping = {}
    roles: RoleColumns = {}
    depends_on: tuple[Path, ...] = ()
    repeats: int = 1
    early_stop: "EarlyStop | None" = None
    placement: Placement
    details: dict[str, Any] = {}
    """Fields of the `Run`, such as its name."""
    resume: Run | None = None
    from_cli: bool = False
    show_progress: bool = False

    def __post_init__(self) -> None:
        if type(self.repeats) is not int or self.repeats < 1:
            raise ValueError(f"repeats must be a whole number of 1 or more, not {self.repeats!r}.")
        for name, key in self.mapping.items():
            if not isinstance(key, str) and not callable(key):
                raise TypeError(f"The mapping for {name!r} must be a key or a function, not {key!r}.")
        self.evaluations = tuple(map(_as_it_is_now, self.evaluations))
        check_summary_evaluators(self.summary_evaluators, [each.name for each in self.evaluations])

    def is_expected(self, column: str, flat: bool) -> bool:
        """Say whether an input holds the right answer, and so is hidden from the task."""
        for role, name in self.roles.items():
            if name is not None and fold(name.removeprefix("inputs.")) == fold(column):
                return role == EXPECTED
        mappings = [self.mapping, *(each.binding.mapping for each in self.evaluations)]
        keys = [key for each in mappings for name, key in each.items() if names_expected(name)]
        by_name = fold(column).startswith(("expected", "groundtruth")) or EXPECTED not in self.roles
        is_mapped = any(isinstance(key, str) and fold(key) == fold(column) for key in keys)
        return flat and (is_mapped or (by_name and names_expected(column)))

    def bind_task(self, layout: Layout, fields: Fields) -> Task | None:
        if self.task is None:
            return None
        task = Task(self.task, self.takes_truths, layout, fields, self.mapping, self._spell)
        inputs = [path for path in fields.section(INPUTS) if path not in fields.empty]
        shown = [path for name in _MAY_BE_THE_ANSWER for path in named(name, inputs)]
        is_settled = EXPECTED in self.roles or fields.section(TRUTHS) or task.columns.intersection(shown)
        if shown and fields.flat and task.sees_all and not is_settled:
            spell = "--role expected={}" if self.from_cli else "roles={{'expected': {!r}}}"
            raise BindingError(
                f"The task {task.name} takes the whole row, so it would see the column {shown[0][-1]!r}. "
                f"If that is the right answer, hide it with {spell.format(shown[0][-1])}. "
                f"If it is not, say so with {spell.format('' if self.from_cli else None)}."
            )
        return task

    def bind_evaluations(self, layout: Layout, fields: Fields, has_task: bool) -> RunBinder:
        mapping = self.mapping
        if has_task and not self.from_cli:
            mapping = {name: _of_the_output(name, key, fields) for name, key in mapping.items()}
        order = BY_POSITION if self.takes_truths else ()
        return RunBinder(self.evaluations, layout, fields, mapping, order, self._spell)

    def task_step(self, task: Task, fields: Fields) -> Step:
        hidden = fields.section(TRUTHS) if fields.flat and task.sees_all else []
        reads = task.bindings, task.mapping, hidden
        digest = fingerprint(self.task, reads, file_digests(self.depends_on), environment=True)
        return Step(task.name, digest, bindings=task.bindings)

    def steps(self, binder: RunBinder) -> list[Step]:
        """Describe the evaluations. An edit to the task's files runs them again in any case."""
        files = file_digests(self.depends_on) if self.task is None else []
        steps = []
        for each, columns in zip(self.evaluations, binder.from_dataset, strict=True):
            own = fingerprint(each, binder.mapped_for(each), files, environment=True)
            steps.append(step_for(each, own + fingerprint(columns)))
        return steps

    def _spell(self, mapping: dict[str, str]) -> str:
        if not self.from_cli:
            return as_argument(
                {name: key for name, key in self.mapping.items() if isinstance(key, str)} | mapping
            )
        import shlex

        return " ".join(f"--map {shlex.quote(f'{name}={key}')}" for name, key in mapping.items())


def step_for(evaluation: Evaluation, digest: str) -> Step:
    return Step(
        evaluation.name,
        digest,
        evaluation.version,
        evaluation.threshold,
        evaluation.higher_is_better,
        ranked=not _is_classifier(evaluation),
    )


def _as_it_is_now(evaluation: Evaluation) -> Evaluation:
    """In a notebook, what an evaluation reads may have changed since its fingerprint was first taken."""
    current = copy.copy(evaluation)
    vars(current).pop("fingerprint", None)
    return current


def _of_the_output(name: str, key: Any, fields: Fields) -> Any:
    """In `score_fn_kwargs_mapping`, a bare key is one of the task's output, or else the right answer's."""
    if not isinstance(key, str) or names_expected(name) or key.partition(".")[0] in (*fields.whole, "output"):
        return key
    return f"{OUTPUTS}.{key}"


def _is_classifier(evaluation: Evaluation) -> bool:
    """Its value is only its confidence in a label."""
    source = evaluation.source
    return isinstance(source, BuiltIn) and evaluation.binding.built_in and type(source).threshold is None
