"""What `evalmesh run` was asked to do. It is stored with the run, without secrets, for `evalmesh resume`."""

import os
import re
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

HIDDEN = "***"

_SECRET_NAME = r"[\w-]*(?:password|passwd|secret|token|api[_-]?key|access[_-]?key|authorization)"
_SECRETS = re.compile(
    r"(?<=://)[^/\s]+(?=@)"  # Credentials in a URL.
    rf"|(?P<setting>{_SECRET_NAME}=|[?&](?:key|sig)=)[^&,\s]+"
    rf'|(?P<member>"{_SECRET_NAME}"\s*:\s*")[^"]+',
    re.IGNORECASE,
)


class Invocation(msgspec.Struct, kw_only=True, omit_defaults=True):
    """Paths are relative to `folder`."""

    folder: str
    data: str
    evals: list[str] = []
    checks: list[str] = []
    task: str | None = None
    maps: list[str] = []
    model: str | None = None
    encoding: str | None = None
    limit: int | None = None
    backend: str | None = None
    max_workers: int | None = None
    timeout: float | None = None
    rate_limit: float | None = None
    retries: int | None = None
    out: str | None = None
    min_pass_rate: float | None = None
    max_error_rate: float = 0.0
    baseline: str | None = None
    key: str | None = None
    ignore: list[str] = []

    def stored(self) -> dict[str, Any]:
        # A pattern that looks for "password=..." is no secret.
        checks = [check if check.startswith("regex_") else _hide(check) for check in self.checks]
        backend = self.backend and _hide(re.sub(r"(?<=://).*(?=@)", HIDDEN, self.backend))
        stored: dict[str, Any] = msgspec.to_builtins(replace(self, checks=checks, backend=backend))
        return stored

    def resumed(self, **given: Any) -> "Invocation":
        """Return it with these options changed, having checked that what was hidden is given again."""
        backend = os.environ.get("EVALMESH_BACKEND") if HIDDEN in (self.backend or "") else self.backend
        again = replace(
            replace(self, backend=backend),
            **{name: value for name, value in given.items() if value is not None},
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

    def mapping(self) -> dict[str, str]:
        mapping: dict[str, str] = {}
        for pair in self.maps:
            name, _, column = pair.partition("=")
            if not name or not column or mapping.setdefault(name, column) != column:
                raise ValueError(f"--map takes PARAM=COLUMN, once for each parameter, not {pair!r}.")
        return mapping

    def inputs(self) -> list[str | Path]:
        """The files that `--out` must not replace."""
        return [self.data, *self.evals, *filter(None, [self.baseline])]


def _hide(text: str) -> str:
    return _SECRETS.sub(lambda found: (found["setting"] or found["member"] or "") + HIDDEN, text)
