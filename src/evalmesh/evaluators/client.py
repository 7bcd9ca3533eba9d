"""`EvalClient`: evaluators over typed test cases, in one call."""

import copy
import functools
from collections.abc import Iterable
from typing import Any, dataclass_transform

import msgspec

from evalmesh.core.errors import ErrorInfo
from evalmesh.core.evaluation import Evaluation, to_evaluation
from evalmesh.core.outcome import Outcome
from evalmesh.core.plain import plain_cell
from evalmesh.core.usage import Usage
from evalmesh.evaluators.deterministic import Deterministic
from evalmesh.evaluators.judged import Judged, Model
from evalmesh.judges import as_judge
from evalmesh.runner.evaluator import FrameworkEvaluator


@dataclass_transform(kw_only_default=True)
class _ByKeyword(msgspec.StructMeta):
    """Lets a required field follow an optional one. `kw_only` is not inherited."""

    def __new__(cls, name: str, bases: tuple[type, ...], namespace: dict[str, Any], **options: Any) -> Any:
        return super().__new__(cls, name, bases, namespace, **{"kw_only": True, **options})


class MLLMTestCase(msgspec.Struct, metaclass=_ByKeyword):
    """A typed record. Subclass it and annotate the fields, which are then checked.

    class Review(MLLMTestCase):
        ticket: str
        reply: str
    """

    def __post_init__(self) -> None:
        for field in _fields_of(type(self)):
            try:
                setattr(self, field.name, msgspec.convert(getattr(self, field.name), field.type))
            except msgspec.ValidationError as error:
                if getattr(self, field.name) is not field.default:
                    raise TypeError(f"{type(self).__name__}.{field.name}: {error}.") from None
            except TypeError:  # A union that msgspec cannot tell apart, such as `str | date`.
                continue


_fields_of = functools.lru_cache(maxsize=256)(msgspec.structs.fields)


class Metric(msgspec.Struct):
    """One evaluator's result for one case."""

    name: str
    value: Any
    """The choice or choices of a `Deterministic`, and otherwise the score. None after an error."""
    reason: str | None
    passed: bool | None
    error: ErrorInfo | None
    usage: Usage | None


class CaseResult(msgspec.Struct):
    """One case's fields, and a metric for each evaluator, in order."""

    data: dict[str, Any]
    metrics: list[Metric]

    @property
    def reason(self) -> str:
        """The reason for the one metric, or a line for each of several."""
        if len(self.metrics) == 1:
            return self.metrics[0].reason or ""
        return "\n".join(f"{metric.name}: {metric.reason}" for metric in self.metrics if metric.reason)


class ClientResult(msgspec.Struct):
    """The results of `EvalClient.evaluate`, one for each case, in order."""

    eval_results: list[CaseResult]


class EvalClient:
    """Scores a list of test cases in one call.

    `model` and `credential` choose the judge for the evaluators that name none. `max_workers` and
    `timeout_seconds` are as for `async_evaluator`.

        result = EvalClient().evaluate([Coherence()], [{"response": "It ships today."}])
        result.eval_results[0].metrics[0].value
    """

    def __init__(
        self,
        model: Model = None,
        credential: str | None = None,
        *,
        max_workers: int | None = None,
        timeout_seconds: float | None = None,
    ) -> None:
        self._model, self._credential = model, credential
        self._options: dict[str, Any] = {"max_workers": max_workers, "timeout_seconds": timeout_seconds}
        if model is not None:
            as_judge(model, credential)

    def evaluate(self, eval_templates: Any, inputs: Any) -> ClientResult:
        """Score each case with each evaluator. Either may be one, or a list."""
        templates = eval_templates if isinstance(eval_templates, list | tuple) else [eval_templates]
        evaluations: dict[str, Evaluation] = {}
        choosers = set()
        for template in templates:
            if isinstance(template, Judged):
                template = template.with_default_model(self._model, self._credential)
            evaluation = copy.copy(to_evaluation(template))
            if evaluation.name in evaluations:  # Metrics are read by position, so rules need no names.
                evaluation.name += f"_{len(evaluations) + 1}"
            evaluations[evaluation.name] = evaluation
            if isinstance(template, Deterministic):
                choosers.add(evaluation.name)
        with FrameworkEvaluator(evaluations.values(), "non_blocking", **self._options) as evaluator:
            return ClientResult(
                [
                    CaseResult(batch.record, [_metric(o, o.eval_name in choosers) for o in batch.results])
                    for batch in evaluator.run_many(_cases(inputs))
                ]
            )


def _cases(inputs: Any) -> Iterable[Any]:
    if hasattr(inputs, "columns") and hasattr(inputs, "to_dict"):  # A DataFrame.
        return [plain_cell(row) for row in inputs.to_dict("records")]
    is_one = hasattr(inputs, "keys") or hasattr(type(inputs), "model_fields")  # These iterate too.
    return inputs if isinstance(inputs, Iterable) and not is_one else [inputs]


def _metric(outcome: Outcome, is_choice: bool) -> Metric:
    score, error = outcome.value, outcome.error
    value: Any = score.label if is_choice or score.value is None else score.value
    if is_choice and score.details:
        value = score.details["choices"]
    reason = error.message if error else score.reasoning
    return Metric(score.name or outcome.eval_name, value, reason, score.passed, error, outcome.usage)
