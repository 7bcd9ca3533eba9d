"""Find the source of a running function, and reduce it to what formatting cannot change.

The caches here are keyed by the text of a file, so an edit never finds a stale entry.
"""

import __future__

import ast
import dis
import functools
import inspect
import linecache
import tokenize
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from evalmesh.core.secrets import without_credential
from evalmesh.core.syntax import compile_quietly

FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

_UNCOUNTED_FIELDS = ("ctx", "kind", "type_comment", "type_ignores")


class Source:
    """One file or notebook cell, parsed."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.tree: ast.Module = _compile(text, ast.PyCF_ONLY_AST) or ast.Module([], [])
        self.parents = {child: node for node in ast.walk(self.tree) for child in ast.iter_child_nodes(node)}
        self.functions = [node for node in self.parents if isinstance(node, FunctionNode)]

    @functools.cached_property
    def code(self) -> list[CodeType]:
        """Every code object that the text compiles to."""
        return list(nested_code(_compile(self.tree)))

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self.parents:
            yield (node := self.parents[node])

    def find(self, code: CodeType) -> FunctionNode | None:
        """Return the definition that compiles to this code. A file edited since its import has none."""
        named = [node for node in self.functions if name_of(node) == code.co_name]
        found = [node for node in named if _first_line(node) == code.co_firstlineno]
        if len(found) > 1:  # Lambdas that share a line.
            found = [node for node in found if _could_be(node, code)]
        if not found:
            return None
        node = max(found, key=lambda each: each.col_offset)
        if code in self.code or any("@pytest_ar" in each.co_names for each in nested_code(code)):
            return node  # pytest rewrites assertions, so its code never equals the source's.
        # A notebook compiles each statement alone, with the `__future__` imports of earlier cells.
        statement = next(each for each in (node, *self.ancestors(node)) if self.parents[each] is self.tree)
        flags = code.co_flags & __future__.annotations.compiler_flag
        alone = _compile(ast.Module([statement], []), flags)  # type: ignore[list-item]
        return node if code in nested_code(alone) else None


class Definition(NamedTuple):
    source: Source
    node: FunctionNode


parse = functools.lru_cache(maxsize=512)(Source)


def read_source(filename: str) -> Source:
    """Parse a file as it is on disk now. linecache would miss an edit that keeps its size and time."""
    try:
        with tokenize.open(filename) as file:
            return parse(file.read())
    except (OSError, SyntaxError, ValueError):
        return parse("")


def definition_of(function: FunctionType) -> Definition | None:
    code = function.__code__
    # linecache holds a notebook's cells, and each file as it was when first read.
    source = parse("".join(linecache.getlines(code.co_filename, function.__globals__)))
    if (node := source.find(code)) is None:
        source = read_source(code.co_filename)
        node = source.find(code)
    return Definition(source, node) if node else None


def outline(node: object, name: str = "") -> object:
    """Return syntax as nested lists, without layout, comments or credentials.

    Empty fields are left out, so that versions of Python that add a field agree. `name` is what the
    node is assigned to.
    """
    match node:
        case list():
            return [outline(each) for each in node]
        case ast.Expr(value=ast.Constant(value=str(docstring))):
            return "docstring", clean_docstring(docstring)
        case ast.Constant(value=value):
            return "constant", without_credential(name, value) if isinstance(value, str) else value
        case ast.keyword(arg=str(label), value=value):
            return "keyword", label, outline(value, label)
        case ast.Assign(targets=[target], value=value):
            return "assign", outline(target), outline(value, label_of(target))
        case ast.AnnAssign(target=target, annotation=annotation, value=value):
            return "assign", outline(target), outline(annotation), outline(value, label_of(target))
        case ast.Dict(keys=keys, values=values):
            pairs = zip(keys, values, strict=True)
            return "dict", [(outline(key), outline(value, label_of(key))) for key, value in pairs]
        case ast.arguments():
            defaults = {each: outline(value, each) for each, value in defaults_of(node).items()}
            return outline([node.posonlyargs, node.args, node.vararg, node.kwonlyargs, node.kwarg]), defaults
        case ast.AST():
            fields = [(field, value) for field, value in ast.iter_fields(node) if value not in (None, [])]
            counted = {field: outline(value) for field, value in fields if field not in _UNCOUNTED_FIELDS}
            return type(node).__name__, counted
    return node


def outline_bytecode(code: CodeType) -> object:
    """Describe code that has no source. It differs between versions of Python."""
    steps = [(step.opname, _argument(step)) for step in instructions(code)]
    shapes = [(each.co_varnames, each.co_argcount, each.co_flags) for each in nested_code(code)]
    return steps, shapes


def clean_docstring(text: str) -> list[str]:
    """A docstring may be a prompt, so it counts, but not the indentation that a formatter gives it."""
    return [line.rstrip() for line in inspect.cleandoc(text).strip().splitlines()]


def defaults_of(arguments: ast.arguments) -> dict[str, ast.expr]:
    positional = zip(reversed(arguments.posonlyargs + arguments.args), arguments.defaults[::-1], strict=False)
    named = zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
    return {argument.arg: default for argument, default in (*positional, *named) if default}


def name_of(node: FunctionNode) -> str:
    return "<lambda>" if isinstance(node, ast.Lambda) else node.name


def nested_code(code: object) -> Iterator[CodeType]:
    if isinstance(code, CodeType):
        yield code
        for constant in code.co_consts:
            yield from nested_code(constant)


def instructions(code: CodeType) -> list[dis.Instruction]:
    steps = (step for each in nested_code(code) for step in dis.get_instructions(each))
    return [step for step in steps if step.opname not in ("NOP", "EXTENDED_ARG")]


def _argument(step: dis.Instruction) -> object:
    value = step.argval
    if isinstance(value, CodeType):
        return value.co_name
    if isinstance(value, frozenset):
        return sorted(map(ascii, value))
    return without_credential("", value) if isinstance(value, str) else value


def _compile(source: str | ast.Module, flags: int = 0) -> Any:
    try:
        return compile_quietly(source, "exec", flags | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    except (SyntaxError, ValueError):
        return None


def _first_line(node: FunctionNode) -> int:
    return int(min(each.lineno for each in (node, *getattr(node, "decorator_list", ()))))


def _could_be(node: FunctionNode, code: CodeType) -> bool:
    names = tuple(each.arg for each in node.args.posonlyargs + node.args.args)
    start, end = (node.lineno, node.col_offset), (node.end_lineno, node.end_col_offset)
    spans = [((line, left), (last, right)) for line, last, left, right in code.co_positions() if right]
    inside = all(start <= first and last <= end for first, last in spans)
    return bool(spans) and inside and names == code.co_varnames[: code.co_argcount]


def label_of(node: ast.AST | None) -> str:
    match node:
        case ast.Name(id=label) | ast.Attribute(attr=label) | ast.Constant(value=str(label)):
            return label
        case ast.Subscript(slice=key):
            return label_of(key)
    return ""
