"""Judge calls a second, beside bare aiohttp and the OpenAI SDK, and under quotas that nobody is told."""

import json
import subprocess
import sys
import tempfile
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.harness import DRIVERS, EVALMESH, TARGET, Figure, drive, peer_python, seconds, show

CLIENTS = DRIVERS / "judge_clients.py"
ROWS = 10_000
QUOTAS = [(50, 0.1, 1000), (10, 0.5, 200), (200, 1.0, 4000)]
"""Requests a second, latency and rows."""


@contextmanager
def endpoint(*options: object) -> Iterator[dict[str, str]]:
    """Yield the variables that send a client to a new endpoint."""
    command = [sys.executable, DRIVERS / "judge_endpoint.py", *map(str, options)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        url = f"http://127.0.0.1:{int(process.stdout.readline())}/v1"
        yield {"OPENAI_BASE_URL": url, "OPENAI_API_KEY": "unused", "no_proxy": "127.0.0.1"}


def refusals(env: dict[str, str]) -> int:
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(env["OPENAI_BASE_URL"]) as reply:
        return json.load(reply).get("429", 0)


def write_rows(folder: Path, count: int) -> Path:
    path = folder / f"{count}.jsonl"
    rows = ({"response": f"Dear customer {n}, your refund was issued. Regards."} for n in range(count))
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def unthrottled(folder: Path) -> Iterator[Figure]:
    rows, work = write_rows(folder, ROWS), f"A 100 ms judge, 256 at once, {ROWS:,} rows"
    with endpoint() as env:
        ours = drive(sys.executable, CLIENTS, "evalmesh", rows, env=env)
        bare = drive(sys.executable, CLIENTS, "aiohttp", rows, env=env)
        sdk = drive(peer_python("openai", "openai"), CLIENTS, "openai", rows, env=env)
        assert ours["scored"] == ROWS
        yield Figure(work, "rows/s", ours["rate"], "OpenAI SDK", sdk["rate"], 3.5)
        yield Figure(work, "rows/s", ours["rate"], "bare aiohttp", bare["rate"], 0.95)
        yield Figure(work, "CPU µs a row", ours["cpu_us"], "bare aiohttp", bare["cpu_us"], None, True)

        command = [*EVALMESH, "run", rows, "--check", "coherence", "--model", "openai/gpt-6-luna"]
        cli = ROWS / seconds(*command, env=env, cwd=folder)
        script = ROWS / seconds(sys.executable, CLIENTS, "aiohttp", rows, env=env)
        work = "The same through the CLI, saved, whole process"
        yield Figure(work, "rows/s", cli, "bare aiohttp, whole process", script, 0.8)
        yield Figure(work, "rows/s", cli, "bare aiohttp, requests only", bare["rate"], 0.8)


def throttled(folder: Path) -> Iterator[Figure]:
    for quota, latency, count in QUOTAS:
        work = f"An untold quota of {quota}/s, {latency:g} s a call, 5% failing, {count:,} rows"
        with endpoint("--quota", quota, "--latency", latency, "--failing", 0.05) as env:
            ours = drive(sys.executable, CLIENTS, "evalmesh", write_rows(folder, count), env=env)
            yield Figure(work, "rows scored", ours["scored"], "all", count, 1.0)
            yield Figure(work, "rows/s", ours["rate"], "the quota", quota, 0.9)
            yield Figure(work, "429s", refusals(env), TARGET, 30, 1.0, lower_is_better=True)


def erratic(folder: Path) -> Iterator[Figure]:
    rows, rates = write_rows(folder, ROWS), {}
    for share in 0, 0.01, 0.05:
        with endpoint("--refusing", share) as env:
            ours = drive(sys.executable, CLIENTS, "evalmesh", rows, env=env)
        assert ours["scored"] == ROWS
        rates[share] = ours["rate"]
        if share:
            work = f"{share:.0%} of requests get a 429 at random, {ROWS:,} rows"
            yield Figure(work, "rows/s", rates[share], "with none", rates[0], 0.5)


def measure() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        yield from unthrottled(Path(folder))
        yield from throttled(Path(folder))
        yield from erratic(Path(folder))


if __name__ == "__main__":
    show(measure)
