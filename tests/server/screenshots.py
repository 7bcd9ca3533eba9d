"""`python -m tests.server.screenshots` remakes docs/images, from runs of an invented support bot."""

import random
import tempfile
import time
from itertools import product

from evalmesh import Score, custom_eval
from evalmesh.evaluators import TokenF1
from evalmesh.experiments import Application, Dataset, Project, evaluate, init
from evalmesh.store import open_store
from tests.docs import ROOT
from tests.server.browser import chromium
from tests.server.running import serving_store
from tests.services import program

GOODS = ["kettle", "desk lamp", "backpack", "keyboard", "rain jacket", "blender", "tent", "monitor"] * 5
POLICIES = {
    "Can I still return the {} that I bought three weeks ago?": (
        "Yes. You can return the {} within 30 days of delivery for a full refund."
    ),
    "My {} arrived damaged. What now?": "Send us a photo of the {} and we will ship a new one within 2 days.",
    "How long is the warranty on the {}?": "The {} has a warranty of 24 months, on parts and labour.",
    "I was charged twice for one {}.": "We will refund the second charge for the {} to your card in 5 days.",
    "Where is my {}? It is a week late.": "We will trace the {}, and replace it after 10 days.",
    "Can you send the {} to another address?": "Yes, if you change the {} order within 2 hours.",
}
OPENINGS = ["", "", "", "Sorry about that. ", "Thanks for asking. ", "I have checked our policy for you. "]
ENDINGS = [
    "",
    "",
    " Anything else?",
    " Let me know if there is anything more that I can help you with today.",
]


def bot(care, version):
    def answer(inputs, extras):
        chance = random.Random(f"{inputs} {extras}")
        slip, words = chance.random(), extras["policy"].split()
        time.sleep(random.uniform(0.02, 0.12))
        if chance.random() < 0.012:
            raise TimeoutError("The model did not answer in time.")
        if slip > care + random.Random(f"{slip} {version}").uniform(-0.04, 0.04):
            words = [
                str(int(word) * 3) if word.isdigit() else word for word in words[: chance.randint(7, 16)]
            ]
        return chance.choice(OPENINGS) + " ".join(words).rstrip(".,") + "." + chance.choice(ENDINGS)

    return answer


def keeps_to_policy(output: str, policy: str) -> Score:
    figures = [word for word in output.replace(".", " ").split() if word.isdigit()]
    invented = [word for word in figures if word not in policy.split()]
    if invented or not figures:
        reason = (
            f"The policy does not say {invented[0]}." if invented else "It leaves out the policy's figure."
        )
        return Score(0.0 if invented else 0.5, passed=False, reasoning=reason)
    return Score(1.0, passed=True, reasoning="Its figures match the policy.")


@custom_eval(name="words", threshold=36, higher_is_better=False)
def brevity(record):
    return len(record["output"].split())


def tone(output: str) -> str:
    return "apologetic" if "Sorry" in output else "warm" if "Thanks" in output or "?" in output else "plain"


def fill():
    project = Project.get_or_create(name="support")
    application = Application.get_or_create(name="help-bot", project_id=project.id)
    dataset = Dataset.create(name="policy questions", application_id=application.id)
    cases = list(product(GOODS, POLICIES.items()))
    random.Random(4).shuffle(cases)
    dataset.insert(
        [
            {
                "id": f"q{number}",
                "inputs": {"question": question.format(good)},
                "expected_outputs": {"answer": policy.format(good)},
                "extras": {"policy": policy.format(good), "ticket": number},
                "metadata": {"channel": ["chat", "email"][number % 2]},
            }
            for number, (good, (question, policy)) in enumerate(cases)
        ]
    )
    checks = [keeps_to_policy, TokenF1(name="token_f1", threshold=0.6), brevity, tone]
    for version, care in enumerate([0.62, 0.7, 0.69, 0.8, 0.86, 0.93, 0.83], 1):
        evaluate(
            dataset=dataset,
            task=bot(care, version),
            evaluators=checks,
            name=f"prompt-v{version}",
            max_workers=64,
        )


def main():
    with tempfile.TemporaryDirectory() as folder:
        init(url := f"sqlite:///{folder}/store.db")
        fill()
        with open_store(url) as store, serving_store(store) as site, chromium(program("chromium")) as browser:
            page = browser.new_page(viewport={"width": 1360, "height": 860}, device_scale_factor=1.5)
            for name, path, scheme in [("run", "/runs/latest", "light"), ("compare", "/compare", "dark")]:
                page.emulate_media(color_scheme=scheme)
                page.goto(site + path)
                page.screenshot(path=ROOT / "docs" / "images" / f"{name}.png")


if __name__ == "__main__":
    main()
