"""A large run's pages beside a small run's, and an experiment through the server beside a local one."""

import http.client
import json
import random
import statistics
import sys
import tempfile
import time

from benchmarks.harness import Figure, drive, show

SMALL, LARGE, THROUGH = 1_000, 100_000, 50_000
PAGES = {
    "Run page": "",
    "Items by status": "?status=failed",
    "Items that erred, which are rare": "?status=error",
    "Items that failed a metric": "?metric=overlap&outcome=failed",
    "Items in a range of scores": "?metric=overlap&min=0.4&max=0.5",
    "Items sorted by a score": "?metric=overlap&sort=value",
    "Items by metadata": "?field=topic&value=topic-3",
    "Items with a common word": "?q=word17",
    "Items with a word that none has": "?q=absent",
}


def rows(count):
    chance, words = random.Random(0), [f"word{number}" for number in range(200)]
    for number in range(count):
        question, response = (" ".join(chance.choices(words, k=size)) for size in (12, 30))
        inputs = {"question": question, "response": response, "number": number}
        yield {"inputs": inputs, "metadata": {"topic": f"topic-{number % 8}"}}


def overlap(question: str, response: str):
    share = sum(word in response for word in question.split()) / 12
    return {"score": share, "passed": share > 0.15}


def is_brief(response: str, number: int) -> bool:
    if number % 5000 == 500:
        raise ValueError("This one cannot be scored.")
    return len(response) < 230


def length(response: str) -> int:
    return len(response)


def experiment(url, count):
    """Run in a process of its own, and print the rows a second."""
    from evalmesh.experiments import evaluate, init

    init(url)
    dataset, start = list(rows(count)), time.perf_counter()
    run = evaluate(dataset=dataset, evaluators=[overlap, is_brief, length], name=f"rows-{count}")
    seconds = time.perf_counter() - start
    assert run.summary.done == count
    print(json.dumps({"rate": count / seconds}))


def rate(url, count):
    return drive(sys.executable, "-m", "benchmarks.server", url, count)["rate"]


def milliseconds(connection, path):
    start = time.perf_counter()
    connection.request("GET", path, headers={"Accept": "text/html"})
    response = connection.getresponse()
    assert response.read() and response.status == 200
    return 1000 * (time.perf_counter() - start)


def measure():
    from tests.server.running import Serve

    with tempfile.TemporaryDirectory() as folder, Serve() as server:
        rates = [(rate(server.url, THROUGH), rate(f"sqlite:///{folder}/local.db", THROUGH)) for _ in range(3)]
        served, local = map(statistics.median, zip(*rates, strict=True))
        yield Figure(
            "Experiment through the server, three cheap checks", "rows/s", served, "local", local, 0.5
        )

        for count in (SMALL, LARGE):
            rate(server.url, count)
        connection = http.client.HTTPConnection("127.0.0.1", server.port)
        for work, query in PAGES.items():
            times = [
                [milliseconds(connection, f"/runs/rows-{count}{query}") for count in (LARGE, SMALL)]
                for _ in range(15)
            ]
            large, small = map(statistics.median, zip(*times, strict=True))
            yield Figure(f"{work}, {LARGE:,} items", "ms", large, f"{SMALL:,} items", small, 1 / 3, True)


if __name__ == "__main__":
    experiment(sys.argv[1], int(sys.argv[2])) if sys.argv[1:] else show(measure)
