"""A saved run, read from the store as it is asked for."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from evalmesh.core.backend import Backend
from evalmesh.core.binder import KwargsMapping
from evalmesh.core.evaluation import Evaluation, Files, check_files, to_evaluations
from evalmesh.core.outcome import (
    FALLBACK,
    status_of,
)
from evalmesh.experiments.collecting import new_failures
from evalmesh.experiments.connection import current_store
from evalmesh.experiments.datasets import Dataset
from evalmesh.experiments.item_results import Results
from evalmesh.experiments.items import derived_id, ground_truths
from evalmesh.experiments.layout import RoleColumns
from evalmesh.files import write_table
from evalmesh.files.locations import files_at
from evalmesh.reports import export
from evalmesh.reports.blocks import Block, Report
from evalmesh.reports.display import all_flips, run_blocks
from evalmesh.results.figures import Flip, Summary
from evalmesh.results.gates import gates_of
from evalmesh.results.items import Item
from evalmesh.results.runs import Run, RunStatus
from evalmesh.results.times import parse_time
from evalmesh.store.base import Store
from evalmesh.store.types import RunQuery

if TYPE_CHECKING:
    from evalmesh.experiments.agreement import Agreement, JudgeComparison
    from evalmesh.experiments.comparing import Comparison
    from evalmesh.experiments.label_files import LabelRows
    from evalmesh.experiments.labels import Review
    from evalmesh.resilience import ResilienceConfig

_DATA_COLUMNS = ("inputs", "outputs", "ground_truths", "metrics", "metadata")


class Experiment(Report):
    """A saved run: what `evaluate` returns. Printing one gives its summary.

    `summary` has each metric's figures, `results` each item's scores, and `stats` the same as plain values.

    Example:
        run = Experiment.get("latest")
        for metric in run.summary.metrics:
            print(metric.name, metric.mean, metric.coverage)
    """

    def __init__(self, store: Store, run: Run) -> None:
        self.store = store
        self.summary_evaluators: tuple[Evaluation, ...] = ()
        """Those that this object was made with, which `compare` calls again."""
        self._show(run)

    def _show(self, run: Run) -> None:
        self.run, self.summary = run, run.summary
        self.id = self.run_id = run.id
        self.name, self.description, self.metadata = run.name, run.description, run.metadata
        self.dataset_id, self.suite, self.status = run.dataset_id, run.suite, run.status
        self.results = Results(self.store, run)
        self.comparison: Comparison | None = None
        """With its baseline, if `evaluate` was given one."""

    @classmethod
    def get(cls, run_id: object) -> "Experiment":
        """Find a run by its id, the start of its id, its name (the newest), or `latest`."""
        store = current_store()
        run = store.run(str(run_id))
        return cls(store, store.within(run, None) if run.status is RunStatus.LIVE else run)

    @classmethod
    def recent(cls, limit: int = 100) -> "list[Experiment]":
        """Return the newest runs, the newest first."""
        store = current_store()
        return [cls(store, run) for run in store.runs(RunQuery(limit=limit))]

    def __repr__(self) -> str:
        return f"<Experiment {self.name} {self.run_id} {self.status}>"

    def blocks(self) -> Iterable[Block]:
        return run_blocks(self.store, self.run)

    def _repr_html_(self) -> str:
        return super()._repr_html_() + ("" if self.comparison is None else self.comparison._repr_html_())

    @property
    def experiment(self) -> "Experiment":
        return self

    @property
    def stats(self) -> dict[str, Any]:
        """The summary as plain values: what `evalmesh show --json` prints."""
        return export.overview(self.run)

    @property
    def session_ids(self) -> list[str]:
        """One for each item: its trace id, if it was traced."""
        return [item.trace_id or derived_id(self.run_id, item.position) for item in self._items()]

    @property
    def data(self) -> dict[str, list[Any]]:
        """Lists of the items' inputs, outputs, ground truths, metrics and metadata, which run in step."""
        columns: dict[str, list[Any]] = {name: [] for name in _DATA_COLUMNS}
        name_of = export.metric_names(self.run)
        for item in self._items():
            metrics = dict(item.enrichment.get("metrics", {}))
            for each in item.outcomes:
                if status_of(each) is FALLBACK:
                    metrics[each.eval_name] = None
                metrics[name_of(each)] = each.value.label if each.value.value is None else each.value.value
            metadata = item.metadata | item.enrichment.get("metadata", {})
            values = item.inputs, item.outputs, ground_truths(item), metrics, metadata
            for column, value in zip(columns.values(), values, strict=True):
                column.append(value)
        return columns

    def rescore(
        self,
        evaluators: Iterable[object] = (),
        *,
        summary_evaluators: Iterable[object] | None = None,
        score_fn_kwargs_mapping: KwargsMapping | None = None,
        roles: RoleColumns | None = None,
        depends_on: Files = (),
        cache: bool = True,
        budget: float | None = None,
        max_workers: int | None = None,
        timeout_seconds: float | None = None,
        backend: Backend | str | None = None,
        resilience: "ResilienceConfig | None" = None,
        verbose: bool = False,
    ) -> Self:
        """Add these evaluators' scores to the run, in place of any of the same name. No task is called.

        The run's other scores are kept. The options are those of `evaluate`.

        Example:
            Experiment.get("nightly").rescore([Toxicity()])
        """
        from evalmesh.experiments.backends import Placement
        from evalmesh.experiments.rescoring import rescore
        from evalmesh.experiments.spec import RunSpec

        if summary_evaluators is not None:
            self.summary_evaluators = to_evaluations(summary_evaluators)
        spec = RunSpec(
            summary_evaluators=self.summary_evaluators,
            evaluations=to_evaluations(evaluators),
            mapping=score_fn_kwargs_mapping or {},
            roles=roles or {},
            depends_on=check_files(depends_on),
            placement=Placement(
                backend,
                resilience,
                max_workers,
                timeout_seconds,
                cache=self.store if cache else None,
                budget=budget,
            ),
            show_progress=verbose,
        )
        self._show(rescore(self.store, self.store.run(self.run_id), spec))
        if verbose:
            print(self)
        return self

    def collect_failures(
        self, dataset: Dataset | str, *, since: str | None = None, evaluation: str | None = None
    ) -> int:
        """Add the items that failed to a dataset, and return how many were new to it.

        Args:
            dataset: A `Dataset`, or the name of one, which is made if there is none.
            since: In a live run, an age such as "1h", or a time in ISO 8601.
            evaluation: Take only the items that this evaluation failed.

        Example:
            Experiment.get("prod-chat").collect_failures("hard cases", since="7d")
        """
        run = self.run if since is None else self.store.within(self.run, parse_time(since))
        target = Dataset.get_or_create(dataset) if isinstance(dataset, str) else dataset
        items = self.store.iter_window(run)
        return len(target.insert(new_failures(self.run, items, evaluation, target)))

    def sample_for_review(
        self, size: int = 100, *, metric: str | None = None, path: str | os.PathLike[str] | None = None
    ) -> list[Item]:
        """Draw a random sample for people to label, and return its items. A larger size adds to it.

        Args:
            metric: The judge to check. Left out, it is every metric that gives verdicts.
            path: Also write the sample to a CSV or JSONL file, to be filled in and given to `add_labels`.

        Example:
            run.sample_for_review(100)  # Then open the run's review page.
        """
        from evalmesh.experiments.label_files import rows_to_label
        from evalmesh.experiments.labels import draw_sample

        run = self.store.run(self.run_id)
        sample = draw_sample(self.store, run, size, metric)
        if path is not None:
            if os.path.lexists(path):
                raise FileExistsError(f"{path} exists, and may hold labels. Choose another name.")
            with write_table(path) as writer:
                writer.write_many(rows_to_label(run, sample))
        return sample

    def add_labels(
        self,
        labels: "LabelRows",
        *,
        metric: str | None = None,
        column: str = "label",
        random_sample: bool = False,
    ) -> int:
        """Save people's labels, each in place of any for its item, and return how many there were.

        Args:
            labels: A file, a DataFrame or dicts. Each row has the item's key, a label, and may have a `note`.
            metric: The judge that they check. It may be left out if only one metric gives verdicts.
            column: The column that holds the labels: pass or fail, true or false, yes or no, 1 or 0.
            random_sample: You drew these items at random from the whole run, so they can correct its rate.

        Example:
            run.add_labels([{"id": 7, "label": True}], metric="Correctness")
        """
        from evalmesh.experiments.label_files import read_labels

        review = self._review(metric)
        found = read_labels(review, labels, column, random_sample)
        review.add(found, random_sample)
        return len(found)

    def agreement(self, metric: str | None = None, *, labels: str | None = None) -> "Agreement":
        """Hold a judge against people's labels: its own, or those given for the metric named by `labels`.

        Example:
            print(run.agreement("Correctness"))
        """
        from evalmesh.experiments.agreement import agreement_of

        return agreement_of(self._review(labels or metric), metric)

    def compare_judges(self, first: str, second: str, *, labels: str | None = None) -> "JudgeComparison":
        """Set two judges side by side on the first one's labels, or on those of the metric `labels`."""
        from evalmesh.experiments.agreement import compare_judges

        return compare_judges(self._review(labels or first), first, second)

    def breakdown(self, key: str) -> dict[str | None, Summary]:
        """Summarise the items by a metadata key or a column. Those without it are under None."""
        return self.store.break_down(self.run, key)

    def flips(self) -> dict[str, list[Flip]]:
        """For each metric, the items that passed on some repeats and failed on others, by position."""
        return all_flips(self.store, self.run)

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write JSON, JSONL, CSV, HTML, Markdown (.md) or JUnit (.xml), by the suffix."""
        self._export(path)

    def to_json(self, path: str | os.PathLike[str] | None = None) -> Path:
        """Write the summary and all the items to `<suite>.json`, or to `path`, and return where."""
        target = Path(path or f"{Path(self.suite).name or self.run_id}.json")
        self._export(target, suffix=".json")
        return target

    def to_pandas(self) -> Any:
        """Return a DataFrame with a row for each item, and the columns of the CSV export."""
        import pandas

        return pandas.DataFrame(export.csv_rows(self.run, self._items()))

    def delete(self) -> None:
        """Delete the run and its results from the store."""
        self.store.delete_run(self.run_id)

    def _export(self, path: str | os.PathLike[str], suffix: str | None = None) -> None:
        from evalmesh.reports.verdicts import Verdicts

        comparisons = [] if self.comparison is None else [self.comparison]
        with export.exporter(path, self._protected(), suffix) as write:
            write(Verdicts([(self.store, self.run, gates_of(self.run))], comparisons))

    def _review(self, metric: str | None) -> "Review":
        from evalmesh.experiments.labels import Review

        return Review(self.store, self.store.run(self.run_id), metric)

    def _protected(self) -> list[str]:
        """The files that an export must not replace."""
        command = self.run.command
        data = [command["data"], *command.get("more_data", ())] if command else []
        files = [each for name in data if command for each in files_at(os.path.join(command["folder"], name))]
        return [self.store.location, *files]

    def _items(self) -> Iterator[Item]:
        return self.store.iter_window(self.run)
