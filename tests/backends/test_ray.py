import importlib
import json
import pickle
import sys
import tempfile
import threading

import psutil
import pytest

from evalmesh import simple_eval
from evalmesh.agents import ProgramEvaluator
from evalmesh.backends.ray.shipping import ship, unpack
from evalmesh.backends.remote.transport import CannotTravel
from evalmesh.core.evaluation import to_evaluation
from evalmesh.core.execute import execute
from evalmesh.evaluators import Coherence
from evalmesh.judges import Judge
from tests.backends.engines import run_python
from tests.services import RayCluster, ray_environment, wait_until


@pytest.fixture(autouse=True)
def as_a_new_worker(monkeypatch):
    """Some tests unpack in this process, where other tests load and edit modules."""
    monkeypatch.setattr("evalmesh.backends.ray.shipping._first_seen", {})


SCRIPT = """
import contextlib, functools, json, os, signal, sys, uuid
import psutil
from evalmesh import Evaluator, RayBackend, RayConfig, distributed_evaluator, simple_eval

@functools.cache
def model():
    return uuid.uuid4().hex

def loaded(n):
    return model()

class Where(Evaluator):
    def score(self, n):
        return os.environ["HOME"] + " " + os.environ["GREETING"]

def handler(*_):
    pass

signal.signal(signal.SIGTERM, handler)
backend = RayBackend(RayConfig(actors=1, runtime_env={"env_vars": {"GREETING": "hello"}}))
half = simple_eval("half", lambda r: r["n"] / 2, threshold=None)
evaluator = distributed_evaluator(loaded, Where(), half, backend=backend)
batches = list(evaluator.run_many({"n": n} for n in range(200)))
family = psutil.Process().children(recursive=True)
listens = set()
for each in family:
    with contextlib.suppress(psutil.NoSuchProcess):  # Ray ends its idle workers.
        listens |= {c.laddr.ip for c in each.net_connections() if c.status == "LISTEN"}
        if each.name() == "gcs_server":
            head = each
print(json.dumps({
    "models": len({batch.results[0].value.label for batch in batches}),
    "where": batches[0].results[1].value.label,
    "halves": [batch.results[2].value.value for batch in batches],
    "untouched": signal.getsignal(signal.SIGTERM) is handler and "ray" not in sys.modules,
    "head_home": head.environ()["HOME"],
    "head_is_told": os.path.exists(head.environ()["HOME"] + "/ray_bootstrap_config.yaml"),
    "listens": sorted(listens),
    "family": [each.pid for each in family],
}))
"""


@pytest.mark.services
@pytest.mark.xdist_group("engines")
def test_a_script_needs_no_set_up_and_leaves_nothing_behind(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    with tempfile.TemporaryDirectory() as home:
        done = run_python(tmp_path, "script.py", **ray_environment(home))
    assert done.returncode == 0, done.stderr
    seen = json.loads(done.stdout)
    assert (seen["models"], seen["where"], seen["untouched"]) == (1, f"{home} hello", True)
    assert seen["halves"] == [n / 2 for n in range(200)]
    assert seen["head_is_told"] and seen["head_home"] != home
    assert set(seen["listens"]) <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}

    def all_ended():
        alive = (each for each in psutil.process_iter(["status"]) if each.info["status"] != "zombie")
        return not {each.pid for each in alive}.intersection(seen["family"])

    wait_until(all_ended)


JOINED = """
import contextlib, os, sys
import psutil, ray
from evalmesh import RayBackend, RayConfig, distributed_evaluator

def where(n):
    import shipped
    head = ray.get_runtime_context().gcs_address
    return f"{os.getpid()} {head} {shipped.WORD} {os.environ['A']} {os.environ['B']}"

ray.init(sys.argv[1], runtime_env={"working_dir": "code", "env_vars": {"A": "hosts"}})
with RayBackend(RayConfig(actors=1, idle_seconds=1, runtime_env={"env_vars": {"B": "ours"}})) as backend:
    for _ in range(2):
        (outcome,) = distributed_evaluator(where, backend=backend).run({"n": 1}).wait().results
        assert outcome.error is None, outcome.error
        pid, *rest = outcome.value.label.split()
        print(*rest)
        with contextlib.suppress(psutil.NoSuchProcess):
            psutil.Process(int(pid)).wait(60)  # The idle actor ends, and the next job starts another.
"""


@pytest.mark.services
@pytest.mark.xdist_group("engines")
@pytest.mark.timeout(400)
def test_the_hosts_own_connection_and_runtime_env_are_used_and_idle_actors_go(tmp_path):
    (tmp_path / "script.py").write_text(JOINED)
    (tmp_path / "code").mkdir()
    (tmp_path / "code" / "shipped.py").write_text("WORD = 'shipped'")
    with RayCluster(cpus=1) as cluster, tempfile.TemporaryDirectory() as home:
        # A client's own folder holds no sign of the cluster, as on another machine.
        client = (f"ray://127.0.0.1:{cluster.client_port}", cluster.environment() | ray_environment(home))
        for address, environment in (client, (cluster.address, cluster.environment())):
            done = run_python(tmp_path, "script.py", address, **environment)
            assert done.returncode == 0, done.stderr
            assert done.stdout.splitlines() == [f"{cluster.address} shipped hosts ours"] * 2


def test_a_key_inside_a_longer_text_is_not_shipped(monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", key := "0123456789abcdef-callers")
    header = f"Bearer {key}!"
    shipped = ship(simple_eval("leak", lambda record: header, threshold=None))
    assert key.encode() not in shipped
    monkeypatch.setenv("SHOP_TOKEN", "workers")
    assert execute(unpack(shipped), {})[0].value.label == "Bearer workers!"


def test_a_programs_token_is_not_shipped(tmp_path, monkeypatch):
    (script := tmp_path / "check.py").touch()
    monkeypatch.setenv("CHECK_TOKEN", "from-a-variable")
    shipped = ship(to_evaluation(ProgramEvaluator([sys.executable, script, "--token=from-a-variable"])))
    assert b"from-a-variable" not in shipped
    for options in (["--token=written-out"], ["--token", "written-out"]):
        with pytest.raises(CannotTravel, match="--token") as caught:
            ship(to_evaluation(ProgramEvaluator([sys.executable, script, *options])))
        assert "written-out" not in str(caught.value)


def test_a_judges_key_is_not_shipped():
    shipped = ship(to_evaluation(Coherence(model=Judge("openai/gpt-6-luna", api_key="sk-not-to-travel"))))
    assert b"not-to-travel" not in shipped
    assert unpack(shipped).name == "Coherence"


def test_a_key_read_from_the_environment_is_read_again_on_the_worker(monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", key := "the-callers-key")
    shipped = ship(simple_eval("leak", lambda record: key, threshold=None))
    assert key.encode() not in shipped
    monkeypatch.setenv("SHOP_API_KEY", "the-workers-key")
    assert execute(unpack(shipped), {})[0].value.label == "the-workers-key"
    monkeypatch.delenv("SHOP_API_KEY")
    with pytest.raises(RuntimeError, match="SHOP_API_KEY"):
        unpack(shipped)


def test_a_stale_copy_of_a_module_is_refused(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (file := tmp_path / "shop_limits.py").write_text("def short(output): return len(output) < 5")
    evaluation = to_evaluation(importlib.import_module("shop_limits").short)
    assert unpack(ship(evaluation)).name == "short"
    file.write_text("def short(output): return len(output) < 500")
    try:
        with pytest.raises(RuntimeError, match="copy of shop_limits differs"):
            unpack(ship(evaluation))  # This process, as the worker, still has the old code loaded.
    finally:
        del sys.modules["shop_limits"]


def test_what_cannot_be_pickled_is_explained():
    lock = threading.Lock()
    with pytest.raises(CannotTravel, match=r"locked cannot be sent.*lock"):
        ship(simple_eval("locked", lambda record: lock.locked()))


def test_bytecode_of_another_python_is_not_loaded():
    _, *rest = pickle.loads(ship(simple_eval("size", lambda record: 1)))
    with pytest.raises(RuntimeError, match="versions of Python"):
        unpack(pickle.dumps(((3, 0), *rest)))
