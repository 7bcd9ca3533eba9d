"""Load what `--evals`, `--check`, `--task` and `--model` name, alike for a run and for a worker."""

import copy
import inspect
import json
import os
import re
import symtable
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.util import decode_source
from pathlib import Path
from typing import Any

from evalmesh.cli.exits import say
from evalmesh.core.authoring import Evaluator
from evalmesh.core.evaluation import Evaluation, to_evaluation, to_evaluations
from evalmesh.core.loading import LoadedFile, load_file
from evalmesh.evaluators import catalog
from evalmesh.experiments.tasks import task_evaluation

TaskFunction = Callable[..., Any]


def load_for_run(
    files: Sequence[str | Path],
    checks: Sequence[str],
    task: str | None,
    model: str | None,
    others: Sequence[Evaluation] = (),
) -> tuple[tuple[Evaluation, ...], TaskFunction | None]:
    """`others` are the summary evaluators, which may share a file with the checks."""
    _set_default_model(model)
    function = load_task(task) if task else None
    given = [each for file in files for each in _chosen(_load(file), function)]
    given += [load_check(check, model) for check in checks]
    given = [
        each for each in given if not any(to_evaluation(each).source is other.source for other in others)
    ]
    if not given and not others:
        raise ValueError("There is nothing to run. Give --evals FILE.py or --check NAME.")
    if model and not (files or task or any("model" in _settings_of(check) for check in checks)):
        raise ValueError("None of these checks uses a judge, so leave --model out.")
    return to_evaluations(given), function


def load_for_worker(
    files: Sequence[str | Path], checks: Sequence[str], task: str | None, model: str | None
) -> list[Evaluation]:
    """Return all that a caller could ask for. Names may repeat, so tell them apart by fingerprint."""
    _set_default_model(model)
    found = [task_evaluation(load_task(task))] if task else []
    for file in map(_load, files):
        for each in [*file.constructed, *file.functions()]:
            with suppress(TypeError, ValueError):  # Such as an abstract evaluator, which nobody can ask for.
                found.append(to_evaluation(each))
        found += map(to_evaluation, getattr(file.module, "EVALS", ()))
        found += map(task_evaluation, file.functions())
    for check in checks:
        evaluator = load_check(check, model)
        as_in_python = copy.copy(evaluator)
        as_in_python.name = getattr(type(evaluator), "name", type(evaluator).__name__)
        found += [evaluator.as_evaluation(), as_in_python.as_evaluation()]
    for evaluation in found:
        if evaluation.fallback is not None:
            found.append(evaluation.fallback)
    if not found:
        raise ValueError(
            "There is nothing to run. Give --evals FILE.py, --check NAME or --task FILE.py:NAME."
        )
    return found


def load_summary_evaluators(specs: Sequence[str], model: str | None = None) -> tuple[Evaluation, ...]:
    _set_default_model(model)
    return to_evaluations(load_task(spec, "--summary-evaluator") for spec in specs)


def load_task(spec: str, option: str = "--task") -> TaskFunction:
    path, _, name = spec.rpartition(":")
    if not path or not name.isidentifier():
        raise ValueError(f"{option} takes FILE.py:NAME, not {spec!r}.")
    file = _load(path)
    task: TaskFunction | None = getattr(file.module, name, None)
    if not callable(task):
        names = ", ".join(each.__name__ for each in file.functions()) or "none"
        raise ValueError(f"{path} has no function {name!r}. Its functions: {names}.")
    return task


def load_check(spec: str, model: str | None = None) -> Evaluator:
    """Build a built-in from `NAME:KEY=VALUE,KEY=VALUE`. Only a known key ends a value."""
    name, _, rest = spec.partition(":")
    known = _settings_of(spec)
    settings: dict[str, Any] = {"model": model} if model and "model" in known else {}
    for pair in re.split(f"[,:](?=(?:{'|'.join(known)})=)", rest) if rest else ():
        key, equals, text = pair.partition("=")
        if not equals or key not in known:
            raise ValueError(
                f"--check {name} has no setting {key!r}. Give KEY=VALUE, from: {', '.join(known)}."
            )
        settings[key] = _typed(known[key], text)
    for key, parameter in known.items():
        if parameter.default is parameter.empty and key not in settings:
            raise ValueError(f"--check {name} needs {key}: write --check {name}:{key}=VALUE.")
    if name != "program":  # A program is named for its file.
        settings.setdefault("name", name)
    return catalog.find(name)(**settings)


def _settings_of(spec: str) -> dict[str, inspect.Parameter]:
    return catalog.settings_of(catalog.find(spec.partition(":")[0]))


def _typed(parameter: inspect.Parameter, text: str) -> Any:
    """Read a value as the type that the parameter declares, so that the pattern `42` stays text."""
    declared = inspect.formatannotation(parameter.annotation)
    kinds = set(re.findall(r"(?:^|\| )['\"]?(?:\w+\.)*(\w+)", declared.removeprefix("Optional[")))
    is_list = bool(kinds & {"list", "Sequence", "Iterable"})
    if "str" in kinds and not (is_list and text.startswith("[")):
        return text
    with suppress(ValueError):
        value = json.loads(text.lower() if kinds & {"bool", "float"} else text)
        if "bool" not in kinds or isinstance(value, bool):
            return value
    if is_list:
        return [part.strip() for part in text.split(",")]
    if text.endswith(".json"):
        return json.loads(Path(text).read_bytes())
    if not kinds & {"bool", "int", "float", "dict", "Mapping"}:
        return text
    wanted = "true or false" if "bool" in kinds else "a number" if kinds & {"int", "float"} else "JSON"
    raise ValueError(f"{parameter.name} in --check must be {wanted}, not {text!r}.")


def _set_default_model(model: str | None) -> None:
    if model:
        os.environ["EVALMESH_MODEL"] = model  # For the judges that the user's file constructs.


def _load(path: str | Path) -> LoadedFile:
    if not Path(path).is_file():
        raise ValueError(f"There is no file {path}.")
    try:
        return load_file(path)
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(Path(path).resolve())]
        where = f"{path}, line {lines[-1]}" if lines else path
        raise ValueError(f"{where}: {type(error).__name__}: {error}") from error


def _chosen(file: LoadedFile, task: TaskFunction | None) -> list[object]:
    """Return EVALS, else the top-level evaluations, and the public functions that are nobody's helper."""
    members, path = vars(file.module), Path(str(file.module.__file__))
    if "EVALS" in members:
        if not isinstance(members["EVALS"], list | tuple) or not members["EVALS"]:
            raise ValueError(f"EVALS in {path.name} must be a list of one or more evaluations.")
        return list(members["EVALS"])
    used = _globals_used(symtable.symtable(decode_source(path.read_bytes()), path.name, "exec"))
    plain = [each for each in file.functions() if each is not task and inspect.signature(each).parameters]
    found: dict[object, Evaluation] = {}
    for name, each in members.items():
        is_evaluation = hasattr(type(each), "as_evaluation")
        if name[0] != "_" and (
            is_evaluation or (inspect.isfunction(each) and each in plain and name not in used)
        ):
            evaluation = to_evaluation(each)
            found[evaluation.name, id(evaluation.source)] = evaluation  # One with a fallback comes later.
    if not found:
        raise ValueError(f"{path.name} defines no evaluations. List them in it, as EVALS = [...].")
    running = {getattr(each.function, "__name__", None) for each in found.values()}
    helpers = [each.__name__ for each in plain if each.__name__ in used - running and each.__name__[0] != "_"]
    if helpers:
        say(
            f"{path.name} itself uses {', '.join(helpers)}: taken for a helper. To choose, set EVALS = [...]."
        )
    return list(found.values())


def _globals_used(scope: symtable.SymbolTable) -> set[str]:
    """A local variable of the same name is no use of a function, and neither is its call to itself."""
    used = {each.get_name() for each in scope.get_symbols() if each.is_global() and each.is_referenced()}
    return used.union(*(_globals_used(inner) - {inner.get_name()} for inner in scope.get_children()))
