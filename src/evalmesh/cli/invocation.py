"""What `evalmesh run` was asked to do. It is stored with the run, without secrets, for `evalmesh resume`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from evalmesh.core.secrets import HIDDEN, hide_secrets
from evalmesh.files.locations import files_at


class Invocation(msgspec.Struct, kw_only=True, omit_defaults=True):
    """Paths are relative to `folder`."""

    folder: str
    data: str = ""
    more_data: list[str] = []
    evals: list[str] = []
    checks: list[str] = []
    summary_evaluators: list[str] = []
    task: str | None = None
    rivals: list[str] = []
    """The other tasks of the same command, which are no checks."""
    maps: list[str] = []
    roles: list[str] = []
    depends_on: list[str] = []
    model: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    limit: int | None = None
    repeats: int = 1
    backend: str | None = None
    max_workers: int | None = None
    timeout: float | None = None
    rate_limit: float | None = None
    retries: int | None = None
    no_cache: bool | None = None
    budget: float | None = None
    out: str | None = None
    min_pass_rate: list[str] | float = []
    """A number only in runs of an earlier release."""
    max_error_rate: float = 0.0
    baseline: str | None = None
    key: str | None = None
    ignore: list[str] = []
    cluster: str | None = None
    margin: list[str] = []
    stop_early: bool = False

    @classmethod
    def of(cls, options: dict[str, Any]) -> "Invocation":
        backend = options["backend"] or os.environ.get("EVALMESH_BACKEND") or None
        return msgspec.convert(options | {"folder": os.getcwd(), "backend": backend}, cls)

    def stored(self) -> dict[str, Any]:
        # A pattern that looks for "password=..." is no secret.
        checks = [check if check.startswith("regex_") else hide_secrets(check) for check in self.checks]
        backend = self.backend and hide_secrets(self.backend)
        stored: dict[str, Any] = msgspec.to_builtins(replace(self, checks=checks, backend=backend))
        return stored

    def resumed(self, maps: Sequence[str] = (), roles: Sequence[str] = (), **given: Any) -> "Invocation":
        """Return it with these options changed, having checked that what was hidden is given again."""
        backend = os.environ.get("EVALMESH_BACKEND") if HIDDEN in (self.backend or "") else self.backend
        again = replace(
            replace(self, backend=backend, maps=_merged(self.maps, maps), roles=_merged(self.roles, roles)),
            **{name: value for name, value in given.items() if value not in (None, ())},
        )
        if self.backend and not again.backend:
            raise ValueError(
                f"The run's backend is {self.backend}, and its secret was not saved. "
                "Give the whole URL in EVALMESH_BACKEND, or with --backend."
            )
        if again.checks is self.checks and any(
            HIDDEN in check and not check.startswith("regex_") for check in self.checks
        ):
            raise ValueError(f"A secret in --check was not saved. Give each again: {' '.join(self.checks)}")
        return again

    def inputs(self) -> list[str | Path]:
        """The files that `--out` must not replace."""
        data = [each for location in (self.data, *self.more_data) for each in files_at(location)]
        return [*data, *self.evals, *filter(None, [self.baseline])]


def as_dict(option: str, name_kind: str, pairs: list[str]) -> dict[str, str]:
    """Read the values of `--map` or `--role`."""
    found: dict[str, str] = {}
    for pair in pairs:
        name, equals, column = pair.partition("=")
        if not name or not equals or found.setdefault(name, column) != column:
            raise ValueError(f"{option} takes {name_kind}=COLUMN, once for each, not {pair!r}.")
    return found


def _merged(saved: list[str], given: Sequence[str]) -> list[str]:
    """Return the saved pairs, with those that are given in place of any for the same name."""
    names = {pair.partition("=")[0] for pair in given}
    return [*(pair for pair in saved if pair.partition("=")[0] not in names), *given]
