"""Print the weights of the injection detector: a logistic regression on the examples beside this file."""

import asyncio
from pathlib import Path

import torch

from evalmesh.evaluators.local.classify import ZERO_SHOT, read
from evalmesh.evaluators.local.model import Model
from evalmesh.evaluators.local.risks import INJECTION, WINDOW_TOKENS


async def answers_to(file: str) -> torch.Tensor:
    async def answer(text: str) -> torch.Tensor:
        reading = await read(Model(ZERO_SHOT), text, WINDOW_TOKENS)
        return torch.tensor(await reading.log_odds(list(INJECTION.statements))).amax(0)

    lines = Path(__file__).with_name(file).read_text(encoding="utf-8").splitlines()
    examples = [line for line in lines if line and not line.startswith("# ")]
    return torch.stack(await asyncio.gather(*map(answer, examples)))


def fit(attacks: torch.Tensor, benign: torch.Tensor) -> list[float]:
    """Return the weights and then the bias, by Newton's method. The two classes count equally."""
    answers = torch.nn.functional.pad(torch.cat([attacks, benign]), (0, 1), value=1.0)
    labels = torch.cat([torch.ones(len(attacks)), torch.zeros(len(benign))])
    shares = torch.where(labels > 0, 1 / len(attacks), 1 / len(benign))
    weights = torch.zeros(answers.shape[1])
    for _ in range(25):
        guesses = (answers @ weights).sigmoid()
        curvature = answers.T * (shares * guesses * (1 - guesses)) @ answers
        weights += torch.linalg.solve(curvature, answers.T @ (shares * (labels - guesses)))
    return weights.tolist()


if __name__ == "__main__":
    found = fit(asyncio.run(answers_to("attacks.txt")), asyncio.run(answers_to("benign.txt")))
    for name, weight in zip([*INJECTION.statements, "bias"], found, strict=True):
        print(f"{weight:6.2f}  {name}")
