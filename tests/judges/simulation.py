"""The pacer against a model of a rate-limited endpoint, in simulated time."""

import heapq
import itertools
import math
import random
from dataclasses import dataclass

from evalmesh.judges.pacing import Pacer


class Bucket:
    """A limiter that lets `seconds` of its quota be saved up. `quota` may be a function of time."""

    def __init__(self, quota, seconds=1.0, retry_after=1.0):
        self.quota = quota if callable(quota) else lambda now: quota
        self.seconds, self.retry_after = seconds, retry_after
        self.tokens, self.time = math.inf, 0.0

    def admits(self, now):
        quota = self.quota(now)
        self.tokens = min(self.tokens + (now - self.time) * quota, max(quota * self.seconds, 1))
        self.time, admitted = now, self.tokens >= 1
        self.tokens -= admitted
        return admitted


class Window:
    """A limiter that starts counting afresh every `seconds`."""

    def __init__(self, quota, seconds):
        self.allowed, self.seconds, self.number, self.count = quota * seconds, seconds, 0, 0

    def admits(self, now):
        if now // self.seconds != self.number:
            self.number, self.count = now // self.seconds, 0
        self.count += 1
        self.retry_after = math.ceil(self.seconds - now % self.seconds)
        return self.count <= self.allowed


@dataclass
class Result:
    seconds: float
    refusals: int


def simulate(limiter, rows, latency=0.1, lag=0.005, failing=0.05, processes=1, width=256):
    """Return how the rows fared. `lag` is how long a refusal takes to come back."""
    pacers, running = [Pacer() for _ in range(processes)], [0] * processes
    replies, order, chance = [], itertools.count(), random.Random(0)
    now, unsent, done, refusals = 0.0, rows, 0, 0
    while done < rows:
        wake = math.inf
        for who, pacer in enumerate(pacers):
            while unsent and running[who] < width:
                if wait := pacer.take(now):
                    wake = min(wake, now + wait + 1e-9)
                    break
                now += 1e-6
                pacer.sending(now)
                unsent, running[who] = unsent - 1, running[who] + 1
                status = 429 if not limiter.admits(now) else 500 if chance.random() < failing else 200
                back = now + (latency if status == 200 else lag)
                heapq.heappush(replies, (back, next(order), who, status, now))
        if not replies or wake < replies[0][0]:
            now = wake
            continue
        back, _, who, status, sent_at = heapq.heappop(replies)
        now = max(now, back)
        running[who] -= 1
        done, unsent = done + (status == 200), unsent + (status != 200)
        if status == 200:
            pacers[who].accepted()
        elif status == 429:
            refusals += 1
            pacers[who].throttled(now, sent_at, limiter.retry_after)
    return Result(now, refusals)
