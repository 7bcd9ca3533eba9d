"""A store tallies columns. Its figures must be those that the whole items give."""

import random

import msgspec
import pytest
from msgspec.structs import replace

from evalmesh.core.outcome import Status, skipped
from evalmesh.core.usage import Usage
from evalmesh.results.breakdown import MAX_GROUPS, Parts, value_of
from evalmesh.results.clusters import GroupedScores
from evalmesh.results.identity import identifier
from evalmesh.results.metrics import item_status
from evalmesh.results.roles import Roles, roles_of
from evalmesh.store import base, sql
from evalmesh.store.types import ItemQuery, ScoreFilter
from tests.store.builders import broken, item, record, scored, start, steps

QUERIES = [
    ItemQuery(),
    ItemQuery(status=Status.ERROR),
    ItemQuery(has_fallback=True),
    ItemQuery(fields={"topic": "b"}, start=7),
    ItemQuery(scores=[ScoreFilter("plain", max_value=0.6)], sort="duration"),
    ItemQuery(text="absent"),
]


def varied(position, chance):
    expected, said = chance.choice("xy"), chance.choice("xy")
    classed = {"label": said, "details": {"expected_class": expected}, "usage": Usage(5, 1, cost=0.25)}
    kinds = {
        "plain": [[scored("plain", chance.random(), chance.random() < 0.5)]],
        "several": [[scored("several", position / 4, metric="a"), scored("several", None, True, "b")]],
        "classes": [[scored("classes", float(said == expected), said == expected, **classed)]],
    }
    outcomes = []
    for name, [usual] in kinds.items():
        fallback = [replace(each, degraded=True) for each in usual]
        silent = [replace(skipped(name, "")[0], value=replace(skipped(name, "")[0].value, reasoning=None))]
        outcomes += chance.choices([usual, [broken(name)], fallback, silent], [12, 1, 1, 1])[0]
    inputs = {"topic": chance.choice(["a", "b", 3, None]), "chat": position // 5, "expected": expected}
    made = item(position, *outcomes, inputs=inputs, task=scored("task", None))
    if chance.random() < 0.05:
        made.task, made.outcomes = broken("task"), []
    made.status = item_status(made) if chance.random() < 0.9 else Status.PENDING
    identifier(Roles(cluster="chat"))(made)
    return made


def from_whole_items(run, items, by):
    parts = Parts(run, by, run.summary.metrics)
    with GroupedScores(roles_of(run)) as scores:
        for each in items:
            parts[part := by and value_of(by)(each)].add([each])
            scores.add_items([each], part)
        return parts.summaries(scores if run.cluster else None)


def rounded(summaries):
    """Clusters are summed in the order of their rows."""
    text = msgspec.json.encode({str(part): replace(each, fields=[]) for part, each in summaries.items()})
    return msgspec.json.Decoder(float_hook=lambda number: round(float(number), 9)).decode(text)


@pytest.mark.parametrize("cluster", [None, "chat"])
def test_the_figures_are_those_of_the_whole_items(store, monkeypatch, cluster):
    monkeypatch.setattr(sql, "PAGE", 32)
    monkeypatch.setattr(sql, "_OUTCOMES_AT_ONCE", 0)
    chance = random.Random(0)
    items = [varied(position, chance) for position in range(150)]
    run, _ = start(store, items, evaluations=("plain", "several", "classes"), cluster=cluster)
    assert "classes.macro_f1" in run.summary.run_metrics and run.summary.fallbacks
    for query in QUERIES:
        for by in (None, "topic"):
            found = {each.value: each.summary for each in store.groups(run, query, by)}
            assert rounded(found) == rounded(from_whole_items(run, store.iter_items(run.id, query), by))
    assert store.items(run.id, ItemQuery(has_fallback=True)).total == run.summary.fallbacks


def test_a_field_that_is_no_use_to_group_by_is_refused(store):
    run, _ = start(store, [item(n, scored("check", 1.0)) for n in range(MAX_GROUPS + 1)])
    with pytest.raises(ValueError, match="more than 1,000 values"):
        store.break_down(run, "question")
    with pytest.raises(ValueError, match="No item has 'topic'"):
        store.break_down(run, "topic")


def test_a_sorted_run_is_read_in_its_order_across_pages(store, monkeypatch):
    monkeypatch.setattr(base, "PAGE", 4)
    values = [random.Random(n).random() if n % 5 else None for n in range(21)]
    run, _ = start(store, [item(n, scored("check", value)) for n, value in enumerate(values)])
    found = store.iter_items(run.id, ItemQuery(metric="check", sort="value", descending=True))
    assert [each.position for each in found] == sorted(range(21), key=lambda n: -(values[n] or 0))


def test_a_large_live_window_has_intervals_that_allow_for_conversations(store):
    records = [
        record(str(n), scored("check", float(n % 2), bool(n % 2)), metadata={"conversation_id": n % 10})
        for n in range(6000)
    ]
    store.add_records("prod", steps("check"), records)
    summary = store.within(store.run("prod"), None).summary
    low, high = summary.metrics[0].pass_rate_interval
    assert (summary.total, summary.clusters) == (6000, 10) and low < 0.3 and high > 0.7
