"""What a dataset's items hold, taken together, and so the fields that there are to bind to."""

from collections.abc import Mapping, Sequence
from itertools import chain

from evalmesh.core.binder import BindingError
from evalmesh.core.conversion import parse_literal
from evalmesh.core.fields import INPUTS, OUTPUTS, SECTIONS, TRUTHS, Fields, Path, named
from evalmesh.core.roles import OUTPUT, ROLES, names_expected
from evalmesh.results.items import DatasetItem

RoleColumns = Mapping[str, str | None]
"""The column that has each role, or None for no column."""


class Layout:
    def __init__(self) -> None:
        self.flat = False
        """Some of the items, or all, are the rows of a plain table."""
        self.has_outputs = False
        self._keys: dict[str, dict[str, None]] = {section: {} for section in SECTIONS}
        self._input_counts: set[int] = set()
        self._empty: set[Path] = set()
        self.list_literals: set[Path] = set()
        """Columns of text in which every cell spells a list."""

    @property
    def columns(self) -> list[Path]:
        return [(section, key) for section, keys in self._keys.items() for key in keys]

    @property
    def uniform(self) -> bool:
        """Every item has every input."""
        return self._input_counts == {len(self._keys[INPUTS])}

    def add(self, items: Sequence[DatasetItem]) -> None:
        for section, keys in self._keys.items():
            for key in dict.fromkeys(chain.from_iterable([getattr(item, section) for item in items])):
                if (name := str(key)) not in keys:
                    keys[name] = None
                    self._empty.add((section, name))
        self._input_counts.update([len(item.inputs) for item in items])
        self.has_outputs = self.has_outputs or any(item.outputs is not None for item in items)
        for path in self._empty | self.list_literals:
            section, name = path
            cells = [getattr(item, section).get(name) for item in items]
            if filled := [cell for cell in cells if cell is not None and not _is_text(cell, "")]:
                self._empty.discard(path)
                # Past a column's first cells, their first letter is evidence enough.
                sample = () if path in self.list_literals else filled[:20]
                are_lists = all(_is_text(cell, "[") for cell in filled) and None not in map(
                    parse_literal, sample
                )
                (self.list_literals.add if are_lists else self.list_literals.discard)(path)

    def fields(self, roles: RoleColumns, has_task: bool) -> Fields:
        columns, has_output = self.columns, has_task or self.has_outputs
        whole = {section: (section,) for section in SECTIONS} | {"ground_truths": (TRUTHS,)}
        if self.flat:
            whole = {name: path for name, path in whole.items() if not named(name, columns)}
            if any(map(names_expected, self._keys[INPUTS])) and not has_task:  # They would be empty.
                whole = {name: path for name, path in whole.items() if path != (TRUTHS,)}
        return Fields(
            columns=columns,
            whole=whole | ({OUTPUTS: (OUTPUTS,)} if has_output else {}),
            flat=self.flat,
            has_output=has_output,
            declared={role: _column_for(role, name, columns, has_output) for role, name in roles.items()},
            empty=frozenset(self._empty),
        )


def _is_text(cell: object, first_letter: str) -> bool:
    return isinstance(cell, str) and cell[:1] == first_letter


def _column_for(role: str, name: str | None, columns: list[Path], has_output: bool) -> Path | None:
    if role not in ROLES:
        raise ValueError(f"There is no role {role!r}. The roles are: {', '.join(ROLES)}.")
    if role == OUTPUT and has_output:
        raise ValueError(
            "With a task, the output is what the task returns. Map a parameter to one of its keys."
        )
    if name is None:
        return None
    found = named(name, columns) or [path for path in columns if ".".join(path) == name]
    if len(found) != 1:
        listed = ", ".join(path[-1] for path in columns)
        raise BindingError(f"The role {role!r} is given to {name!r}, but the columns are: {listed}.")
    return found[0]
