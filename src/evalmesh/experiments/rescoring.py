"""Score a saved run's outputs again: these evaluations are added or replaced, and the others kept."""

from collections.abc import Iterator, Sequence
from itertools import islice

from msgspec.structs import replace

from evalmesh.core.backend import Backend
from evalmesh.core.evaluation import Evaluation
from evalmesh.core.fields import OUTPUTS
from evalmesh.core.outcome import PENDING, Cell, error_of
from evalmesh.core.plain import encode
from evalmesh.experiments.backends import open_backends
from evalmesh.experiments.binding import RunBinder
from evalmesh.experiments.binding_check import FIRST_ITEMS
from evalmesh.experiments.layout import Layout, RoleColumns
from evalmesh.experiments.pipeline import Pipeline
from evalmesh.experiments.resuming import claimed, sound_cells
from evalmesh.experiments.runner import check_judges, drive, recording_the_end
from evalmesh.experiments.spec import RunSpec
from evalmesh.experiments.summarising import add_figures, check_summary_evaluators, without_values
from evalmesh.experiments.work import Start
from evalmesh.results.items import Item, in_batches
from evalmesh.results.runs import Run, RunStatus
from evalmesh.runner.evaluator import ExecutionMode, FrameworkEvaluator
from evalmesh.store.base import PAGE, Store
from evalmesh.store.leases import new_lease

Tried = dict[tuple[int, int], Cell]
"""Answers, by the item's position and the evaluation's index."""


def rescore(store: Store, earlier: Run, spec: RunSpec) -> Run:
    """Return the run with its new scores. No task is called."""
    check_summary_evaluators(spec.summary_evaluators, [step.name for step in earlier.evaluations])
    if not spec.evaluations:
        return _summarise_again(store, earlier, spec.summary_evaluators)
    layout, first = Layout(), list(islice(_with_outputs(store, earlier), FIRST_ITEMS))
    if not first:
        raise ValueError(f"Run {earlier.id} has no output to score.")
    layout.flat = earlier.flat
    for page in in_batches(_with_outputs(store, earlier), PAGE):
        layout.add(page)
    has_task = earlier.task is not None
    fields = layout.fields({**_saved_roles(earlier, layout), **spec.roles}, has_task)
    binder = spec.bind_evaluations(layout, fields, has_task)
    _check_binding(binder, first)
    steps = spec.steps(binder)
    check_judges(spec, steps, [])
    lease = new_lease()
    with open_backends(spec.placement, earlier.repeats) as backends:
        tried = _try_replacements(earlier, binder, first, backends.for_evaluations)
        with claimed(store, earlier, lease) as saved:
            # A rescore that was cut short goes on where it stopped.
            kept = (
                []
                if earlier.status in (RunStatus.COMPLETED, RunStatus.STOPPED)
                else [step.fingerprint for step in saved.evaluations]
            )
            merged = {step.name: step for step in [*saved.evaluations, *steps]}
            run = replace(saved, evaluations=list(merged.values()), reused=None)
            run.figures = without_values(saved.figures, spec.summary_evaluators)
            void = [step.name for step in steps if step.fingerprint not in kept]
            run.count_as_replaced(void, saved.summary)
            run.summary = store.update_run(run, lease.token, drop=void).summary
        with recording_the_end(store, run, lease.token, "rescore it again."):
            pipeline = Pipeline(store, run, lease.token, None, binder, backends)
            source = _starts(_with_outputs(store, run), [step.name for step in steps], tried)
            drive(store, pipeline, source, len(encode(first)) // len(first), spec.show_progress)
            is_whole = store.run(run.id).summary.done == run.total
            unfinished = RunStatus.STOPPED if earlier.status is RunStatus.STOPPED else RunStatus.INTERRUPTED
            run.status = RunStatus.COMPLETED if is_whole else unfinished
            add_figures(store, run, lease.token, spec.summary_evaluators)
    return store.run(run.id)


def _summarise_again(store: Store, earlier: Run, given: Sequence[Evaluation]) -> Run:
    """No item changes, so the figures of the run's other summary evaluators still hold."""
    if not given:
        raise ValueError("There is nothing to run. Give one or more evaluators.")
    if earlier.summary.done < earlier.total:
        raise ValueError(
            f"Run {earlier.id} has items left, and a summary evaluator needs them all. Resume it."
        )
    lease = new_lease()
    with claimed(store, earlier, lease) as run:
        run.status = RunStatus.COMPLETED
        add_figures(store, run, lease.token, given)
        return store.update_run(run, lease.token)


def _with_outputs(store: Store, run: Run) -> Iterator[Item]:
    items = store.iter_items(run.id)
    return items if run.task is None else (item for item in items if item.task and item.error is None)


def _saved_roles(run: Run, layout: Layout) -> RoleColumns:
    """Return the run's roles that the names of its columns would not give."""
    columns, by_name = [".".join(path) for path in layout.columns], layout.fields({}, run.task is not None)
    return {
        role: path
        for role, path in run.roles.items()
        if not path.startswith(OUTPUTS)
        and path in columns
        and [*map(".".join, by_name.with_role(role))] != [path]
    }


def _check_binding(binder: RunBinder, first: Sequence[Item]) -> None:
    """Find a mistake before the scores that are to be replaced have gone."""
    shapes = [binder.bound_to(item.outputs) for item in first]
    if refused := [index for index in shapes[0].refused if all(index in each.refused for each in shapes)]:
        raise binder.refusal(shapes[0], refused)


def _try_replacements(run: Run, binder: RunBinder, first: Sequence[Item], backend: Backend) -> Tried:
    """Refuse to replace scores with a check that only errs. Return the answers that showed otherwise."""
    tried, scored = {}, {each.evaluation for each in run.summary.metrics if each.scored}
    for index in [index for index, each in enumerate(binder.evaluations) if each.name in scored]:
        for item in first:
            bound = binder.bound_to(item.outputs)
            if index not in bound.refused:
                evaluator = FrameworkEvaluator(
                    [bound.evaluations[index]], ExecutionMode.NON_BLOCKING, backend
                )
                cell = tuple(evaluator.run(bound.plan.record(item)[0]).wait().results)
                if (error := error_of(cell)) is None and not cell[0].degraded:
                    tried[item.position, index] = cell
                    break
        else:
            why = error.message if error else "its fallback answered."
            raise ValueError(
                f"{cell[0].eval_name} had an error on the first items, so no score was replaced: {why}"
            )
    return tried


def _starts(items: Iterator[Item], active: Sequence[str], tried: Tried) -> Iterator[Start]:
    for item in items:
        cells = sound_cells(item, active)
        if None in cells:
            item.status = PENDING
            cells = [cell or tried.get((item.position, index)) for index, cell in enumerate(cells)]
        yield item, cells
