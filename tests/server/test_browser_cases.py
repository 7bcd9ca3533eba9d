"""Awkward items, filters and runs, in Chromium."""

import json
import re
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect

from evalmesh import Score, custom_eval
from evalmesh.core.outcome import completed
from evalmesh.core.usage import Usage
from evalmesh.evaluators import Classification
from evalmesh.experiments import Application, Dataset, Project, evaluate, init
from evalmesh.reports.html import report
from evalmesh.results.labels import Label, content_of
from evalmesh.results.runs import RunStatus
from evalmesh.server.pages import run as run_page
from evalmesh.store import open_store
from evalmesh.store.leases import new_lease
from evalmesh.telemetry import enrich_span
from tests.server.browser import report_url, stop_clock
from tests.server.running import TOKEN, serving_store
from tests.store.builders import NOON, broken, item, record, scored, start, steps

pytestmark = pytest.mark.services

PHONE = {"width": 380, "height": 800}
ARGUMENTS = {"order": "A-17"}
CHATS = {
    "openai": [
        {"role": "user", "content": "Where is it?"},
        {
            "role": "assistant",
            "content": "Let me look.",
            "tool_calls": [{"id": "1", "function": {"name": "track", "arguments": json.dumps(ARGUMENTS)}}],
        },
        {"role": "tool", "tool_call_id": "1", "content": "In Lyon"},
        {"role": "assistant", "content": "It is in Lyon."},
    ],
    "anthropic": [
        {"role": "user", "content": "Where is it?"},
        {
            "role": "assistant",
            "content": [
                {"type": "text", "text": "Let me look."},
                {"type": "tool_use", "id": "1", "name": "track", "input": ARGUMENTS},
            ],
        },
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": "In Lyon"}]},
        {"role": "assistant", "content": "It is in Lyon."},
    ],
    "trace": [
        {
            "user_content": "Where is it?",
            "final_response": "It is in Lyon.",
            "intermediate_steps": {
                "tool_calls": [{"name": "track", "args": ARGUMENTS}],
                "tool_responses": [{"name": "track", "output": "In Lyon"}],
            },
        }
    ],
}


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with (
        open_store(f"sqlite:///{tmp_path_factory.mktemp('cases') / 'store.db'}") as store,
        serving_store(store) as site,
    ):
        yield store, site


@pytest.fixture
def store(served):
    init(f"sqlite:///{served[0].location}")
    return served[0]


@pytest.fixture
def site(served):
    return served[1]


def rows_of(page):
    return page.locator("#items tbody tr:visible")


def settle(page, matches):
    """Figures that come late move the rows from under a click, and Back skips a page that never loaded."""
    expect(page.get_by_text(f"{matches} items match")).to_be_visible()
    page.wait_for_load_state()


def top_of(locator):
    return locator.bounding_box()["y"]


def test_a_conversation_is_a_transcript(page, store, site):
    chats = [*CHATS.values(), json.dumps(CHATS["openai"])]
    start(
        store,
        [item(n, scored("check", 1.0), inputs={"log": each}) for n, each in enumerate(chats)],
        name="chats",
    )
    page.goto(f"{site}/runs/chats")
    expect(rows_of(page)).to_contain_text([re.compile("4 messages, 1 tool call.*Where is it.*in Lyon")] * 4)
    for number in range(1, 5):
        page.goto(f"{site}/runs/chats/items/{number}")
        aside = "" if number == 3 else "Let me look. "
        said = [
            "user Where is it?",
            f"assistant {aside}track{json.dumps(ARGUMENTS)}",
            "tool track returned In Lyon",
        ]
        expect(page.locator(".chat > li")).to_have_text([*said, "assistant It is in Lyon."])


def test_a_rag_item_leads_with_its_verdicts_and_answer(page, store, site):
    def judged(response, contexts):
        claims = [{"text": "It ships.", "supported": True}, {"text": "It is free.", "supported": False}]
        documents = [{"number": number, "useful": number == 2} for number in range(1, 6)]
        details = {"claims": claims, "documents": documents}
        return Score(0.5, passed=False, reasoning="One is invented.", details=details, usage=Usage(90, 10))

    documents = [f"Page {n}. " + "A long policy. " * 400 + f"End {n}." for n in range(5)]
    row = {"contexts": documents, "channel": "chat", "response": "It ships free.", "question": "When?"}
    run = evaluate([row], evaluators=[judged], name="rag").run
    [saved] = store.iter_items(run.id)
    store.save_labels(run.id, [Label("judged", "judged", 0, True, "Shipping is free.", content_of(saved))])
    page.set_viewport_size(PHONE)
    page.goto(f"{site}/runs/rag/items/1")
    assert top_of(page.get_by_text("One is invented.")) < top_of(page.get_by_text("It ships free.")) < 800
    expect(page.locator(".card", has_text="Input")).to_have_text("Input question When?", use_inner_text=True)
    expect(page.locator("li", has=page.get_by_text("It is free.", exact=True))).to_contain_text("unsupported")
    expect(page.locator("ol .verdict")).to_have_text(["not useful", "useful", *["not useful"] * 3])
    expect(page.locator(".scores")).to_contain_text(
        re.compile("person's label Passed Shipping.*cost unknown", re.S)
    )
    expect(page.get_by_text("End 1.")).to_be_hidden()
    page.get_by_text("6,014 characters").nth(1).click()
    expect(page.get_by_text("End 1.")).to_be_visible()

    store.save_labels(run.id, [Label("judged", "judged", 0, True, content=1)])  # For another output.
    page.reload()
    expect(page.locator(".scores")).not_to_contain_text("person's label")
    page.goto(f"{site}/runs/rag")
    page.get_by_role("link", name="Review").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Review judged")
    page.get_by_role("button", name="Draw").click()
    expect(page.locator(".reviewed h2")).to_have_text(["Input", "5 documents", "Output"])
    assert not re.search("useful|supported|invented", page.inner_text("main"))


@pytest.mark.parametrize("small_run", [2000, 0], ids=["figures with the page", "figures after it"])
def test_filters_add_up_and_stay_and_back_undoes_them(page, store, site, small_run, monkeypatch):
    monkeypatch.setattr(run_page, "SMALL_RUN", small_run)
    items = [
        item(
            n,
            scored("a", n / 120, n % 2 == 0),
            broken("b") if n % 20 == 1 else scored("b", 1 - n / 120, n % 3 > 0),
            inputs={"question": f"Costs {1090 + n}", "absent": None},
            metadata={"tier": n % 5, "half": n // 60},
        )
        for n in range(120)
    ]
    run, _ = start(store, items, evaluations=["a", "b"])
    page.goto(f"{site}/runs/{run.id}?field=tier&value=1&field=half&value=0")
    settle(page, "12 of 120")
    page.locator(".metric").first.get_by_role("link", name="6 failed").click()
    settle(page, "6 of 120")
    with page.expect_navigation():
        page.get_by_role("columnheader", name="b", exact=True).get_by_role("link").click()
    settle(page, "6 of 120")
    expect(rows_of(page).locator(".place")).to_have_text(["52", "32", "12", "2", "22", "42"])  # Errors last.
    page.get_by_label("Status", exact=True).select_option("error")
    settle(page, "3 of 120")
    expect(rows_of(page)).to_have_count(3)
    page.go_back()
    settle(page, "6 of 120")
    expect(rows_of(page)).to_have_count(6)
    expect(page.get_by_label("Status", exact=True)).to_have_value("")
    page.get_by_role("link", name="half is 0").click()
    settle(page, "12 of 120")
    with page.expect_download() as download:
        page.get_by_role("link", name="Report").click()
    text = Path(download.value.path()).read_text()
    assert text.count("<aside") == 12 and "only 12 of the run's 120 items" in text
    for text, count in [("1100", 1), ("null", 0)]:
        page.goto(f"{site}/runs/{run.id}?q={text}")
        expect(rows_of(page)).to_have_count(count)


def test_every_group_opens_its_items_and_sorts_by_score(page, store, site):
    def task(n):
        enrich_span(metadata={"model": f"m{10 - n % 2 * 8}"})
        return n

    kinds = [{}, {"tag": ""}, {"tag": ["a", "b"]}, {"tag": 10, "user": {"plan": "pro"}}, {"tag": 2}]
    rows = [{"inputs": {"n": n}, "metadata": kinds[n % 5]} for n in range(10)]
    evaluate(rows, task, [lambda output: output / 10], name="groups")
    names = page.locator("tbody .name")
    for field, groups in [
        ("user.plan", {"pro": 2, "(none)": 8}),
        ("model", {"m2": 5, "m10": 5}),
        ("tag", dict.fromkeys(["2", "10", "(empty)", '["a","b"]', "(none)"], 2)),
    ]:
        page.goto(f"{site}/runs/groups/breakdown")
        with page.expect_navigation():
            page.get_by_label("Field").select_option(field)
        expect(names).to_have_text(list(groups))
        for name, size in groups.items():
            page.get_by_role("link", name=name, exact=True).click()
            expect(rows_of(page)).to_have_count(size)
            page.go_back()
    page.get_by_role("columnheader").last.get_by_role("link").click()
    expect(names).to_have_text(["(none)", "(empty)", '["a","b"]', "10", "2"])


def test_each_dataset_has_its_own_trend_and_baseline(page, store, site):
    datasets = {}
    for name in ("north", "south"):
        application = Application.get_or_create(name="bot", project_id=Project.get_or_create(name=name).id)
        datasets[name] = Dataset.create(name="golden", application_id=application.id)
        datasets[name].insert([{"inputs": {"response": name}}])
    for name in ["north", "south"] * 2:
        evaluate(datasets[name], evaluators=[lambda response: len(response)], name=f"golden-{name}")
    page.goto(f"{site}/runs?q=GOLDEN")
    expect(page.get_by_label("Trends by dataset").get_by_role("link")).to_have_text(
        ["south / bot / golden", "north / bot / golden"]
    )
    expect(page.locator(".trend a")).to_contain_text(["golden-south"] * 2)
    page.goto(f"{site}/compare?candidate=golden-south")
    baseline = page.locator("#baseline option:checked")
    expect(baseline).to_contain_text("golden-south")
    with page.expect_navigation():
        page.locator("#baseline").select_option(store.run("golden-north").id)
    page.go_back()
    expect(baseline).to_contain_text("golden-south")


def test_an_old_run_is_found_and_a_trend_is_whole(page, store, site):
    def answered(answer):
        rows = [{"question": f"Is {n} odd?", "response": answer} for n in range(3)]
        evaluate(rows, evaluators=[lambda response: len(response)], name=f"said {answer}")

    answered("yes")
    for day in range(105):
        fields = {
            "name": f"nightly-{day}",
            "dataset_name": "night.csv",
            "created_at": NOON + timedelta(days=day),
        }
        start(store, [item(0, scored("check", day / 105))], **fields)
    answered("no")
    page.goto(f"{site}/compare")
    expect(page.locator("#baseline option:checked")).to_contain_text("said yes")
    page.get_by_role("link", name="Find another").first.click()
    page.get_by_label("Search").fill("NIGHTLY")
    page.get_by_label("From").fill("2026-03-03")
    page.get_by_label("To", exact=True).fill("2026-03-04")
    page.get_by_role("button", name="Filter").click()
    expect(page.locator("tbody .open")).to_have_text(["said no", "nightly-3", "nightly-2"])
    expect(page.locator(".trend a")).to_have_count(105)
    expect(page.locator(".plot time").first).to_have_attribute("datetime", NOON.isoformat())
    page.get_by_label("Compare nightly-2").check()
    page.get_by_role("button", name="Compare").click()
    expect(page.locator("#baseline option:checked")).to_contain_text("nightly-2")


def test_a_runs_cost_includes_its_tasks(page, store, site):
    task = replace(completed("task", 1.0)[0], usage=Usage(10, 1, cost=2.0))
    start(store, [item(0, scored("check", 1.0, usage=Usage(10, 1, cost=0.5)), task=task)], name="paid")
    for path in ("/runs?name=paid", "/runs/paid"):
        page.goto(site + path)
        expect(page.get_by_text("cost $2.50")).to_be_visible()


def test_a_failure_shows_among_many_metrics(page, store, site):
    items = [item(0, *(scored("check", 1.0, n < 13, f"m{n:02}") for n in range(14)))]
    items += [item(1, *(scored("check", 1.0, False, f"m{n:02}") for n in range(13)))]
    for count in (1, 2):  # With the second, more metrics have failures than there are columns.
        run, _ = start(store, items[:count])
        page.goto(f"{site}/runs/{run.id}")
        expect(rows_of(page).first.locator(".verdict.failed")).to_have_count(1)
        expect(page.locator(".metric:visible .failed").first).to_be_visible()


def test_bins_and_digits_are_true(page, store, site):
    @custom_eval(name="near", threshold=0.5)
    def near(record):
        return 0.4996

    def size(n):
        return n

    evaluate([{"n": n} for n in range(1001, 1050)], evaluators=[near, size], name="digits")
    page.goto(f"{site}/runs/digits")
    expect(page.locator(".figure").first).to_have_text("0.4996")
    expect(rows_of(page).first.locator(".failed.verdict")).to_have_text("0.4996")
    expect(page.get_by_label("Distribution of near").locator("a")).to_have_text("49 items from 0.4 to 0.5")
    bars = page.get_by_label("Distribution of size").locator("a")
    expect(bars).to_have_count(10)
    bars.nth(1).click()
    expect(rows_of(page).locator(".score:nth-last-child(1)")).to_have_text(
        [f"{n:,}" for n in range(1005, 1010)]
    )


def test_a_classification_and_repeats_open_what_they_count(page, store, site):
    answers = iter("aaabbbbb")
    rows = [{"id": n, "text": str(n), "expected": "ab"[n // 3]} for n in range(4)]
    evaluate(rows, lambda text: next(answers), [Classification()], name="classes", repeats=2, max_workers=1)
    page.goto(f"{site}/runs/classes")
    figures = page.get_by_label("Figures of the run")
    expect(figures).to_contain_text(re.compile(r"accuracy\s*0.625"))
    figures.get_by_role("link", name="3").last.click()
    expect(rows_of(page).locator(".verdict.failed")).to_have_text(["b 0.00"] * 3)
    page.goto(f"{site}/runs/classes")
    page.get_by_role("link", name=re.compile(r"^\d items? flipped")).click()
    expect(rows_of(page)).to_have_count(store.run("classes").summary.metrics[0].flipped)


def test_a_page_is_current_or_says_that_it_is_not(page, store):
    run, token = start(store, [item(0, scored("check", 1.0, True))], total=2)
    store.update_run(replace(run, status=RunStatus.INTERRUPTED), token)
    stale, refresh = page.locator("#stale"), stop_clock(page)
    with serving_store(store) as site:
        page.goto(f"{site}/runs/{run.id}")
        page.get_by_text(f'resume="{run.id}"').click()
        store.claim_run(run, new_lease())
        refresh()
        expect(page.get_by_role("heading", level=1)).to_have_text("trial Running")
        expect(stale).to_be_hidden()
    refresh()
    expect(stale).to_contain_text("does not answer")
    with serving_store(store, TOKEN, port=int(site.rpartition(":")[2])):
        refresh()
        expect(stale).to_contain_text("no longer signed in")


@pytest.mark.parametrize("sort", ["-position", "-value.check"])
def test_next_works_while_a_live_run_grows(page, store, site, sort):
    def add(numbers):
        items = [record(str(n), scored("check", float(n)), start=datetime.now(UTC)) for n in numbers]
        store.add_records(sort, steps("check"), items)

    add(range(3))
    page.goto(f"{site}/runs/{sort}?sort={sort}")
    add(range(3, 9))
    page.get_by_role("link", name="Item 3,").click()
    page.get_by_role("link", name="Next").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Item 2 Measured")


def test_a_change_is_marked_however_far_in_and_is_in_the_report(page, store, site):
    for name, days in (("long-1", 30), ("long-2", 90)):
        rows = [
            {"question": "How long?", "response": f"Day {days}. " + "Some words. " * 9000 + f"{days} days."}
        ]
        evaluate(rows, evaluators=[lambda response: "30" in response], name=name)
    page.goto(f"{site}/compare?baseline=long-1&candidate=long-2")
    expect(page.locator("del, ins")).to_have_text(["30", "30", "90", "90"])
    with page.expect_download() as download:
        page.get_by_role("link", name="Report").click()
    assert "Worse on" in Path(download.value.path()).read_text()


def test_a_large_report_has_some_of_each_and_reads_on_a_phone(page, store, tmp_path, monkeypatch):
    monkeypatch.setattr(report, "MOST_ITEMS", 40)
    failed = scored("tone", 0.0, False, reasoning="It is rude.")
    outcomes = [broken("check")] * 60 + [scored("check", 1.0, True)] * 10 + [failed] * 3
    items = [item(n, each, metadata={"topic": "ab"[n % 2]}) for n, each in enumerate(outcomes)]
    run, _ = start(store, items, evaluations=["check", "tone"])
    page.set_viewport_size(PHONE)
    page.goto(report_url(store, run.id, tmp_path))
    expect(page.locator(".groups .share")).to_contain_text(["37", "36"])
    expect(page.locator("tr[data-status=passed]").first).to_be_visible()
    page.get_by_label("Check", exact=True).select_option("tone")
    expect(rows_of(page)).to_have_count(3)
    rows_of(page).first.click()
    opened = page.locator(":popover-open")
    assert top_of(opened.get_by_text("It is rude.")) < top_of(opened.get_by_text("Question 70"))
