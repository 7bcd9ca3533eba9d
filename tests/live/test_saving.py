import asyncio
import logging
import sqlite3
import threading
from datetime import UTC, datetime

import pytest

from evalmesh import FrameworkEvaluator, async_evaluator, blocking_evaluator
from evalmesh.evaluators import PII, RegexSearch, Secrets
from evalmesh.live import saver
from evalmesh.results.roles import roles_of
from evalmesh.store import open_store
from tests.helpers import eventually, run_script
from tests.live.checks import is_brief
from tests.live.reading import results, saved
from tests.sensitive import CARD, KEY
from tests.server.running import serving_store
from tests.services import free_port


def test_every_factory_saves_the_record_as_it_was_with_its_attributes_and_time(make_evaluator):
    record, attributes, start = {"reply": "Yes.", "notes": ["a"]}, {"model": "m-2"}, datetime.now(UTC)
    with make_evaluator(is_brief, save_to="chat", on_result=lambda record, _: record.clear()) as evaluator:
        evaluator.run(record, attributes=attributes)
        record["notes"].append("b")
        attributes["model"] = "m-3"
        assert len(list(evaluator.run_many([{"reply": "x" * 50}] * 3))) == 3
    items = sorted(saved("chat"), key=lambda item: item.created_at)
    assert (items[0].inputs, items[0].metadata) == ({"reply": "Yes.", "notes": ["a"]}, {"model": "m-2"})
    assert 0 <= (items[0].created_at - start).total_seconds() < 60
    assert [item.status for item in items] == ["passed", "failed", "failed", "failed"]
    assert (evaluator.stats.saved, evaluator.stats.unsaved, evaluator.stats.dropped) == (4, 0, 0)


def test_what_pii_and_secrets_find_is_not_saved():
    def quotes(response):
        return {"score": 1, "reason": f"It says: {response}"}

    address, url = "help@example.com", "postgres://app:hunter22@db/shop"
    record = {"question": f"Is it {address}?", "response": f"Yes, {address}, and {url}"}
    with blocking_evaluator(PII(), Secrets(), quotes, save_to="chat") as evaluator:
        assert evaluator.run(record, attributes={"user": address}).batch.record == record
        evaluator.run({"response": " ".join(f"user{n}@example.com" for n in range(600))})
    one, many = saved("chat")
    assert one.inputs == {
        "question": "Is it [EMAIL]?",
        "response": "Yes, [EMAIL], and postgres://app:[PASSWORD]@db/shop",
    }
    assert (one.status, many.status) == ("failed", "failed")
    assert "example.com" not in repr([one, many]) and "hunter22" not in repr(one)


def test_nor_is_what_only_an_attribute_holds():
    with blocking_evaluator(PII(), save_to="chat") as evaluator:
        evaluator.run({"response": "Hi."}, attributes={"user": "a@example.com", "plan": "pro"})
    assert saved("chat")[0].metadata == {"user": "[EMAIL]", "plan": "pro"}


def test_conversations_that_are_named_by_phone_numbers_stay_apart():
    with blocking_evaluator(PII(), save_to="chat") as evaluator:
        for n in range(20):
            evaluator.run({"response": "Hi."}, attributes={"conversation_id": f"+1415555100{n % 5}"})
    names = {item.metadata["conversation_id"] for item in saved("chat")}
    assert len(names) == 5 and "+1415" not in str(names)


def test_nor_is_what_they_would_find_in_another_field_in_a_reason_or_when_they_did_not_run():
    def raises(question):
        raise ValueError(f"Cannot charge {question[0]['text'].replace(' ', '')[-16:]}.")

    record = {"question": [{"text": f"Use {KEY} and {CARD}"}], "response": "Done.", "n": 4111111111111111}
    with blocking_evaluator(raises, PII(), Secrets(), fail_fast=True, save_to="chat") as evaluator:
        evaluator.run(record, attributes={"release": "10.2.3.4"})
    (item,) = saved("chat")
    assert item.inputs["question"] == [{"text": "Use [API_KEY] and [CREDIT_CARD]"}]
    assert item.outcomes[0].error.message == "ValueError: Cannot charge [CREDIT_CARD]."
    assert item.metadata == {"release": "10.2.3.4"} and "4111111111111111" not in repr(item)


def test_a_live_runs_intervals_allow_for_conversations_or_are_left_out(monkeypatch):
    with blocking_evaluator(is_brief, save_to="chat") as evaluator:
        for n in range(400):
            evaluator.run({"reply": "x" * 50 * (n % 2)}, attributes={"conversation_id": n % 10})
    with open_store() as store:
        low, high = store.within(store.run("chat"), None).summary.metrics[0].pass_rate_interval
        assert low < 0.3 and high > 0.7  # As 400 independent items, it would be 0.45 to 0.55.
        monkeypatch.setattr("evalmesh.store.base.MOST_CLUSTERED", 399)
        metric = store.within(store.run("chat"), None).summary.metrics[0]
        assert (metric.pass_rate, metric.pass_rate_interval) == (0.5, None)


def test_a_record_with_its_own_id_time_and_trace_is_saved_once():
    when, trace_id = datetime(2026, 5, 1, tzinfo=UTC), "ab" * 16
    with async_evaluator(is_brief, save_to="chat") as evaluator:
        for _ in range(3):
            evaluator.run({"reply": "Yes."}, id="turn-1", time=when, trace_id=trace_id)
    assert [(each.record_id, each.created_at, each.trace_id) for each in saved("chat")] == [
        ("turn-1", when, trace_id)
    ]


def test_roles_come_from_the_binder():
    with blocking_evaluator(RegexSearch("Yes").bind(output="text"), save_to="chat") as evaluator:
        assert evaluator.run({"query": "Well?", "text": "Yes."}).batch.passed
    with open_store() as store:
        assert roles_of(store.run("chat")).paths == {"input": "inputs.query", "output": "inputs.text"}


@pytest.mark.parametrize(
    ("given", "error"),
    [
        ({"attributes": ["model"]}, "mapping"),
        ({"id": "x" * 501}, "id must be"),
        ({"time": datetime(2026, 5, 1)}, "time zone"),
        ({"trace_id": "7"}, "32 hex"),
    ],
)
def test_what_the_store_would_refuse_is_refused_at_once(given, error):
    with pytest.raises((TypeError, ValueError), match=error):
        blocking_evaluator(is_brief).run({"reply": "Yes."}, **given)


def test_save_to_is_a_name_and_needs_a_factory():
    with pytest.raises(ValueError, match="EVALMESH_URL"):
        async_evaluator(is_brief, save_to="postgresql://user:secret@db/runs")
    with pytest.raises(TypeError, match="factory"):
        FrameworkEvaluator([is_brief], save_to="chat")


def test_a_record_that_json_cannot_hold_does_not_cost_the_others():
    with async_evaluator(is_brief, save_to="chat") as evaluator:
        evaluator.run({"reply": "\ud83d\0", "lock": threading.Lock(), 3: b"\xff"}, {"x": object(), 1: "\0"})
        evaluator.run({"other": "field"})
        evaluator.run({"reply": "Yes."})
    assert sorted(item.status for item in saved("chat")) == ["error", "passed", "passed"]


def test_an_absent_store_holds_up_nothing_and_gets_what_fitted_in_the_buffer(monkeypatch, caplog, store_url):
    port = free_port()
    monkeypatch.setenv("EVALMESH_URL", f"http://127.0.0.1:{port}")
    monkeypatch.setattr(saver, "MAX_RECORDS", 30)
    with async_evaluator(is_brief, save_to="chat") as evaluator:
        assert all(evaluator.run({"reply": "Yes."}).wait(20).passed for _ in range(50))
        eventually(lambda: evaluator.health()["store"]["error"])
        assert (evaluator.stats.unsaved, evaluator.stats.dropped, evaluator.room) == (30, 20, 0)
        assert not evaluator.flush(0.05)
        assert "waiting for the store" in caplog.text
        assert "being dropped" in caplog.text
        with open_store(store_url) as behind, serving_store(behind, port=port):
            assert evaluator.flush()
    assert evaluator.health()["store"]["error"] is None
    assert len(saved("chat", store_url)) == evaluator.stats.saved == 30


def test_close_gives_up_on_a_locked_store_and_counts_what_is_lost(tmp_path, caplog):
    evaluator = blocking_evaluator(is_brief, save_to="chat")
    evaluator.run({"reply": "Yes."})
    assert evaluator.flush()
    lock = sqlite3.connect(tmp_path / "live.db")
    lock.execute("BEGIN IMMEDIATE")
    evaluator.run({"reply": "No."})
    evaluator.close(timeout=0.1)
    assert (evaluator.stats.saved, evaluator.stats.unsaved, evaluator.stats.dropped) == (1, 0, 1)
    assert "1 scored records were not saved" in caplog.text
    lock.close()
    eventually(lambda: (evaluator.stats.saved, evaluator.stats.dropped) == (2, 0))


def test_a_store_that_refuses_is_not_retried(monkeypatch, caplog):
    monkeypatch.setenv("EVALMESH_URL", "mysql://user:hunter2secret@db/runs")
    with caplog.at_level(logging.WARNING), blocking_evaluator(is_brief, save_to="chat") as evaluator:
        assert evaluator.run({"reply": "Yes."}).batch.passed
    assert evaluator.stats.dropped == 1
    eventually(lambda: "must start with sqlite" in caplog.text)
    assert "hunter2secret" not in caplog.text + str(evaluator.health())


def test_a_batch_waits_for_the_store_rather_than_overflow(monkeypatch):
    monkeypatch.setattr(saver, "MAX_RECORDS", 500)
    monkeypatch.setattr(saver, "BATCH_RECORDS", 100)
    with async_evaluator(is_brief, save_to="chat") as evaluator:
        assert sum(batch.passed for batch in evaluator.run_many([{"reply": "Yes."}] * 3000)) == 3000
    assert len(saved("chat")) == 3000


def test_async_with_saves_without_blocking_the_loop():
    async def serve():
        released = threading.Event()
        async with async_evaluator(lambda reply: released.wait(30), save_to="chat") as evaluator:
            evaluator.run({"reply": "Yes."})
            asyncio.get_running_loop().call_later(0.05, released.set)

    asyncio.run(serve())
    assert [results(item) for item in saved("chat")] == [{"<lambda>": "passed"}]


def test_forks_and_an_evaluator_that_is_never_closed_save_each_record_once(tmp_path):
    run_script(
        """
        import gc, multiprocessing, evalmesh

        evaluator = evalmesh.async_evaluator(lambda n: True, save_to="chat")

        def work(first):
            for n in range(first, first + 100):
                evaluator.run({"n": n})

        children = []
        for first in range(0, 800, 200):
            work(first)
            children.append(multiprocessing.get_context("fork").Process(target=work, args=(first + 100,)))
            children[-1].start()
        for child in children:
            child.join()
        evalmesh.blocking_evaluator(lambda n: True, save_to="chat").run({"n": 800})
        gc.collect()
        """,
        tmp_path,
    )
    assert sorted(item.inputs["n"] for item in saved("chat")) == list(range(801))
