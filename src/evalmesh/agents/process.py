"""Run a program on some input, within a time and a size, and leave none of its processes behind."""

import atexit
import contextlib
import os
import selectors
import signal
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from evalmesh.runtime.forks import start_now_and_after_fork

MAX_STDOUT_BYTES = 16 * 2**20
STDERR_TAIL_BYTES = 4000

_CHUNK_BYTES = 2**16
_POLL_SECONDS = 0.05


@dataclass
class Ending:
    status: int | None = None
    """None if the program was stopped. Negative for a signal."""
    stdout: bytearray = field(default_factory=bytearray)
    stderr_tail: bytes = b""

    @property
    def overflowed(self) -> bool:
        return len(self.stdout) > MAX_STDOUT_BYTES


class _Groups:
    """The programs that are running. Each has its own session, which the terminal's Ctrl-C does not reach."""

    def __init__(self) -> None:
        start_now_and_after_fork(self)
        atexit.register(self.end_all)

    def start_afresh(self) -> None:
        self.running: set[int] = set()

    def end(self, group: int) -> None:
        self.running.discard(group)
        with contextlib.suppress(ProcessLookupError, PermissionError):  # macOS refuses for a zombie.
            os.killpg(group, signal.SIGKILL)

    def end_all(self) -> None:
        for group in list(self.running):
            self.end(group)


_groups = _Groups()


def run_process(argv: Sequence[str], stdin: bytes, timeout_seconds: float) -> Ending:
    deadline = time.monotonic() + timeout_seconds
    pipe = subprocess.PIPE
    with subprocess.Popen(argv, 0, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True) as process:
        try:
            _groups.running.add(process.pid)
            return _converse(process, memoryview(stdin), deadline)
        finally:
            _groups.end(process.pid)


def _converse(process: "subprocess.Popen[bytes]", unsent: memoryview, deadline: float) -> Ending:
    """Like `communicate`, but with a cap, and without waiting on a child that keeps the pipes open."""
    assert process.stdin and process.stdout and process.stderr
    ending = Ending()
    os.set_blocking(process.stdin.fileno(), False)
    with selectors.PollSelector() as pipes:
        pipes.register(process.stdin, selectors.EVENT_WRITE)
        pipes.register(process.stdout, selectors.EVENT_READ)
        pipes.register(process.stderr, selectors.EVENT_READ)
        while pipes.get_map() and not ending.overflowed and time.monotonic() < deadline:
            exited = process.poll() is not None
            if exited:
                _groups.end(process.pid)
            ready = pipes.select(0 if exited else _POLL_SECONDS)
            if exited and not ready:
                break
            for key, _ in ready:
                if key.fileobj is process.stdin:
                    try:
                        unsent = unsent[os.write(key.fd, unsent[:_CHUNK_BYTES]) :]
                    except BrokenPipeError:  # A program need not read its input.
                        unsent = unsent[:0]
                    if not unsent:
                        pipes.unregister(process.stdin)
                        process.stdin.close()
                elif not (chunk := os.read(key.fd, _CHUNK_BYTES)):
                    pipes.unregister(key.fileobj)
                elif key.fileobj is process.stdout:
                    ending.stdout += chunk
                else:
                    ending.stderr_tail = (ending.stderr_tail + chunk)[-STDERR_TAIL_BYTES:]
    if not ending.overflowed and time.monotonic() < deadline:
        with contextlib.suppress(subprocess.TimeoutExpired):
            ending.status = process.wait(deadline - time.monotonic())
    return ending
