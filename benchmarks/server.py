"""A large run's pages beside a small run's, and an experiment through the server beside a local one."""

import http.client
import json
import random
import statistics
import sys
import tempfile
import time

from benchmarks.harness import Figure, drive, show

SMALL, LARGE, THROUGH = 1_000, 1_000_000, 50_000
# A large run's page comes before its filter's figures. The small run's is asked to, so that they are alike.
PAGES = {
    "Run page": "?",
    "Its last page": "?page={last_page}",
    "An item, with Previous and Next": "/items/{middle}?status=failed",
    "Items by status": "?status=failed",
    "Items with an error, which are rare": "?status=error",
    "Items that failed a metric": "?outcome.overlap=failed",
    "Items in a range of scores": "?min.overlap=0.4&max.overlap=0.5",
    "Items by metadata": "?field.topic=topic-3",
    "Items under three filters": "?field.topic=topic-3&outcome.overlap=failed&min.length=220",
    "Items with a common word": "?q=word17",
    "Items sorted by a score": "?sort=value.overlap",
    "Items with a word that none has": "?q=absent",
}
FIRST_VISITS = {
    "The figures of a filter that an eighth of the items match": "?field.topic=topic-3&count_up_to={count}",
    "A breakdown": "/breakdown?by=topic",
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
        yield from page_figures(connection)


def page_figures(connection):
    def both(query):
        sizes = ({"count": n, "middle": n // 2, "last_page": n // 50} for n in (LARGE, SMALL))
        return [
            milliseconds(connection, f"/runs/rows-{each['count']}{query.format(**each)}") for each in sizes
        ]

    times = {work: [both(f"{query}&count_up_to=0") for _ in range(9)] for work, query in PAGES.items()}
    times |= {work: [both(query)] for work, query in FIRST_VISITS.items()}  # The server keeps these.
    for work, pairs in times.items():
        large, small = map(statistics.median, zip(*pairs, strict=True))
        target = None if "none has" in work else 1 / 5
        yield Figure(f"{work}, {LARGE:,} items", "ms", large, f"{SMALL:,} items", small, target, True)


if __name__ == "__main__":
    experiment(sys.argv[1], int(sys.argv[2])) if sys.argv[1:] else show(measure)
