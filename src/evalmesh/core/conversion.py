"""Give a parameter the type that it is annotated with, whatever type the file gave its value."""

import ast
import math
import re
import reprlib
import typing
from collections.abc import (
    Callable,
    Collection,
    Iterable,
    Mapping,
    MutableMapping,
    MutableSequence,
    Sequence,
    Set,
)
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import Any

import msgspec

from evalmesh.core.errors import BadInput
from evalmesh.core.roles import CONTEXT, role_of
from evalmesh.core.syntax import compile_quietly

Converter = Callable[[Any], Any]

_KINDS: dict[object, type] = {kind: kind for kind in (str, bool, int, float, list, dict, NoneType)}
_KINDS |= {Mapping: dict, MutableMapping: dict, None: NoneType}
_KINDS |= dict.fromkeys((Sequence, MutableSequence, Collection, Iterable), list)
_KINDS |= {tuple: tuple, set: set, Set: set, frozenset: frozenset}
_NAMES = {str: "text", bool: "true or false", int: "a whole number", float: "a number"}
_BOOLEANS = {"true": True, "false": False, "1": True, "0": False, "1.0": True, "0.0": False}
_NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?", re.IGNORECASE | re.ASCII)
# pandas writes an array with no commas, as in ['a' 'b'], which Python would read as ['ab'].
_ELEMENT = re.compile(r"""('(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|[\w.+-]++|[\]}])(\s+(?=['"\w\[{-]))?""")


def parse_literal(text: str) -> Any:
    """Return the list or dict that the text spells, in JSON or as pandas writes it, or else None."""
    text = text.strip()
    if text[:1] + text[-1:] not in ("[]", "{}"):
        return None
    try:
        return msgspec.json.decode(text)
    except (ValueError, msgspec.DecodeError, RecursionError):
        pass
    with_commas = _ELEMENT.sub(lambda found: found[1] + ("," if found[2] else ""), text)
    try:
        value = ast.literal_eval(compile_quietly(with_commas, "eval", ast.PyCF_ONLY_AST))
        msgspec.json.encode(value)  # Refuses the "..." of an array that was cut short.
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return None
    return value if isinstance(value, list | dict) else None


def kinds_of(annotation: Any) -> dict[type, Any]:
    """Return the plain types that an annotation allows, each with its arguments. None if it allows others."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Annotated:
        return kinds_of(arguments[0])
    if origin in (typing.Union, UnionType):
        members = list(map(kinds_of, arguments))
        return {kind: inner for each in members for kind, inner in each.items()} if all(members) else {}
    kind = _KINDS.get(origin or annotation) if isinstance(origin or annotation, type | None) else None
    return {} if kind is None else {kind: arguments}


def converter(name: str, kinds: dict[type, Any]) -> Converter:
    """Return a function that gives a value one of these types, or raises `BadInput`."""
    if list not in kinds and (containers := [kind for kind in (tuple, set, frozenset) if kind in kinds]):
        return _through_a_list(name, kinds, containers[0])
    element_kinds = kinds_of(kinds[list][0]) if kinds.get(list) else {}
    # Lists and dicts inside a list are whole already, and annotations of them are often loose.
    is_scalar = element_kinds and not element_kinds.keys() & {list, dict}
    element = converter(f"Each element of {name}", element_kinds) if is_scalar else None
    as_they_are = kinds.keys() - {list} - ({str} if kinds.keys() & {list, dict} else set())
    wanted = " or ".join(_NAMES.get(kind, f"a {kind.__name__}") for kind in kinds if kind is not NoneType)

    def convert(value: Any) -> Any:
        if type(value) in as_they_are:
            return value
        found = _from_text(value, kinds) if isinstance(value, str) else _from_value(value, kinds)
        if found is msgspec.UNSET:
            raise BadInput(f"{name} must be {wanted}, not {_described(value)}.")
        if element is None or type(found) is not list:
            return found
        if isinstance(value, str) and str in kinds and not all(type(each) in element_kinds for each in found):
            return value  # Such as "[1]", for text or a list of texts.
        return list(map(element, found))

    return convert


def _through_a_list(name: str, kinds: dict[type, Any], container: type) -> Converter:
    arguments = kinds[container]
    is_mixed = container is tuple and arguments[1:] != (...,)
    as_list = converter(name, {**kinds, list: () if is_mixed else arguments})
    return lambda value: container(found) if type(found := as_list(value)) is list else found


def context_converter(name: str, kinds: dict[type, Any]) -> Converter:
    """A cell that spells a list of documents is taken as that list, so that a CSV and a JSONL agree."""
    convert = converter(name, kinds)

    def read(value: Any) -> Any:
        spelled = parse_literal(value) if type(value) is str and value[:1] == "[" else None
        return convert(spelled if spelled and all(type(each) is str for each in spelled) else value)

    return read


def refuse_list_literal(name: str) -> Converter:
    """Return a function that refuses text that may be meant as a list."""

    def check(value: Any) -> Any:
        if type(value) is str and value[:1] == "[" and parse_literal(value) is not None:
            raise BadInput(ask_for_annotation(name))
        return value

    return check


def ask_for_annotation(name: str) -> str:
    as_it_is = "object" if role_of(name) == CONTEXT else "str"
    return f"{name} gets text that spells a list. Annotate it as `{name}: list` or as `{name}: {as_it_is}`."


def _from_text(text: str, kinds: dict[type, Any]) -> Any:
    if kinds.keys() & {list, dict} and (parsed := parse_literal(text)) is not None and type(parsed) in kinds:
        return parsed
    if str in kinds:
        return text
    bare = text.strip()
    if not bare and NoneType in kinds:
        return None
    if kinds.keys() & {int, float} and _NUMBER.fullmatch(bare) and math.isfinite(number := float(bare)):
        is_whole = int in kinds and bare.lstrip("+-").isdigit()
        return int(bare) if is_whole else _from_value(number, kinds)
    return _BOOLEANS.get(bare.lower(), msgspec.UNSET) if bool in kinds else msgspec.UNSET


def _from_value(value: Any, kinds: dict[type, Any]) -> Any:
    if hasattr(value, "tolist"):  # NumPy's arrays and scalars.
        value = value.tolist()
    if type(value) in kinds or (dict in kinds and isinstance(value, Mapping)):
        return value
    if list in kinds and isinstance(value, Iterable) and not isinstance(value, bytes | Mapping):
        return list(value)
    if isinstance(value, Real):
        return _from_number(value, kinds)
    return msgspec.UNSET


def _from_number(number: Any, kinds: dict[type, Any]) -> Any:
    if not isinstance(number, Integral) and not math.isfinite(number):
        return None if NoneType in kinds and math.isnan(number) else msgspec.UNSET  # pandas' empty cell.
    if float in kinds:
        return number
    if int in kinds and number == int(number):
        return int(number)
    if bool in kinds and number in (0, 1):
        return bool(number)
    return str(number) if str in kinds and not isinstance(number, bool) else msgspec.UNSET


def _described(value: object) -> str:
    if isinstance(value, Mapping):
        return f"a dict of {', '.join(map(str, list(value)[:10])) or 'nothing'}"
    return reprlib.repr(value) if value is None or isinstance(value, str | Real) else type(value).__name__
