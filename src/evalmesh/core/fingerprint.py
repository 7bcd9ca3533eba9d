"""A digest of an evaluation's code and settings, equal in every process that loads the same source.

It detects a stale worker, and an edit before a resume. An object can say what identifies it, and
leave out its secrets, by defining `fingerprint_settings()`.
"""

import ast
import dataclasses
import dis
import enum
import functools
import hashlib
import inspect
import linecache
import re
import textwrap
from collections.abc import Iterator, Mapping
from pathlib import PurePath
from types import CodeType, FunctionType, MethodType
from typing import Any

_SECRET_NAME = re.compile(r"(^|_)(api_?key|secret(_key)?|password|token)$", re.IGNORECASE)
_STATE_CHANGE = re.compile(
    r"self\.(\w+)(?:\[[^\n]*?\])?\s*(?:[-+*|]?=(?!=)|\.(?:append|add|extend|update|setdefault|pop)\()"
)
_CONSTANTS = (str, bytes, int, float, complex, type(None), enum.Enum, PurePath, re.Pattern)
_MAX_DEPTH = 50


def fingerprint(*parts: object) -> str:
    return hashlib.sha256(ascii(_Describer().value(parts)).encode()).hexdigest()[:16]


class _Describer:
    def __init__(self) -> None:
        self._seen: dict[int, object] = {}

    def value(self, value: Any, depth: int = 0) -> object:
        if isinstance(value, re.Pattern):
            return value.pattern, value.flags
        if isinstance(value, _CONSTANTS):
            return repr(value)
        if depth > _MAX_DEPTH:
            return None
        inner = functools.partial(self.value, depth=depth + 1)
        if isinstance(value, Mapping):
            return sorted(((str(k), inner(v)) for k, v in value.items() if not _is_secret(k, v)), key=repr)
        if isinstance(value, list | tuple):
            return [inner(item) for item in value]
        if isinstance(value, set | frozenset):
            return sorted(map(inner, value), key=repr)
        if id(value) in self._seen:
            return "again"
        self._seen[id(value)] = value
        return inner(self._parts(value))

    def _parts(self, value: Any) -> object:
        if isinstance(value, type):
            return _class_parts(value)
        if hasattr(type(value), "fingerprint_settings"):
            return type(value), value.fingerprint_settings()
        if hasattr(type(value), "fingerprint"):
            return value.fingerprint
        if isinstance(value, functools.partial):
            return value.func, value.args, value.keywords
        if isinstance(value, MethodType):
            return value.__func__, value.__self__
        if isinstance(value, FunctionType):
            return _function_parts(value)
        if wrapped := getattr(value, "__wrapped__", None):  # functools.cache, for one.
            return wrapped
        if callable(value) or hasattr(value, "as_evaluation") or _is_users(type(value)):
            return type(value), getattr(value, "__name__", None), _settings(value)
        return type(value).__name__


def _function_parts(function: FunctionType) -> object:
    code = function.__code__
    read: dict[str, object] = {}
    steps = list(_instructions(code))
    changed = {step.argval for step in steps if step.opname in ("STORE_GLOBAL", "STORE_DEREF")}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        try:
            value = cell.cell_contents
        except ValueError:  # Not assigned yet.
            continue
        if name not in changed and (_is_constant(value) or callable(value) or _has_settings(value)):
            read[name] = value
    for name in {step.argval for step in steps if step.opname == "LOAD_GLOBAL"} - changed:
        if name in function.__globals__:
            value = function.__globals__[name]
            own = getattr(value, "__module__", None) == function.__module__ and callable(value)
            # A list or a dict may change as the program runs, so the line that defines it stands in.
            whole = own or _is_constant(value) or _has_settings(value)
            read[name] = value if whole else _assignments(code.co_filename).get(name)
    defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    return _source(code), read, [each for each in defaults if _is_constant(each) or callable(each)]


def _class_parts(kind: type) -> object:
    parts: list[object] = [kind.__name__]
    for base in filter(_is_users, kind.__mro__):
        members = {name: getattr(each, "__func__", each) for name, each in vars(base).items()}
        parts.append(
            {
                name: getattr(each, "fget", each)
                for name, each in members.items()
                if isinstance(each, FunctionType | property) or (name[:2] != "__" and _is_constant(each))
            }
        )
    return parts


def _settings(instance: object) -> dict[str, object]:
    """Return an object's attributes, without those that its methods change as it runs."""
    methods = (
        each
        for base in type(instance).__mro__
        for name, each in vars(base).items()
        if isinstance(each, FunctionType) and name not in ("__new__", "__init__", "__post_init__")
    )
    state = {name for method in methods for name in _STATE_CHANGE.findall(_source(method.__code__))}
    fields = dict(getattr(instance, "__dict__", {}))
    if dataclasses.is_dataclass(instance):
        fields |= {field.name: getattr(instance, field.name, None) for field in dataclasses.fields(instance)}
    cached = functools.cached_property
    return {
        name: value
        for name, value in fields.items()
        if name not in state and not isinstance(getattr(type(instance), name, None), cached)
    }


def _is_users(kind: type) -> bool:
    """Leave out evalmesh's and libraries' classes, so that an upgrade does not void stored results."""
    if kind.__module__ == "builtins" or kind.__module__.startswith("evalmesh."):
        return False
    if hasattr(kind, "as_evaluation"):
        return True
    file = getattr(inspect.getmodule(kind), "__file__", None) or ""
    return kind.__module__ == "__main__" or bool(file and not re.search(r"[/\\][lL]ib(64)?[/\\]", file))


def _has_settings(value: object) -> bool:
    return not isinstance(value, type) and any(
        hasattr(type(value), name) for name in ("fingerprint_settings", "as_evaluation")
    )


def _is_constant(value: object) -> bool:
    if isinstance(value, tuple | frozenset):
        return all(map(_is_constant, value))
    return isinstance(value, _CONSTANTS)


def _is_secret(name: object, value: object) -> bool:
    return isinstance(value, str | None) and bool(_SECRET_NAME.search(str(name)))


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _source(code: CodeType) -> str:
    try:
        return textwrap.dedent(inspect.getsource(code))
    except (OSError, SyntaxError, TypeError):  # Typed at a prompt, or generated.
        steps = [(each.opname, each.argval) for each in _instructions(code)]
        return repr([step for step in steps if _is_constant(step[1])])


def _assignments(filename: str) -> dict[str, str]:
    return _parse_assignments("".join(linecache.getlines(filename)))


@functools.lru_cache(maxsize=16)
def _parse_assignments(text: str) -> dict[str, str]:
    try:
        statements = ast.parse(text).body
    except SyntaxError:  # A notebook cell with magics.
        return {}
    return {
        target.id: ast.get_source_segment(text, statement) or ""
        for statement in statements
        if isinstance(statement, ast.Assign | ast.AnnAssign)
        for target in (statement.targets if isinstance(statement, ast.Assign) else [statement.target])
        if isinstance(target, ast.Name)
    }
