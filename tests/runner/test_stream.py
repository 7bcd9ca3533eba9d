import threading

from evalmesh import EvalError, async_evaluator, simple_eval
from tests.helpers import Peak, eventually


def drain(stream, news):
    rows = {}
    while stream.outstanding:
        assert news.wait(20)
        news.clear()
        rows.update(stream.take())
    return rows


def test_every_record_comes_back_under_its_key(make_evaluator):
    async def twice(x):
        return 2 * x

    news, keys = threading.Event(), range(1000, 0, -7)
    stream = make_evaluator(lambda x: x, twice).stream(news.set)
    stream.put(keys, [{"x": key} for key in keys])
    scores = {key: [cell[0].value.score for cell in cells] for key, cells in drain(stream, news).items()}
    assert scores == {key: [key, 2 * key] for key in keys}


def test_a_finished_evaluation_waits_for_no_other_and_outlives_a_cancellation():
    over, rows = threading.Event(), {}
    evaluator = async_evaluator(
        simple_eval("hangs", lambda _: over.wait()), simple_eval("quick", lambda _: True)
    )
    stream = evaluator.stream(lambda: None)
    stream.put([5], [{}])
    eventually(lambda: rows.update(stream.take()) or rows)
    assert rows[5][0] is None and rows[5][1][0].status == "passed" and stream.outstanding == 1
    stream.cancel()
    eventually(lambda: rows.update(stream.take()) or not stream.outstanding)
    assert rows[5][0] is None and rows[5][1] is not None and stream.room() == 0
    assert evaluator.flush(20)
    over.set()


def test_one_outcome_among_many_that_hang_still_wakes_the_caller():
    news, together, gates = threading.Event(), threading.Barrier(21), [threading.Event() for _ in range(20)]

    def wait(x):
        together.wait(20)
        return gates[x].wait(20)

    stream, rows = async_evaluator(wait).stream(news.set, max_workers=20), {}
    stream.put(range(20), [{"x": x} for x in range(20)])
    together.wait(20)
    assert stream.take() == []
    gates[7].set()
    while not rows:
        assert news.wait(10)
        news.clear()
        rows.update(stream.take())
    assert list(rows) == [7]
    for gate in gates:
        gate.set()
    assert len(drain(stream, news)) == 19


def test_a_stream_can_have_a_bound_of_its_own():
    news, peak, together = threading.Event(), Peak(), threading.Barrier(10)

    def meet(x):
        with peak:
            return together.wait(20) >= 0

    stream = async_evaluator(meet, max_workers=2).stream(news.set, max_workers=10)
    stream.put(range(50), [{"x": 1}] * 50)
    assert [cells[0][0].status for cells in drain(stream, news).values()] == ["passed"] * 50
    assert peak.most == 10


def test_an_error_of_the_kind_cancelled_is_an_ordinary_error(make_evaluator):
    class OrderCancelled(EvalError):
        kind = "cancelled"

    def check(x):
        raise OrderCancelled("The order was cancelled.")

    news = threading.Event()
    stream = make_evaluator(check, simple_eval("spared", check).with_fallback(lambda x: True)).stream(
        news.set
    )
    stream.put([0], [{"x": 1}])
    (erred,), (spared,) = drain(stream, news)[0]
    assert (erred.error.message, spared.degraded, stream.error) == ("The order was cancelled.", True, None)
