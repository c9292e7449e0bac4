"""Rivals take turns within one run, and every figure is shown beside its target."""

import math
import statistics

import pytest

from fastnmt import _native
from fastnmt.benchmark.timing import seconds_taken, settle

_figures = []


@pytest.fixture
def race(benchmark):
    """race(ours, peers, rounds) gives the median seconds of ours, and of each peer by name."""

    def race(ours, peers, rounds):
        seconds = {name: [] for name in peers}

        def peers_turn():
            for name, peer in peers.items():
                seconds[name].append(seconds_taken(peer))
            settle()

        ours()
        benchmark.pedantic(ours, setup=peers_turn, rounds=rounds)
        medians = {name: statistics.median(times) for name, times in seconds.items()}
        return benchmark.stats["median"], medians

    return race


@pytest.fixture
def once(benchmark):
    """The rivals take their own turns, so pytest-benchmark sees only the whole."""
    return lambda function: benchmark.pedantic(function, rounds=1)


@pytest.fixture
def figure(request):
    """Records a figure. The benchmark fails at its end if any missed its target."""
    missed = []

    def figure(name, value, least=-math.inf, most=math.inf):
        target = f">= {least}" if least > -math.inf else f"<= {most}" if most < math.inf else ""
        if not least <= value <= most:
            missed.append(name)
            target += "  MISSED"
        _figures.append((request.node.name, f"  {name:52}{value:12,.3f}  {target}"))
        if benchmark := request.node.funcargs.get("benchmark"):
            benchmark.extra_info[name] = value

    yield figure
    assert not missed


def pytest_terminal_summary(terminalreporter):
    terminalreporter.section(f"figures, with {_native.Kernels().isa} kernels")
    for i, (test, line) in enumerate(_figures):
        if i == 0 or test != _figures[i - 1][0]:
            terminalreporter.line(test)
        terminalreporter.line(line)
