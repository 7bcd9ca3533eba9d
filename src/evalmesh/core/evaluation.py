"""The one type that every authoring style and built-in becomes."""

import copy
import inspect
import math
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from numbers import Real
from typing import Any

from evalmesh.core import loading
from evalmesh.core.binding import Binding, by_name

DEFAULT_VERSION = "1.0.0"


class Evaluation:
    """A named, versioned function from a record to scores."""

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        name: str | None = None,
        binding: Binding | None = None,
        threshold: float | None = None,
        higher_is_better: bool = True,
        version: str = DEFAULT_VERSION,
        required_fields: Iterable[str] = (),
        source: object = None,
    ) -> None:
        """`source` is what the fingerprint describes, when `function` is only a wrapper around it."""
        if not callable(function):
            raise TypeError(f"An evaluation needs a function, not {function!r}.")
        self.function = function
        self.source = function if source is None else source
        self.name = _name_of(function) if name is None else name
        if not isinstance(self.name, str) or not self.name:
            raise ValueError(f"An evaluation's name must be text, not {self.name!r}.")
        self.threshold = check_threshold(threshold)
        self.higher_is_better = higher_is_better
        self.version = version
        self.required_fields = (
            (required_fields,) if isinstance(required_fields, str) else tuple(required_fields)
        )
        self.is_async = _is_async(function)
        self.fallback: Evaluation | None = None
        self.__name__, self.__doc__ = self.name, function.__doc__
        self._bind(binding or by_name(function))
        loading.constructed(self)

    def _bind(self, binding: Binding) -> None:
        self.binding = binding
        self.call = binding.compile(self.function)
        bound = (each.field for each in binding.parameters if each.required)
        self.needs = tuple(dict.fromkeys((*self.required_fields, *bound)))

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

    def reading(self, fields: Mapping[str, str]) -> "Evaluation":
        """Return the same evaluation with these parameters, its fallback's too, reading other fields."""
        rebound = self.bound_as(self.binding.reading(fields))
        rebound.fallback = self.fallback and self.fallback.reading(fields)
        return rebound

    def bound_as(self, binding: Binding) -> "Evaluation":
        rebound = copy.copy(self)
        rebound._bind(binding)
        return rebound

    @cached_property
    def fingerprint(self) -> str:
        """A digest that changes when the evaluation's code or settings do."""
        from evalmesh.core.fingerprint import fingerprint

        settings = (self.name, self.version, self.threshold, self.higher_is_better, self.required_fields)
        return fingerprint(self.source, *settings)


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


def _name_of(function: Any) -> str:
    function = getattr(function, "func", function)
    return str(getattr(function, "__name__", type(function).__name__))


def _is_async(function: Any) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)
