"""A clock that the test moves, and a backend whose jobs take time by it, so no test sleeps through a wait."""

import heapq
import itertools
from contextvars import copy_context

from evalmesh import Backend, Job, ResilientBackend
from evalmesh.core.evaluation import to_evaluations
from evalmesh.core.execute import execute
from evalmesh.runtime.timers import Timer


class FakeClock:
    def __init__(self):
        self.time, self._due, self._order = 0.0, [], itertools.count()

    def now(self):
        return self.time

    def call_later(self, seconds, callback):
        timer = Timer(callback)
        heapq.heappush(self._due, (self.time + max(seconds, 0), next(self._order), timer))
        return timer

    def advance(self, seconds):
        end = self.time + seconds
        while self._due and self._due[0][0] <= end:
            self.time, _, timer = heapq.heappop(self._due)
            if timer.callback:
                timer.callback()
        self.time = end


class SimulatedBackend(Backend):
    def __init__(self, clock):
        self.clock, self.latency, self.fault = clock, 0.01, None
        self.calls = []
        """The time, the evaluation and the position of each call."""

    def submit(self, job, report):
        self.calls += [(self.clock.time, each.name, at) for each in job.evaluations for at in job.positions]
        if self.fault:
            columns = job.failed(self.fault)
        else:
            columns = [[execute(each, record) for record in job.records] for each in job.evaluations]
        self.clock.call_later(self.latency, lambda: report(columns))


class Simulation:
    def __init__(self, config, *evaluations, fallback=False):
        self.clock, self.evaluations = FakeClock(), to_evaluations(evaluations)
        self.primary, self.spare = SimulatedBackend(self.clock), SimulatedBackend(self.clock)
        self.backend = ResilientBackend(
            self.primary, config, self.spare if fallback else None, clock=self.clock
        )
        self.asked, self.answers = [], []
        """When each record was submitted; and the position, time and outcome of each answer."""

    def submit(self, count=1, bulk=None):
        positions = range(len(self.asked), len(self.asked) + count)
        self.asked += [self.clock.time] * count
        records = [{"n": position} for position in positions]

        def report(columns):
            for column in columns:
                self.answers += [
                    (at, self.clock.time, cell[0]) for at, cell in zip(positions, column, strict=True)
                ]

        job = Job(self.evaluations, records, copy_context(), self.clock.time, positions=positions, bulk=bulk)
        self.backend.submit(job, report)

    def run(self):
        """Submit one record, wait for it, and return its first outcome."""
        before = len(self.answers)
        self.submit()
        while len(self.answers) == before:
            self.clock.advance(0.01)
        return self.answers[before][2]

    @property
    def outcomes(self):
        return [outcome for _, _, outcome in sorted(self.answers, key=lambda answer: answer[0])]

    def breaker(self, name):
        return self.backend.health()["evaluations"][name]["state"]


def assert_within_rate(times, rate, burst, slack=0.002):
    times = sorted(times)
    for first, last in itertools.combinations(range(len(times)), 2):
        assert last - first + 1 <= burst + rate * (times[last] - times[first] + slack)
