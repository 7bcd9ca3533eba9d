"""Price a run before it starts: run a sample of it, with each judge's questions counted and not sent."""

import random
import tempfile
from collections.abc import Iterable
from pathlib import Path

import msgspec
from msgspec.structs import replace

from evalmesh.core.backend import ScheduledBackend
from evalmesh.core.evaluation import Evaluation
from evalmesh.core.job import Deliver, Job
from evalmesh.core.outcome import ERROR, Cell, skipped
from evalmesh.core.records import Record
from evalmesh.core.usage import Usage
from evalmesh.experiments.previewing import Preview, can_preview, preview_context
from evalmesh.experiments.runner import run_experiment
from evalmesh.experiments.spec import RunSpec
from evalmesh.store import open_store

OUTPUT_TOKENS = 150
"""Assumed for a verdict. A model that thinks first writes many more."""
SAMPLE, SAMPLE_WITH_TASK = 5000, 10
BYTES_A_TOKEN = 4


class Estimate(msgspec.Struct, kw_only=True):
    items: int
    sampled: int
    """The items that the figures are scaled up from. The task has been called on each."""
    usage: dict[str, Usage]
    """For the task and each built-in judge. `reused` counts the verdicts that are in the cache."""
    not_priced: list[str]
    """The other evaluations, which were not run."""
    erred: int
    """Sampled items that had an error, and so may count for too little."""
    cost: float | None


def estimate(spec: RunSpec) -> Estimate:
    rows, total = _sample(spec.rows, SAMPLE if spec.task is None else SAMPLE_WITH_TASK)
    placement = replace(spec.placement, in_place_of_evaluations=_Pricing())
    trial = replace(spec, rows=rows, placement=placement, summary_evaluators=(), show_progress=False)
    with (
        tempfile.TemporaryDirectory() as folder,
        open_store(f"sqlite:///{Path(folder, 'trial.db')}") as store,
    ):
        run = run_experiment(store, trial)
    priced = [each.name for each in spec.evaluations if can_preview(each)]
    sampled = {} if run.task is None else {run.task.name: run.summary.task_usage}
    for name in priced:
        sampled[name] = sum((each.usage for each in run.summary.metrics if each.evaluation == name), Usage())
    usage = {name: _scaled(each, total / len(rows)) for name, each in sampled.items()}
    return Estimate(
        items=total * spec.repeats,
        sampled=run.total,
        usage=usage,
        not_priced=[each.name for each in spec.evaluations if each.name not in priced],
        erred=run.summary.statuses[ERROR],
        cost=sum(usage.values(), Usage()).cost,
    )


class _Pricing(ScheduledBackend):
    def room(self, job: Job) -> int:
        return 500

    def schedule(self, job: Job, deliver: Deliver) -> None:
        deliver(job, [[self._cell(each, record) for record in job.records] for each in job.evaluations])

    def _cell(self, evaluation: Evaluation, record: Record) -> Cell:
        cell = skipped(evaluation.name, "It was only priced.")
        if not can_preview(evaluation):
            return cell
        preview, usage = Preview(evaluation, record, preview_context()), Usage(cost=0.0)
        for each in preview.calls:
            tokens = each.prompt.size // BYTES_A_TOKEN
            usage += Usage(tokens, OUTPUT_TOKENS, cost=each.judge.cost_of(tokens, OUTPUT_TOKENS))
        preview.abandon()
        cell[0].usage = usage
        return preview.cell or cell


def _sample(rows: Iterable[object], size: int) -> tuple[list[object], int]:
    """Return so many rows, drawn at random in one pass, and how many there were."""
    chance, sample, total = random.Random(0), list[object](), 0
    for total, row in enumerate(rows, 1):
        if total <= size:
            sample.append(row)
        elif (place := chance.randrange(total)) < size:
            sample[place] = row
    return sample, total


def _scaled(usage: Usage, factor: float) -> Usage:
    counts = {
        name: round(each * factor) for name, each in msgspec.structs.asdict(usage).items() if name != "cost"
    }
    return Usage(**counts, cost=usage.cost and usage.cost * factor)
