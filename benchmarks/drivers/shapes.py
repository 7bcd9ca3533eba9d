"""Score a JSONL file in the shape that $SHAPE names.

Usage: shapes.py by_hand|by_hand_saved|run_many|evaluate FILE

This is also the `--evals` file for the command line.
"""

import asyncio
import json
import os
import re
import sqlite3
import sys
import time
from concurrent.futures import ThreadPoolExecutor

NUMBER = re.compile(r"\d{4}")


def overlap(response, context):
    said = set(response.lower().split())
    return len(said & set(context.lower().split())) / len(said)


def has_number(response, context):
    return NUMBER.search(response) is not None


def is_brief(response, context):
    return len(response.split()) < 50


def lookup(response, context):
    time.sleep(0.01)
    return True


async def judge(response, context):
    return await asyncio.sleep(0.1, True)


def stalls(response, context):
    if "5000 " in response:
        time.sleep(2)
    return True


def renamed(function, name):
    def check(response, context):
        return function(response, context)

    check.__name__ = name
    return check


CHEAP = [overlap, has_number, is_brief]
EVALS = {
    "many": [renamed(CHEAP[n % 3], f"check_{n}") for n in range(30)],
    "mixed": [*CHEAP, lookup, judge],
    "stalling": [*CHEAP, stalls],
}.get(os.environ["SHAPE"], CHEAP)


def rows(path):
    with open(path) as file:
        yield from map(json.loads, file)


async def judge_all(records):
    gate = asyncio.Semaphore(256)

    async def one(row):
        async with gate:
            return await judge(row["response"], row["context"])

    return await asyncio.gather(*map(one, records))


def by_hand(path, save=all):
    """The floor: a plain loop, which hands the waits that it knows of to threads or to an event loop."""

    def scored(pool):
        waits = [pool.submit(asyncio.run, judge_all(list(rows(path))))] if judge in EVALS else []
        for row in rows(path):
            scores = {}
            for check in EVALS:
                if check is lookup or (check is stalls and "5000 " in row["response"]):
                    waits.append(pool.submit(check, row["response"], row["context"]))
                elif check is not judge:
                    scores[check.__name__] = check(row["response"], row["context"])
            yield row, scores
        assert all(wait.result() for wait in waits)

    with ThreadPoolExecutor(8) as pool:
        save(scored(pool))


def by_hand_saved(path):
    with sqlite3.connect("by_hand.db") as database:
        database.execute("create table if not exists results (result)")
        insert = "insert into results values (?)"
        by_hand(path, lambda scored: database.executemany(insert, ([json.dumps(each)] for each in scored)))


def run_many(path):
    from evalmesh import async_evaluator

    assert not any(batch.error_count for batch in async_evaluator(*EVALS).run_many(rows(path)))


def evaluate(path):
    from evalmesh.experiments import evaluate

    assert not any(metric.errors for metric in evaluate(path, evaluators=EVALS).summary.metrics)


if __name__ == "__main__":
    globals()[sys.argv[1]](sys.argv[2])
