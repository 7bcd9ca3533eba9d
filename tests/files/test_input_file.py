import gzip
import subprocess
import sys

import pandas
import pytest

from evalmesh.files import read_table

ROWS = [{"question": "Où?", "response": "Là"}, {"question": "Quand?", "response": "Hier"}]


@pytest.mark.parametrize(
    "name", ["app.log", "app.log.2", "app.log-20270101", "app.log.2027-01-01_13", "app.ndjson.1"]
)
def test_a_rotated_log_is_json_lines(tmp_path, name):
    (tmp_path / f"{name}.gz").write_bytes(gzip.compress(b'{"a": 1}\n'))
    assert list(read_table(tmp_path / f"{name}.gz")) == [{"a": 1}]


@pytest.mark.parametrize("pack", [gzip.compress, bytes], ids=["packed", "already unpacked"])
@pytest.mark.parametrize(
    "suffix, method", [("csv", "to_csv"), ("xlsx", "to_excel"), ("parquet", "to_parquet")]
)
def test_any_format_may_be_gzipped(tmp_path, suffix, method, pack):
    getattr(pandas.DataFrame(ROWS), method)(plain := tmp_path / f"rows.{suffix}", index=False)
    (packed := tmp_path / f"rows.{suffix}.gz").write_bytes(pack(plain.read_bytes()))
    table = read_table(packed)
    assert list(zip(table, table, strict=True)) == [(row, row) for row in ROWS]


DIES_WHILE_READING = """
import os, sys
from evalmesh.experiments import evaluate, snapshot

snapshot.as_row = lambda row: os._exit(9)  # As with SIGKILL, nothing gets to tidy up.
evaluate(sys.argv[1], evaluators=[lambda response: True])
"""


@pytest.mark.parametrize("name", ["-", "rows.jsonl.gz"])
def test_a_process_that_dies_while_reading_leaves_no_copy(tmp_path, monkeypatch, name):
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    text = b'{"response": "private"}\n'
    (tmp_path / "rows.jsonl.gz").write_bytes(gzip.compress(text))
    done = subprocess.run([sys.executable, "-c", DIES_WHILE_READING, name], input=text, cwd=tmp_path)
    assert (done.returncode, list(temporary.iterdir())) == (9, [])
