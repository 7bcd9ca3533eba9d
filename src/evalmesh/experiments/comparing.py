"""Look up runs, and compare them."""

import os
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Any, overload

from msgspec.structs import replace

from evalmesh.core.evaluation import Evaluation, to_evaluations
from evalmesh.experiments.connection import current_store
from evalmesh.experiments.experiment import Experiment
from evalmesh.experiments.item_results import result_of
from evalmesh.experiments.summarising import call_summary_evaluator, check_summary_evaluators
from evalmesh.reports.blocks import Block, Report
from evalmesh.reports.comparison import comparison_blocks
from evalmesh.reports.export import exporter
from evalmesh.reports.sides import FileSide, SavedSide
from evalmesh.reports.verdicts import Verdicts
from evalmesh.results import comparison
from evalmesh.results.changes import MetricChange
from evalmesh.results.gates import Limits
from evalmesh.results.identity import as_text
from evalmesh.results.matching import Criteria, SummaryFunction
from evalmesh.results.runs import RunStatus
from evalmesh.results.sides import Side
from evalmesh.results.times import parse_time
from evalmesh.results.unpaired import Split, compare_parts
from evalmesh.store.base import Store

if TYPE_CHECKING:
    from evalmesh.experiments.spec import RunSpec

__all__ = ["Comparison", "Comparisons", "MetricChange", "as_side", "compare"]

Reference = Experiment | Side | str | os.PathLike[str]
Margin = float | Mapping[str, float] | None


class Comparison(comparison.Comparison, Report, kw_only=True):
    """What `compare` found. It is true if it passed, and printing it gives a report.

    `verdict` is "passed", "regressed" or "inconclusive", and `doubt` gives the reason for the last.
    `metrics` has each metric's `change`, `interval`, `largest_drop` and `verdict`.
    """

    def blocks(self) -> Iterable[Block]:
        return comparison_blocks([self])

    def __repr__(self) -> str:
        return f"<Comparison of {self.candidate.origin.id} with {self.baseline.origin.id}: {self.verdict}>"

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write Markdown (.md), JUnit (.xml) or HTML, by the suffix."""
        Comparisons([self]).export(path)


class Comparisons(Report, tuple[Comparison, ...]):
    """A `Comparison` for each candidate, corrected across them all. It is true if every one passed.

    Example:
        table = compare(baseline, a, b)
        print(table)
        shippable = [each.candidate.origin.name for each in table if each]
    """

    @property
    def verdict(self) -> comparison.OverallVerdict:
        """The worst of the candidates' verdicts."""
        return comparison.worst_verdict(self)

    @property
    def passed(self) -> bool:
        return self.verdict == "passed"

    def __bool__(self) -> bool:
        return self.passed

    def blocks(self) -> Iterable[Block]:
        return comparison_blocks(self)

    def to_dict(self) -> dict[str, Any]:
        """Return the verdict, and each candidate's comparison, as plain values."""
        return {
            "verdict": self.verdict,
            "passed": self.passed,
            "candidates": [each.to_dict() for each in self],
        }

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write Markdown (.md), JUnit (.xml) or HTML, by the suffix."""
        with exporter(path, has_one_run=False) as write:
            write(Verdicts(comparisons=tuple(self)))


@overload
def compare(baseline: Reference, candidate: Reference, **options: Any) -> Comparison: ...
@overload
def compare(baseline: Reference, *candidates: Reference, **options: Any) -> Comparison | Comparisons: ...
def compare(  # type: ignore[misc]  # The overloads leave it to this to name the options.
    baseline: Reference,
    candidate: Reference | None = None,
    *others: Reference,
    margin: Margin = None,
    key: str | None = None,
    ignore: Iterable[str] = (),
    cluster: str | None = None,
    summary_evaluators: Iterable[object] = (),
    judge: object = None,
    cache: bool = True,
    budget: float | None = None,
    split_at: datetime | str | None = None,
    split_by: str | None = None,
    values: Sequence[object] = (),
    since: datetime | str | None = None,
) -> Comparison | Comparisons:
    """Test each metric of a candidate against its baseline. Several candidates give `Comparisons`.

        comparison = compare("baseline.jsonl", "latest", margin=0.03)
        assert comparison, str(comparison)

    Args:
        baseline: An experiment, a run's id or name, or the path of an exported .jsonl or .json file.
        candidate: The same, for the run under test. More may follow.
        margin: Pass only if each drop is shown to be smaller: 0.03 is 3 points of a pass rate. A dict gives
            one for each metric, and under "*" for the rest.
        key: The field that identifies an item. Left out, it is `id`, or else items pair by their inputs.
        ignore: Inputs that may differ between the items of a pair.
        cluster: A field that related items share. Left out, it is the runs' own.
        summary_evaluators: Functions whose figures are to be tested, besides those the runs were just given.
        judge: A `Pairwise`, to say which output of each pair is better. The result is in `wins`.
        cache: Reuse that judge's verdicts on pairs that it has seen.
        budget: The most dollars that it may spend. Several candidates share it equally.
        split_at: With one run and no candidate: compare its items before this time with those after it.
        split_by: Or compare its items by their value of this field. The first value to occur is the baseline.
        values: With `split_by`, the baseline's value and then the candidates'.
        since: With a split, leave out the items before this time.
    """
    criteria = criteria_of(margin, key, ignore, cluster)
    if judge is None and (budget is not None or not cache):
        raise ValueError("A budget and the cache are for a judge, so they need judge (--judge).")
    if values and split_by is None:
        raise ValueError("values (--value) needs split_by (--split-by).")
    if split_at is None and split_by is None:
        if candidate is None or since is not None:
            raise ValueError(
                "Give a candidate, or divide one run with split_at or split_by (--split-at, --split-by)."
            )
        runs = baseline, candidate, *others
        old, *news = map(as_side, runs)
        own = [each for run in runs if isinstance(run, Experiment) for each in run.summary_evaluators]
        criteria.functions = _functions([*own, *to_evaluations(summary_evaluators)])
        if judge is not None:
            from evalmesh.experiments.backends import Placement
            from evalmesh.experiments.judging import pair_judge

            store = candidate.store if isinstance(candidate, Experiment) else current_store()
            criteria.judge = pair_judge(
                store, judge, Placement(cache=store if cache else None, budget=budget and budget / len(news))
            )
        found = Comparison.between(old, news, criteria)
    else:
        if judge is not None or summary_evaluators:
            raise ValueError("A split pairs no items, so it takes no judge and no summary evaluator.")
        if candidate is not None or key or criteria.ignore or None not in (split_at, split_by):
            raise ValueError(
                "A split takes one run and either a time or a field. It pairs no items, so it has no key."
            )
        if not isinstance(baseline, Experiment | str):
            raise TypeError("A split takes a saved run, or its id or name.")
        saved = baseline if isinstance(baseline, Experiment) else Experiment.get(baseline)
        split = Split(at=_time(split_at), by=split_by, values=list(map(as_text, values)))
        run = replace(saved.run, since=_time(since) or saved.run.since)
        items = saved.store.iter_window(run)
        found = compare_parts(Comparison, run, items, split, criteria)
    return Comparisons(found) if found[1:] else found[0]


def run_and_compare(
    store: Store, specs: "Sequence[RunSpec]", baseline: Side | None, criteria: Criteria, stop_early: bool
) -> tuple[list[Experiment], Comparison | Comparisons]:
    """Carry out the runs in turn. With no baseline, the first of them is the others'."""
    from evalmesh.experiments.runner import run_experiment
    from evalmesh.experiments.stopping import EarlyStop

    criteria.candidates, runs = len(specs) - (baseline is None), []
    criteria.functions = _functions(specs[0].summary_evaluators)
    for spec in specs:
        if baseline is not None:
            if isinstance(baseline, SavedSide) and (command := spec.details.get("command")):
                command["baseline"] = baseline.origin.id  # For a resume, when "latest" is another run.
            criteria.check_margins(baseline)
            spec.early_stop = (
                EarlyStop(baseline, criteria, spec.placement.max_workers) if stop_early else None
            )
        runs.append(Experiment(store, run_experiment(store, spec)))
        baseline = baseline or as_side(runs[0])
    assert baseline is not None
    candidates = runs[-criteria.candidates :]
    try:
        found = Comparison.between(baseline, list(map(as_side, candidates)), criteria)
    except ValueError as error:
        error.add_note(f"The results are saved, in run {' and '.join(run.id for run in runs)}.")
        raise
    for run, own in zip(candidates, found, strict=True):
        run.comparison = own
    return runs, Comparisons(found) if found[1:] else found[0]


def criteria_of(
    margin: Margin, key: str | None, ignore: Iterable[str] = (), cluster: str | None = None
) -> Criteria:
    margins = Limits.of("The margin", margin)
    if 0 in margins.values():
        raise ValueError("The margin must be above 0, since no sample can rule out every drop.")
    return Criteria(
        key=key,
        ignore=[ignore] if isinstance(ignore, str) else list(ignore),
        cluster=cluster,
        margins=margins,
    )


def as_side(given: Reference) -> Side:
    if isinstance(given, Side):
        return given
    if not isinstance(given, Experiment):
        name = os.fspath(given)
        if os.path.isfile(name) or name.lower().endswith((".json", ".jsonl")):
            return FileSide(name)
        given = Experiment.get(name)
    if given.run.status is RunStatus.LIVE:
        raise ValueError(
            f"{given.name} is a live run, whose items do not pair. Use --split-at or --split-by."
        )
    return SavedSide(given.store, given.run)


def _functions(given: Sequence[Evaluation]) -> list[SummaryFunction]:
    """Of two with one name the last is taken, and it measures both sides."""
    check_summary_evaluators(given)
    as_result = partial(result_of, dataset_id="", repeats=1)
    return [
        SummaryFunction(name, each.higher_is_better, as_result, partial(call_summary_evaluator, each))
        for name, each in {each.name: each for each in given}.items()
    ]


def _time(given: datetime | str | None) -> datetime | None:
    return parse_time(given) if isinstance(given, str) else given and given.astimezone()
