"""Walk from a function or an object to all the code and values that it depends on."""

import ast
import enum
import functools
import hashlib
import inspect
import itertools
import os
import pickle
import re
import sys
import typing
from collections import ChainMap, defaultdict, deque
from collections.abc import Iterable, Iterator, MappingView
from contextvars import ContextVar
from pathlib import PurePath
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    MappingProxyType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

from evalmesh.core.fingerprint import files, modules, source
from evalmesh.core.fingerprint.objects import attributes_of, library_state
from evalmesh.core.fingerprint.source import Definition, Source
from evalmesh.core.fingerprint.uses import (
    CONTAINERS,
    AttributeUses,
    Path,
    is_running_state,
    owner_of,
    uses_in,
)
from evalmesh.core.secrets import without_credential

_SCALARS = frozenset({int, float, complex, bool, type(None)})
_CONSTRUCTORS = ("__new__", "__init__", "__post_init__")
_GLOBAL_STEPS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")
_HEAP_TYPE = 1 << 9
_FIELD_TABLES = ("__dataclass_fields__", "__pydantic_fields__", "__struct_defaults__", "__attrs_attrs__")


def digest(description: object) -> str:
    return hashlib.sha256(ascii(description).encode()).hexdigest()


class Describer:
    """Describes values as nested plain data. One instance serves one fingerprint."""

    def __init__(self, environment: bool) -> None:
        self._environment = environment
        self._digests: dict[int, tuple[object, str]] = {}  # It holds each value, so that no id is reused.
        self._own_packages: set[str] = set()
        self._checkouts: dict[str, None] = {}
        self._folders: set[str] = set()
        self._imported: set[str] = set()
        self._attributes = AttributeUses()
        self._texts: set[str] = set()
        self._names: set[str] = set()
        self._written: set[str] = set()
        self._owners = itertools.count()
        self._undecided: list[tuple[int, str, object]] = []

    def describe_all(self, parts: tuple[object, ...]) -> object:
        # The package that defines an evaluation is the user's, even where it is installed.
        self._own_packages = set(_defining_packages(parts)) - {"evalmesh", *sys.stdlib_module_names}
        described = [self._describe(part) for part in parts]
        while more := self._read_attributes() or self._subclasses() or self._computed_imports():
            described += more  # Each may reach more code.
        if self._environment:
            described += files.named_files(self._texts, {os.curdir, *self._folders}, self._written)
        return described, self._process_settings() if self._environment else None

    def _read_attributes(self) -> list[object]:
        """Only once all the code has been seen is it known which attributes are running state."""
        read = [each for each in self._undecided if not self._attributes.is_state(*each[1:])]
        self._undecided = [each for each in self._undecided if self._attributes.is_state(*each[1:])]
        return [(owner, name, self._describe(value, name)) for owner, name, value in read]

    def _subclasses(self) -> list[object]:
        """Code that asks for subclasses could be asking any class in its reach."""
        if "__subclasses__" not in self._names:
            return []
        bases: list[Any] = [each for each, _ in self._digests.values() if issubclass(type(each), type)]
        found: list[type] = [sub for base in bases if base is not object for sub in type.__subclasses__(base)]
        new = [each for each in found if id(each) not in self._digests and self._is_own_class(each)]
        return list(map(self._describe, new))

    def _computed_imports(self) -> list[object]:
        """Any text in reach may name the module. So may a row, but only a resume has all the same files."""
        if self._names.isdisjoint(("import_module", "__import__")):
            return []
        names = sorted(text for text in self._texts if text.replace(".", "_").isidentifier())
        if self._environment:
            names += [name for folder in sorted(self._folders) for name in modules.modules_in(folder)]
        return list(filter(None, self._module_files(names)))

    def _describe(self, value: Any, name: str = "") -> object:
        kind = type(value)
        if kind is str:
            return self._text(value, name)
        if kind in _SCALARS:
            return hex(value) if kind is int and value.bit_length() > 64 else value
        if id(value) not in self._digests:
            self._digests[id(value)] = value, "cycle"
            self._digests[id(value)] = value, digest(self._contents(value))
        return [self._digests[id(value)][1]]

    def _text(self, text: str, name: str) -> object:
        if len(text) < 100 or (len(text) < 1000 and os.path.isabs(text)):
            self._texts.add(text)
        for checkout in self._checkouts:
            if text == checkout or text.startswith(checkout + os.sep):
                return "in the checkout", text.removeprefix(checkout)
        return without_credential(name, text)

    def _named(self, values: Iterable[tuple[Any, object]]) -> list[object]:
        describe = self._describe
        return [(describe(key), describe(value, key if type(key) is str else "")) for key, value in values]

    def _contents(self, value: Any) -> object:
        kind = type(value)  # Unlike isinstance, this runs no code of a proxy.
        if kind in (dict, list, tuple):
            return kind.__name__, self._items(value)
        if kind is FunctionType:
            return self._function(value)
        if issubclass(kind, type):
            return self._class(value)
        if issubclass(kind, ModuleType):
            return self._namespace(vars(value)) if self._is_own(vars(value)) else value.__name__
        if kind is MethodType:
            self._attributes.called.add(getattr(value, "__name__", ""))
        if (parts := _parts_of(value)) is not None:
            return self._describe(kind), self._describe(parts)
        described = [self._describe(kind), self._items(value)]
        if self._is_own_class(kind):
            return described, self._own_attributes(attributes_of(value))
        return described if described[1] is not None else (described, self._describe(library_state(value)))

    def _items(self, value: Any) -> object:
        """Describe what a container holds. The order of a dict counts, since it shows in a prompt."""
        kind = type(value)
        if issubclass(kind, dict | MappingProxyType | ChainMap):
            return self._named(list(value.items()))
        if issubclass(kind, list | tuple | deque):
            items = list(value)
            return items if set(map(type, items)) <= {float} else list(map(self._describe, items))
        if issubclass(kind, set | frozenset):
            return sorted(ascii(self._describe(item)) for item in list(value))
        if issubclass(kind, bytes | bytearray | memoryview | pickle.PickleBuffer):
            view = memoryview(value)
            return hashlib.sha256(view if view.c_contiguous else view.tobytes()).hexdigest()
        if issubclass(kind, str | PurePath):
            return self._text(str.__str__(value) if issubclass(kind, str) else str(value), "")
        return value.real if issubclass(kind, int | float) else None

    def _own_attributes(self, attributes: dict[str, object]) -> object:
        owner, decided = next(self._owners), []
        for name, value in sorted(attributes.items()):
            if self._attributes.changed_by.get(name):
                self._undecided.append((owner, name, value))
            else:
                decided.append((name, value))
        return self._named(decided)

    def _is_own(self, namespace: dict[str, Any]) -> bool:
        file = namespace.get("__file__") or next(iter(namespace.get("__path__", ())), None)
        return self._is_own_file(namespace.get("__name__"), file)

    def _is_own_file(self, module: object, file: str | None) -> bool:
        return modules.top_package(module) in self._own_packages or not modules.is_library(module, file)

    def _is_own_class(self, kind: type) -> bool:
        if not kind.__flags__ & _HEAP_TYPE:  # Only C can define any other.
            return False
        module = sys.modules.get(kind.__module__)
        return self._is_own(getattr(module, "__dict__", {"__name__": kind.__module__}))

    def _namespace(self, namespace: dict[str, Any]) -> object:
        """Describe a whole module, for code that could pick any name from it."""
        return self._named(sorted((name, each) for name, each in namespace.items() if name[:2] != "__"))

    def _class(self, kind: type) -> object:
        if not self._is_own_class(kind):
            return modules.top_package(kind.__module__), kind.__name__
        members = {name: each for name, each in vars(kind).items() if _is_declared(name, each)}
        code = {name: each for name, each in members.items() if hasattr(type(each), "__get__")}
        # A dataclass with no docstring gets its signature as one.
        has_docstring = isinstance(kind.__doc__, str) and not kind.__doc__.startswith(f"{kind.__name__}(")
        return (
            kind.__name__,
            self._describe(kind.__bases__),
            source.clean_docstring(kind.__doc__ or "") if has_docstring else None,
            self._describe(inspect.get_annotations(kind)),
            self._named(sorted(code.items())),  # First, so that it is known what the methods change.
            self._own_attributes({name: each for name, each in members.items() if name not in code}),
        )

    def _function(self, function: FunctionType) -> object:
        code, closure = function.__code__, _closure(function)
        if not self._is_own(function.__globals__):
            # A decorator's plain arguments count, but not its machinery.
            if wrapped := vars(function).get("__wrapped__"):
                plain = {name: each for name, each in closure.items() if type(each) in (str, int, float)}
                closure = plain | {"": (wrapped, vars(function).get("registry"))}  # That is singledispatch's.
            package = modules.top_package(function.__globals__.get("__name__"))
            return package, code.co_name, self._describe(closure)

        names = {step.argval for step in source.instructions(code) if step.opname in _GLOBAL_STEPS}
        visible = {name: function.__globals__[name] for name in names & function.__globals__.keys()}
        # These differ between a script and a worker that has loaded it.
        visible = {name: each for name, each in visible.items() if name not in ("__name__", "__file__")}
        visible |= closure | _defaults(function)
        if not code.co_qualname.removesuffix(code.co_name).rstrip(".").rpartition(".")[2].isidentifier():
            self._attributes.called.add(code.co_name)  # It is no method, so it was reached by a call.
        if definition := source.definition_of(function):
            self._note_place(definition.source, function.__globals__.get("__file__"))
            self._written |= files.written_names(*definition)
            body, reads = source.outline(definition.node), self._reads(function, definition, visible)
        else:
            self._attributes.read.update(*(each.co_names for each in source.nested_code(code)))
            body, reads = source.outline_bytecode(code), self._named(sorted(visible.items()))
        return (
            body,
            reads,
            self._namespace(function.__globals__) if "globals" in names else None,
            self._own_attributes(vars(function)),
            self._surroundings(code, function.__globals__.get("__package__")),
        )

    def _reads(self, function: FunctionType, definition: Definition, visible: dict[str, object]) -> object:
        """Describe each part of a global, a closure or a default that the function reads."""
        history = function.__globals__.get("_ih", ())  # IPython keeps the text of every cell here.
        cells = [source.parse(cell) for cell in history]
        is_state = functools.cache(lambda path: is_running_state(definition, path, cells))
        wanted: dict[Path, object] = {}
        for use in uses_in(*definition):
            is_outer = use.path[0] in visible or use.path[0] in ("self", "cls")
            prefixes = [use.path[:end] for end in range(1, len(use.path) + 1)] if is_outer else []
            state = next(filter(is_state, prefixes), None) if use.reads else None
            if function.__name__ not in _CONSTRUCTORS:
                self._attributes.note(function.__code__.co_name, use, state, is_outer)
            if use.path[0] in visible:
                path, value = self._resolve(state or use.path, visible)
                is_filled = use.by_method and issubclass(type(value), CONTAINERS)
                is_only_written = not use.reads and (is_filled or not use.by_method)
                # Text is a setting even where the function has a default to fill it with.
                if not is_only_written and (state is None or type(value) is str):
                    wanted[path] = value
        return [
            (path, self._describe(value, _label(path)), self._construction(path, value, definition, cells))
            for path, value in wanted.items()
        ]

    def _resolve(self, path: Path, visible: dict[str, object]) -> tuple[Path, object]:
        """Follow a path as far as it leads through stored values. Return that much of it, and the value."""
        value: Any = visible[str(path[0])]
        for length, step in enumerate(path[1:], 1):
            kind = type(value)
            if isinstance(step, tuple):
                parts, key = value if kind in (dict, defaultdict) else {}, step[0]
            elif issubclass(kind, ModuleType):
                parts, key = vars(value) if self._is_own(vars(value)) else {}, step
            else:
                is_open = kind in (SimpleNamespace, FunctionType) or kind.__module__ == "argparse"
                is_open |= self._is_own_class(kind) and not hasattr(kind, "fingerprint_settings")
                parts, key = attributes_of(value) if is_open else {}, step
            if key not in parts:
                return path[:length], value
            value = parts[key]
        return path, value

    def _construction(self, path: Path, value: object, definition: Definition, cells: list[Source]) -> object:
        """A library's object may hide its settings, as `Random(7)` does, so the call that made it counts."""
        kind = type(value)
        if len(path) > 1 or kind.__module__ == "builtins" or self._is_own_class(kind):
            return None
        for each in reversed(cells or [definition.source]):
            for use in reversed(uses_in(each, each.tree)):
                if use.path == path and use.assigned and owner_of(each, use.node) is each.tree:
                    return source.outline(use.assigned) if isinstance(use.assigned, ast.Call) else None
        return None

    def _surroundings(self, code: CodeType, package: str | None) -> object:
        """Describe the modules that the code imports, and note the names and texts that it holds."""
        for each in source.nested_code(code):
            self._names.update(each.co_names)
            self._texts.update(text for text in each.co_consts if type(text) is str)
        return self._module_files(modules.imports_in(code, package))

    def _module_files(self, names: Iterable[str]) -> list[object]:
        found = (each for name in names for each in modules.files_of(name))
        return [self._module_file(name, file) for name, file in found if self._is_own_file(name, file)]

    def _process_settings(self) -> object:
        """Describe the arguments, and each environment variable that any text in reach could be naming."""
        variables = []
        if not self._names.isdisjoint(("environ", "getenv")):
            prefixes = tuple(text for text in self._texts if len(text) > 2 and text.endswith("_"))
            suffixes = tuple(text for text in self._texts if len(text) > 2 and text.startswith("_"))
            variables = [
                name
                for name in sorted(os.environ)
                if name in self._texts or name.startswith(prefixes) or name.endswith(suffixes)
            ]
        values = [(name, without_credential(name, os.environ[name])) for name in variables]
        arguments = sys.argv[1:] if "argv" in self._names else None
        return [each for each in values if each[1] is not None], arguments

    def _module_file(self, name: str, file: str) -> object:
        """Go by its file, since it may not be loaded yet, and loading it here could be slow or fail."""
        if file in self._imported:
            return None
        self._imported.add(file)
        if not file.endswith(".py"):
            return name
        parsed = source.read_source(file)
        self._folders.add(os.path.dirname(file))
        self._written |= files.written_names(parsed, parsed.tree)
        package = name if os.path.basename(file) == "__init__.py" else name.rpartition(".")[0]
        return (
            source.outline(parsed.tree),
            self._describe(modules.departures(parsed, getattr(sys.modules.get(name), "__dict__", {}))),
            [self._surroundings(code, package) for code in parsed.code[:1]],
        )

    def _note_place(self, parsed: Source, file: str | None) -> None:
        self._folders.add(os.path.dirname(file or "") or os.curdir)  # A notebook has no file.
        if file and (checkout := modules.checkout_of(parsed, file)):
            self._checkouts[checkout] = None


def _defining_packages(value: Any) -> Iterator[str]:
    kind = type(value)
    if kind is FunctionType or hasattr(kind, "as_evaluation"):
        yield modules.top_package(value.__module__)
    if kind is functools.partial:
        yield from _defining_packages(value.func)
    elif kind is tuple:
        yield from (package for each in value for package in _defining_packages(each))
    elif hasattr(kind, "as_evaluation"):
        yield from _defining_packages(tuple(map(attributes_of(value).get, ("source", "function"))))


def _parts_of(value: Any) -> tuple[object, ...] | None:
    """Return what an object stands for, if it says so itself or is one of Python's wrappers."""
    kind = type(value)
    if hasattr(kind, "fingerprint_settings"):
        return (value.fingerprint_settings(),)
    if kind is MethodType:
        return value.__func__, value.__self__
    if kind is BuiltinFunctionType:
        return value.__name__, value.__self__
    if issubclass(kind, functools.partial | functools.partialmethod):
        return value.func, value.args, value.keywords
    if issubclass(kind, property):
        return value.fget, value.fset
    if issubclass(kind, staticmethod | classmethod):
        return (value.__func__,)
    if issubclass(kind, enum.Enum):
        return value.name, value.value
    if issubclass(kind, MappingView):
        return tuple(value)
    if issubclass(kind, BaseException):
        return value.args, attributes_of(value)
    if kind.__module__ == "dataclasses" and kind.__name__ == "Field":
        return value.default, value.default_factory, dict(value.metadata)
    if kind is ContextVar:
        return value.name, value.get(None)
    if kind is re.Pattern:
        return value.pattern, value.flags
    if kind.__module__ in ("typing", "types") and typing.get_origin(value):
        return typing.get_origin(value), typing.get_args(value)
    if kind.__module__ == "functools" and "__wrapped__" in getattr(value, "__dict__", {}):
        return (value.__wrapped__,)
    return None


def _is_declared(name: str, member: object) -> bool:
    """Return whether a member of a class was written in it, and not added by Python or a library."""
    if not (name.startswith("_") and (name.endswith("_") or name == "_abc_impl")):
        return True
    if type(member) is not FunctionType:
        return name in _FIELD_TABLES
    is_borrowed = modules.top_package(member.__globals__.get("__name__")) in sys.stdlib_module_names
    return not is_borrowed and not member.__code__.co_qualname.startswith("__create_fn__.")  # A dataclass's.


def _closure(function: FunctionType) -> dict[str, object]:
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            found[name] = cell.cell_contents
        except ValueError:  # Not assigned yet.
            continue
    return found


def _defaults(function: FunctionType) -> dict[str, object]:
    code = function.__code__
    names = reversed(code.co_varnames[: code.co_argcount])
    positional = dict(zip(names, reversed(function.__defaults__ or ()), strict=False))
    return positional | (function.__kwdefaults__ or {})


def _label(path: Path) -> str:
    return str(path[-1][0] if isinstance(path[-1], tuple) else path[-1])
