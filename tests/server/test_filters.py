"""For any run and filter, the count, the rows and the exports agree with a plain reading of the items."""

import html
import json
import random
import re

import httpx
import pytest
from msgspec.structs import replace

from evalmesh.core.errors import ErrorInfo
from evalmesh.core.outcome import completed, erred, skipped
from evalmesh.evaluators import Classification
from evalmesh.experiments import evaluate
from evalmesh.results.metrics import item_status
from evalmesh.store import open_store
from tests.server.reading import counted, lines, listed, table
from tests.server.running import serving_store
from tests.store.builders import broken, item, scored, start

VALUES = [
    None,
    "",
    " ",
    "a",
    "A",
    "1",
    1,
    1.0,
    10,
    0.1 + 0.2,
    1e21,
    True,
    "null",
    "5%_/",
    'é"\\\n\0',
    "x" * 3000,
]
VALUES += [[], ["a", 1], {"b": 1, "a": "\\"}, {"a": "\\", "b": 1}, "[not a list", "x" * 3000 + "y"]
LABELS = [None, "yes", "Yes", "ye", 'a"b', "", "l" * 150]
FIELDS = ["tier", "user.plan", "model", "id"]
METRICS = ["check.a", "check.b", "other"]
SIZE = 130


def any_item(chance, position):
    def score(evaluation, metric):
        value = chance.choice([None, 0.0, 0.4996, 0.5, 1.0, 1001 + chance.randrange(49)])
        texts = {"label": chance.choice(LABELS), "reasoning": chance.choice([None, "Too École"])}
        return scored(evaluation, value, chance.choice([True, False, None]), metric, **texts)

    cell = chance.choice(
        [
            *[[score("check", "a"), score("check", "b")]] * 4,
            [score("check", "b")],
            [broken("check")],
            skipped("check", "No."),
            [replace(score("check", name), degraded=True) for name in ("a", "c")],
        ]
    )
    outcomes = [*cell, chance.choice([score("other", None)] * 4 + [broken("other")])]
    task = completed("task", chance.randrange(4) / 2)[0]
    if chance.random() < 0.1:
        outcomes, [task] = [], erred("task", ErrorInfo("exception", "It crashed."))
    given = {"tier": chance.choice(VALUES), "user": {"plan": chance.choice(VALUES[:8])}}
    made = item(
        position,
        *outcomes,
        task=task,
        id=chance.choice([None, "1", "a"]),
        inputs={"question": f"Question {position}", "tier": chance.choice([None, "a"])},
        metadata=dict(chance.sample(sorted(given.items()), chance.choice([0, 1, 2, 2]))),
        enrichment=chance.choice([{}, {"metadata": {"model": chance.choice(VALUES[:8])}}]),
    )
    return replace(made, status=item_status(made))


def field(each, name):
    places = {
        "id": [each.id],
        "tier": [each.metadata.get("tier"), each.inputs["tier"]],
        "user.plan": [each.metadata.get("user", {}).get("plan")],
        "model": [each.enrichment.get("metadata", {}).get("model")],
    }
    value = next((value for value in places[name] if value is not None), None)
    spelled = json.dumps(value, separators=",:", sort_keys=True).replace("e+", "e")
    return value if value is None or isinstance(value, str) else spelled


def result(each, metric):
    """Return the item's status, value and label on a metric."""
    evaluation, _, name = metric.partition(".")
    for outcome in (outcome for outcome in each.outcomes if outcome.eval_name == evaluation):
        if outcome.degraded:
            return "fallback", None, None
        if outcome.value.name in (name, evaluation):
            return str(outcome.status), outcome.value.value, outcome.value.label
    return None, None, None


def any_condition(chance, items):
    """Return a parameter, its value, and whether an item meets it."""
    metric, name, bound = chance.choice(METRICS), chance.choice(FIELDS), chance.choice([0.5, 1.0, 1020.0])
    status = chance.choice(["passed", "failed", "error", "fallback", "skipped"])
    value, label = field(chance.choice(items), name), chance.choice(LABELS[1:5])

    def number(each):
        return float("nan") if (found := result(each, metric)[1]) is None else found

    def reasons(each):
        return " ".join(outcome.value.reasoning or "" for outcome in each.outcomes)

    on_field = (f"no.{name}", "1") if value is None or len(value) > 200 else (f"field.{name}", value)
    return chance.choice(
        [
            ("status", status, lambda each: each.status == status),
            ("q", "too école", lambda each: "Too École" in reasons(each)),
            ("q", "question 1", lambda each: "Question 1" in each.inputs["question"]),
            (f"outcome.{metric}", status, lambda each: result(each, metric)[0] == status),
            (f"label.{metric}", label, lambda each: result(each, metric)[2] == label),
            (f"min.{metric}", bound, lambda each: number(each) >= bound),
            (f"max.{metric}", bound, lambda each: number(each) <= bound),
            (f"below.{metric}", bound, lambda each: number(each) < bound),
            *[(*on_field, lambda each: field(each, name) == (value if "field" in on_field[0] else None))] * 3,
        ]
    )


@pytest.fixture(scope="module")
def served(either_database):
    """A client of a random run, and its items."""
    chance = random.Random(1)
    items = [any_item(chance, position) for position in range(SIZE)]
    with (
        open_store(either_database) as store,
        serving_store(store) as site,
        httpx.Client(base_url=site, trust_env=False, timeout=60) as client,
    ):
        start(store, items, evaluations=["check", "other"])
        yield client, items


def test_the_count_the_rows_and_the_exports_agree_with_the_items(served):
    (client, items), chance = served, random.Random(2)
    keys = {"position": lambda each: each.position, "duration": lambda each: each.duration_ms}
    keys |= {f"value.{name}": lambda each, name=name: result(each, name)[1] for name in METRICS}
    for _ in range(70):
        drawn = [any_condition(chance, items) for _ in range(chance.choice([0, 1, 1, 2, 3]))]
        conditions = {name: (value, holds) for name, value, holds in drawn}
        sort, sign = chance.choice(list(keys)), chance.choice(["", "-"])
        kept = [each for each in items if all(holds(each) for _, holds in conditions.values())]
        key = keys[sort]
        ordered = sorted((each for each in kept if key(each) is not None), key=key, reverse=bool(sign))
        expected = [each.position for each in ordered + [each for each in kept if key(each) is None]]
        query = {name: value for name, (value, _) in conditions.items()} | {"sort": sign + sort}

        def get(path="", query=query, **more):
            return client.get(f"/runs/trial{path}", params=query | more).raise_for_status()

        pages = [get(page=number + 1) for number in range(len(expected) // 50 + 1)]
        assert [each for page in pages for each in listed(page)] == expected, query
        assert {counted(page) for page in pages} == {len(expected)}, query
        assert [row["position"] for row in lines(get(export="jsonl"))] == expected, query
        assert [row["inputs.question"] for row in table(get(export="csv"))] == [
            f"Question {n}" for n in expected
        ]
        if expected:
            at = chance.randrange(len(expected))
            steps = re.findall(
                r'rel="(?:prev|next)" href="[^"]*/items/(\d+)', get(f"/items/{expected[at] + 1}", at=at).text
            )
            assert [int(each) - 1 for each in steps] == expected[max(at - 1, 0) : at] + expected[
                at + 1 : at + 2
            ]


@pytest.mark.parametrize("query", ["", "?min.check.a=0.45&outcome.check.b=failed"])
def test_whatever_is_counted_opens_exactly_that_many_items(served, query):
    client, _ = served
    chance, figures = random.Random(3), client.get(f"/runs/trial{query}")
    links = re.findall(
        r'href="(\?[^"]*)#items">\s*(?:<b>|<title>)?(\d+)\b', figures.text.partition('id="items"')[0]
    )
    assert len(links) > 20
    for name in FIELDS:
        page = client.get(f"/runs/trial/breakdown{query}{'&' if query else '?'}by={name}").text
        groups = re.findall(r'class="open" href="[^?]*([^"]*)#items">.*?<span>(\d+)</span>', page, re.S)
        assert sum(int(size) for _, size in groups) == counted(figures)
        links += groups + chance.sample(re.findall(r'href="[^?"]*([^"]*)#items"><b>(\d+)', page), 5)
    for link, size in links:
        assert len(link) < 1000 and counted(client.get(f"/runs/trial{html.unescape(link)}")) == int(size), (
            link
        )


@pytest.mark.parametrize(("classes", "cells"), [(3, 6), (14, 14)], ids=["a matrix", "a list of mistakes"])
def test_confused_classes_keep_their_names_and_open_their_items(sample, client, classes, cells):
    names = [f"billing and payments / <i>refunds</i> / {n}" for n in range(classes)]
    rows = [
        {"output": names[(n + wrong) % classes], "expected": name}
        for n, name in enumerate(names)
        for wrong in (0, 1, 1)
    ]
    run = evaluate(rows, evaluators=[Classification()], server_url=f"sqlite:///{sample.location}")
    text = client.get(f"/runs/{run.id}").text.partition("Figures of the run")[2].partition("</section>")[0]
    assert all(html.escape(name) in text for name in names)
    links = re.findall(r'href="([^"]*)#items">(\d+)', text)
    assert len(links) == cells
    for link, size in links:
        assert counted(client.get(f"/runs/{run.id}{html.unescape(link)}")) == int(size)


def test_the_items_with_no_answer_open_from_their_counts(sample, client):
    def classify(said):
        if said == "crash":
            raise RuntimeError("It crashed.")
        return said

    rows = [
        {"said": said, "expected": expected}
        for expected, copies in (("spam", 1), ("ham", 2))
        for said in ["spam", "ham", "", "crash", "crash"] * copies
    ]
    run = evaluate(rows, classify, [Classification()], server_url=f"sqlite:///{sample.location}")
    links = re.findall(r'href="([^"]*unanswered[^"]*)#items">(\d+)', client.get(f"/runs/{run.id}").text)
    assert [size for _, size in links] == ["6", "3"]
    for link, size in links:
        assert counted(client.get(f"/runs/{run.id}{html.unescape(link)}")) == int(size)


def test_the_pending_items_and_the_fallbacks_open_from_their_counts(sample, client):
    fallback = replace(scored("check", 1.0, True), degraded=True)
    items = [item(0), item(1), item(2, fallback, scored("other", 0.0, False)), item(3, scored("check", 1.0))]
    run, _ = start(sample, items, total=9, evaluations=["check", "other"])
    text = client.get(f"/runs/{run.id}").text
    assert '?status=pending#items"><b>2</b> pending' in text and "<b>5</b> with no result yet" in text
    assert '?fallback=any#items">1 item' in text
    assert listed(client.get(f"/runs/{run.id}?status=pending")) == [0, 1]
    assert listed(client.get(f"/runs/{run.id}?fallback=any")) == [2]


def test_two_pass_rates_in_a_row_say_why_they_differ(sample, client):
    outcomes = [scored("check", 1.0, True), broken("check")]
    run, _ = start(sample, [item(n, each, metadata={"tier": 1}) for n, each in enumerate(outcomes)])
    text = client.get(f"/runs/{run.id}/breakdown?by=tier").text
    assert re.findall(r"[\d.]+% pass[^<]*", text) == ["50.0% pass, counting errors", "100% pass"]


def test_lacking_a_field_cannot_be_negated(client):
    assert [client.get(f"/runs/after?no.topic={each}").status_code for each in "10"] == [200, 400]
