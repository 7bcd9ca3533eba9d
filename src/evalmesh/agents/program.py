"""The host's side of the protocol: a program in any language, as an evaluation."""

import hashlib
import math
import os
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from evalmesh.agents.process import MAX_STDOUT_BYTES, run_process
from evalmesh.agents.protocol import EvalResult
from evalmesh.agents.scoring import encode_config, to_input, to_score
from evalmesh.core.errors import BadReturn, EvalError
from evalmesh.core.outcome import Score
from evalmesh.evaluators.builtin import BuiltIn

StrPath = str | os.PathLike[str]

_NODE_SUFFIXES = (".js", ".mjs", ".cjs", ".ts")


class ProgramFailed(EvalError):
    kind = "program_failed"


class ProgramTimedOut(EvalError):
    kind = "timeout"
    retryable = True


class ProgramEvaluator(BuiltIn):
    """Starts a program for each record. `path` is a Python, Node or executable file, or a whole argv."""

    main_parameter = "invocations"
    threshold: float

    def __init__(
        self,
        path: StrPath | Sequence[StrPath],
        name: str | None = None,
        threshold: float = 0.5,
        config: Mapping[str, Any] | None = None,
        timeout_seconds: float = 30,
    ) -> None:
        if not 0 < timeout_seconds < math.inf:
            raise ValueError(f"timeout_seconds must be a positive number, not {timeout_seconds!r}.")
        if isinstance(path, str | os.PathLike):
            script = Path(path).absolute()
            self._argv = _command_for(script)
        else:
            self._argv = [os.fspath(part) for part in path]
            if not self._argv:
                raise ValueError("The command is empty. Give a file, or a list such as ['ruby', 'check.rb'].")
            script = Path(next(filter(os.path.isfile, self._argv[1:]), self._argv[0]))
        if shutil.which(self._argv[0]) is None:
            raise FileNotFoundError(f"Cannot run {self._argv[0]}: it is not installed, or not executable.")
        super().__init__(name=script.stem if name is None else name, threshold=threshold)
        self._config = encode_config(config)
        self.timeout_seconds = timeout_seconds

    def score(self, invocations: object, expected_invocations: object = None) -> Score:
        given = to_input(self.name, self.threshold, self._config, invocations, expected_invocations)
        try:
            ending = run_process(self._argv, msgspec.json.encode(given), self.timeout_seconds)
        except OSError as error:
            raise ProgramFailed(f"{self.name} could not be started: {error.strerror}.") from None

        # No message names the command, since errors are stored and its arguments may be secret.
        tail = ending.stderr_tail.decode(errors="replace").strip()
        said = f" Its stderr ends:\n{tail}" if tail else ""
        if ending.overflowed:
            raise BadReturn(f"{self.name} wrote more than {MAX_STDOUT_BYTES:,} bytes to stdout.{said}")
        if ending.status is None:
            late = (
                f"did not finish within {self.timeout_seconds:g} s. Raise timeout_seconds if it needs longer"
            )
            raise ProgramTimedOut(f"{self.name} {late}.{said}")
        if ending.status:
            how = "exited with status" if ending.status > 0 else "was ended by signal"
            raise ProgramFailed(f"{self.name} {how} {abs(ending.status)}.{said}")
        try:
            result = EvalResult.model_validate_json(bytes(ending.stdout))
        except (ValueError, RecursionError) as error:
            start = ending.stdout[:200].decode(errors="replace")
            wrote = f"It wrote {start!r} ({error})" if start.strip() else "It wrote nothing"
            rule = "must write one JSON object to stdout, with a score from 0 to 1, and its logs to stderr"
            raise BadReturn(f"{self.name} {rule}. {wrote}.{said}") from None
        return to_score(self.name, result)

    def fingerprint_settings(self) -> object:
        """Files count by their content, and an interpreter not at all, since a worker's paths may differ."""
        interpreted = any(map(os.path.isfile, self._argv[1:]))
        parts = self._argv[1:] if interpreted else self._argv
        return [_digest(part) if os.path.isfile(part) else part for part in parts], msgspec.json.decode(
            self._config
        )


def _command_for(script: Path) -> list[str]:
    if not script.is_file():
        raise FileNotFoundError(f"There is no file {script}. Give a command with arguments as a list.")
    suffix = script.suffix.lower()
    interpreter = [sys.executable] if suffix == ".py" else ["node"] if suffix in _NODE_SUFFIXES else []
    return [*interpreter, str(script)]


def _digest(path: str) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
