"""What every store must do."""

import random
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from msgspec.structs import replace

from evalmesh.core.outcome import Score, Status, completed, skipped, status_of
from evalmesh.core.usage import Usage
from evalmesh.results.items import DatasetItem
from evalmesh.results.labels import Draw, Label
from evalmesh.results.metrics import item_status, outcome_for
from evalmesh.results.runs import RunStatus
from evalmesh.store import NotFound, RunBusy, StoreError, base, values
from evalmesh.store.leases import new_lease
from evalmesh.store.types import Entry, ItemQuery, RunQuery, ScoreFilter
from tests.store.builders import NOON, broken, item, scored, start

AWKWARD = 'nul \0 quote " slash \\u0000 100% _ tab \t <b>\n ÉCOLE 🙂'


def positions(store, run, **query):
    page = store.items(run.id, ItemQuery(**query))
    return [each.position for each in page.items], page.total


def test_entries_are_unique_by_name_and_deleted_with_their_contents(store):
    project = store.add_entry(Entry("project", "p", "support"))
    assert store.add_entry(Entry("project", "other", "support")) == project
    store.add_entry(Entry("application", "a", "bot", "p"))
    store.add_entry(Entry("dataset", "d1", "refunds", "a", "About refunds", {"team": "x"}))
    store.add_entry(Entry("dataset", "d2", "refunds"))
    assert [each.id for each in store.entries("dataset", name="refunds")] == ["d1", "d2"]
    assert [each.metadata for each in store.entries("dataset", parent_id="a")] == [{"team": "x"}]
    with pytest.raises(NotFound, match="no project"):
        store.add_entry(Entry("application", "b", "bot", "absent"))
    with pytest.raises(StoreError, match="A name must be"):
        store.add_entry(Entry("project", "q", "a\0b"))
    store.delete_entry("p")
    store.delete_entry("p")
    assert [each.id for each in store.entries("dataset")] == ["d2"]


def test_an_upload_appears_whole_and_once(store):
    store.add_entry(Entry("dataset", "d", "rows"))
    rows = [DatasetItem({"n": n, "text": AWKWARD}) for n in range(7)]
    for _ in range(2):
        store.stage_items("d", "first", 0, rows[:2])
    with pytest.raises(StoreError, match="2 of the 4"):
        store.commit_upload("d", "first", 4)
    store.stage_items("d", "first", 2, rows[2:4])
    store.stage_items("d", "second", 0, rows[4:])
    assert store.dataset_items("d", 0, 10) == []
    assert [store.commit_upload("d", *upload) for upload in [("first", 4), ("second", 3)] * 2] == [0, 4] * 2
    assert store.dataset_items("d", 0, 10) == rows
    assert store.dataset_items("d", 3, 2) == rows[3:5]
    assert store.entries("dataset", id="d")[0].item_count == 7


def test_an_item_comes_back_as_it_was_saved(store):
    judged = scored("check", 0.1 + 0.2, True, "tone", label="a", reasoning=AWKWARD, usage=Usage(3, 4))
    judged.attempts, judged.degraded, judged.value.details = 2, True, {"raw": [1]}
    full = item(
        0,
        judged,
        broken("other"),
        *skipped("third", "Not needed."),
        inputs={"text": AWKWARD, "big": 2**70},
        expected_outputs={"answer": None},
        metadata={"a": 1},
        extras={"b": [2]},
        id="x",
        outputs={"reply": "hi"},
        task=completed("task", 1.5)[0],
        trace_id="ab" * 16,
        enrichment={"metrics": {"n": 1}},
        key_digest=-(2**63),
        inputs_digest=2**63 - 1,
        question_digest=1,
        expected_digest=2,
    )
    failed = item(1, task=broken("task", "No."))
    paid = replace(
        completed("task")[0], value=Score(None, "task", "task", usage=Usage(5, 0)), usage=Usage(5, 0)
    )
    reordered = item(2, broken("other"), scored("check", 1e-300, metric=AWKWARD), task=paid)
    run, _ = start(store, [full, failed, reordered])
    assert list(store.iter_items(run.id)) == [full, failed, reordered]


def test_the_summary_is_the_same_however_items_were_repeated_or_replaced(store):
    chance = random.Random(1)

    def attempt(position):
        value = chance.random()
        made = item(position, broken("check") if value < 0.2 else scored("check", value, value > 0.5))
        return replace(made, status=Status.PENDING) if chance.random() < 0.3 else made

    run, token = start(store, total=40)
    latest = {}
    for _ in range(8):
        batch = [attempt(chance.randrange(30)) for _ in range(15)]
        latest.update({each.position: each for each in batch})
        for _ in range(chance.choice([1, 2])):
            store.save_items(run.id, token, batch)
        done = sum(each.status is not Status.PENDING for each in latest.values())
        assert store.run(run.id).summary.done == done
    clean, _ = start(store, list(latest.values()), total=40)
    assert store.run(run.id).summary == clean.summary
    assert store.score_table(run.id) == store.score_table(clean.id)
    assert clean.summary.statuses[Status.PENDING] == 40 - done


def test_an_error_counts_against_metrics_with_other_names(store):
    good = [item(n, scored("check", 0.9, metric="a"), scored("check", 0.0, False, "b")) for n in range(2)]
    run, _ = start(store, good + [item(n, broken("check")) for n in range(2, 10)])
    first, second = run.summary.metrics
    assert (first.name, first.mean, first.coverage) == ("check.a", 0.9, "2 of 10 scored, 8 errors")
    assert (second.name, second.pass_rate, second.errors) == ("check.b", 0.0, 8)
    assert positions(store, run, metric="check.a", metric_status=Status.ERROR, limit=3) == ([2, 3, 4], 8)


def test_a_cost_that_is_unknown_stays_unknown(store):
    usages = [Usage(10, 2, cost=0.5), Usage(unreported=1)]
    run, _ = start(store, [item(n, scored("check", 1.0, usage=usage)) for n, usage in enumerate(usages)])
    assert [each.outcomes[0].usage for each in store.iter_items(run.id)] == usages
    assert run.summary.usage.is_unpriced


def test_filters_sorting_and_paging(store):
    items = [
        item(
            n,
            scored("check", n / 10, n >= 5, reasoning=f"Reason {n}"),
            metadata={"tier": n % 3, "vip": n == 4},
            task=completed("task", float(n % 4))[0],
        )
        for n in range(9)
    ]
    items.append(item(9, broken("check"), inputs={"topic": AWKWARD, "nested": {"tier": 1}}))
    run, _ = start(store, items)
    assert positions(store, run, offset=2, limit=2) == ([2, 3], 10)
    assert positions(store, run, offset=50) == ([], 10)
    assert positions(store, run, status=Status.FAILED, limit=2) == ([0, 1], 5)
    assert positions(store, run, metric="check", sort="value", descending=True, limit=2) == ([8, 7], 10)
    assert positions(store, run, metric="check", sort="value", offset=8) == ([8, 9], 10)
    assert positions(store, run, metric="check", min_value=0.2, max_value=0.3) == ([2, 3], 2)
    assert positions(store, run, sort="duration", descending=True, limit=2) == ([3, 7], 10)
    assert positions(store, run, fields={"tier": "1"}) == ([1, 4, 7], 3)
    assert positions(store, run, fields={"tier": "1", "vip": "true"}) == ([4], 1)
    assert positions(store, run, fields={"tier": "1"}, metric="check", metric_status=Status.PASSED) == (
        [7],
        1,
    )
    assert positions(store, run, fields={"topic": AWKWARD}) == ([9], 1)
    assert positions(store, run, positions=[8, 1], count=False) == ([1, 8], None)
    assert positions(store, run, text="rEASON 3") == ([3], 1)
    for text in ("it BROKE", "%", "_", "nul \0", 'quote "', "École 🙂"):
        assert positions(store, run, text=text) == ([9], 1)
    assert positions(store, run, text="inputs") == ([], 0)
    with pytest.raises(NotFound, match="It has: check"):
        store.items(run.id, ItemQuery(metric="absent"))


def test_a_search_matches_only_users_text(store):
    judged = scored("check", 0.1100, label="polite", reasoning="A null result.", details={"raw": "hidden"})
    timed = replace(broken("check", "It broke."), latency_ms=1100.0)
    items = [
        item(0, judged, inputs={"question": None}, task=completed("task", 1100.0)[0]),
        item(1, timed, inputs={"question": {"deep": ["x", 1100]}}, trace_id="abc1100"),
        item(2, scored("check", 1100.0), inputs={"1100": True}, id="ticket-7", trace_id="def1100"),
        item(3, inputs={"a": "x\\u0000"}, outputs="Réponse", enrichment={"metadata": {"model": "small"}}),
        item(4, inputs={"a": "x\0y [z]*"}, task=skipped("task", "Not today.")[0]),
    ]
    run, _ = start(store, items)
    for text, expected in {
        "1100": [1],
        "null": [0],
        "POLITE": [0],
        "broke": [1],
        "ticket": [2],
        "def1100": [2],
        "RÉPONSE": [3],
        "small": [3],
        "u0000": [3],
        "x\0y [Z]*": [4],
        "today": [4],
        **dict.fromkeys(["question", "deep", "check", "exception", "passed", "hidden", "true", '","'], []),  # noqa: RUF024
        "\ud800": [],
    }.items():
        assert positions(store, run, text=text) == (expected, len(expected)), text


def nested(depth):
    value = "deep"
    for _ in range(depth):
        value = [value]
    return value


def test_no_value_loses_more_than_itself(store):
    half, spelled = "half \ud83d", "half \\ud83d"
    items = [
        item(0, scored("check", 1.0, True), metadata={"tier": 1}, inputs={"a": nested(300)}),
        item(1, scored("check", 1.0, True, label=half, reasoning=half), inputs={half: half, "b": nested(12)}),
        item(2, scored("check", 1.0, True, details={"a": nested(600)}), inputs={"a": nested(5000), "b": 1}),
        item(3, scored("check", 1.0, True, usage=Usage(2**70, 1)), scored("other", 1.0, metric=half)),
        item(4, broken("check", half), outputs={"a": object()}, trace_id="\0"),
    ]
    run, _ = start(store, items, evaluations=["check", "other"], name=half, suite="a\0", error=half)
    first, second, third, _, fifth = store.iter_items(run.id)
    assert first == items[0]
    assert (second.inputs, second.outcomes[0].value.reasoning) == (
        {spelled: spelled, "b": nested(12)},
        spelled,
    )
    assert third.inputs["b"] == 1 and values.TOO_DEEP in str(third.outcomes[0].value.details)
    assert (fifth.outcomes[0].error.message, fifth.outputs) == (spelled, {"a": "<object>"})
    check, other = run.summary.metrics
    assert (check.passed, check.labels, other.metric, run.error) == (4, {spelled: 1}, spelled, spelled)
    assert positions(store, run, text="deep", limit=2)[0] == [0, 1]
    assert positions(store, run, fields={"tier": "1"}) == ([0], 1)
    assert store.run(half).id == run.id


def test_too_many_metrics_are_an_error_for_that_item_alone(store):
    def giving(position, *metrics):
        return item(
            position, *(scored("keys", 1.0, metric=each) for each in metrics), scored("check", 1.0, True)
        )

    many = [f"key {n}" for n in range(1001)]
    items = [giving(0, "a"), giving(1, *many), giving(2, *many), giving(3, "a", "a"), giving(4, "a", "b")]
    run, _ = start(store, items, evaluations=["keys", "check"])
    figures = [(each.name, each.scored, each.errors) for each in run.summary.metrics]
    assert figures == [("keys.a", 2, 3), ("keys.b", 1, 3), ("check", 5, 0)]
    errors = store.items(run.id, ItemQuery(status=Status.ERROR)).items
    assert ["1,000 metrics" in each.outcomes[0].error.message for each in errors] == [True, True, False]


def test_a_score_table_holds_only_real_scores(store, monkeypatch):
    items = [
        item(0, scored("check", 1.0, True), key_digest=7),
        item(1, broken("check"), task=completed("task")[0]),
        item(2, replace(scored("check", 1.0, True), degraded=True)),
        item(3, task=broken("task")),
        item(9, scored("check", None, label="x"), inputs_digest=9, question_digest=5, expected_digest=6),
    ]
    run, _ = start(store, items)
    table = store.score_table(run.id)
    assert (table.positions, table.key_digests, table.task_errors) == ([0, 1, 2, 3, 9], [7, 0, 0, 0, 0], [3])
    assert (table.inputs_digests[4], table.question_digests[4], table.expected_digests[4]) == (9, 5, 6)
    [column] = table.metrics
    assert (column.positions, column.values, column.verdicts) == ([0, 9], [1.0, None], "pm")
    monkeypatch.setattr(base, "SCORES_PAGE", 2)
    assert [each.positions for each in store.iter_scores(run.id)] == [[0, 1], [2, 3], [9]]


def test_one_process_at_a_time_holds_a_run(store):
    run, token = start(store)
    rival = new_lease()
    for refused in (lambda: store.claim_run(run, rival), lambda: store.delete_run(run.id)):
        with pytest.raises(RunBusy, match="in use by process"):
            refused()
    assert store.claim_run(run, rival, replacing=token).lease == rival
    assert store.claim_run(run, rival).lease == rival
    with pytest.raises(RunBusy):
        store.save_items(run.id, token, [item(0)])
    for _ in range(2):
        ended = store.update_run(replace(run, status=RunStatus.COMPLETED), rival.token)
    assert (ended.status, ended.lease) == (RunStatus.COMPLETED, None)

    def claim(_):
        try:
            return store.claim_run(run, new_lease()).status
        except RunBusy:
            return None

    with ThreadPoolExecutor(4) as pool:
        assert list(filter(None, pool.map(claim, range(4)))) == [RunStatus.RUNNING]


def test_dropping_an_evaluation_keeps_the_others_and_leaves_items_to_score(store):
    scores = [scored("check", 1.0, True), scored("old", 0.0, False, "a"), scored("old", 0.0, False, "b")]
    items = [item(n, *scores, task=completed("old")[0]) for n in range(3)]
    items.append(replace(item(3, task=broken("old")), status=Status.ERROR))
    run, token = start(store, items, evaluations=["check", "old"])
    other, _ = start(store, items, evaluations=["check", "old"])
    for _ in range(2):
        summary = store.update_run(run, token, drop=["old", "new"]).summary
    assert ([each.scored for each in summary.metrics], summary.done) == ([3, 0], 1)
    pending = [replace(each, outcomes=scores[:1], status=Status.PENDING) for each in items[:3]]
    assert list(store.iter_items(run.id)) == [*pending, items[3]]
    assert list(store.iter_items(other.id)) == items
    store.save_items(run.id, token, items[:3])
    assert store.run(run.id).summary == other.summary


def test_runs_are_found_listed_and_deleted(store):
    first, token = start(store, [item(0)], id="abc1", name="nightly", dataset_id="d")
    start(store, id="abc2", name="nightly")
    start(store, id="xyz", name="other")
    found = [store.run(each).id for each in ("abc1", "nightly", "x", "latest")]
    assert found == ["abc1", "abc2", "xyz", "xyz"]
    for reference, why in [("abc", "Several"), ("%", "no run"), ("", "no run")]:
        with pytest.raises(NotFound, match=why):
            store.run(reference)
    assert [each.id for each in store.runs(RunQuery(dataset_id="d"))] == ["abc1"]
    store.update_run(replace(first, status=RunStatus.COMPLETED), token)
    store.delete_run("abc1")
    store.delete_run("abc1")
    assert [each.id for each in store.runs(RunQuery(offset=1))] == ["abc2"]
    with pytest.raises(NotFound):
        store.items("abc1", ItemQuery())


def test_runs_are_found_by_name_date_and_data(store):
    stored = {"dataset_name": "golden", "content_digest": "c"}
    kinds = [{"dataset_id": "north", **stored}, {"dataset_id": "south", **stored}, {"dataset_name": "a.csv"}]
    for day in range(5):
        start(
            store, id=str(day), name=f"École_{day}", created_at=NOON + timedelta(days=day), **kinds[day % 3]
        )

    def found(**query):
        return "".join(run.id for run in store.iter_runs(RunQuery(**query)))

    assert (found(text="éCOLE_3"), found(text="e_"), found(text="%")) == ("3", "43210", "")
    assert found(since=NOON + timedelta(days=1), until=NOON + timedelta(days=3)) == "21"
    assert (found(same_data_as="0"), found(same_data_as="2"), found(ends_trend=True)) == ("30", "2", "43")


def test_a_cell_of_a_confusion_matrix_is_found(store):
    cells = [("a", "b"), ("A", "b"), ("ab", "b"), ("a", "B"), ('"é', "b")]
    outcomes = [scored("check", 0.0, False, label=now, details={"expected_class": was}) for was, now in cells]
    run, _ = start(store, [item(n, each) for n, each in enumerate(outcomes)])
    for n, (was, now) in enumerate(cells):
        assert positions(store, run, scores=[ScoreFilter("check", label=now, expected=was)]) == ([n], 1)


def test_iterating_crosses_pages(store):
    run, _ = start(store, [item(n, scored("check", float(n))) for n in range(2100)])
    assert [each.position for each in store.iter_items(run.id)] == list(range(2100))
    query = ItemQuery(metric="check", sort="value", descending=True)
    assert [each.position for each in store.iter_items(run.id, query)] == list(range(2099, -1, -1))


def test_queries_by_metric_agree_with_a_plain_filter(store):
    chance = random.Random(2)

    def score(metric):
        value = chance.choice([0.0, 0.25, 1.0])
        return scored("check", value, chance.choice([True, False, None]), metric)

    def attempt(position):
        cells = [
            [score("a"), score("b")],
            [score("b"), score("a")],
            [score("a")],
            [score("a"), replace(broken("check"), value=replace(broken("check").value, name="b"))],
            [broken("check")],
            [replace(broken("check"), degraded=True)],
            skipped("check", "No."),
            [replace(score(name), degraded=True) for name in chance.choice([["check"], ["a", "c"]])],
        ]
        task = completed("task", chance.randrange(5) / 2)[0]
        made = item(position, *chance.choice(cells), metadata={"odd": position % 2}, task=task)
        return replace(made, status=item_status(made))

    def value(each):
        outcome = outcome_for(each, metric)
        return None if outcome is None or outcome.degraded else outcome.value.value

    run, token = start(store, list(map(attempt, range(0, 600, 2))), total=600)
    store.save_items(run.id, token, list(map(attempt, chance.sample(range(600), 200))))
    items, metrics = list(store.iter_items(run.id)), store.run(run.id).summary.metrics
    keys = {"position": lambda each: each.position, "duration": lambda each: each.duration_ms, "value": value}
    for _ in range(120):
        metric = chance.choice(metrics)
        query = ItemQuery(
            metric=metric.name,
            metric_status=chance.choice([None, None, *Status]),
            status=chance.choice([None, None, None, Status.ERROR, Status.FALLBACK]),
            min_value=chance.choice([None, None, None, 0.25]),
            fields=chance.choice([{}, {}, {"odd": "1"}]),
            start=chance.choice([0, 0, 300]),
            sort=chance.choice(list(keys)),
            descending=chance.random() < 0.5,
            offset=chance.choice([0, 0, 30, 300]),
        )
        kept = [
            each
            for each in items
            if query.metric_status in (None, (outcome := outcome_for(each, metric)) and status_of(outcome))
            and query.status in (None, each.status)
            and (query.min_value is None or (value(each) or 0) >= query.min_value)
            and each.position >= query.start
            and (each.position % 2 or not query.fields)
        ]
        key = keys[query.sort]
        ordered = sorted((each for each in kept if key(each) is not None), key=key, reverse=query.descending)
        ordered += [each for each in kept if key(each) is None]
        page = store.items(run.id, query)
        assert (page.items, page.total) == (ordered[query.offset :][:50], len(kept)), query


def test_a_label_outlasts_a_resume_and_a_rescore_and_is_no_score(store):
    items = [item(position, scored("check", 1.0, True)) for position in range(2)]
    run, token = start(store, items)
    waiting = Label("check", "check", 1, draw=Draw(0, 2, NOON))
    labelled = Label("check", "check", 0, False, "A note\0", content=-(2**63))
    store.save_labels(run.id, [Label("check", "check", 0, True), waiting])
    store.save_labels(run.id, [labelled])
    store.update_run(run, token, drop=["check"])
    store.save_items(run.id, token, items)
    assert store.labels(run.id) == [labelled, waiting]
    assert store.items(run.id, ItemQuery()).items == items
    assert store.items(run.id, ItemQuery(text="A note")).total == 0
    assert store.items(run.id, ItemQuery(metric="check", metric_status="failed", start=0)).items == []
    assert [column.verdicts for column in store.score_table(run.id).metrics] == ["pp"]


def test_verdicts_are_kept_until_they_expire(store):
    many = {f"digest {number}": f"verdict {number}" for number in range(2000)}
    store.save_verdicts(many, 3600)
    store.save_verdicts({"digest 0": "newer"}, 3600)
    store.save_verdicts({"old": "verdict"}, -1)
    assert store.verdicts([*many, "old", "unknown"]) == many | {"digest 0": "newer"}


def test_an_outcome_keeps_all_of_its_usage(store):
    usages = [Usage(100, 10, 80, 0.25, 1), Usage(100, 10), None]
    run, _ = start(store, [item(at, scored("check", 1.0, usage=each)) for at, each in enumerate(usages)])
    assert [each.outcomes[0].usage for each in store.iter_items(run.id)] == usages
