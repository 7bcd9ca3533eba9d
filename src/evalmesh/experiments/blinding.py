"""What a person who labels an item may see of it. An earlier verdict in the data would sway them."""

import re
from typing import Any

from msgspec.structs import replace

from evalmesh.core.roles import CONTEXT, EXPECTED, INPUT, OUTPUT, names_expected
from evalmesh.reports.html import transcripts
from evalmesh.results.items import SECTIONS, Item
from evalmesh.results.roles import roles_of
from evalmesh.results.runs import Run, Step

_VERDICT_WORDS = re.compile(
    r"\b(label+(ed)?|score|rating|grade|verdict|judge?(ment)?|pass(ed)?|fail(ed)?|is correct|status"
    r"|reason(ing)?|rationale|explanation|critique|annotation|thumb|vote)s?\b"
)
_REMARK_WORDS = re.compile(r"\b(feedback|note|comment)s?\b")
"""Such a column may be a reviewer's remark, or the very text that the task was given."""


def blinded(run: Run, item: Item, evaluation: str | None = None) -> Item:
    """Return a copy with only the fields that it takes to judge the output, as this evaluation does or any.

    Those are the fields with a role, the right answer, conversations, and what the task or a check read. If
    the run does not say which those are, all the columns stay but for those that look like verdicts.
    """
    roles = roles_of(run)
    steps = [step for step in run.evaluations if evaluation in (None, step.name)]
    needed = {roles.paths.get(role, "") for role in (INPUT, OUTPUT, CONTEXT)} | {f"inputs.{run.key}"}
    needed.update(roles.task_reads or ())
    if item.outputs is None:  # The answer under test is in some columns.
        needed.update(f"inputs.{name}" for name in roles.answer(item) or ())
    read_by_each = [set(step.bindings.values()) for step in steps]
    is_known = INPUT in roles.paths and all(map(_names_its_fields, steps))

    def is_shown(section: str, name: str, value: Any) -> bool:
        path = f"{section}.{name}"
        is_read = [_reaches(path, paths) for paths in read_by_each]
        if _reaches(path, needed) or (is_read and all(is_read)):
            return True
        if _looks_like_a_verdict(name, value, may_be_input=any(is_read) or INPUT not in roles.paths):
            return False
        is_answer = section == "expected_outputs" or names_expected(name) or path == roles.paths.get(EXPECTED)
        is_column = section == "inputs" and (not is_known or bool(transcripts.read(value)))
        return any(is_read) or is_answer or is_column

    kept = {
        section: {
            name: value for name, value in getattr(item, section).items() if is_shown(section, name, value)
        }
        for section in SECTIONS
    }
    return replace(item, **kept)


def _names_its_fields(step: Step) -> bool:
    """A check may instead take a whole record or section, or have a function pick from the item."""
    sources = step.bindings.values()
    return bool(sources) and all("." in each or each == "outputs" for each in sources)


def _reaches(field: str, paths: set[str]) -> bool:
    return any(path == field or path.startswith(f"{field}.") for path in paths)


def _looks_like_a_verdict(name: str, value: Any, may_be_input: bool) -> bool:
    words = re.sub(r"[\W_\d]+|(?<=[a-z])(?=[A-Z])", " ", name).lower()
    is_named_so = _VERDICT_WORDS.search(words) or (_REMARK_WORDS.search(words) and not may_be_input)
    return not names_expected(name) and (isinstance(value, bool) or bool(is_named_so))
