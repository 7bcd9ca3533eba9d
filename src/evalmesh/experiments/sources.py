"""Where a run's rows come from: a stored dataset, files, a DataFrame, or any iterable."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec

from evalmesh.agents.exports import is_export
from evalmesh.core.binder import KwargsMapping
from evalmesh.core.evaluation import Evaluation
from evalmesh.core.plain import clean_text
from evalmesh.core.roles import ROLES
from evalmesh.experiments.datasets import Application, Dataset
from evalmesh.files import Table, read_dataframe, read_table
from evalmesh.files.input_file import InputFile
from evalmesh.files.locations import STDIN, find_files
from evalmesh.store.base import Store

Opened = tuple[Iterable[object], dict[str, Any]]
"""Rows, and what the run should note about where they came from."""


class FileReader(msgspec.Struct, frozen=True):
    wanted: Sequence[str]
    """Columns that the run may ask for, which help to find a header under a title."""
    encoding: str | None = None
    sheet: str | None = None

    def rows(self, files: Sequence[str]) -> Iterator[object]:
        """Yield the rows of one file after another, or a row for each trace if they hold spans."""
        tables = map(self._table, files)
        first, holds_spans = next(tables)
        rows = chain(first, chain.from_iterable(table for table, _ in tables))
        if holds_spans:  # A trace may be spread over several files.
            from evalmesh.agents.traces import assemble_traces

            rows = chain(assemble_traces(rows, first.source))
        yield from rows

    def _table(self, name: str) -> tuple[Table, bool]:
        source = InputFile.standard_input() if name == STDIN else InputFile(name)
        is_lines = source.suffix in (".jsonl", ".ndjson")  # These have no header to find.
        holds_spans = (is_lines or source.suffix == ".json") and is_export(source)
        wanted = () if is_lines or holds_spans else self.wanted
        table = read_table(source, encoding=self.encoding, expected=wanted, sheet=self.sheet)
        if self.encoding is None and table.encoding and not table.encoding.startswith("utf"):
            advice = "If letters look wrong, pass --encoding, or use read_table(path, encoding=...)."
            logging.getLogger("evalmesh").warning("Read %r as %s. %s", table.source, table.encoding, advice)
        return table, holds_spans


def open_dataset(store: Store, dataset: Any, reader: FileReader) -> Opened:
    if isinstance(dataset, str | os.PathLike):
        return open_locations(store, [os.fspath(dataset)], reader)
    if isinstance(dataset, Dataset):
        return dataset, _details(store, dataset)
    if hasattr(dataset, "columns") and not isinstance(dataset, Table):
        dataset = read_dataframe(dataset)
    if isinstance(dataset, Mapping) or not isinstance(dataset, Iterable):
        raise TypeError("dataset must be a Dataset or its name, a path, a DataFrame, or a list of dicts.")
    return dataset, {"dataset_name": ""}


def open_locations(store: Store, locations: Sequence[str], reader: FileReader) -> Opened:
    """Each is a file, a folder, a pattern or `-`. One that is none of those may name a stored dataset."""
    first = locations[0]
    if len(locations) == 1 and first != STDIN and not os.path.exists(first):
        stored = store.entries(Dataset.kind, name=clean_text(first))
        if len(stored) > 1:
            raise ValueError(f"Several datasets are named {first!r}. In Python, give the Dataset or its id.")
        if stored:
            return open_dataset(store, Dataset(store, stored[0]), reader)
    files = dict.fromkeys(chain.from_iterable(map(find_files, locations)))
    name = "stdin" if first == STDIN else Path(first).absolute().name
    return reader.rows(list(files)), {"dataset_name": clean_text(name)}


def names_wanted(evaluations: Sequence[Evaluation], mapping: KwargsMapping) -> list[str]:
    keys = list(mapping.values())
    for evaluation in evaluations:
        for each in evaluation.binding.parameters:
            keys += [each.field or each.name, *ROLES.get(each.role or "", ())]
    return list(dict.fromkeys(key for key in keys if isinstance(key, str)))


def _details(store: Store, dataset: Dataset) -> dict[str, Any]:
    details = {
        "dataset_id": dataset.id,
        "dataset_name": dataset.name,
        "application_id": dataset.application_id,
    }
    for application in store.entries(Application.kind, id=dataset.application_id or ""):
        details["project_id"] = application.parent_id
    return details
