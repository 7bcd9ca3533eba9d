"""Reading a live run: the commands, the pages, the read-only token and the probes."""

import json
import logging
import re
from datetime import UTC, datetime

import httpx
import pytest
from click.testing import CliRunner
from msgspec.structs import replace

from evalmesh.cli.export import export
from evalmesh.cli.prune import prune
from evalmesh.cli.runs import runs
from evalmesh.cli.serve import serve
from evalmesh.cli.show import show
from evalmesh.experiments import Experiment
from evalmesh.results.runs import Step
from evalmesh.server.app import create_app
from evalmesh.store import StoreError, open_store
from tests.server.running import TOKEN, serving, serving_store
from tests.services.servers import Postgres
from tests.store.builders import broken, record, scored, steps

PASS, FAIL = scored("polite", 1.0, True), scored("polite", 0.0, False)
READ_TOKEN = "a-token-that-only-reads"


def add(store, outcome, count, minutes_ago, model="m-1"):
    fields = {
        "inputs": {"question": f"Asked {minutes_ago} minutes ago", "response": "Hello."},
        "metadata": {"model": model, "tenant": "acme"},
        "start": datetime.now(UTC),
        "second": -60 * minutes_ago,
    }
    items = [record(f"{minutes_ago}-{model}-{number}", outcome, **fields) for number in range(count)]
    store.add_records("prod", steps("polite"), items)


@pytest.fixture
def store(tmp_path, monkeypatch):
    """Yesterday's 30 failed and 2 erred. Of the last hour's 20, the two of the model m-2 failed."""
    monkeypatch.setenv("EVALMESH_URL", f"sqlite:///{tmp_path / 'live.db'}")
    with open_store() as store:
        add(store, FAIL, 30, 1200)
        add(store, broken("polite", "Yesterday's outage."), 2, 1100)
        add(store, PASS, 18, 30)
        add(store, FAIL, 2, 20, "m-2")
        yield store


def call(command, *arguments):
    return CliRunner().invoke(command, arguments, catch_exceptions=False)


def test_show_reads_a_window_by_attributes(store):
    shown = json.loads(
        call(show, "prod", "--since", "1h", "--by", "model", "--by", "tenant", "--json").stdout
    )
    assert (shown["rows"], shown["evaluations"]["polite"]["pass_rate"]) == (20, 0.9)
    assert [(each["by"], each["value"], each["rows"]) for each in shown["breakdown"]] == [
        ("model", "m-1", 18),
        ("model", "m-2", 2),
        ("tenant", "acme", 20),
    ]
    add(store, broken("polite", "Today's outage."), 1, 1)
    text = call(show, "prod", "--since", "1h").stdout
    assert "Today's outage" in text and "Yesterday" not in text and "21 items since" in text


def test_the_gate_is_the_alert(store):
    def alert(since, least):
        return call(show, "prod", "--since", since, "--by", "model", "--min-pass-rate", least)

    assert [alert(*each).exit_code for each in [("1h", "0.9"), ("1h", "0.91"), ("2d", "0.9")]] == [0, 1, 1]
    for least in ("0.9", "polite=0.9"):
        assert (alert("5m", least).exit_code, "no items" in alert("5m", least).output) == (1, True)
    assert (alert("1 hour", "0.9").exit_code, "is no time" in alert("1 hour", "0.9").output) == (2, True)


@pytest.mark.parametrize(
    "outcome", [broken("polite"), replace(PASS, degraded=True)], ids=["error", "fallback"]
)
def test_a_check_that_is_mostly_down_does_not_look_healthy(store, outcome):
    add(store, PASS, 1, 2)
    add(store, outcome, 9, 1)
    assert call(show, "prod", "--since", "5m", "--min-pass-rate", "0.9").exit_code == 1


def test_an_edited_check_is_mentioned(store):
    store.add_records("prod", [Step("polite", "edited")], [])
    assert "polite changed at" in call(show, "prod", "--since", "1h").stdout


def test_runs_export_and_prune(store, tmp_path):
    assert re.search(r"prod .* live +52 ", call(runs).stdout)
    for suffix in ("jsonl", "csv", "json", "html"):
        assert call(export, "prod", str(tmp_path / f"prod.{suffix}")).exit_code == 0
    rows = list(map(json.loads, (tmp_path / "prod.jsonl").read_text().splitlines()))
    assert (len(rows), rows[0]["record_id"], rows[0]["time"][:2]) == (52, "1200-m-1-0", "20")
    assert call(prune, "prod", "--older-than", "12h").stdout.startswith("Deleted 32 items")
    experiment = Experiment.get("prod")
    assert (len(experiment.results), experiment.summary.metrics[0].pass_rate) == (20, 0.9)
    assert experiment.results[-1].dataset_item.metadata["model"] == "m-2"
    with pytest.raises((StoreError, ValueError), match="live run"):
        experiment.rescore([lambda response: True])


def test_the_pages_keep_to_their_window(store):
    with serving_store(store) as url, httpx.Client(base_url=url, trust_env=False, timeout=60) as client:

        def get(path):
            return client.get(f"/runs/prod{path}").raise_for_status().text

        hour, day = get(""), get("?since=24h")
        assert "<b>20 items</b>" in hour and "1200 minutes" not in hour
        assert hour.index("Asked 20 minutes") < hour.index("Asked 30 minutes")
        assert (
            "<b>52 items</b>" in day and 'href="?since=24h&amp;sort=-position&amp;status=failed#items"' in day
        )
        assert "<b>52 items</b>" in get("?since=all")
        assert re.findall(r": ([\d.]+%) \((\d+) of", hour) == [("100%", "18"), ("0%", "2")]
        assert get("?by=model").count("Pass rate of polite over time") == 2
        assert "No items in this time" in get("?since=5m")
        assert "<b>2 of 20 items match " in get("?q=asked+20") and get("?q=asked+20").count("% (") == 1
        assert len(get("?export=jsonl&status=failed").splitlines()) == 2
        assert len(get("/breakdown?by=model&export=jsonl").splitlines()) == 2
        assert "since=24h" in get("/breakdown?by=model&since=24h")
        assert "Asked 1200 minutes" in get("/items/1")
        assert "prod" in client.get("/runs").text
        assert client.get("/runs/prod?since=soon").status_code == 400


def test_intervals_that_allow_for_conversations_come_later_or_on_request(store, monkeypatch):
    now = datetime.now(UTC)
    chats = [
        record(str(n), (PASS, FAIL)[n % 2], start=now, metadata={"conversation_id": n % 4}) for n in range(40)
    ]
    store.add_records("chat", steps("polite"), chats)
    monkeypatch.setattr("evalmesh.server.pages.run.SMALL_RUN", 10)
    monkeypatch.setattr("evalmesh.store.base.MOST_CLUSTERED", 10)
    monkeypatch.setattr("evalmesh.reports.display.MOST_CLUSTERED", 10)
    with serving_store(store) as url, httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
        first, too_many, asked = (client.get(f"/runs/chat?count_up_to={most}").text for most in ("", 39, 40))
    assert "data-source" in first and "95% interval" not in first + too_many
    assert "Work out the intervals" in too_many and "in 4 clusters" in asked and "95% interval" in asked
    assert "need a window of at most 10 items" in call(show, "chat").stdout


def test_a_read_only_token_reads_all_and_writes_nothing(store):
    with serving(create_app(store, TOKEN, READ_TOKEN)) as url:
        with open_store(url, READ_TOKEN) as reader:
            run = reader.within(reader.run("prod"), None)
            assert run.total == len(list(reader.iter_items(run.id))) == 52
            assert reader.verdicts(["absent"]) == {}
            for write in (
                lambda: add(reader, PASS, 1, 0),
                lambda: reader.prune(run.id, datetime.now(UTC)),
                lambda: reader.delete_run(run.id),
            ):
                with pytest.raises(StoreError, match="may only read"):
                    write()
        with httpx.Client(base_url=url, trust_env=False, timeout=60) as browser:
            assert browser.post("/sign-in", data={"token": READ_TOKEN}).status_code == 303
            assert browser.get("/runs/prod").status_code == 200
    assert store.run("prod").total == 52


def test_a_read_only_token_needs_the_other_one(monkeypatch):
    monkeypatch.setenv("EVALMESH_READ_TOKEN", READ_TOKEN)
    assert "needs an EVALMESH_TOKEN" in call(serve, "--port", "0").output


@pytest.mark.services
def test_ready_fails_and_says_so_while_postgresql_is_stopped(caplog):
    with Postgres() as server, open_store(server.url) as store, serving_store(store, TOKEN) as url:

        def probe(path):
            return httpx.get(url + path, trust_env=False, timeout=60).status_code

        assert probe("/ready") == 200
        server.stop()
        assert [probe("/health"), probe("/ready"), probe("/ready")] == [200, 503, 503]
        server.start()
        assert probe("/ready") == 200
    logged = [each for each in caplog.records if each.name == "evalmesh.server"]
    assert [each.levelno for each in logged] == [logging.ERROR, logging.WARNING]
