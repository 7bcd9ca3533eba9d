"""A resume sees an edit to a prompt file that the code names, and ignores the files that it writes."""

from pathlib import Path

import pytest

from evalmesh.core.fingerprint import fingerprint
from evalmesh.experiments import evaluate
from tests.core.test_fingerprint import load

HEAD = "import json, os\nfrom pathlib import Path\nHERE = Path(__file__).parent\n"
READS = {
    "open": ("f = lambda x: open('prompt.txt').read()", "prompt.txt"),
    "beside the code": ("f = lambda x: (Path(__file__).parent / 'a.md').read_text()", "code/a.md"),
    "a global path": ("PROMPT = HERE / 'p' / 'a.j2'\nf = lambda x: PROMPT.read_text()", "code/p/a.j2"),
    "joined": ("f = lambda x: open(os.path.join('prompts', 'a.txt'), 'rb').read()", "prompts/a.txt"),
    "a computed name": ("f = lambda x: open(f'prompts/{x}.txt').read()", "prompts/a.txt"),
    "a helper": (
        "def read(name): return (HERE / 'p' / name).read_text()\nf = lambda x: read('a.yaml')",
        "code/p/a.yaml",
    ),
    "beside a log": (
        "def f(x):\n    with open('calls.txt', 'a') as log: log.write(x)\n    return open('c.toml').read()",
        "c.toml",
    ),
    "json": ("f = lambda x: json.load(open('c.json'))", "c.json"),
    "beside outputs": ("f = lambda x: Path(f'{x}.txt').write_text(open('p.txt').read())", "p.txt"),
    "a similar name": ("f = lambda x: Path('log.txt').write_text(open('dialog.txt').read())", "dialog.txt"),
    "one variable twice": (
        "def read():\n    path = 'p.txt'\n    return open(path).read()\n"
        "def f(x):\n    path = 'calls.log'\n    open(path, 'a').write(read())",
        "p.txt",
    ),
}
WRITES = {
    "append": "def f(x):\n    with open('log.txt', 'a') as log: log.write(x)",
    "a global path": "LOG = HERE / 'log.txt'\ndef f(x):\n    with LOG.open(mode='a') as log: log.write(x)",
    "a local name": "def f(x):\n    path = HERE / 'log.txt'\n    path.write_text(x)",
    "a default": "def f(x, path='log.txt'): Path(path).write_text(x)",
    "an attribute": (
        "class Bot:\n    def __init__(self): self.cache = Path('cache.json')\n"
        "    def __call__(self, x): self.cache.write_text(json.dumps(x))\nf = Bot()"
    ),
    "a helper": "def save(path, x): Path(path).write_text(x)\nf = lambda x: save('last.json', x)",
    "a rename": "def f(x):\n    Path('new').write_text(x)\n    os.replace('new', 'state.json')",
    "one for each row": "def f(x):\n    os.makedirs('out', exist_ok=True)\n    Path(f'out/{x}.json').touch()",
}


@pytest.fixture
def code(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "code").mkdir()
    return tmp_path / "code"


@pytest.mark.parametrize("case", READS)
def test_an_edit_to_a_file_that_the_code_reads_counts_for_a_resume_only(code, case):
    source, file = READS[case]
    Path(file).parent.mkdir(exist_ok=True)
    function, found = load(code, HEAD + source).f, []
    for text in ("Be brief.", "Be brief.", "Be thorough."):
        Path(file).write_text(text)
        found.append((fingerprint(function, environment=True), fingerprint(function)))
    assert found[0] == found[1]
    assert found[2][0] != found[0][0] and found[2][1] == found[0][1]


@pytest.mark.parametrize("case", WRITES)
def test_a_file_that_the_code_writes_does_not_count(code, case):
    function = load(code, HEAD + WRITES[case]).f
    before = fingerprint(function, environment=True)
    function("a")
    assert fingerprint(function, environment=True) == before


def test_two_prompts_that_trade_places_are_an_edit(code):
    function, found = load(code, "f = lambda x: open('a.txt').read() + open('b.txt').read()").f, set()
    for first, second in ("xy", "yx"):
        Path("a.txt").write_text(first)
        Path("b.txt").write_text(second)
        found.add(fingerprint(function, environment=True))
    assert len(found) == 2


def test_a_resume_calls_the_task_again_after_its_prompt_is_edited(code):
    task = load(code, HEAD + "def f(question): return Path('prompt.txt').read_text()").f
    Path("prompt.txt").write_text("old")
    first = evaluate([{"question": "Why?"}], task, [lambda output: output == "old"])
    Path("prompt.txt").write_text("new")
    second = evaluate([{"question": "Why?"}], task, [lambda output: output == "old"], resume=first)
    assert [run.summary.metrics[0].pass_rate for run in (first, second)] == [1, 0]
