"""Load a user's Python file, noting each evaluation that it constructs."""

import importlib.util
import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import msgspec


class LoadedFile(msgspec.Struct):
    module: ModuleType
    constructed: list[Any]
    """Every `Evaluation` and `Evaluator` that was made during the load, whether or not it has a name."""

    def functions(self) -> list[FunctionType]:
        """Return the plain functions that the file itself defines."""
        found = [each for each in vars(self.module).values() if isinstance(each, FunctionType)]
        return [each for each in found if each.__module__ == self.module.__name__]


in_progress: list[LoadedFile] = []
_loaded: dict[Path, LoadedFile] = {}


def loaded_files() -> list[LoadedFile]:
    return list(_loaded.values())


def constructed(evaluation: object) -> None:
    if in_progress:
        in_progress[-1].constructed.append(evaluation)


def running_during_load() -> RuntimeError:
    return RuntimeError(
        f"{in_progress[-1].module.__file__} runs evaluations while it is being loaded. "
        'Move that code under `if __name__ == "__main__":`.'
    )


def load_file(path: str | Path) -> LoadedFile:
    """Run the file as a module, once a process. As for a script, its folder becomes importable."""
    path = Path(path).resolve()
    if path in _loaded:
        return _loaded[path]
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}.")
    name = path.stem if path.stem not in sys.modules else f"_evalmesh_{len(_loaded)}_{path.stem}"
    loader = SourceFileLoader(name, str(path))
    spec = importlib.util.spec_from_file_location(name, path, loader=loader)
    assert spec is not None
    loaded = LoadedFile(importlib.util.module_from_spec(spec), [])
    sys.modules[name] = loaded.module
    sys.path.insert(0, str(path.parent))
    in_progress.append(loaded)
    try:
        # Not through the bytecode cache, which misses a same-sized edit within one second.
        exec(loader.source_to_code(path.read_bytes(), str(path)), vars(loaded.module))
    finally:
        in_progress.pop()
    _loaded[path] = loaded
    return loaded
