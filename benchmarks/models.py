"""The local built-ins: their speed beside `transformers.pipeline`, and their accuracy.

    python -m benchmarks.models DATA [TASK ...]               speed; toxicity and faithfulness if no task
    python -m benchmarks.models DATA [TASK ...] --accuracy    agreement with the labels; every task if none

DATA, or BENCH_DATA, is a folder of the JSON Lines samples that docs/local-models.md describes.
"""

import argparse
import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import fmean

from benchmarks.harness import Figure, show
from evalmesh import async_evaluator
from evalmesh.evaluators import (
    FTLPromptSafety,
    FTLResponseFaithfulness,
    Sentiment,
    TopicClassification,
    Toxicity,
)
from evalmesh.evaluators.local.risks import TOXICITY

FILES = {
    "toxicity": ["surge_toxicity"],
    "faithfulness": ["begin"],
    "sentiment": ["tweeteval_sentiment"],
    "topics": ["sib200"],
    "injection": ["cyberseceval_injection", "notinject"],
}
POSITIVE = {"toxicity": "toxic", "faithfulness": "fully_attributable", "injection": "injection"}
TIMED = ("toxicity", "faithfulness")
BATCH_SIZES, TRIAL_ROWS = (1, 2, 4, 8, 16), 32


class Task:
    def __init__(self, name: str, data: Path, **options: object) -> None:
        self.name, self.positive = name, POSITIVE.get(name)
        lines = [line for file in FILES[name] for line in (data / f"{file}.jsonl").read_bytes().splitlines()]
        self.rows = [row | {"output": row.get("text")} for row in map(json.loads, lines)]
        self.labels = sorted({row["label"] for row in self.rows})
        self.truth = [row["label"] == self.positive if self.positive else row["label"] for row in self.rows]
        self.evaluator = {
            "toxicity": Toxicity,
            "faithfulness": FTLResponseFaithfulness,
            "sentiment": Sentiment,
            "topics": lambda **options: TopicClassification(self.labels, **options),
            "injection": lambda **options: FTLPromptSafety(risks=["injection"], **options),
        }[name](**options)

    def ours(self, rows: list[dict]) -> list:
        """Return a probability or a label for each row."""
        with async_evaluator(self.evaluator) as evaluator:
            outcomes = [batch.results[0] for batch in evaluator.run_many(rows)]
        if errors := [each.error.message for each in outcomes if each.error]:
            raise SystemExit(errors[0])
        return [each.value.score if self.positive else each.value.label for each in outcomes]

    def pipeline(self) -> Callable[[list[dict], int], list]:
        """The same checkpoint and question. Its own float16 would be slower on a CPU than float32."""
        from transformers import pipeline

        kind = "text-classification" if self.positive else "zero-shot-classification"
        pipe = pipeline(kind, self.evaluator.local.checkpoint, dtype="float32")

        def entailment(rows: list[dict], size: int) -> list:
            if self.name == "toxicity":
                pairs = [{"text": row["text"], "text_pair": TOXICITY.statement} for row in rows]
            else:
                pairs = [{"text": row["context"], "text_pair": row["response"]} for row in rows]
            answers = pipe(pairs, batch_size=size, top_k=None)
            return [each["score"] for answer in answers for each in answer if each["label"] == "entailment"]

        def zero_shot(rows: list[dict], size: int) -> list:
            wording = (
                "This text is about {}." if self.name == "topics" else "The sentiment of this text is {}."
            )
            answers = pipe(
                [row["text"] for row in rows], self.labels, hypothesis_template=wording, batch_size=size
            )
            return [answer["labels"][0] for answer in answers]

        return entailment if self.positive else zero_shot

    def recalls(self, answers: list) -> dict[object, float]:
        said = [each >= 0.5 for each in answers] if self.positive else answers
        pairs = list(zip(self.truth, said, strict=True))
        return {kind: fmean(b == kind for a, b in pairs if a == kind) for kind in sorted(set(self.truth))}

    def accuracy(self, answers: list) -> float:
        """Each class counts equally."""
        return fmean(self.recalls(answers).values())

    def auc(self, answers: list[float]) -> float:
        pairs = list(zip(self.truth, answers, strict=True))
        return fmean((a > b) + (a == b) / 2 for yes, a in pairs if yes for also, b in pairs if not also)


def timed(function: Callable[..., list], *args: object) -> tuple[float, list]:
    start = time.perf_counter()
    answers = function(*args)
    return len(answers) / (time.perf_counter() - start), answers


def speed(task: Task) -> Iterator[Figure]:
    pipe, trial = task.pipeline(), task.rows[:TRIAL_ROWS]
    task.ours(trial[:4])
    pipe(trial[:4], 2)
    _, size = max((timed(pipe, trial, size)[0], size) for size in BATCH_SIZES)
    (our_rate, ours), (their_rate, theirs) = timed(task.ours, task.rows), timed(pipe, task.rows, size)
    work, peer = (
        f"Local model, {task.name}, {len(task.rows)} rows",
        f"transformers.pipeline, batches of {size}",
    )
    yield Figure(work, "rows/s", our_rate, peer, their_rate, target=2)
    accuracy = task.accuracy(theirs)
    yield Figure(work, "accuracy", task.accuracy(ours), peer, accuracy, target=(accuracy - 0.01) / accuracy)


def measure(data: str | None = None, names: tuple[str, ...] = TIMED, **options: object) -> Iterator[Figure]:
    if not (data := data or os.environ.get("BENCH_DATA")):
        print("Local models are not measured: set BENCH_DATA to the labelled samples.", file=sys.stderr)
        return
    for name in names:
        yield from speed(Task(name, Path(data), **options))


def print_accuracy(task: Task) -> None:
    answers = task.ours(task.rows)
    auc = f"{task.auc(answers):.3f}" if task.positive else ""
    recalls = ", ".join(f"{kind} {share:.2f}" for kind, share in task.recalls(answers).items())
    print(f"| {task.name} | {len(answers)} | {task.accuracy(answers):.3f} | {auc} | {recalls} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", nargs="?", default=os.environ.get("BENCH_DATA"))
    parser.add_argument("tasks", nargs="*", help=", ".join(FILES))
    parser.add_argument("--accuracy", action="store_true")
    parser.add_argument("--checkpoint", help="in place of the default")
    given = parser.parse_args()
    if not given.data or not set(given.tasks) <= set(FILES):
        parser.error(f"give the folder of samples, and any of: {', '.join(FILES)}")
    if given.accuracy:
        print("| Task | Rows | Accuracy | AUC | Right, by class |\n|---|--:|--:|--:|---|")
        for name in given.tasks or FILES:
            print_accuracy(Task(name, Path(given.data), checkpoint=given.checkpoint))
    elif "injection" in given.tasks:
        parser.error("no pipeline does what the injection detector does, so it has only --accuracy")
    else:
        show(lambda: measure(given.data, tuple(given.tasks) or TIMED, checkpoint=given.checkpoint))


if __name__ == "__main__":
    main()
