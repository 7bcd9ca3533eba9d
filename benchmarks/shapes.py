"""Awkward inputs through each interface, beside a hand-written script that does the least it can.

Every time is for a whole process. The script of a saved run writes each row to SQLite, with no index.
"""

import json
import random
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import DRIVERS, EVALMESH, Figure, seconds, show
from tests.server.running import Serve

DRIVER = DRIVERS / "shapes.py"
SHAPES = {
    "small": ("100 rows", 100, 60, 0),
    "long": ("2,000 texts of 100 KB", 2000, 12_000, 0),
    "wide": ("20,000 rows of 200 columns", 20_000, 60, 200),
    "many": ("30 evaluations on 20,000 rows", 20_000, 60, 0),
    "mixed": ("Cheap, 10 ms and 100 ms checks on 4,000 rows", 4000, 60, 0),
    "stalling": ("100,000 rows, ten of which take 2 s", 100_000, 60, 0),
}
"""Each shape's title, rows, words of context and further columns."""


def write_rows(path: Path, count: int, words: int, columns: int) -> None:
    chance = random.Random(0)
    vocabulary = ["".join(chance.choices("etaoinshrdlu", k=chance.randint(3, 11))) for _ in range(3000)]
    contexts = [" ".join(chance.choices(vocabulary, k=words)) for _ in range(50)]
    with path.open("w") as file:
        for n in range(count):
            row = {
                "response": f"{n} " + " ".join(chance.choices(vocabulary, k=30)),
                "context": contexts[n % 50],
            }
            row |= {f"column_{column}": vocabulary[(n + column) % 3000] for column in range(columns)}
            file.write(json.dumps(row) + "\n")


def one_shape(shape: str, folder: Path) -> Iterator[Figure]:
    title, *size = SHAPES[shape]
    write_rows(data := folder / "rows.jsonl", *size)

    def timed(*command: object, url: str = "") -> float:
        return seconds(*command, cwd=folder, env={"SHAPE": shape, "EVALMESH_URL": url})

    def script(how: str, url: str = "") -> float:
        return timed(sys.executable, DRIVER, how, data, url=url)

    yield Figure(f"{title}: `run_many`", "s", script("run_many"), "by hand", script("by_hand"), 0.5, True)
    floor = script("by_hand_saved")
    with Serve() as server:
        times = {
            "`evaluate`, saved": script("evaluate"),
            "`evalmesh run`, saved": timed(*EVALMESH, "run", data, "--evals", DRIVER),
            "`evaluate`, saved over HTTP": script("evaluate", server.url),
        }
    for interface, took in times.items():
        yield Figure(f"{title}: {interface}", "s", took, "by hand", floor, 0.5, True)


def measure(shapes: list[str] | None = None) -> Iterator[Figure]:
    for shape in shapes or SHAPES:
        with tempfile.TemporaryDirectory() as folder:
            yield from one_shape(shape, Path(folder))


if __name__ == "__main__":
    show(lambda: measure(sys.argv[1:]))
