import ast
import gc
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest

from evalmesh.core.conversion import parse_literal
from evalmesh.core.fingerprint.source import Source

ROWS = [["a"]] * 3000


class ParsesWhenCollected:
    """Stands for any finaliser that logs a traceback, which Python parses to underline it."""

    def __init__(self):
        self.cycle = self

    def __del__(self):
        ast.parse("x")


@pytest.mark.parametrize(
    "read", [parse_literal, lambda text: ast.literal_eval(Source(text).tree.body[0].value)]
)
def test_a_parse_survives_a_finaliser_that_also_parses(read):
    text = repr(ROWS)
    gc.collect()
    ParsesWhenCollected()
    assert read(text) == ROWS


def test_parsing_on_many_threads_leaves_the_warning_filters_as_they_were():
    before = list(warnings.filters)
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(parse_literal, [repr(ROWS[:300])] * 200)) == [ROWS[:300]] * 200
    assert warnings.filters == before


@pytest.mark.filterwarnings("error")
def test_an_unknown_escape_is_kept_without_a_warning():
    assert parse_literal(r"['\d']") == [r"\d"]
