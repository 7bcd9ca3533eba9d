"""What four RAG metrics cost on a row of five documents, beside Ragas and DeepEval, at 0.3 s a request."""

import subprocess
import sys
from collections.abc import Iterator

from benchmarks.harness import DRIVERS, TARGET, Figure, drive, peer_python, show

ROWS = 2000
QUIET = {"DEEPEVAL_TELEMETRY_OPT_OUT": "1", "DEEPEVAL_DISABLE_DOTENV": "1", "RAGAS_DO_NOT_TRACK": "true"}
WORK = "Four RAG metrics"


def run(python: str, tool: str, rows: int, at_once: int) -> dict[str, float]:
    command = [sys.executable, DRIVERS / "rag_endpoint.py"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as endpoint:
        url = f"http://127.0.0.1:{int(endpoint.stdout.readline())}/v1"
        env = QUIET | {"OPENAI_BASE_URL": url, "OPENAI_API_KEY": "unused", "no_proxy": "127.0.0.1"}
        return drive(python, DRIVERS / "rag_tools.py", tool, rows, at_once, env=env)


def measure() -> Iterator[Figure]:
    # Each tool runs as many rows at once as suit it. The peers get fewer rows, as 2,000 take minutes.
    ours, by_default = (run(sys.executable, "evalmesh", ROWS, at_once) for at_once in (256, 0))
    peers = {
        "Ragas": run(peer_python("ragas", "ragas==0.4.3", "langchain-community<0.4.2"), "ragas", 256, 64),
        "DeepEval": run(peer_python("deepeval", "deepeval==4.3.1"), "deepeval", 60, 20),
    }
    for name, theirs in peers.items():
        for key, unit in ("requests", "requests a row"), ("characters", "prompt characters a row"):
            yield Figure(WORK, unit, ours[key], name, theirs[key], lower_is_better=True)
        yield Figure(
            f"{WORK}, one row", "s", ours["one_row"], name, theirs["one_row"], 3, lower_is_better=True
        )
        yield Figure(f"{WORK}, {ROWS:,} rows, 256 at once", "rows/s", ours["rate"], name, theirs["rate"], 8)
        yield Figure(
            "The same with our default `max_workers`", "rows/s", by_default["rate"], name, theirs["rate"]
        )
    yield Figure(WORK, "prompt characters a row", ours["characters"], TARGET, 21_000, 1, lower_is_better=True)


if __name__ == "__main__":
    show(measure)
