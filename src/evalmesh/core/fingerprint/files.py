"""Find the prompts and settings that code may read from files, by the names that it holds."""

import ast
import glob
import hashlib
import os
import re
from collections.abc import Collection, Iterable, Iterator

from evalmesh.core.fingerprint.source import FunctionNode, Source, defaults_of, label_of
from evalmesh.core.fingerprint.uses import owner_of, uses_in

# Logs, tables and databases are left out, since a run often changes them itself.
_PROMPTS = (".txt", ".md", ".prompt", ".prompty", ".j2", ".jinja", ".jinja2", ".tmpl")
_SUFFIXES = (*_PROMPTS, ".yaml", ".yml", ".toml")
_WRITING_MODE = re.compile(r"[rbt]*[wax+][bt+]*")
_WRITING_METHODS = ("write_text", "write_bytes", "touch")


def digest_of_file(path: str | os.PathLike[str]) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def named_files(
    texts: Collection[str], folders: Iterable[str], written: Collection[str]
) -> list[tuple[str, str]]:
    """Return the name and digest of each file that these texts name, alone or as a folder and a name.

    A relative name is looked for in each of `folders`. `written` is what `written_names` found.
    """
    outputs = set(map(os.path.basename, written))
    # Code that writes any file may keep its state in JSON, by a route that cannot be followed.
    suffixes = _SUFFIXES if written else (*_SUFFIXES, ".json")
    names = {text for text in texts if text.endswith(suffixes) and os.path.basename(text) not in outputs}
    if not names:
        return []
    bases = {os.path.abspath(folder) for folder in folders}
    named_folders = {found for base in bases for found in _folders_in(base, texts)} - bases
    paths = {os.path.join(folder, name) for folder in bases | named_folders for name in names}
    for suffix in names.intersection(suffixes):  # As in f"prompts/{language}.txt".
        paths.update(*(glob.glob(f"{glob.escape(folder)}/*{suffix}") for folder in named_folders))
    files = (path for path in paths if os.path.isfile(path) and os.access(path, os.R_OK))
    return sorted({(os.path.basename(path), digest_of_file(path)) for path in files})


def written_names(source: Source, scope: ast.AST) -> set[str]:
    """Return the texts in the paths to which this code writes. If it writes at all, "" is among them."""
    left, seen = list(_written_paths(scope)), set[ast.AST]()
    texts = {""} if left else set()
    while left:
        for node in ast.walk(left.pop()):
            if isinstance(node, ast.Constant):
                texts.add(str(node.value))
            elif isinstance(node, ast.Name | ast.Attribute) and node not in seen:
                seen.add(node)
                left += _values_of(node, source)
    return texts


def _folders_in(base: str, texts: Iterable[str]) -> Iterator[str]:
    """Only what starts like a path there is looked up, since a task may hold a million texts."""
    entries = {"", os.pardir, os.curdir, *(os.listdir(base) if os.access(base, os.R_OK) else ())}
    for text in texts:
        may_be_path = text.strip("./") and text.partition("/")[0] in entries
        if may_be_path and os.path.isdir(path := os.path.join(base, text)):
            yield os.path.normpath(path)


def _written_paths(scope: ast.AST) -> Iterator[ast.expr]:
    for node in ast.walk(scope):
        if isinstance(node, ast.Call):
            name, given = label_of(node.func), [*node.args, *(each.value for each in node.keywords)]
            modes = (str(each.value) for each in given if isinstance(each, ast.Constant))
            if name in _WRITING_METHODS:
                yield node.func
            elif name == "open" and any(map(_WRITING_MODE.fullmatch, modes)):
                yield from (node.func, *given)


def _values_of(node: ast.Name | ast.Attribute, source: Source) -> list[ast.expr]:
    """Return what is assigned to a variable in its own scope, or to an attribute anywhere in the file."""
    if isinstance(node, ast.Attribute):
        changes = (use for use in uses_in(source, source.tree) if use.attributes[-1:] == [node.attr])
        return [use.assigned for use in changes if use.assigned]
    for scope in source.ancestors(node):
        if isinstance(scope, FunctionNode) and node.id in defaults_of(scope.args):
            return [defaults_of(scope.args)[node.id]]
        if isinstance(scope, FunctionNode | ast.Module):
            own = (use for use in uses_in(source, scope) if owner_of(source, use.node) is scope)
            if values := [use.assigned for use in own if use.path == (node.id,) and use.assigned]:
                return values
    return []
