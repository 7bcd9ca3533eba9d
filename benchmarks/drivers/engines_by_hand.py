"""What a user would write by hand on each engine: a task a row, and tasks of 500 rows.

Usage: engines_by_hand.py celery|ray|temporal ADDRESS ROWS_ONE_BY_ONE ROWS_IN_CHUNKS
"""

import asyncio
import json
import os
import statistics
import subprocess
import sys
import time
from datetime import timedelta
from pathlib import Path
from uuid import uuid4

CHECKS = [lambda a: min(len(a) / 50, 1.0), lambda a: float("Regards" in a), lambda a: float("refund" in a)]


def score(rows):
    return [[{"score": (s := check(row["a"])), "passed": s >= 0.5} for check in CHECKS] for row in rows]


def rows_a_second(run, count, size):
    rows = [
        {"q": f"Question {n}?", "a": f"Dear customer {n}, your refund was issued. Regards."}
        for n in range(count)
    ]
    start = time.perf_counter()
    assert sum(map(len, run([rows[n : n + size] for n in range(0, count, size)]))) == count
    return count / (time.perf_counter() - start)


def round_trip_ms(run, trips):
    return statistics.median(1000 / rows_a_second(run, 1, 1) for _ in range(trips))


def measure(run, trips=200):
    rows_a_second(run, 2000, 500)
    return {
        "one_by_one": rows_a_second(run, int(sys.argv[3]), 1),
        "in_chunks": rows_a_second(run, int(sys.argv[4]), 500),
        "round_trip_ms": round_trip_ms(run, trips),
    }


def celery_app(url):
    from celery import Celery

    app = Celery("by_hand", broker=url, backend=url)
    return app, app.task(name="score")(score)


def on_celery(url):
    _, task = celery_app(url)
    worker = subprocess.Popen(
        [sys.executable, Path(__file__), "celery_worker", url], stdout=subprocess.DEVNULL
    )
    try:
        return measure(lambda chunks: [each.get(timeout=120) for each in list(map(task.delay, chunks))])
    finally:
        worker.terminate()
        worker.wait()


def on_celery_worker(url):
    os.dup2(1, 2)
    celery_app(url)[0].worker_main(["worker", "-c2", "-lERROR", "--without-mingle", "--without-gossip"])


def on_ray(address):
    import ray

    ray.init(address, logging_level="ERROR")
    task = ray.remote(score)
    return measure(lambda chunks: ray.get(list(map(task.remote, chunks))))


def on_temporal(host):
    from temporalio import activity, workflow
    from temporalio.client import Client
    from temporalio.worker import Worker

    limit = {"start_to_close_timeout": timedelta(seconds=60)}

    @activity.defn(name="score")
    async def score_activity(rows):
        return score(rows)

    global Score  # The SDK refuses a local class.

    @workflow.defn(sandboxed=False)
    class Score:
        @workflow.run
        async def run(self, rows):
            return await workflow.execute_activity("score", rows, **limit)

    async def main():
        client, loop, gate = await Client.connect(host), asyncio.get_running_loop(), asyncio.Semaphore(32)

        def through(execute, name, **options):
            async def one(chunk):
                async with gate:
                    return await execute(name, chunk, id=str(uuid4()), task_queue="by_hand", **options)

            async def every(chunks):
                return await asyncio.gather(*map(one, chunks))

            return lambda chunks: asyncio.run_coroutine_threadsafe(every(chunks), loop).result()

        async with Worker(client, task_queue="by_hand", workflows=[Score], activities=[score_activity]):
            figures = await asyncio.to_thread(measure, through(client.execute_workflow, "Score"), 20)
            bare = through(client.execute_activity, "score", **limit)
            return figures | {"bare_activity_ms": await asyncio.to_thread(round_trip_ms, bare, 50)}

    return asyncio.run(main())


if __name__ == "__main__":
    print(json.dumps(globals()[f"on_{sys.argv[1]}"](sys.argv[2])))
