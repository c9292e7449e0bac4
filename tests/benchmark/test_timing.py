from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from fastnmt.benchmark import timing
from fastnmt.benchmark.layers import fastest
from fastnmt.benchmark.rivals.entry import Entry
from fastnmt.benchmark.timing import Stopwatch, race, settle


class Clock:
    """Stands in for the time module. Reading it takes a microsecond."""

    def __init__(self):
        self.now = self.spinning_until = 0.0

    def sleep(self, seconds):
        self.now += seconds

    def perf_counter(self):
        self.now += 1e-6
        return self.now

    def process_time(self):
        return min(self.now, self.spinning_until)


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(timing, "time", clock := Clock())
    return clock


@pytest.mark.parametrize("seconds", [2e-6, 3e-3, 0.015])
def test_the_clock_and_a_cold_start_are_not_counted(clock, seconds):
    state = SimpleNamespace(cold=True)

    @contextmanager
    def context():
        state.cold = True
        yield

    def run():
        clock.sleep(seconds * (3 if state.cold else 1))
        state.cold = False

    watch = Stopwatch(run, context)
    race([watch], 2)
    assert max(watch.samples) == pytest.approx(seconds, rel=0.01)


def test_a_long_call_is_warmed_up_only_once(clock):
    seconds = iter([9.0, 2.0, 2.0, 2.0])
    watch = Stopwatch(lambda: clock.sleep(next(seconds)))
    race([watch], 3)
    assert watch.samples == pytest.approx([2.0] * 3, rel=0.01)


@pytest.mark.parametrize(("spinning", "waited"), [(0, 0.02), (0.09, 0.12), (100, 0.3)])
def test_the_pause_outlasts_spinning_threads_but_ends(clock, spinning, waited):
    clock.spinning_until = spinning
    settle()
    assert clock.now == pytest.approx(waited)


def test_each_rival_is_shown_at_its_best(clock):
    def entry(threads, seconds):
        return Entry("rival", threads, lambda: clock.sleep(seconds), dict)

    groups = {"a": [entry(1, 0.004), entry(2, 0.002), entry(3, 0.0021)], "b": [entry(1, 0.005)]}
    best = fastest(groups, rounds=3)
    assert [(e.threads, round(e.watch.median, 4)) for e in best.values()] == [
        (2, 0.002),
        (1, 0.005),
    ]
