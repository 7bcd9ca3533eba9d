"""A batch waits out an outage, and does not take bad records for one."""

import random
import threading
from collections import Counter

import pytest

from evalmesh import (
    CircuitBreakerConfig,
    ErrorInfo,
    EvalError,
    RateLimitConfig,
    ResilienceConfig,
    RetryConfig,
)
from evalmesh.core.errors import describe
from evalmesh.core.job import Batch
from evalmesh.judges.errors import Unavailable
from tests.resilience.simulation import Service, Simulation

DEFAULT = ResilienceConfig.default()
RETRIES_TAKE = 0.5 + 1 + 2


def wrapped(cause):
    error = RuntimeError("The moderation failed.")
    error.__cause__ = cause
    return error


@pytest.mark.parametrize("error", [ConnectionError(), RuntimeError(), Unavailable("the judge gave up")])
def test_a_batch_loses_no_row_to_an_outage_of_a_minute(error):
    service = Service()
    run = Simulation(DEFAULT, service, workers=8)
    run.feed(1500, Batch())
    run.clock.advance(0.2)
    service.error = error
    run.clock.advance(5)
    before = len(run.primary.calls)
    run.clock.advance(55)
    assert len(run.primary.calls) - before <= 3  # The probes.
    service.error = None
    run.clock.advance(40)
    assert run.statuses == ["passed"] * 1500


@pytest.mark.parametrize("rows", [1, 4])
@pytest.mark.parametrize("seconds", [0.3, 6, 295])
@pytest.mark.parametrize(
    ("config", "error"),
    [
        (DEFAULT, ConnectionRefusedError()),
        (DEFAULT, EvalError("busy", retryable=True)),
        (DEFAULT, wrapped(ConnectionRefusedError())),
        (ResilienceConfig.for_judges(), Unavailable("the judge gave up")),
    ],
)
def test_an_outage_costs_none_of_the_last_rows(config, error, seconds, rows):
    service = Service()
    run, batch = Simulation(config, service), Batch()
    run.submit(20, batch)
    run.clock.advance(1)
    service.error = error
    run.submit(rows, batch)
    run.clock.advance(seconds)
    service.error = None
    run.clock.advance(40)
    assert run.statuses == ["passed"] * (20 + rows)
    assert run.finished_at < 1 + 2 * seconds + 5


def test_a_slow_call_that_others_had_overtaken_is_not_lost_to_an_outage():
    service = Service(bad={0}, bad_error=ConnectionResetError)
    run = Simulation(DEFAULT, service)
    run.primary.latency = lambda n: 1 if n == 0 else 0.01
    run.submit(5, Batch())
    run.clock.advance(20)
    service.bad = ()
    run.clock.advance(40)
    assert run.statuses == ["passed"] * 5


def test_a_success_that_overlaps_the_start_of_an_outage_does_not_cost_a_row():
    service = Service(bad=set(range(20)) - {1}, bad_error=ConnectionRefusedError)
    run = Simulation(ResilienceConfig(CircuitBreakerConfig(), retry=RetryConfig(1, 2, False, 0.05)), service)
    run.primary.latency = lambda n: {0: 0.01, 1: 0.02}.get(n, 0.03)
    run.submit(20, Batch())
    run.clock.advance(20)
    service.bad = ()
    run.clock.advance(40)
    assert run.statuses == ["passed"] * 20


def test_a_batch_waits_for_its_backend_too():
    run = Simulation(DEFAULT, Service())
    run.primary.fault = ErrorInfo("backend_unavailable", "refused", retryable=True)
    run.submit(3, Batch())
    run.clock.advance(60)
    run.primary.fault = None
    run.clock.advance(40)
    assert run.statuses == ["passed"] * 3


@pytest.mark.parametrize("bad_error", [RuntimeError, TimeoutError, ConnectionError])
def test_rows_that_always_raise_take_only_as_long_as_their_retries(bad_error):
    bad = set(random.Random(1).sample(range(600), 180)) | {599}
    run = Simulation(DEFAULT, Service(bad=bad, bad_error=bad_error), workers=8)
    run.primary.latency = 0.001
    run.feed(600, Batch())
    run.clock.advance(2 * RETRIES_TAKE)
    assert [each.error and each.error.message for each in run.outcomes] == [
        f"{bad_error.__name__}: record {n} is bad" if n in bad else None for n in range(600)
    ]
    assert run.times_opened == 0


def test_bad_rows_that_fail_sooner_than_good_ones_succeed_pause_nothing():
    bad = set(range(0, 100, 3))
    run = Simulation(DEFAULT, Service(bad=bad))
    run.primary.latency = lambda n: 0.001 if n in bad else 2
    run.submit(100, Batch())
    run.clock.advance(2 * RETRIES_TAKE)
    assert Counter(run.statuses) == {"passed": 66, "error": 34}


def test_five_bad_rows_at_the_end_err_with_their_own_cause_and_pause_nothing():
    run = Simulation(DEFAULT, Service(bad=range(95, 100)), workers=8)
    run.feed(100, Batch())
    run.clock.advance(RETRIES_TAKE + 1)
    assert [(each.error.message, each.attempts) for each in run.outcomes[95:]] == [
        (f"RuntimeError: record {n} is bad", 4) for n in range(95, 100)
    ]
    assert run.times_opened == 0


def test_a_longer_run_of_bad_rows_at_the_end_waits_a_second_for_each():
    run = Simulation(DEFAULT, Service(bad=range(80, 100)), workers=8)
    run.feed(100, Batch())
    run.clock.advance(20)
    assert [each.error.kind for each in run.outcomes[80:]] == ["exception"] * 20


def test_a_run_of_bad_records_does_not_keep_a_batch_paused():
    run = Simulation(DEFAULT, Service(bad=range(100, 300)), workers=2)
    run.feed(1000, Batch())
    run.clock.advance(20)
    assert Counter(run.statuses) == {"passed": 800, "error": 200}


def test_a_record_that_breaks_the_connection_does_not_stop_a_slow_batch():
    run, batch = Simulation(DEFAULT, Service(bad={0}, bad_error=ConnectionResetError)), Batch()
    for _ in range(10):
        run.submit(1, batch)
        run.clock.advance(60)
    assert run.statuses == ["error"] + ["passed"] * 9 and not run.outcomes[0].error.fatal


def test_after_five_minutes_the_batch_stops_with_the_cause():
    run = Simulation(DEFAULT, Service(OSError("no route")))
    run.submit(20, Batch())
    run.clock.advance(299)
    assert not run.outcomes
    run.clock.advance(10)
    assert len(run.outcomes) == 20
    assert all(each.error.fatal and "no route" in each.error.message for each in run.outcomes)


def test_a_paused_batch_is_not_read_without_end():
    run = Simulation(ResilienceConfig.for_judges(), Service(Unavailable("down")), workers=8)
    run.feed(100_000, batch := Batch())
    run.clock.advance(100)
    assert len(run.asked) < 1000
    batch.wake = lambda: None
    batch.cancel()
    run.clock.advance(0)


@pytest.mark.parametrize("error", [ConnectionError(), RuntimeError(), EvalError("busy", retry_after=1)])
def test_the_preset_for_judges_repeats_nothing_else(error):
    run = Simulation(ResilienceConfig.for_judges(), Service(error))
    run.submit(50, Batch())
    run.clock.advance(0.1)
    assert [each.error.message for each in run.outcomes] == [describe(error).message] * 50
    assert len(run.primary.calls) == 50


def test_a_cancelled_batch_stops_waiting():
    config = ResilienceConfig(
        CircuitBreakerConfig(), RateLimitConfig(0.1, 6), RetryConfig(base_delay_seconds=20)
    )
    run, batch = Simulation(config, Service(OSError())), Batch()
    run.submit(20, batch)
    run.clock.advance(1)
    batch.cancel()
    run.clock.advance(0)
    assert [outcome.error.kind for outcome in run.outcomes] == ["cancelled"] * 20


@pytest.mark.parametrize("seed", [*range(25), 37, 42])
def test_outages_bad_records_hangs_bursts_and_pauses_in_any_mix(seed, monkeypatch):
    chance, successes, down = random.Random(seed), Counter(), [False]

    def jitter(low, high):
        # A retry that another test left running must not draw from this sequence, and so change the case.
        return (chance if threading.get_ident() == own_thread else random).uniform(low, high)

    own_thread = threading.get_ident()
    monkeypatch.setattr("evalmesh.resilience.retry._uniform", jitter)
    bad_share, bad_error = (
        chance.choice([0, 0.02, 0.3]),
        chance.choice([RuntimeError, ValueError, TimeoutError]),
    )
    bad = {n for n in range(2000) if chance.random() < bad_share}
    hung = {n for n in range(2000) if chance.random() < 0.005}

    def service(n):
        if down[0]:
            raise ConnectionRefusedError
        if n in bad:
            raise bad_error(f"record {n}")
        successes[n] += 1
        return True

    retry = chance.choice([None, RetryConfig(), RetryConfig(1, base_delay_seconds=0.05)])
    limit = chance.choice([None, RateLimitConfig(100, 10)])
    config = ResilienceConfig(CircuitBreakerConfig(), limit, retry)
    run, batch, live = Simulation(config, service, workers=chance.choice([1, 8, 64])), Batch(), set()
    run.primary.latency = lambda n: 1e6 if n in hung else chance.uniform(0.001, 0.05)

    for _ in range(12):
        event = chance.choice(["rows", "rows", "outage", "burst", "pause"])
        if event == "rows":
            run.submit(chance.choice([1, 4, 30, 100]), batch)
            run.clock.advance(chance.uniform(0, 1))
        elif event == "burst":
            live.update(range(len(run.asked), len(run.asked) + 20))
            run.traffic(1000, 0.02)
        elif event == "pause":
            run.clock.pause_host(chance.uniform(0.1, 2))
        else:
            down[0] = True
            run.submit(chance.choice([1, 4, 30]), batch)
            run.clock.advance(chance.choice([0.2, 6, 30, 200]))
            down[0] = False
            # Until a call has succeeded, two outages are one to the batch.
            bad.discard(len(run.asked))
            hung.discard(len(run.asked))
            run.submit(1, batch)
            run.clock.advance(75)
    run.clock.advance(1000)

    assert sorted(at for at, _, _ in run.answers) == list(range(len(run.asked)))
    lost = [(at, each.error) for at, _, each in run.answers if each.error and at not in bad | hung | live]
    assert not lost
    assert set(successes.values()) <= {1}
    assert not any(each.error.fatal for each in run.outcomes if each.error)
