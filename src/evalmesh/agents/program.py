"""The host's side of the protocol: a program in any language, as an evaluation."""

import os
import shutil
import sys
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import msgspec

from evalmesh.agents.process import MAX_STDOUT_BYTES, run_process
from evalmesh.agents.protocol import EvalResult
from evalmesh.agents.scoring import encode_config, to_input, to_score
from evalmesh.core.backend import check_positive
from evalmesh.core.errors import BadReturn, EvalError
from evalmesh.core.evaluation import Files
from evalmesh.core.outcome import Score
from evalmesh.core.secrets import is_credential
from evalmesh.evaluators.builtin import BuiltIn

StrPath = str | os.PathLike[str]

_NODE_SUFFIXES = (".js", ".mjs", ".cjs", ".ts")


class ProgramFailed(EvalError):
    kind = "program_failed"


class ProgramTimedOut(EvalError):
    kind = "timeout"
    retryable = True


class ProgramEvaluator(BuiltIn):
    """Starts a program for each record, which reads an `EvalInput` and writes an `EvalResult`, as JSON.

    Args:
        path: A Python, Node or executable file, or a whole command as a list.
        name: Left out, it is the file's name.
        threshold: The least score that passes, unless the program gives a status.
        config: Settings for the program, sent with each record.
        timeout_seconds: How long the program may take for one record.
        depends_on: The files that it imports or reads, so that a resume notices when they change.

    Example:
        ProgramEvaluator("answered.js").score(invocations=turns)
    """

    main_parameter = "invocations"

    def __init__(
        self,
        path: StrPath | Sequence[StrPath],
        name: str | None = None,
        threshold: float | None = 0.5,
        config: Mapping[str, Any] | None = None,
        timeout_seconds: float = 30,
        *,
        depends_on: Files | None = None,
    ) -> None:
        check_positive("timeout_seconds", timeout_seconds)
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
        super().__init__(
            name=script.stem if name is None else name, threshold=threshold, depends_on=depends_on
        )
        self._config = encode_config(config)
        self.timeout_seconds = timeout_seconds

    def score(self, invocations: object, expected_invocations: object = None) -> Score:
        given = to_input(self.name, self.threshold, self._config, invocations, expected_invocations)
        try:
            finished = run_process(self._argv, msgspec.json.encode(given), self.timeout_seconds)
        except OSError as error:
            raise ProgramFailed(f"{self.name} could not be started: {error.strerror}.") from None

        # No message names the command, since errors are stored and its arguments may be secret.
        tail = finished.stderr_tail.decode(errors="replace").strip()
        said = f" Its stderr ends:\n{tail}" if tail else ""
        if finished.overflowed:
            raise BadReturn(f"{self.name} wrote more than {MAX_STDOUT_BYTES:,} bytes to stdout.{said}")
        if finished.status is None:
            late = (
                f"did not finish within {self.timeout_seconds:g} s. Raise timeout_seconds if it needs longer"
            )
            raise ProgramTimedOut(f"{self.name} {late}.{said}")
        if finished.status:
            how = "exited with status" if finished.status > 0 else "was ended by signal"
            raise ProgramFailed(f"{self.name} {how} {abs(finished.status)}.{said}")
        try:
            result = EvalResult.model_validate_json(bytes(finished.stdout))
        except (ValueError, RecursionError) as error:
            start = finished.stdout[:200].decode(errors="replace")
            wrote = f"It wrote {start!r} ({error})" if start.strip() else "It wrote nothing"
            rule = "must write one JSON object to stdout, with a score from 0 to 1, and its logs to stderr"
            raise BadReturn(f"{self.name} {rule}. {wrote}.{said}") from None
        return to_score(self.name, result)

    def fingerprint_settings(self) -> object:
        """Files count by their content, and an interpreter not at all, since a worker's paths may differ."""
        from evalmesh.core.fingerprint import file_digests

        is_interpreted = any(map(os.path.isfile, self._argv[1:]))
        arguments: list[object] = []
        for before, argument in list(pairwise(["", *self._argv]))[is_interpreted:]:
            option, _, value = argument.partition("=") if "=" in argument else (before, "", argument)
            if os.path.isfile(argument):
                arguments.append(file_digests([argument]))
            else:
                arguments.append(option if is_credential(option, value) else argument)
        return arguments, msgspec.json.decode(self._config)


def _command_for(script: Path) -> list[str]:
    if not script.is_file():
        raise FileNotFoundError(f"There is no file {script}. Give a command with arguments as a list.")
    suffix = script.suffix.lower()
    interpreter = [sys.executable] if suffix == ".py" else ["node"] if suffix in _NODE_SUFFIXES else []
    return [*interpreter, str(script)]
