"""Runs, their gates and their comparisons as one report for CI: Markdown for a pull request, or JUnit."""

import re
from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import msgspec

from evalmesh.reports.blocks import Block, as_markdown, as_text
from evalmesh.reports.comparison import (
    HEADINGS,
    HEADINGS_OF_TEST,
    candidate_names,
    change_cells,
    changes_table,
    comparison_blocks,
    conclusion,
    conclusions,
    headings,
    item_lists,
    notes,
)
from evalmesh.reports.display import metrics_table, run_blocks
from evalmesh.reports.run_figures import value_blocks
from evalmesh.reports.terminal import printable
from evalmesh.results.comparison import Comparison, worst_verdict
from evalmesh.results.gates import Gate
from evalmesh.results.runs import Run
from evalmesh.store.base import Store

_NOT_XML = re.compile("[\ufffe\uffff]")


class Verdicts(msgspec.Struct):
    runs: Sequence[tuple[Store, Run, Sequence[Gate]]] = ()
    comparisons: Sequence[Comparison] = ()

    def title(self) -> str:
        verdict = worst_verdict(self.comparisons) if self.comparisons else None
        if verdict != "regressed" and any(gate.failure for _, _, gates in self.runs for gate in gates):
            return "evalmesh: a gate failed"
        return f"evalmesh: {verdict or ', '.join(run.name for _, run, _ in self.runs)}"

    def verdict_blocks(self) -> Iterator[Block]:
        """Why it failed or passed, the table of changes, and what must be known to read that."""
        failures = [gate.failure for _, _, gates in self.runs for gate in gates if gate.failure]
        yield Block(sentences=[*failures, *conclusions(self.comparisons)])
        yield changes_table(self.comparisons)
        yield Block(sentences=notes(self.comparisons))

    def detail_blocks(self) -> list[Block]:
        return [headings(self.comparisons), *item_lists(self.comparisons)]

    def as_markdown(self) -> bytes:
        """A reviewer sees the verdict and one table. The rest is folded."""
        shown = list(self.verdict_blocks())
        if not self.comparisons:
            runs = [run for _, run, _ in self.runs]
            shown += [metrics_table(runs), *(each for run in runs for each in value_blocks(run.summary))]
        details = [block for store, run, _ in self.runs for block in run_blocks(store, run)]
        folded = {"The items that differ": self.detail_blocks(), "Each run in full": details}
        return as_markdown(self.title(), shown, folded).encode()

    def as_junit(self) -> bytes:
        """A case fails or errs just when the command's exit status would not be 0."""
        root = Element("testsuites", name="evalmesh")
        for store, run, gates in self.runs:
            suite = _element(root, "testsuite", name=run.name)
            for gate in gates:
                _case(suite, gate.name, "error" if gate.is_about_errors else "failure", gate.failure)
            _element(suite, "system-out", as_text(run_blocks(store, run)))
        for name, comparison in zip(candidate_names(self.comparisons), self.comparisons, strict=True):
            _add_comparison(_element(root, "testsuite", name=f"{name} against its baseline"), comparison)
        for each in (root, *root):
            for attribute, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error")):
                each.set(attribute, str(len(each.findall(f".//{tag}"))))
        indent(root)
        return bytes(tostring(root, encoding="utf-8", xml_declaration=True)) + b"\n"


def _add_comparison(suite: Element, comparison: Comparison) -> None:
    for change in comparison.metrics:
        figures = as_text([Block(rows=[(*HEADINGS, *HEADINGS_OF_TEST), change_cells(change)])])
        if change.verdict == "regressed":
            _case(suite, change.name, "failure", f"{change.name} regressed.", figures)
        elif change.verdict == "not tested":
            _case(suite, change.name, "skipped", "It has no verdicts or scores to test.")
        else:
            _case(suite, change.name, "error", change.doubt and f"Inconclusive: {change.doubt}.", figures)
    kind = "failure" if comparison.regressions else "error"
    _case(suite, "The comparison as a whole", kind, None if comparison else conclusion(comparison))
    _element(suite, "system-out", as_text(comparison_blocks([comparison])))


def _case(suite: Element, name: str, kind: str, problem: str | None, details: str = "") -> None:
    case = _element(suite, "testcase", name=name, classname=suite.attrib["name"])
    if problem:
        _element(case, kind, details, message=problem)


def _element(parent: Element, tag: str, text: str = "", **attributes: str) -> Element:
    """`text` must come from `as_text`. XML has no way to hold control characters, even escaped."""
    values = {name: _NOT_XML.sub("\ufffd", printable(value)) for name, value in attributes.items()}
    element = SubElement(parent, tag, values)
    element.text = _NOT_XML.sub("\ufffd", text)
    return element
