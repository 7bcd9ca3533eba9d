"""The one error of this package."""

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """A file, or a path to write to, cannot be used. The message gives the place, the cause and the fix."""

    def __init__(
        self, problem: str, source: object = None, line: int | None = None, unit: str = "line"
    ) -> None:
        self.problem = problem
        self.source = None if source is None else str(source)
        self.line = line
        place = self.source if line is None else f"{source}, {unit} {line}"
        super().__init__(problem if place is None else f"{place}: {problem}")


@contextmanager
def located(source: object, line: int | None = None, unit: str = "line") -> Iterator[None]:
    """Give a place to the errors of code that does not know where it is."""
    try:
        yield
    except InputError as error:
        if error.source is not None:
            raise
        raise InputError(error.problem, source, line, unit) from None
