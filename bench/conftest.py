"""Rivals take turns within one run, and every figure is shown beside its target."""

import math
import statistics
from collections import defaultdict
from functools import cache
from pathlib import Path

import pytest

from bench import page
from fastnmt.benchmark import machine
from fastnmt.benchmark.timing import seconds_taken, settle

_MACHINE = machine.headline()  # Before a test narrows the process to one core.
_collected = defaultdict(lambda: defaultdict(list))  # By file and test, even if deselected.
_figures, _finished = {}, set()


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


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    from tests.capi.library import Library, need_sentencepiece

    need_sentencepiece()
    return Library.install(tmp_path_factory.mktemp("library"))


@pytest.fixture(scope="session")
def build(library):
    """Compiles a C++ program against the C library."""
    root = Path(__file__).parent.parent
    return cache(
        lambda name: library.compile(root / name, "-O2", packages=["fastnmt", "sentencepiece"])
    )


@pytest.fixture
def figure(request):
    """Records a figure. The benchmark fails at its end if any missed its target.

    In the test's table its name is the row. The column is the test's case, unless one is given.
    """
    node = request.node
    own = _figures[node] = []

    def figure(name, value, least=-math.inf, most=math.inf, column=None):
        case = node.callspec.id.replace("-", ", ") if hasattr(node, "callspec") else ""
        own.append(page.Figure(name, case if column is None else column, value, least, most))
        if benchmark := node.funcargs.get("benchmark"):
            benchmark.extra_info[f"{column}: {name}" if column else name] = value

    yield figure
    assert not [one for one in own if one.is_missed]


def pytest_addoption(parser):
    parser.addoption(
        "--page",
        type=lambda name: Path(name).resolve(),
        help="rewrite this page's tables and charts",
    )


def pytest_configure(config):
    if config.getoption("page") and any("::" in argument for argument in config.args):
        raise pytest.UsageError("--page takes whole files; choose among their tests with -k")


def pytest_itemcollected(item):
    _collected[item.path.name][item.originalname].append(item)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """A table is written once all its cases have run, so that a later crash loses nothing."""
    report = yield
    if call.when == "call" and report.passed:
        _finished.add(item)
        if path := item.config.getoption("page"):
            found = {
                test: _finished.issuperset(cases) and [x for one in cases for x in _figures[one]]
                for test, cases in _collected[item.path.name].items()
            }
            page.update(path, item.path.name, found, _MACHINE)
    return report


def pytest_terminal_summary(terminalreporter):
    terminalreporter.section(f"figures, on {_MACHINE}")
    for test, figures in _figures.items():
        terminalreporter.line(test.name)
        for one in figures:
            name = (
                one.row
                if one.column in test.name.replace("-", ", ")
                else f"{one.row}, {one.column}"
            )
            verdict = one.target + "  MISSED" * one.is_missed
            terminalreporter.line(f"  {name:60}{one.value:12,.3f}  {verdict}")
