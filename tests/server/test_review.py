import re

import httpx
import pytest
from playwright.sync_api import expect

from evalmesh import Score, simple_eval
from evalmesh.experiments import evaluate, init
from evalmesh.server.app import create_app
from tests.server.running import TOKEN, serving

READ_TOKEN = "a-token-that-may-only-read"


def judge(response):
    return Score(1.0, passed=True, reasoning="The judge's own reason.")


@pytest.fixture
def run(tmp_path):
    init(f"sqlite:///{tmp_path / 'store.db'}")
    run = evaluate(
        [{"question": f"Question {n}", "response": f"<i>Reply {n}</i>"} for n in range(30)], None, [judge]
    )
    with run.store:
        yield run


@pytest.fixture
def url(run):
    with serving(create_app(run.store, TOKEN, READ_TOKEN)) as served:
        yield served


@pytest.mark.services
def test_a_sample_is_labelled_by_the_keyboard(page, run, url):
    page.goto(f"{url}/runs/{run.id}/review")
    page.get_by_label("Token").fill(TOKEN)
    page.keyboard.press("Enter")
    page.get_by_label("Size of the sample").fill("12")
    page.keyboard.press("Enter")
    for done in range(12):
        expect(page.locator("#progress")).to_have_text(f"{done} of 12 labelled")
        page.wait_for_load_state()
        assert "<i>Reply" in page.inner_text("main") and "own reason" not in page.content()
        if done == 0:
            page.keyboard.type("nplain fault\n")
        page.keyboard.press("f" if done < 3 else "p")
    expect(page.locator("#progress")).to_have_text("12 of 12 labelled")
    page.get_by_role("link", name="Agreement").click()
    expect(page.locator("#disagreements tbody tr")).to_have_count(3)
    expect(page.locator("#disagreements")).to_contain_text("plain fault")
    expect(page.locator("#figures")).to_contain_text("rests on 12 labels")
    assert run.agreement().agreement == 0.75


def test_a_reviewer_sees_the_context_wherever_it_is_kept(run):
    def grounded(response, context):
        return response in context

    row = {"inputs": {"response": "Nine."}, "extras": {"context": "We open at ten."}}
    other = evaluate([row], evaluators=[grounded])
    other.sample_for_review(1)
    with serving(create_app(run.store)) as site:
        assert (
            "We open at ten." in httpx.get(f"{site}/runs/{other.id}/review", trust_env=False, timeout=60).text
        )


def test_only_our_own_page_and_a_token_that_may_write_can_label(run, url):
    run.sample_for_review(5)
    path, ours = f"/runs/{run.id}/review", {"Origin": url}
    with httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
        client.post("/sign-in", data={"token": TOKEN})
        form = dict(
            re.findall(r'name="(position|content)" value="(.*?)"', client.get(path).text), passed="true"
        )

        def post(headers, **changes):
            return client.post(f"{path}/label", data=form | changes, headers=headers).status_code

        assert (post({"Origin": "https://elsewhere.example"}), post({"Origin": "null"}), post({})) == (
            403,
            403,
            401,
        )
        assert post(ours, content="1") == 400  # The page showed another output.
        client.post("/sign-in", data={"token": READ_TOKEN})
        assert post(ours) == 403 and "may only read" in client.get(path).text
        assert all(each.passed is None for each in run.store.labels(run.id))
        client.post("/sign-in", data={"token": TOKEN})
        assert post(ours) == 303
        assert client.get(f"{path}?metric=other").status_code == 400
    assert run.agreement().labelled == 1


def grounded(question, response, policy):
    return response in policy


def whole(record):
    return bool(record["response"])


@pytest.mark.parametrize("check, unknown_is_shown", [(grounded, False), (simple_eval("whole", whole), True)])
def test_a_reviewer_sees_no_earlier_verdict(run, tmp_path, check, unknown_is_shown):
    needed = {"question": "When?", "response": "Nine.", "policy": "We open at ten.", "expected": "Ten."}
    verdicts = {"label": "old-1", "humanScore": "old-2", "judge.reason": "old-3", "ok": True}
    other = evaluate([needed | verdicts | {"gpt": "old-4"}], evaluators=[check])
    other.sample_for_review(1, path=tmp_path / "sample.csv")
    with serving(create_app(run.store)) as site:
        page = httpx.get(f"{site}/runs/{other.id}/review", trust_env=False, timeout=60).text
    assert "sway your label: label, humanScore, judge.reason, ok" in page
    for shown in (page, (tmp_path / "sample.csv").read_text()):
        assert all(text in shown for text in needed.values()) and ">true<" not in shown
        assert re.findall(r"old-\d", shown) == ["old-4"] * unknown_is_shown
    assert other.add_labels([{"item": 1, "label": "pass"}]) == 1


def test_a_reviewer_sees_what_the_judge_read_whatever_its_name_or_section(run, tmp_path):
    def suits(question, response, grade):
        return len(response) < len(grade)

    row = {
        "inputs": {"question": "Why?", "response": "So."},
        "metadata": {"grade": "Fifth", "rater": "old-1"},
    }
    other = evaluate([row], evaluators=[suits])
    other.sample_for_review(1, path=tmp_path / "sample.csv")
    with serving(create_app(run.store)) as site:
        page = httpx.get(f"{site}/runs/{other.id}/review", trust_env=False, timeout=60).text
    for shown in (page, (tmp_path / "sample.csv").read_text()):
        assert "Fifth" in shown and "old-1" not in shown
