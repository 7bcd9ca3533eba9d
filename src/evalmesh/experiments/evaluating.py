"""`evaluate`, which only translates its two calling styles into a `RunSpec`."""

import os
import sys
from collections.abc import Callable, Iterable, Mapping
from contextvars import copy_context
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any
from uuid import uuid4

from evalmesh.core import loading
from evalmesh.core.backend import Backend
from evalmesh.core.binder import KwargsMapping
from evalmesh.core.evaluation import Files, check_files, to_evaluations
from evalmesh.core.plain import to_plain
from evalmesh.experiments.backends import Placement
from evalmesh.experiments.connection import current_store
from evalmesh.experiments.datasets import Dataset
from evalmesh.experiments.experiment import Experiment
from evalmesh.experiments.hosting import Host, current_host
from evalmesh.experiments.layout import RoleColumns
from evalmesh.experiments.runner import run_experiment
from evalmesh.experiments.sources import FileReader, names_wanted, open_dataset
from evalmesh.experiments.spec import RunSpec
from evalmesh.store.base import Store
from evalmesh.store.types import Entry

if TYPE_CHECKING:
    from evalmesh.experiments.comparing import Margin, Reference
    from evalmesh.resilience import ResilienceConfig

Function = Callable[..., Any]


def evaluate(
    first: Any = None,
    second: Any = None,
    third: Any = None,
    /,
    *,
    dataset: Any = None,
    dataset_id: object = None,
    task: Function | None = None,
    function: Function | None = None,
    evaluators: Iterable[object] | None = None,
    summary_evaluators: Iterable[object] = (),
    score_fn_kwargs_mapping: KwargsMapping | None = None,
    roles: RoleColumns | None = None,
    depends_on: Files = (),
    name: str | None = None,
    name_prefix: str | None = None,
    description: str | None = None,
    metadata: Mapping[str, Any] | None = None,
    suite: str | None = None,
    project: str | None = None,
    key: str | None = None,
    repeats: int | None = None,
    cluster: str | None = None,
    baseline: "Reference | None" = None,
    margin: "Margin" = None,
    stop_early: bool = False,
    resume: "str | Experiment | None" = None,
    cache: bool = True,
    budget: float | None = None,
    max_workers: int | None = None,
    timeout_seconds: float | None = None,
    backend: Backend | str | None = None,
    resilience: "ResilienceConfig | None" = None,
    verbose: bool = False,
    server_url: str | None = None,
    api_key: str | None = None,
) -> Experiment:
    """Run a task over a dataset, score its outputs, and save it all.

        run = evaluate("questions.csv", answer, [ExactMatch()])
        print(run)

    By position it takes `dataset, task, evaluators` or, if the first is callable, `function, dataset,
    evaluators`. With no task, the items are scored as they are. docs/experiments.md has every option.

    Args:
        dataset: A `Dataset` or its name; a file, a folder or a pattern; a DataFrame; or dicts.
        task: Your application. Its parameters name the item's fields, or `inputs` for all of them.
        function: In place of `task`, a function of `inputs` and, optionally, `ground_truths`.
        evaluators: Checks of any style, and built-ins.
        summary_evaluators: Functions of all the results. Their numbers go in `run.summary.run_metrics`.
        score_fn_kwargs_mapping: For a parameter, the key or the function of the item that it reads.
        roles: The columns that hold the input, output, context or expected output, if their names do not say.
        depends_on: Files or folders, such as a prompt, whose edit makes a resume run again.
        key: The field that comparisons pair items by.
        repeats: How often to run each item, for an application whose answers vary. Once by default.
        cluster: A field that related items share, such as a conversation's id. Intervals allow for it.
        baseline: A run or an export to compare with. The result is the run's `comparison`.
        margin: For that comparison, the drop that must be ruled out, as in `compare`.
        stop_early: Stop once that comparison's verdict is settled.
        resume: A run to go on with. Only what is missing, erred or edited is run.
        cache: Reuse the judges' verdicts on questions that were asked before, and keep the new ones.
        budget: The most dollars that this call may spend. It then raises `BatchStopped`, ready to resume.
        backend: Where the work runs: threads, or a cluster's URL.
        resilience: Retries, breakers and a rate limit, for the task and the evaluators.

    Raises:
        BindingError: A parameter has no field, or could have two.
    """
    if loading.in_progress:
        raise loading.running_during_load()
    if host := current_host.get():
        current_host.set(None)  # A run that the task starts is not awaited on that loop.
    if callable(first):
        function, dataset = _either("function", function, first), _either("dataset", dataset, second)
    else:
        dataset, task = _either("dataset", dataset, first), _either("task", task, second)
    evaluators = _either("evaluators", evaluators, third)
    for option, listed in (("evaluators", evaluators), ("summary_evaluators", summary_evaluators)):
        if not isinstance(listed, Iterable | None):
            raise TypeError(f"{option} must be a list.")
    summaries = to_evaluations(summary_evaluators or getattr(resume, "summary_evaluators", ()))
    called, evaluations = _either("task or function", task, function), to_evaluations(evaluators or ())
    if called is None and not evaluations and not summaries:
        raise ValueError("There is nothing to run. Give evaluators, a task, or both.")
    if called is not None and not callable(called):
        raise TypeError(f"The task must be a function, not {type(called).__name__}.")
    if _either("dataset or dataset_id", dataset, dataset_id) is None:
        raise ValueError("Give a dataset or a dataset_id.")
    if _either("name or name_prefix", name, name_prefix) is not None and name is None and resume is None:
        name = f"{name_prefix} {datetime.now():%Y-%m-%d %H:%M:%S}"

    store, mapping = current_store(server_url, api_key), score_fn_kwargs_mapping or {}
    earlier = None if resume is None else store.run(str(getattr(resume, "run_id", resume)))
    if dataset_id is not None:
        dataset = Dataset.get_by_id(dataset_id, store)
    rows, details = open_dataset(store, dataset, FileReader(names_wanted(evaluations, mapping)))
    given = {"name": name, "description": description, "metadata": metadata, "suite": suite}
    given |= {"key": key, "cluster": cluster}
    details |= {field: to_plain(value) for field, value in given.items() if value is not None}
    if project or "project_id" not in details:
        details |= project_details(store, project)
    if earlier is None:
        script = Path((host.script if host else sys._getframe(1).f_globals.get("__file__")) or "notebook")
        details.setdefault("suite", script.absolute().parent.name or "default")
        details.setdefault("name", Path(details["dataset_name"]).stem or details["suite"])
    spec = RunSpec(
        rows=rows,
        task=called,
        takes_truths=function is not None,
        evaluations=evaluations,
        summary_evaluators=summaries,
        mapping=mapping,
        roles=roles or {},
        depends_on=check_files(depends_on),
        repeats=(earlier.repeats if earlier else 1) if repeats is None else repeats,
        placement=Placement(
            backend, resilience, max_workers, timeout_seconds, host, store if cache else None, budget
        ),
        details=details,
        resume=earlier,
        show_progress=verbose,
    )
    if baseline is None:
        if margin is not None or stop_early:
            raise ValueError("margin and stop_early are for a comparison, so they need a baseline.")
        experiment = Experiment(store, run_experiment(store, spec))
    else:
        from evalmesh.experiments.comparing import as_side, criteria_of, run_and_compare

        [experiment], _ = run_and_compare(
            store, [spec], as_side(baseline), criteria_of(margin, key), stop_early
        )
    experiment.summary_evaluators = summaries
    if verbose:
        print(experiment if experiment.comparison is None else f"{experiment}\n\n{experiment.comparison}")
    return experiment


async def aevaluate(*arguments: Any, **options: Any) -> Experiment:
    """`evaluate` for async code, with the same arguments. It does not block the caller's event loop.

        run = await aevaluate("questions.csv", answer, [ExactMatch()])

    An `async def` task or check runs on the caller's loop, so it can use clients that were opened there.
    Cancelling it saves what has finished, as Ctrl-C does.
    """
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    host = Host(asyncio.get_running_loop(), sys._getframe(1).f_globals.get("__file__"))
    context = copy_context()
    context.run(current_host.set, host)
    # Its own thread, since the task may need all those of the loop's executor.
    thread = ThreadPoolExecutor(1, "evalmesh-aevaluate")
    running = host.loop.run_in_executor(thread, partial(context.run, evaluate, *arguments, **options))
    thread.shutdown(wait=False)
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:
        host.cancelled.set()
        await asyncio.gather(running, return_exceptions=True)
        raise


def project_details(store: Store, name: str | None) -> dict[str, Any]:
    if name := name or os.environ.get("EVALMESH_PROJECT"):
        return {"project_id": store.add_entry(Entry("project", str(uuid4()), name)).id}
    return {}


def _either(what: str, one: Any, other: Any) -> Any:
    if one is not None and other is not None:
        raise ValueError(f"Give {what} only once." if " " not in what else f"Give {what}, not both.")
    return other if one is None else one
