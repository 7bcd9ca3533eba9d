"""The one type that every authoring style and built-in becomes."""

import copy
import inspect
import math
import os
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from numbers import Real
from pathlib import Path
from typing import Any

from evalmesh.core import loading
from evalmesh.core.arguments import caller
from evalmesh.core.binding import Binding, by_name

DEFAULT_VERSION = "1.0.0"

StrPath = str | os.PathLike[str]
Files = StrPath | Iterable[StrPath]


class Evaluation:
    """A named, versioned function from a record to scores. Every way to write a check makes one.

    Its parameters find their fields by name or by role. Wrap a plain function to give it settings:

        Evaluation(overlap, threshold=0.6, depends_on=["stop_words.txt"]).bind(output="reply.text")

    Args:
        function: Returns a bool, a number, a label, a dict or a `Score`. It may be `async def`.
        name: Defaults to the function's.
        threshold: A number passes at or above it. With None, numbers are only measured.
        higher_is_better: If false, a number passes at or below the threshold.
        version: Raise it to say that the evaluation has changed in a way that cannot be seen.
        depends_on: Files or folders whose content is part of the evaluation, such as a prompt.
        binding: What the function asks for, if its signature does not say.
        source: What the fingerprint describes, if `function` is only a wrapper around it.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        name: str | None = None,
        threshold: float | None = None,
        higher_is_better: bool = True,
        version: str = DEFAULT_VERSION,
        depends_on: Files = (),
        binding: Binding | None = None,
        source: object = None,
    ) -> None:
        if not callable(function):
            raise TypeError(f"An evaluation needs a function, not {function!r}.")
        self.function = function
        self.source = function if source is None else source
        self.name = name_of(function) if name is None else name
        if not isinstance(self.name, str) or not self.name:
            raise ValueError(f"An evaluation's name must be text, not {self.name!r}.")
        self.threshold = check_threshold(threshold)
        self._highest_score = math.inf
        """A higher one shows a scale for which the threshold was not meant."""
        self.higher_is_better = higher_is_better
        self.version = version
        self.depends_on = check_files(depends_on)
        self.is_async = is_async(function)
        self.fallback: Evaluation | None = None
        self.__name__, self.__doc__ = self.name, function.__doc__
        self.binding = by_name(function) if binding is None else binding
        self.call = caller(self.name, function, self.binding)
        self._required = tuple(self.binding.names) if self.binding.whole_record else ()
        loading.constructed(self)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<Evaluation {self.name} {self.version}>"

    def as_evaluation(self) -> "Evaluation":
        return self

    def with_fallback(self, other: object) -> "Evaluation":
        """Return an evaluation for which `other` answers, marked as degraded, when this one errs."""
        guarded = copy.copy(self)
        guarded.fallback = self.fallback.with_fallback(other) if self.fallback else to_evaluation(other)
        return guarded

    def bind(self, **fields: str) -> "Evaluation":
        """Return the same evaluation with these parameters, its fallback's too, reading other fields.

        Dots reach into nested fields: `Toxicity().bind(output="response.text")`.
        """
        known = dict.fromkeys(name for each in self.chain() for name in each.binding.with_names(fields).names)
        for name, field in fields.items():
            if name not in known:
                raise TypeError(f"{self.name} has no parameter {name!r}. It has: {', '.join(known)}.")
            if not isinstance(field, str) or not field:
                raise TypeError(f"{name} must be bound to the name of a field, not {field!r}.")
        return self.rebound([each.binding.mapped(fields) for each in self.chain()])

    def chain(self) -> Iterator["Evaluation"]:
        """Yield this evaluation, and then its fallbacks in turn."""
        yield self
        if self.fallback is not None:
            yield from self.fallback.chain()

    def rebound(self, bindings: list[Binding]) -> "Evaluation":
        """Return a copy with these bindings: one for each evaluation of the `chain`."""
        first = self.bound_as(bindings[0])
        first.fallback = self.fallback and self.fallback.rebound(bindings[1:])
        return first

    def bound_as(self, binding: Binding) -> "Evaluation":
        rebound = copy.copy(self)
        rebound.binding, rebound.call = binding, caller(self.name, self.function, binding)
        return rebound

    def fingerprint_settings(self) -> object:
        from evalmesh.core.fingerprint import file_digests

        settings = self.name, self.version, self.threshold, self.higher_is_better, self._required
        return self.source, settings, file_digests(self.depends_on)

    @cached_property
    def fingerprint(self) -> str:
        """A digest of its code and settings when first asked for, by which a worker finds it."""
        from evalmesh.core.fingerprint import fingerprint

        return fingerprint(self)


def to_evaluation(given: object) -> Evaluation:
    """Accept a plain function, or anything with an `as_evaluation` method."""
    if isinstance(given, type):
        raise TypeError(f"{given.__name__} is a class. Pass an instance: {given.__name__}(...).")
    if convert := getattr(given, "as_evaluation", None):
        evaluation: Evaluation = convert()
        return evaluation
    if callable(given):
        return Evaluation(given)
    hint = " Unpack the list: f(*evaluations)." if isinstance(given, list | tuple) else ""
    raise TypeError(f"Expected an evaluation or a function, not {type(given).__name__}.{hint}")


def to_evaluations(given: Iterable[object]) -> tuple[Evaluation, ...]:
    evaluations = tuple(map(to_evaluation, given))
    names = [evaluation.name for evaluation in evaluations]
    for name in names:
        if names.count(name) > 1:
            raise ValueError(f"Two evaluations are named {name!r}. Tell them apart with name=.")
    return evaluations


def check_threshold(threshold: object) -> float | None:
    if threshold is None:
        return None
    if isinstance(threshold, bool) or not isinstance(threshold, Real) or not math.isfinite(threshold):
        raise ValueError(f"threshold must be a finite number or None, not {threshold!r}.")
    return float(threshold)


def check_files(files: Files) -> tuple[Path, ...]:
    """Return absolute paths, since the working folder may change before they are read."""
    paths = tuple(
        Path(each).absolute() for each in ([files] if isinstance(files, str | os.PathLike) else files)
    )
    for path in paths:
        if not path.exists():
            raise ValueError(f"depends_on names {path}, which does not exist.")
    return paths


def name_of(function: Any) -> str:
    function = getattr(function, "func", function)
    return str(getattr(function, "__name__", type(function).__name__))


def is_async(function: Any) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)
