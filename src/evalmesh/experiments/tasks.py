"""A task as an evaluation, so that it runs on any backend and behind the same resilience.

Its value is turned into JSON and back, so evaluators see the same output on every backend and after a resume.
"""

import functools
import inspect
import math
from collections.abc import Awaitable, Callable, Mapping
from types import CoroutineType
from typing import Any

import msgspec
from msgspec.structs import replace

from evalmesh.core import spending
from evalmesh.core.binder import Binder, KwargsMapping, Source, refusal
from evalmesh.core.binding import Binding, Parameter, by_name
from evalmesh.core.errors import BadReturn
from evalmesh.core.evaluation import Evaluation, is_async, name_of
from evalmesh.core.fields import INPUTS, OUTPUTS, TRUTHS, Fields
from evalmesh.core.outcome import Outcome, TaskOutput
from evalmesh.core.plain import NotJson, encode, fields_of, to_plain
from evalmesh.core.roles import names_expected
from evalmesh.core.spelling import LooseDict
from evalmesh.core.usage import add_usage
from evalmesh.experiments.binding import Spell, refuse_list_literals
from evalmesh.experiments.items import unwrapped
from evalmesh.experiments.layout import Layout
from evalmesh.experiments.plan import Plan, spelled
from evalmesh.results.items import Item
from evalmesh.telemetry import current_item

MAX_OUTPUT_DEPTH = 100

_NAMES_FOR_THE_ROW = ("row", "record", "item")

spending.start_counting()  # Any task may call `report_usage`.


def task_evaluation(function: Callable[..., Any]) -> Evaluation:
    """Its name and fingerprint depend on the function alone, so a worker that loads it agrees."""

    @functools.wraps(function, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        enrichment: dict[str, Any] = {}
        current_item.set(enrichment)
        value = function(
            *map(_loose, args), **(kwargs and {name: _loose(each) for name, each in kwargs.items()})
        )
        return _awaited(value, enrichment) if type(value) is CoroutineType else _output(value, enrichment)

    @functools.wraps(function, updated=())
    async def call_async(*args: Any, **kwargs: Any) -> Any:
        returned = call(*args, **kwargs)
        return returned if isinstance(returned, TaskOutput) else await returned

    wrapper, name = call_async if is_async(function) else call, f"task:{name_of(function)}"
    return Evaluation(wrapper, name=name, binding=by_name(function), source=function)


class Task:
    """A task bound to a dataset. `evaluation` runs it on the records that `plan` makes."""

    def __init__(
        self,
        function: Callable[..., Any],
        takes_truths: bool,
        layout: Layout,
        fields: Fields,
        mapping: KwargsMapping,
        spell: Spell,
    ) -> None:
        """`takes_truths` says that it was given as `function=`, which may take its arguments by position."""
        self.name, unbound = name_of(function), task_evaluation(function)
        order = (INPUTS, "ground_truths") if takes_truths else (INPUTS, "extras", "metadata")
        binding = replace(unbound.binding, takes_rest=False)
        binding = binding if binding.parameters else _for_any_arguments(function, order)
        visible, given = _visible(fields, takes_truths), {"datapoint": datapoint} if takes_truths else {}
        binder = Binder(binding, visible, given, order if takes_truths else ())
        # The mapping is first of all the evaluators', so a task uses it only where it must.
        if keys := {name: key for name, key in mapping.items() if name in binder.problems}:
            binder = Binder(binding, visible, given | keys)
        if binder.problems:
            error = refusal({f"The task {self.name}": binder}, visible, spell)
            error.add_note(_advice(binder))
            raise error
        refuse_list_literals(unbound, binder.bound, layout)
        self.plan = Plan(visible)
        self.evaluation = unbound.bound_as(self.plan.add(0, binding, binder.bound))
        self.columns = frozenset(
            each[:2] for each in binder.bound.values() if not callable(each) and each[1:]
        )
        """Those that it names."""
        self.sees_all = any(callable(each) or not each[1:] for each in binder.bound.values())
        self.mapping = keys
        self.bindings = {name: _spelled(binder.bound.get(name)) for name in binding.names}


def datapoint(item: dict[str, Any]) -> dict[str, Any]:
    return {INPUTS: item[INPUTS], "ground_truth": unwrapped(item[TRUTHS]), "metadata": item["metadata"]}


def settle_task(item: Item, outcome: Outcome) -> None:
    """Write how the task ended onto its item."""
    outcome.usage = add_usage(item.task.usage if item.task else None, outcome.usage)
    item.task = outcome
    if isinstance(outcome.output, TaskOutput):
        item.outputs, item.enrichment = outcome.output.value, outcome.output.enrichment
        outcome.output = msgspec.UNSET


def _visible(fields: Fields, takes_truths: bool) -> Fields:
    """A task sees no expected output, unless it asks for them all by the name of their section."""
    columns = [path for path in fields.columns if path[0] != TRUTHS]
    names = {path[-1] for path in columns}
    whole = {name: (INPUTS,) for name in _NAMES_FOR_THE_ROW if name not in names} | dict(fields.whole)
    whole |= {"ground_truths": (TRUTHS,)} | ({"ground_truth": (TRUTHS,)} if takes_truths else {})
    whole.pop(OUTPUTS, None)
    declared = {role: path if path in columns else None for role, path in fields.declared.items()}
    return replace(fields, columns=columns, whole=whole, flat=False, has_output=False, declared=declared)


def _for_any_arguments(function: Callable[..., Any], order: tuple[str, ...]) -> Binding:
    """A function of `*args` or `**kwargs` alone, such as a wrapper, gets all the usual sections."""
    kinds = {each.kind for each in inspect.signature(function).parameters.values()}
    by_keyword = inspect.Parameter.VAR_POSITIONAL not in kinds
    takes_any = not by_keyword or inspect.Parameter.VAR_KEYWORD in kinds
    return Binding(tuple(Parameter(name, keyword=by_keyword) for name in order if takes_any))


def _advice(binder: Binder) -> str:
    if any(map(names_expected, binder.problems)):
        return "A task is shown the right answer only through a parameter named ground_truths."
    return "A parameter named inputs gets all of an item's inputs."


def _spelled(source: Source | None) -> str:
    return "absent" if source is None else spelled(source)


def _loose(value: Any) -> Any:
    return LooseDict(value) if type(value) is dict else value


async def _awaited(pending: Awaitable[Any], enrichment: dict[str, Any]) -> TaskOutput:
    current_item.set(enrichment)
    return _output(await pending, enrichment)


def _output(value: Any, enrichment: dict[str, Any]) -> TaskOutput:
    try:
        text = encode(value)
        if type(value) is not str and (
            b"null" in text or text.count(b"[") + text.count(b"{") > MAX_OUTPUT_DEPTH
        ):
            _check(value, MAX_OUTPUT_DEPTH)
    except NotJson as error:
        raise BadReturn(
            f"The task's output cannot be saved: {error}. Return plain values, lists and dicts."
        ) from None
    return TaskOutput(msgspec.json.decode(text), enrichment and to_plain(enrichment))


def _check(value: Any, levels: int) -> None:
    """Refuse what the encoder would turn into null, and what is too deep to copy."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, float) and not math.isfinite(value):
        raise NotJson(f"JSON cannot hold the number {value}")
    if not levels:
        raise NotJson(f"it is nested more than {MAX_OUTPUT_DEPTH} deep")
    if value is not None and not isinstance(value, str | int | float):
        parts = value if isinstance(value, list | tuple | set | Mapping) else fields_of(value) or ()
        for part in parts.values() if isinstance(parts, Mapping) else parts:
            _check(part, levels - 1)
