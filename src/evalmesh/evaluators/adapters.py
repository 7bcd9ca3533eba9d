"""DeepEval's and Ragas's metrics as evaluations. Each metric calls its own model, with its own client."""

import functools
from typing import Any

from msgspec.structs import replace

from evalmesh.core.binding import by_name
from evalmesh.core.errors import EvalError
from evalmesh.core.evaluation import Evaluation
from evalmesh.core.outcome import Score
from evalmesh.core.usage import Usage
from evalmesh.evaluators.values import as_documents

Texts = list[str] | str | None
Calls = list[Any] | None


def from_ragas(metric: Any, **options: Any) -> Evaluation:
    """Make an evaluation of a metric from `ragas.metrics.collections`. The options are those of `Evaluation`.

    from_ragas(Faithfulness(llm=llm), threshold=0.8)
    """
    is_metric = hasattr(metric, "ascore") and not isinstance(metric, type)
    if not is_metric or not (binding := by_name(metric.ascore)).parameters:
        raise TypeError(f"from_ragas takes an instance from ragas.metrics.collections, not {metric!r:.80}.")

    @functools.wraps(metric.ascore)  # So its annotations convert the fields.
    async def score(*args: Any, **kwargs: Any) -> Score:
        result = await metric.ascore(*args, **kwargs)
        # Ragas does not say what it spent, which must not read as nothing.
        usage = Usage(unreported=1) if hasattr(metric, "llm") or hasattr(metric, "embeddings") else None
        return Score(result.value, reasoning=result.reason, usage=usage)

    options = {"name": metric.name, **options}
    return Evaluation(score, binding=replace(binding, built_in=True), source=_settings(metric), **options)


def _settings(metric: Any) -> object:
    """Leave out Instructor's wrapper around a client, whose random id would spoil every fingerprint."""
    settings = dict(vars(metric))
    if hasattr(wrapper := getattr(settings.get("llm"), "client", None), "create_fn"):
        settings["llm"] = vars(metric.llm) | {"client": getattr(wrapper, "client", None)}
    return type(metric), settings


def from_deepeval(metric: Any, **options: Any) -> Evaluation:
    """Make an evaluation of a single-turn DeepEval metric. The options are those of `Evaluation`.

    The verdict is the metric's own, unless you give a `threshold`.

        from_deepeval(FaithfulnessMetric(model="gpt-6-luna"))
    """
    from deepeval.metrics import BaseMetric
    from deepeval.metrics.utils import copy_metrics
    from deepeval.test_case import LLMTestCase, ToolCall

    if not isinstance(metric, BaseMetric) or metric.requires_trace:
        raise TypeError(f"from_deepeval takes a single-turn metric that needs no trace, not {metric!r:.80}.")
    has_own_verdict = "threshold" not in options
    quiet = {"_show_indicator": False} if "_show_indicator" in by_name(metric.a_measure).names else {}

    async def score(
        input: str = "",
        actual_output: str | None = None,
        expected_output: str | None = None,
        retrieval_context: Texts = None,
        context: Texts = None,
        tools_called: Calls = None,
        expected_tools: Calls = None,
    ) -> Score:
        def tools(calls: Calls) -> Calls:
            return calls and [ToolCall.model_validate(each) for each in calls]

        case = LLMTestCase(
            input=input,
            actual_output=actual_output,
            expected_output=expected_output,
            retrieval_context=retrieval_context and as_documents(retrieval_context),
            context=context and as_documents(context),
            tools_called=tools(tools_called),
            expected_tools=tools(expected_tools),
        )
        (own,) = copy_metrics([metric])  # A metric keeps its result on itself, so records cannot share one.
        await own.a_measure(case, **quiet)
        if own.error:
            raise EvalError(own.error)
        usage = Usage(own.input_tokens or 0, own.output_tokens or 0, cost=own.evaluation_cost)
        passed = own.is_successful() if has_own_verdict else None
        return Score(
            own.score, passed=passed, reasoning=own.reason, usage=usage if usage.total_tokens else None
        )

    binding = by_name(score)
    if fields := _declared_fields(metric):
        if unknown := sorted(fields.difference(binding.names)):
            raise TypeError(
                f"{metric.__name__} needs {', '.join(unknown)}, which from_deepeval cannot give it."
            )
        parameters = tuple(replace(each, required=True) for each in binding.parameters if each.name in fields)
        binding = replace(binding, parameters=parameters)
    options = {"name": metric.__name__, **options}
    return Evaluation(score, binding=replace(binding, built_in=True), source=metric, **options)


def _declared_fields(metric: Any) -> set[str]:
    """Return the fields that a metric says it reads. One of the user's own may not say."""
    for declared in metric._required_params, getattr(metric, "evaluation_params", None):  # G-Eval's.
        if isinstance(declared, list):
            return {each.value for each in declared}
    return set()
