"""Timing rivals in one process, on a machine whose speed drifts."""

import gc
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field

_WARM_UP = 0.01  # Seconds, to wake the threads and refill the caches after a pause.
_LONG = 0.05  # A call this long warms itself up, so the first of a turn counts.
_TURN = 0.025
_SAMPLE = 0.001  # Shorter calls are timed in batches, so that reading the clock costs nothing.
_DEVICE_SAMPLE = 0.005  # A device's clock waits for the device, so it costs more to read.
_NAP = 0.02  # Two ticks of the coarsest clock that the system charges CPU time by.
_MOST_NAPS = 15


def settle() -> None:
    """Wait until this process's idle threads stop spinning."""
    for _ in range(_MOST_NAPS):
        before = time.process_time()
        time.sleep(_NAP)
        if time.process_time() - before < _NAP / 4:
            return


def seconds_taken(run: Callable[[], object]) -> float:
    """For one long call, once the last rival's threads are asleep."""
    settle()
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


@contextmanager
def no_collection() -> Iterator[None]:
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


@dataclass
class Stopwatch:
    """Collects the seconds that `run` takes inside `context`."""

    run: Callable[[], object]
    context: Callable[[], AbstractContextManager[object]] = nullcontext
    samples: list[float] = field(default_factory=list)
    has_run: bool = False  # The very first call may allocate or compile, so it never counts.
    device_clock: Callable[[], float] | None = None  # For calls that return before they are done.

    def take_turn(self) -> None:
        settle()
        run, clock = self.run, self.device_clock or time.perf_counter
        sample = _DEVICE_SAMPLE if self.device_clock else _SAMPLE
        with self.context(), no_collection():
            start, calls = clock(), 0
            while not calls or clock() - start < _WARM_UP:
                run()
                calls += 1
            if calls == 1 and self.has_run and clock() - start > _LONG:
                self.samples.append(clock() - start)
                return
            self.has_run = True
            batch = max(1, int(sample * calls / (clock() - start)))
            end = clock() + _TURN
            while True:
                start = clock()
                for _ in range(batch):
                    run()
                self.samples.append((clock() - start) / batch)
                if clock() > end:
                    return

    @property
    def median(self) -> float:
        return statistics.median(self.samples)

    @property
    def spread(self) -> float:
        """The interquartile range, as a share of the median."""
        if len(self.samples) < 2:
            return 0.0
        low, median, high = statistics.quantiles(self.samples, method="inclusive")
        return (high - low) / median


def race(watches: Sequence[Stopwatch], rounds: int) -> None:
    """Take turns, so that a slow spell falls on everyone. Earlier samples are dropped."""
    for watch in watches:
        watch.samples.clear()
    for _ in range(rounds):
        for watch in watches:
            watch.take_turn()
