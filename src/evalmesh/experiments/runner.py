"""A run from start to end: check it, take its lease, drive it, and record how it ended."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from contextvars import copy_context
from functools import partial
from time import monotonic
from typing import Any

from msgspec.structs import replace

from evalmesh.core.errors import BatchStopped, EvalError
from evalmesh.core.evaluation import Evaluation
from evalmesh.core.fields import SECTIONS, TRUTHS, Fields, named
from evalmesh.core.plain import clean_text
from evalmesh.evaluators.builtin import BuiltIn
from evalmesh.experiments.backends import open_backends
from evalmesh.experiments.binding import RunBinder
from evalmesh.experiments.pipeline import Pipeline
from evalmesh.experiments.progress import progress_bar
from evalmesh.experiments.repeats import noting_repeats
from evalmesh.experiments.resuming import claim_resumed, starts
from evalmesh.experiments.snapshot import Snapshot
from evalmesh.experiments.spec import RunSpec
from evalmesh.experiments.summarising import add_figures, without_values
from evalmesh.experiments.tasks import Task
from evalmesh.experiments.work import Start
from evalmesh.results.runs import Run, RunStatus, Step
from evalmesh.store.base import Store, StoreError
from evalmesh.store.leases import new_lease

_TICK_SECONDS = 0.1


def run_experiment(store: Store, spec: RunSpec) -> Run:
    """Return the finished run. Whatever is raised once the run exists has a note on how to resume it."""
    has_task = spec.task is not None
    with Snapshot(spec.rows, spec.is_expected if has_task else None, spec.repeats) as snapshot:
        if not snapshot.total:
            raise ValueError("The dataset has no items.")
        fields = snapshot.layout.fields(spec.roles, has_task)
        task = spec.bind_task(snapshot.layout, fields)
        if task is not None:
            fields = replace(fields, given_to_task=task.columns)
        binder = spec.bind_evaluations(snapshot.layout, fields, has_task)
        run = _describe(spec, snapshot, binder, task)
        check_judges(spec, run.evaluations, spec.resume.evaluations if spec.resume else [])
        with open_backends(spec.placement, spec.repeats) as backends:
            lease = new_lease()
            if spec.resume is None:
                run.summary = store.claim_run(run, lease).summary
            else:
                run = claim_resumed(store, run, spec.resume, lease, snapshot)
            how = f"evalmesh resume {run.id}" if spec.from_cli else f"evaluate(..., resume={run.id!r})"
            how = "compare the runs again." if run.judges_pairs else how
            with recording_the_end(store, run, lease.token, how):
                early_stop, active = spec.early_stop, [each.name for each in spec.evaluations]
                pipeline = Pipeline(store, run, lease.token, task, binder, backends, early_stop)
                source = starts(run, snapshot, store.iter_items(run.id) if spec.resume else iter(()), active)
                source = noting_repeats(run, source, partial(store.update_run, run, lease.token))
                if early_stop is not None:
                    source = early_stop.reorder(store, run.id, lease.token, source, active)
                    pipeline.done = store.run(run.id).summary.done
                drive(store, pipeline, source, snapshot.item_bytes, spec.show_progress)
                has_stopped = early_stop is not None and pipeline.done < run.total
                run.status = RunStatus.STOPPED if has_stopped else RunStatus.COMPLETED
                add_figures(store, run, lease.token, spec.summary_evaluators)
    return store.run(run.id)


@contextmanager
def recording_the_end(store: Store, run: Run, token: str, how_to_go_on: str) -> Iterator[None]:
    """Save the run as the block leaves it, or as failed or interrupted, which gives up its lease."""
    began = monotonic()
    try:
        yield
    except BaseException as error:
        failed = isinstance(error, Exception)
        is_spent = isinstance(error, BatchStopped) and _is_about_the_budget(error)
        run.status = RunStatus.FAILED if failed and not is_spent else RunStatus.INTERRUPTED
        run.error = clean_text(str(error)) if failed else None
        with suppress(StoreError), nullcontext() if failed else store.stop_waiting():
            store.update_run(replace(run, seconds=run.seconds + monotonic() - began), token)
        error.add_note(f"The results that were saved are in run {run.id}. To go on: {how_to_go_on}")
        raise
    store.update_run(replace(run, seconds=run.seconds + monotonic() - began), token)


def _is_about_the_budget(error: BatchStopped) -> bool:
    from evalmesh.experiments.budget import KIND  # It imports the judges, which most runs do without.

    return error.kind == KIND


def check_judges(spec: RunSpec, steps: list[Step], earlier: list[Step]) -> None:
    """Refuse a judge with no model, key or price before a run is saved, or its verdicts are replaced."""
    unchanged, placement = {step.fingerprint for step in earlier}, spec.placement
    asks_here = placement.on_threads and not placement.in_place_of_evaluations  # Else only workers can tell.
    for evaluation, step in zip(spec.evaluations, steps, strict=True):
        try:
            if asks_here and step.fingerprint not in unchanged and not evaluation.fallback:
                for judge in _judges_of([evaluation]):
                    judge.check()
            for judge in _judges_of(evaluation.chain()) if placement.budget is not None else ():
                if judge.cost_of(1000, 100) is None:
                    raise EvalError(
                        f"The price of {judge.model} is unknown, so a budget cannot be kept. "
                        "Give it as Judge(model, price=(input, output)), in dollars a million tokens."
                    )
        except EvalError as error:
            raise ValueError(f"{evaluation.name}: {error}") from None


def _judges_of(evaluations: Iterable[Evaluation]) -> list[Any]:
    built_ins = (each.source for each in evaluations if isinstance(each.source, BuiltIn))
    return [judge for each in built_ins if (judge := getattr(each, "judge", None))]


def drive(
    store: Store, pipeline: Pipeline, source: Iterator[Start], item_bytes: int, show_progress: bool
) -> None:
    """Run the pipeline on another thread, so that Ctrl-C cannot land in the middle of its bookkeeping."""
    ended, failures = threading.Event(), list[BaseException]()

    def work(run: Callable[[], None]) -> None:
        try:
            run()
        except BaseException as error:
            failures.append(error)
        finally:
            ended.set()

    arguments = [work, partial(pipeline.run, source, item_bytes)]
    thread = threading.Thread(
        target=copy_context().run, args=arguments, name="evalmesh-experiment", daemon=True
    )
    with progress_bar(pipeline.saved_run, show_progress) as advance:
        try:
            thread.start()
            while not ended.wait(_TICK_SECONDS):
                advance(max(pipeline.done, pipeline.saved_run.summary.done))  # A resume counts from 0.
                if pipeline.host is not None and pipeline.host.cancelled.is_set():
                    from asyncio import CancelledError

                    raise CancelledError
        except BaseException:
            pipeline.stop()
            if thread.is_alive():
                with store.stop_waiting():  # A server that is down must not outlast Ctrl-C.
                    ended.wait()
            raise
    if failures:
        raise failures.pop()


def _describe(spec: RunSpec, snapshot: Snapshot, binder: RunBinder, task: Task | None) -> Run:
    found = {
        "total": snapshot.total,
        "repeats": spec.repeats,
        "content_digest": snapshot.digest + (f"x{spec.repeats}" if spec.repeats > 1 else ""),
        "dataset_id": snapshot.digest,
        "flat": not snapshot.has_sections,
        "roles": binder.roles(),
        "answer_fields": binder.answer_fields(),
        "evaluations": spec.steps(binder),
        "task": task and spec.task_step(task, binder.fields),
        "figures": without_values(spec.resume.figures if spec.resume else (), spec.summary_evaluators),
        **spec.details,
    }
    if spec.resume is None:
        run = Run(id=os.urandom(6).hex(), **found)
    else:
        run = replace(spec.resume, status=RunStatus.RUNNING, error=None, **found)
    run.key = _column("key", run.key, binder.fields)
    run.cluster = run.cluster and _column("cluster", run.cluster, binder.fields)
    run.grouped |= run.repeats > 1 or bool(run.cluster)
    return run


def _column(option: str, name: str, fields: Fields) -> str:
    columns = [path for section in SECTIONS if section != TRUTHS for path in fields.section(section)]
    found = named(name, columns)
    if len(found) > 1 or (not found and name != "id"):
        listed = ", ".join(path[-1] for path in columns)
        raise ValueError(f"The {option} {name!r} is not one of the fields: {listed}.")
    return found[0][-1] if found else name
