"""Where a run's items have their key, question, answer and expected answer."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import msgspec

from evalmesh.core.roles import CONTEXT, EXPECTED, INPUT, OUTPUT, names_expected, role_of
from evalmesh.results.items import SECTIONS, DatasetItem, value_in
from evalmesh.results.runs import Run, RunStatus


class Roles(msgspec.Struct, kw_only=True, omit_defaults=True):
    """Sorts an item's fields, which one row of a table may mix. Pairing and the pages both go by it."""

    key: str = "id"
    cluster: str | None = None
    repeats: int = 1
    is_live: bool = False
    answer_fields: list[str] = []
    paths: dict[str, str] = msgspec.field(default_factory=dict, name="roles")
    task_reads: list[str] | None = None
    """The paths of the single inputs that the task was given. None if there was no task."""

    def question(self, item: DatasetItem) -> dict[str, Any]:
        """Return the inputs that are no answer."""
        answers = {*self._recorded_names(), *self.expected_names()}
        return {name: value for name, value in item.inputs.items() if name not in answers}

    def answer(self, item: DatasetItem) -> Any:
        """Return the answer under test, or None."""
        if item.outputs is not None:
            return item.outputs
        return {name: item.inputs[name] for name in self._recorded_names() if name in item.inputs} or None

    def expected(self, item: DatasetItem) -> dict[str, Any]:
        return expected_fields(item, self.expected_names())

    def expected_names(self) -> list[str]:
        """Name the columns that hold a right answer."""
        named = [name for name in self.answer_fields if names_expected(name)]
        return [*named, self.paths[EXPECTED].partition(".")[2]] if EXPECTED in self.paths else named

    def question_paths(self) -> list[str]:
        """A context is part of the question if a task was given it, and not if it was retrieved."""
        paths = [self.paths.get(INPUT)]
        if self.task_reads is not None:
            paths += [self.paths.get(CONTEXT), *self.task_reads]
        left_out = {f"inputs.{name}" for name in (self.key, *self.answer_fields)}
        given = (path for path in dict.fromkeys(paths) if path and not path.startswith("outputs"))
        return [path for path in given if path not in left_out]

    def _recorded_names(self) -> list[str]:
        """Name the columns that hold the answer under test."""
        if self.task_reads is not None:
            return []
        section, _, name = self.paths.get(OUTPUT, "").partition(".")
        if section == "inputs":
            return [name if name in self.answer_fields else name.partition(".")[0]]
        return [name for name in self.answer_fields if name not in self.expected_names()]


def roles_of(run: Run) -> Roles:
    """A run that was saved without roles has those that the names of its parameters and fields give."""
    named = [(name, f"inputs.{name}") for name in run.summary.fields]
    bound = [each for step in run.evaluations for each in step.bindings.items()]
    sources = None if run.task is None else run.task.bindings.values()
    return Roles(
        key=run.key,
        cluster=run.cluster,
        repeats=run.repeats,
        is_live=run.status is RunStatus.LIVE,
        answer_fields=run.answer_fields,
        paths=run.roles or paths_by_name(named) | paths_by_name(bound),
        task_reads=None if sources is None else [path for path in sources if path.startswith("inputs.")],
    )


def paths_by_name(named: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Take names with their paths, and return the path of each role that just one of them has."""
    found = defaultdict(set)
    for name, path in named:
        if (role := role_of(name)) and path.partition(".")[0] in (*SECTIONS, "outputs"):
            found[role].add(path)
    return {role: paths.pop() for role, paths in found.items() if len(paths) == 1}


def expected_fields(item: DatasetItem, columns: list[str]) -> dict[str, Any]:
    """Return the item's expected outputs, with those of these columns that are among its inputs."""
    return {name: item.inputs[name] for name in columns if name in item.inputs} | item.expected_outputs


def value_at(item: DatasetItem, path: str) -> Any:
    """Return the value at a path such as `inputs.question` or `outputs`, or None if the item has none."""
    section, _, rest = path.partition(".")
    value = getattr(item, section, None)
    return value_in(value, rest) if rest else value
