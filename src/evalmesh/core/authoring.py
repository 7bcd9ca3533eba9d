"""The ways to write an evaluation. Each one only constructs an `Evaluation`."""

import math
from collections.abc import Callable, Iterable
from typing import Any, Self, overload

import msgspec

from evalmesh.core import loading
from evalmesh.core.binding import Binding, by_name, by_position, whole_record
from evalmesh.core.evaluation import DEFAULT_VERSION, Evaluation, Files, check_files, check_threshold

DEFAULT_THRESHOLD = 0.7
DEFAULT: Any = msgspec.UNSET
"""Stands for a threshold that was not given, since `None` means that there is to be none."""

Function = Callable[..., Any]


def simple_eval(
    name: str | None,
    scorer: Function,
    threshold: float | None = DEFAULT,
    required_fields: Iterable[str] | None = None,
    *,
    higher_is_better: bool = True,
    version: str = DEFAULT_VERSION,
    depends_on: Files = (),
) -> Evaluation:
    """Make an evaluation of a function whose one argument is the record.

        brief = simple_eval("brief", lambda record: len(record["response"]) < 280)

    A record that lacks one of `required_fields` is an error, and the function is not called. Left out,
    `threshold` is 0.7, and a score above 1 is an error. The other options are those of `Evaluation`.
    """
    required = [required_fields] if isinstance(required_fields, str) else required_fields or ()
    evaluation = Evaluation(
        scorer,
        name=name,
        binding=whole_record(required),
        threshold=DEFAULT_THRESHOLD if threshold is DEFAULT else threshold,
        higher_is_better=higher_is_better,
        version=version,
        depends_on=depends_on,
    )
    if threshold is DEFAULT:
        evaluation._highest_score = 1.000001  # A cosine may be rounded to just over 1.
    return evaluation


@overload
def custom_eval(name: Function) -> Evaluation: ...
@overload
def custom_eval(
    name: str | None = None,
    *,
    required_fields: Iterable[str] | None = None,
    threshold: float | None = DEFAULT,
    higher_is_better: bool = True,
    version: str = DEFAULT_VERSION,
    depends_on: Files = (),
) -> Callable[[Function], Evaluation]: ...
def custom_eval(name: Any = None, **options: Any) -> Any:
    """`simple_eval` as a decorator, with or without arguments. The function stays callable.

    @custom_eval(required_fields=["response"])
    def mentions_refund(record):
        return "refund" in record["response"]
    """
    if callable(name):
        return simple_eval(None, name, **options)
    return lambda function: simple_eval(name, function, **options)


@overload
def evaluator(function: Function, /) -> Evaluation: ...
@overload
def evaluator(
    *,
    name: str | None = None,
    threshold: float | None = None,
    higher_is_better: bool = True,
    version: str = DEFAULT_VERSION,
    depends_on: Files = (),
) -> Callable[[Function], Evaluation]: ...
def evaluator(function: Function | None = None, /, **options: Any) -> Any:
    """Decorate a function of `outputs` and, optionally, `inputs` and `ground_truths`, by position.

    It takes the options of `Evaluation`, and has no threshold unless it is given one.

        @evaluator
        def exact(outputs, inputs, ground_truths):
            return outputs == ground_truths["answer"]
    """

    def decorate(function: Function) -> Evaluation:
        return Evaluation(function, binding=by_position(function), **options)

    return decorate(function) if function else decorate


class EvalBuilder:
    """`simple_eval`, one setting at a time.

    EvalBuilder("on_topic").require("ticket", "reply").threshold(0.6).evaluator(overlap).build()
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self._scorer: Function | None = None
        self._required: list[str] = []
        self._options: dict[str, Any] = {}

    def version(self, version: str) -> Self:
        self._options["version"] = version
        return self

    def threshold(self, threshold: float | None) -> Self:
        self._options["threshold"] = threshold
        return self

    def higher_is_better(self, higher_is_better: bool = True) -> Self:
        self._options["higher_is_better"] = higher_is_better
        return self

    def depends_on(self, *files: str) -> Self:
        self._options["depends_on"] = files
        return self

    def require(self, *fields: str) -> Self:
        self._required += fields
        return self

    def evaluator(self, scorer: Function) -> Self:
        self._scorer = scorer
        return self

    def build(self) -> Evaluation:
        if self._scorer is None:
            raise ValueError(f"{self._name} has no function. Call .evaluator(function) before .build().")
        return simple_eval(self._name, self._scorer, required_fields=self._required, **self._options)


class Evaluator:
    """A check with settings. Subclass it and define `score`, sync or async.

    Its parameters bind as a plain function's do, and its options are those of `Evaluation`.

        class WordCount(Evaluator):
            def __init__(self, limit=50):
                super().__init__()
                self.limit = limit

            def score(self, output: str):
                return len(output.split()) <= self.limit
    """

    name: str
    threshold: float | None = None
    higher_is_better: bool = True
    version: str = DEFAULT_VERSION
    depends_on: Files = ()
    _highest_score = math.inf
    score: Function

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self = super().__new__(cls)
        if not hasattr(cls, "name"):  # Here, for subclasses that are frozen or skip super().__init__().
            object.__setattr__(self, "name", cls.__name__)
        loading.constructed(self)
        return self

    def __init__(
        self,
        name: str | None = None,
        *,
        threshold: float | None = DEFAULT,
        higher_is_better: bool | None = None,
        version: str | None = None,
        depends_on: Files | None = None,
    ) -> None:
        if name is not None:
            self.name = name
        if threshold is not DEFAULT:
            self.threshold = check_threshold(threshold)
        if higher_is_better is not None:
            self.higher_is_better = higher_is_better
        if version is not None:
            self.version = version
        if depends_on is not None:
            self.depends_on = check_files(depends_on)

    def as_evaluation(self) -> Evaluation:
        if not hasattr(self, "score"):
            raise TypeError(f"{type(self).__name__} must define a score method.")
        return Evaluation(
            self.scorer(),
            name=self.name,
            threshold=self.threshold,
            higher_is_better=self.higher_is_better,
            version=self.version,
            depends_on=self.depends_on,
            binding=self._binding(),
            source=self,
        )

    def _binding(self) -> Binding:
        """Return what the function asks for."""
        return by_name(self.scorer())

    def scorer(self) -> Function:
        """Return the function that an evaluation calls."""
        return self.score

    def with_fallback(self, other: object) -> Evaluation:
        """Return an evaluation for which `other` answers, marked as degraded, when this one errs."""
        return self.as_evaluation().with_fallback(other)

    def bind(self, **fields: str) -> Evaluation:
        """Return an evaluation whose parameters read these fields, as in `bind(output="response.text")`."""
        return self.as_evaluation().bind(**fields)
