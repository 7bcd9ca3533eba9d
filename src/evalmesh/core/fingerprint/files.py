"""Find the prompts and settings that code may read from files, by the names that it holds."""

import ast
import glob
import hashlib
import os
import re
from collections.abc import Collection, Iterable, Iterator

from evalmesh.core.fingerprint.source import Source, defaults_of, label_of

# Logs, tables and databases are left out, since a run often changes them itself.
_PROMPTS = (".txt", ".md", ".prompt", ".prompty", ".j2", ".jinja", ".jinja2", ".tmpl")
_SUFFIXES = (*_PROMPTS, ".yaml", ".yml", ".toml", ".json")
_WRITING_MODE = re.compile(r"[rbt]*[wax+][bt+]*")
_WRITING_METHODS = ("write_text", "write_bytes", "touch")


def digest_of_file(path: str | os.PathLike[str]) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def named_files(texts: Collection[str], folders: Iterable[str], written: Collection[str]) -> list[str]:
    """Return a digest of each file that these texts name, alone or as a folder and a name.

    A relative name is looked for in each of `folders`. Names that end in one of `written` do not count.
    """
    endings = tuple(os.path.basename(each) for each in written if each.endswith(_SUFFIXES))
    names = [text for text in texts if text.endswith(_SUFFIXES) and not text.endswith(endings)]
    if not names:
        return []
    bases = {os.path.abspath(folder) for folder in folders}
    named_folders = {found for base in bases for found in _folders_in(base, texts)} - bases
    paths = {os.path.join(folder, name) for folder in bases | named_folders for name in names}
    for suffix in set(names).intersection(_SUFFIXES):  # As in f"prompts/{language}.txt".
        paths.update(*(glob.glob(f"{glob.escape(folder)}/*{suffix}") for folder in named_folders))
    return sorted(
        {digest_of_file(path) for path in paths if os.path.isfile(path) and os.access(path, os.R_OK)}
    )


def written_names(source: Source, scope: ast.AST) -> set[str]:
    """Return the texts that make up the paths to which this code writes, such as a log's or a cache's."""
    left, seen, texts = list(_written_paths(scope)), set[str](), set[str]()
    while left:
        for node in ast.walk(left.pop()):
            if isinstance(node, ast.Constant):
                texts.add(str(node.value))
            elif (name := label_of(node)) and name not in seen:
                seen.add(name)
                left += _values_of(name, source)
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


def _values_of(name: str, source: Source) -> Iterator[ast.expr]:
    """Yield all that the file assigns to a variable, an attribute or a parameter of this name."""
    for node in ast.walk(source.tree):
        match node:
            case ast.Assign(targets=[target], value=value) | ast.AnnAssign(target=target, value=value):
                if value is not None and label_of(target) == name:
                    yield value
            case ast.arguments():
                yield from filter(None, [defaults_of(node).get(name)])
