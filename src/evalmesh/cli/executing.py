"""Carry out a new run or a resumed one, report it, and hold it against its gates."""

import math
from collections.abc import Sequence
from contextlib import ExitStack, nullcontext
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from msgspec.structs import replace

from evalmesh.agents.stdio import stdout_to_ourselves
from evalmesh.cli.checks import load_for_run, load_summary_evaluators, load_task
from evalmesh.cli.exits import Exit, gate_status, say, verdict_status
from evalmesh.cli.invocation import Invocation, as_dict
from evalmesh.cli.printing import print_json
from evalmesh.core.backend import check_positive
from evalmesh.core.binding import by_name
from evalmesh.core.errors import BadInput, BadReturn, EvalError, MissingField
from evalmesh.core.evaluation import check_files
from evalmesh.core.outcome import ERROR
from evalmesh.experiments.backends import Placement
from evalmesh.experiments.connection import current_store
from evalmesh.experiments.evaluating import project_details
from evalmesh.experiments.experiment import Experiment
from evalmesh.experiments.runner import run_experiment
from evalmesh.experiments.sources import FileReader, names_wanted, open_locations
from evalmesh.experiments.spec import RunSpec
from evalmesh.reports.export import exporter
from evalmesh.resilience import RateLimitConfig, ResilienceConfig, RetryConfig
from evalmesh.results.gates import Gate, by_metric, error_gate, gates_of, pass_rates
from evalmesh.results.runs import Run
from evalmesh.store.base import Store
from evalmesh.store.types import ItemQuery

if TYPE_CHECKING:
    from evalmesh.experiments.comparing import Comparison, Comparisons

    Compared = Comparison | Comparisons

_LASTING = (MissingField.kind, BadInput.kind, BadReturn.kind, EvalError.kind)
"""The kinds of error that come again, unless they say otherwise."""


def run_and_report(
    each_run: Sequence[Invocation], name: str | None, earlier: Run | None, as_json: bool
) -> Exit:
    """Carry out one run for each invocation. They differ only in their task."""
    asked, has_one_run = each_run[0], len(each_run) == 1
    # What the user's code prints, or the programs that it starts, must not spoil the JSON.
    with stdout_to_ourselves() if as_json else nullcontext() as json_file, ExitStack() as files:
        specs, store = list(map(_spec, each_run)), current_store()
        _check_gates(asked, specs[0])
        for spec, own in zip(specs, each_run, strict=True):
            _add_dataset(spec, own, name, earlier)
        write = asked.out and files.enter_context(
            exporter(asked.out, [*asked.inputs(), store.location], has_one_run=has_one_run)
        )
        if asked.baseline is None and has_one_run:
            runs, found = [Experiment(store, run_experiment(store, specs[0]))], None
        else:
            runs, found = _run_and_compare(store, specs, asked)
        _report(runs, found, json_file)
        gates = [gates_of(run.run) for run in runs]
        if write:
            from evalmesh.reports.verdicts import Verdicts

            gated = [(store, run.run, own) for run, own in zip(runs, gates, strict=True)]
            write(Verdicts(gated, [run.comparison for run in runs if run.comparison is not None]))
    return max(*map(_status, runs, gates), Exit.DONE if found is None else verdict_status(found.verdict))


def estimate_and_report(each_run: Sequence[Invocation], as_json: bool) -> Exit:
    from evalmesh.cli.estimating import describe_estimate
    from evalmesh.experiments.estimating import estimate

    with stdout_to_ourselves() if as_json else nullcontext() as json_file:
        for asked in each_run:
            _add_dataset(spec := _spec(asked), asked, None, None)
            found = estimate(spec)
            if json_file is None:
                print(describe_estimate(found))
            else:
                print_json(found, json_file)
    return Exit.DONE


def rescore_and_report(asked: Invocation, run: str, as_json: bool) -> Exit:
    from evalmesh.experiments.rescoring import rescore

    with stdout_to_ourselves() if as_json else nullcontext() as json_file:
        store = current_store()
        experiment = Experiment(store, rescore(store, store.run(run), _spec(asked)))
        _report([experiment], None, json_file)
    return _status(experiment, [error_gate(experiment.summary, asked.max_error_rate)])


def _run_and_compare(
    store: Store, specs: list[RunSpec], asked: Invocation
) -> "tuple[list[Experiment], Compared]":
    from evalmesh.experiments.comparing import as_side, criteria_of, run_and_compare

    baseline = None if asked.baseline is None else as_side(asked.baseline)
    criteria = criteria_of(by_metric("--margin", asked.margin), asked.key, asked.ignore)
    return run_and_compare(store, specs, baseline, criteria, asked.stop_early)


def _report(runs: list[Experiment], found: "Compared | None", json_file: TextIO | None) -> None:
    if json_file is None:
        print(*runs, *([] if found is None else [found]), sep="\n\n", flush=True)
    else:
        stats = {"runs": [run.stats for run in runs]} if runs[1:] else runs[0].stats
        print_json(stats | ({} if found is None else {"comparison": found.to_dict()}), json_file)


def _status(run: Experiment, gates: list[Gate]) -> Exit:
    status = gate_status(gates)
    if status is not Exit.DONE and (run.summary.fallbacks or _may_end_otherwise(run)):
        say(f"To try the items without a score again: evalmesh resume {run.id}")
    return status


def _may_end_otherwise(run: Experiment) -> bool:
    """Say whether another attempt could mend any error. It cannot if the row or the code is at fault."""
    items = run.store.iter_items(run.id, ItemQuery(status=ERROR))
    errors = (each.error for item in items for each in [item.task, *item.outcomes] if each and each.error)
    return any(each.retryable or each.final or each.kind not in _LASTING for each in errors)


def _check_gates(asked: Invocation, spec: RunSpec) -> None:
    """Find a mistake before the run is paid for."""
    least = pass_rates(asked.min_pass_rate)
    if not 0 <= asked.max_error_rate <= 1:
        raise ValueError(f"--max-error-rate must be from 0 to 1, not {asked.max_error_rate:g}.")
    for option, given in {
        "--ignore": asked.ignore,
        "--margin": asked.margin,
        "--stop-early": asked.stop_early,
    }.items():
        if given and not (asked.baseline or asked.rivals):
            raise ValueError(f"{option} is for a comparison, so it needs --baseline.")
    if asked.stop_early and least:
        raise ValueError("--min-pass-rate needs every row, so it cannot go with --stop-early.")
    names = [each.name for each in spec.evaluations]
    for name in least.named:
        if not any(name == each or name.startswith(f"{each}.") for each in names):
            raise ValueError(f"--min-pass-rate names {name!r}, but the evaluations are: {', '.join(names)}.")


def _spec(asked: Invocation) -> RunSpec:
    if asked.timeout is not None:
        check_positive("--timeout", asked.timeout)
    cache = None if asked.no_cache else current_store()
    placement = Placement(
        asked.backend, _resilience(asked), asked.max_workers, asked.timeout, cache=cache, budget=asked.budget
    )
    mapping, roles = as_dict("--map", "PARAM", asked.maps), as_dict("--role", "ROLE", asked.roles)
    summaries = load_summary_evaluators(asked.summary_evaluators, asked.model)
    evaluations, task = load_for_run(asked.evals, asked.checks, asked.task, asked.model, summaries)
    rivals = list(map(load_task, asked.rivals))
    evaluations = tuple(each for each in evaluations if not any(each.source is rival for rival in rivals))
    bindings = [each.binding for first in evaluations for each in first.chain()]
    names = [name for each in bindings for name in each.names_and_aliases]
    names += by_name(task).names if task else []
    for unused in () if any(each.reads_all for each in bindings) else mapping.keys() - names:
        listed = ", ".join(dict.fromkeys(names))
        raise ValueError(f"--map {unused}: no evaluation has that parameter. They have: {listed}.")
    return RunSpec(
        task=task,
        evaluations=evaluations,
        summary_evaluators=summaries,
        mapping=mapping,
        roles={role: column or None for role, column in roles.items()},
        depends_on=check_files(asked.depends_on),
        repeats=asked.repeats,
        placement=placement,
        from_cli=True,
        show_progress=True,
    )


def _add_dataset(spec: RunSpec, asked: Invocation, name: str | None, earlier: Run | None) -> None:
    reader = FileReader(names_wanted(spec.evaluations, spec.mapping), asked.encoding, asked.sheet)
    rows, details = open_locations(current_store(), [asked.data, *asked.more_data], reader)
    spec.rows, spec.resume = islice(rows, asked.limit), earlier
    spec.details = details | {"command": asked.stored(), "key": asked.key or "id"}
    spec.details["cluster"] = asked.cluster
    if earlier is None:
        task = f" {asked.task}" if asked.rivals else ""
        spec.details |= {
            "name": (name or Path(details["dataset_name"].removesuffix(".gz")).stem) + task,
            "suite": Path.cwd().name,
        }
        spec.details |= project_details(current_store(), None)


def _resilience(asked: Invocation) -> ResilienceConfig | None:
    if asked.rate_limit is None and not asked.retries:
        return None
    config = ResilienceConfig.for_judges()
    if asked.retries:
        config = replace(config, retry=RetryConfig(asked.retries))
    if asked.rate_limit is not None:
        check_positive("--rate-limit", asked.rate_limit)
        config = replace(
            config, rate_limit=RateLimitConfig(asked.rate_limit, math.ceil(asked.rate_limit / 10))
        )
    return config
