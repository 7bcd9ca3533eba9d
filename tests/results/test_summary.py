import random
from collections import Counter

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evalmesh.core.outcome import skipped
from evalmesh.core.usage import Usage
from evalmesh.results.items import Item, in_batches
from evalmesh.results.metrics import counterpart, item_status, outcome_for
from evalmesh.results.runs import Step
from evalmesh.results.summary import summarise
from evalmesh.results.tally import MAX_LABELS, Tally
from tests.store.builders import broken, scored

STEPS = [Step("check", "")]


def finished(*outcomes):
    item = Item({"question": "Q"}, outcomes=list(outcomes))
    item.status = item_status(item)
    return item


def fallback(value, metric=None, **score):
    return msgspec.structs.replace(scored("check", value, True, metric, **score), degraded=True)


def tally_of(items, batch=100):
    tally = Tally()
    for part in in_batches(items, batch):
        tally.add(part)
    return tally


def test_a_fallback_is_counted_apart_and_once_for_each_metric():
    real = [scored("check", 0.0, False, "a"), scored("check", 0.2, None, "b")]
    stand_in = [fallback(1.0, "x", usage=Usage(5, 1)), fallback(1.0, "y", label="fine")]
    items = [finished(*real), finished(*stand_in), finished(broken("check"))]
    summary = summarise(tally_of(items), STEPS)
    a, b = summary.metrics
    assert (a.name, a.mean, a.pass_rate, b.name, b.mean, b.labels) == ("check.a", 0, 0, "check.b", 0.2, {})
    assert a.coverage == b.coverage == "1 of 3 scored, 1 error, 1 by a fallback"
    assert (summary.fallbacks, summary.statuses["fallback"], summary.statuses["passed"]) == (1, 1, 0)
    assert summary.usage == a.usage + b.usage == Usage(5, 1)
    assert [outcome_for(item, b).status for item in items] == ["measured", "passed", "error"]
    assert counterpart(summarise(tally_of(items[1:]), STEPS), b).fallbacks == 1


def test_a_metric_that_only_erred_is_not_taken_for_its_neighbour():
    error = broken("check")
    error.value.name = "a"
    summary = summarise(tally_of([finished(error, scored("check", 1.0, True, "b"))]), STEPS)
    assert [counterpart(summary, metric) for metric in summary.metrics] == summary.metrics


NUMBERS = st.floats(-1e6, 1e6)
CELLS = st.one_of(
    st.builds(lambda value, passed: [scored("check", value, passed)], NUMBERS, st.none() | st.booleans()),
    st.builds(lambda a, b: [scored("check", a, None, "a"), scored("check", b, None, "b")], NUMBERS, NUMBERS),
    st.builds(lambda label: [scored("check", None, label=label)], st.sampled_from("xyz")),
    st.sampled_from([[broken("check")], skipped("check", "No."), [fallback(1.0)], []]),
)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(CELLS, max_size=30), st.integers(0, 30), st.randoms())
def test_order_batching_and_merging_change_no_figure(cells, cut, chance):
    items = [finished(*cell) for cell in cells]
    whole = summarise(tally_of(items), STEPS)
    chance.shuffle(items)
    merged = msgspec.json.decode(msgspec.json.encode(tally_of(items[:cut], batch=3)), type=Tally)
    merged.merge(tally_of(items[cut:]))
    for ours, theirs in zip(summarise(merged, STEPS).metrics, whole.metrics, strict=True):
        assert (ours.coverage, ours.histogram, ours.labels) == (
            theirs.coverage,
            theirs.histogram,
            theirs.labels,
        )
        assert ours.mean == pytest.approx(theirs.mean) and ours.total == len(items)
    assert summarise(merged, STEPS).statuses == whole.statuses


def labelled(labels, batch):
    tally = tally_of((finished(scored("check", None, label=label)) for label in labels), batch)
    return tally, summarise(tally, STEPS).metrics[0]


@pytest.mark.parametrize("batch", [10, 5000])
def test_the_commonest_labels_are_shown_however_late_they_come(batch):
    _, metric = labelled([*map(str, range(60)), *["toxic"] * 4940], batch)
    assert next(iter(metric.labels.items())) == ("toxic", 4940) and metric.labels_exact


def test_endless_labels_take_bounded_memory_and_never_give_a_false_count():
    chance = random.Random(0)
    labels = [f"old {n % MAX_LABELS}" for n in range(3 * MAX_LABELS)]
    labels += ["toxic" if chance.random() < 0.02 else f"new {n}" for n in range(8000)]
    tally, metric = labelled(labels, 50)
    assert len(tally.metrics[0].labels.counts) <= MAX_LABELS and next(iter(metric.labels)) == "toxic"
    true = Counter(labels)
    assert not metric.labels_exact and all(count <= true[label] for label, count in metric.labels.items())
    assert metric.labels["toxic"] >= true["toxic"] - len(labels) / MAX_LABELS
