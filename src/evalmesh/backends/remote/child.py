"""A Python process of our own, and the messages that pass over its standard input and output."""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping
from typing import IO, Any


class Pipe:
    """Both ends are this program, which is why pickle is safe here."""

    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
        self._incoming, self._outgoing = incoming, outgoing
        self._lock = threading.Lock()

    def send(self, *message: Any) -> None:
        """If the other end has gone, whoever reads finds that out."""
        with self._lock, contextlib.suppress(OSError, ValueError):
            self._outgoing.write(pickle.dumps(message))
            self._outgoing.flush()

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        with self._incoming, contextlib.suppress(EOFError, OSError, pickle.UnpicklingError):
            while message := pickle.load(self._incoming):
                yield message


class Child(Pipe):
    """Runs a module that calls `parent()`, and that should end when its messages do."""

    def __init__(self, module: str, environment: Mapping[str, str] = {}) -> None:
        path = os.pathsep.join(map(os.path.abspath, sys.path))
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", module],
            env={**os.environ, "PYTHONPATH": path, **environment},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self._process.stdin and self._process.stdout
        super().__init__(self._process.stdout, self._process.stdin)

    def end(self, grace_seconds: float) -> None:
        # An empty message, since a fork of this process may be holding the pipe open.
        threading.Thread(target=self.send, daemon=True).start()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(grace_seconds)
        self._process.kill()
        self._process.wait()
        with contextlib.suppress(OSError):
            self._outgoing.close()


def parent() -> Pipe:
    """In a child: take the pipe for ourselves, so that `print` goes to standard error."""
    pipe = Pipe(os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb"))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    ignore_stop_signals()
    return pipe


def ignore_stop_signals() -> None:
    """A terminal or a service manager signals the whole group, but the parent decides when work stops."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)  # SIG_IGN would pass to the programs that we start.
