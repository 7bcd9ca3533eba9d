"""Pickle an evaluation for Ray's workers, without the caller's keys."""

import copy
import functools
import importlib
import io
import os
import pickle
import re
import sys
import threading
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from evalmesh.backends.remote.transport import CannotTravel
from evalmesh.core import loading
from evalmesh.core.evaluation import Evaluation

_SECRET_VARIABLE = re.compile(r"(KEY|SECRET|TOKEN|PASSWORD)$|^EVALMESH_CREDENTIAL_")
_SHORTEST_SECRET = 8
_CACHED = type(functools.cache(print))

_registering = threading.Lock()


def ship(evaluation: Evaluation) -> bytes:
    alone = copy.copy(evaluation)
    alone.fallback = None  # It gets jobs of its own.
    folders = [each for each in map(os.path.abspath, sys.path) if not each.startswith(sys.base_prefix)]
    folders = [each for each in folders if not each.startswith(sys.prefix)]
    try:
        try:  # A file given to --evals is not installed on the cluster.
            pickled = _dump(alone, [file.module for file in loading.loaded_files()])
        except Exception:
            pickled = _dump(alone, [])
    except Exception as error:
        raise CannotTravel(
            f"{evaluation.name} cannot be sent to Ray: {error}. Create clients, locks and connections "
            "inside a function, with functools.cache to keep them."
        ) from None
    return pickle.dumps((sys.version_info[:2], folders, pickled))


def unpack(shipped: bytes) -> Evaluation:
    version, folders, pickled = pickle.loads(shipped)
    if version != sys.version_info[:2]:  # Foreign bytecode can crash the interpreter.
        raise RuntimeError("the caller and the cluster run different versions of Python")
    sys.path += [folder for folder in folders if folder not in sys.path]
    evaluation: Evaluation = _Unpickler(io.BytesIO(pickled)).load()
    return evaluation


def _dump(evaluation: Evaluation, by_value: list[ModuleType]) -> bytes:
    with _registering:
        already = cloudpickle.list_registry_pickle_by_value()
        added = [module for module in by_value if module.__name__ not in already]
        for module in added:
            cloudpickle.register_pickle_by_value(module)
        try:
            _Pickler(file := io.BytesIO()).dump(evaluation)
        finally:
            for module in added:
                cloudpickle.unregister_pickle_by_value(module)
    return file.getvalue()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self._by_value = {"__main__", *cloudpickle.list_registry_pickle_by_value()}
        self._variables = {
            value: name
            for name, value in os.environ.items()
            if _SECRET_VARIABLE.search(name) and len(value) >= _SHORTEST_SECRET
        }

    def persistent_id(self, value: object) -> str | None:
        """A key that a script read into a global travels as the name of its variable."""
        name = self._variables.get(value) if type(value) is str else None
        return None if name in self._variables else name

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is _CACHED and (value.__module__ in self._by_value or "<locals>" in value.__qualname__):
            return _cached, (value.__wrapped__, value.cache_parameters())
        if kind is FunctionType and _is_our_closure(value):
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            defaults = (value.__defaults__, value.__kwdefaults__)
            return _our_closure, (value.__module__, value.__code__, cells, *defaults)
        if kind.__name__ == "Tracer" and kind.__module__.startswith("opentelemetry.sdk."):
            from opentelemetry.trace import get_tracer

            return get_tracer, (value._instrumentation_scope.name,)
        return super().reducer_override(value)


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, name: str) -> str:
        if name not in os.environ:
            raise RuntimeError(f"it uses {name}, which is never sent, so set that on the cluster's nodes")
        return os.environ[name]


def _cached(function: FunctionType, parameters: dict[str, Any]) -> object:
    return functools.lru_cache(**parameters)(function)


def _is_our_closure(function: FunctionType) -> bool:
    """Its globals are the worker's own evalmesh, and must not be copies of the caller's."""
    ours = function.__globals__.get("__name__", "").startswith("evalmesh.")
    return ours and "<locals>" in function.__qualname__ and not vars(function)


def _our_closure(module: str, code: CodeType, cells: list[Any], defaults: Any, keywords: Any) -> FunctionType:
    namespace = vars(importlib.import_module(module))
    function = FunctionType(code, namespace, None, defaults, tuple(map(CellType, cells)))
    function.__kwdefaults__ = keywords
    return function
