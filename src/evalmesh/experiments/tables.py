"""Open a file as a run's rows."""

import os
from collections.abc import Callable, Sequence
from typing import Any

from evalmesh.core.evaluation import Evaluation
from evalmesh.experiments.binding import KwargsMapping, parameters_of
from evalmesh.files import Table, read_table
from evalmesh.files.names import fold


def open_file(path: str | os.PathLike[str], wanted: Sequence[str], encoding: str | None = None) -> Table:
    if os.fspath(path).lower().endswith((".json", ".jsonl", ".ndjson")):
        from evalmesh.agents import read_traces

        if traces := read_traces(path, encoding=encoding):
            return traces
    return read_table(path, encoding=encoding, expected=wanted)


def names_wanted(
    evaluations: Sequence[Evaluation], mapping: KwargsMapping, task: Callable[..., Any] | None
) -> list[str]:
    """Return the columns that the run may ask for, so that `Response` can serve for `response`."""
    names = [key for key in mapping.values() if isinstance(key, str)]
    for evaluation in evaluations:
        fields = evaluation.binding.fields
        names += [fields.get(name, name) for name in parameters_of(evaluation) if name not in mapping]
    # A function that takes the whole row names its columns only in its code, as in inputs["response"].
    known = set(map(fold, names))
    for function in [
        task,
        *mapping.values(),
        *(each.function for each in evaluations if each.binding.whole_record),
    ]:
        constants = getattr(getattr(function, "__code__", None), "co_consts", ())
        names += [
            each
            for each in constants
            if isinstance(each, str) and each.isidentifier() and fold(each) not in known
        ]
    return list(dict.fromkeys(names))
