import itertools

import pytest

from evalmesh.core.evaluation import to_evaluation
from evalmesh.core.loading import load_file
from tests.helpers import run_script

SOURCE = """
from evalmesh import simple_eval
from evalmesh.evaluators import Evaluator

LIMIT = 10
BANNED = ["spam"]
API_KEY = "first"
UNUSED = 1
calls = 0

def length(text):
    return len(text)

def make(margin):
    def check(inputs):
        global calls
        calls += 1
        return API_KEY and length(inputs["text"]) < LIMIT + margin and inputs["text"] not in BANNED
    return check

function = simple_eval("short", make(2), threshold=0.5, version="1")

class Long(Evaluator):
    def __init__(self, least):
        self.least, self.seen = least, []

    def score(self, text):
        self.seen.append(text)
        return self.size(text) > self.least

    def size(self, text):
        return length(text) * 1

instance = Long(3)
"""
numbers = itertools.count()


def load(folder, source):
    path = folder / f"checks{next(numbers)}.py"
    path.write_text(source)
    return load_file(path).module


def fingerprints(module):
    return {name: to_evaluation(getattr(module, name)).fingerprint for name in ("function", "instance")}


@pytest.mark.parametrize(
    ("old", "new", "changed"),
    [
        ("LIMIT = 10", "LIMIT = 11", {"function"}),
        ('"spam"', '"eggs"', {"function"}),
        ("make(2)", "make(3)", {"function"}),
        ("threshold=0.5", "threshold=0.6", {"function"}),
        ('version="1"', 'version="2"', {"function"}),
        ("len(text)", "len(text.split())", {"function", "instance"}),
        ("Long(3)", "Long(4)", {"instance"}),
        ("Long(3)", "Long('3')", {"instance"}),
        ("* 1", "* 2", {"instance"}),
        ("UNUSED = 1", "\n\nUNUSED = 2", set()),
        ('"first"', '"second"', set()),
    ],
)
def test_it_changes_with_what_the_evaluation_depends_on(tmp_path, old, new, changed):
    before, after = (fingerprints(load(tmp_path, text)) for text in (SOURCE, SOURCE.replace(old, new)))
    assert {name for name in before if before[name] != after[name]} == changed


def test_running_does_not_change_it(tmp_path):
    used = load(tmp_path, SOURCE)
    used.function({"text": "a"})
    used.instance.score("a")
    assert fingerprints(used) == fingerprints(load(tmp_path, SOURCE))


def test_a_script_and_a_worker_that_loads_it_agree(tmp_path):
    printed = run_script(
        SOURCE + "print(function.fingerprint, instance.as_evaluation().fingerprint)", tmp_path
    )
    assert printed.stdout.split() == list(fingerprints(load(tmp_path, SOURCE)).values())


def test_running_during_a_load_names_the_main_guard(tmp_path):
    with pytest.raises(RuntimeError, match="__main__"):
        load(tmp_path, "import evalmesh\nevalmesh.blocking_evaluator(lambda x: True).run({'x': 1})")
