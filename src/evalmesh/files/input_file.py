"""The bytes of a file, gzipped or not, or of standard input.

They are users' data, so no copy of them has a name on disk, where a killed process would leave it.
"""

import functools
import gzip
import io
import os
import re
import shutil
import stat
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Self

from evalmesh.files.errors import InputError
from evalmesh.files.limits import MAX_INFLATION, MAX_LOADED_BYTES

_GZIP_START = b"\x1f\x8b"
_LOG = re.compile(r"\.log$|\.(log|jsonl|ndjson)[._-][\d._-]+$", re.IGNORECASE)


class InputFile:
    """It can be read any number of times. `suffix` gives its format, and `size` its bytes once unpacked."""

    def __init__(self, path: str | os.PathLike[str], descriptor: int | None = None) -> None:
        """With the descriptor of an open file, `path` is only what errors call it."""
        self.name, self._is_packed = os.fspath(path), False
        self._file = self.name if descriptor is None else descriptor
        inner = self.name.lower().removesuffix(".gz")
        self.suffix = ".jsonl" if _LOG.search(inner) else Path(inner).suffix
        try:
            found = os.stat(self._file)
            self.size, self.is_folder = found.st_size, stat.S_ISDIR(found.st_mode)
            if self.is_folder:
                self.suffix = ".parquet"
            elif not stat.S_ISREG(found.st_mode):
                raise InputError("this is a stream. Give the path of a saved file.", self.name)
            elif self.head(2) == _GZIP_START:  # Not by its name: a browser may unpack it, and keep the .gz.
                self._is_packed = True
                self.size = self._unpacked_size()
        except OSError as error:
            raise InputError(f"cannot read the file: {error.strerror or error}.", self.name) from None

    @classmethod
    @functools.cache
    def standard_input(cls) -> Self:
        """It is saved, since one command may make several runs. It is JSON if it starts so, and else CSV."""
        if sys.stdin is None or sys.stdin.isatty():
            raise InputError("nothing is piped in.", "standard input")
        with tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(sys.stdin.buffer, copy)
            copy.flush()
            source = cls("standard input", os.dup(copy.fileno()))
        first = source.head(4096).lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n")[:1]  # Past any byte-order mark.
        source.suffix = ".jsonl" if first in b"{[" else ".csv"
        return source

    @contextmanager
    def open(self, random_access: bool = False) -> Iterator[IO[bytes]]:
        """Gzip can only be read forwards, so for `random_access` it is unpacked into memory."""
        if random_access and self._is_packed and self.size > MAX_LOADED_BYTES:
            raise InputError(f"it unpacks to over {MAX_LOADED_BYTES:,} bytes. Unpack it yourself.", self.name)
        with open(self._file, "rb", closefd=isinstance(self._file, str)) as file:
            file.seek(0)
            if not self._is_packed:
                yield file
                return
            with gzip.open(file) as unpacked:
                yield io.BytesIO(unpacked.read()) if random_access else unpacked  # type: ignore[misc]

    def head(self, size: int) -> bytes:
        with self.open() as file:
            return file.read(size)

    def _unpacked_size(self) -> int:
        limit = max(MAX_LOADED_BYTES, MAX_INFLATION * self.size)
        try:
            with self.open() as file:
                size = file.seek(limit + 1)
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise InputError(f"it is cut short, or its gzip is damaged: {error}.", self.name) from None
        if size > limit:
            problem = f"it unpacks to over {MAX_INFLATION} times its size. Unpack it yourself."
            raise InputError(problem, self.name)
        return size
