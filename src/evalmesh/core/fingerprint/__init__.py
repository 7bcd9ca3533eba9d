"""Digests of code and of the values that it reads. docs/fingerprints.md gives the rules.

They tell a resumed run about an edit, and a worker that its code is stale. In doubt, they differ.
"""

import os
from collections.abc import Iterable
from pathlib import Path

from evalmesh.core.fingerprint.describer import Describer, digest
from evalmesh.core.fingerprint.files import digest_of_file


def fingerprint(*parts: object, environment: bool = False) -> str:
    """Return a digest of these functions, objects and values, as they are now.

    With `environment`, it also covers the environment variables and the prompt files that the functions
    name. That suits a resume, but not a worker, whose environment is its own.
    """
    try:
        return digest(Describer(environment).describe_all(parts))[:16]
    except RecursionError:  # Too deep to see all of it, so it equals no other.
        return os.urandom(8).hex()


def file_digests(paths: Iterable[str | os.PathLike[str]]) -> list[str]:
    """Return a digest of the content of each file or folder, wherever it is.

    A folder counts by the names and contents of its files, except hidden ones and Python's caches.
    """
    return [_path_digest(Path(path)) for path in paths]


def _path_digest(path: Path) -> str:
    if path.is_dir():
        names = sorted(name for name in os.listdir(path) if name[0] != "." and name != "__pycache__")
        return digest([(name, _path_digest(path / name)) for name in names])
    if not path.is_file():
        raise FileNotFoundError(f"There is no file or folder {path.absolute()} to depend on.")
    return digest_of_file(path)
