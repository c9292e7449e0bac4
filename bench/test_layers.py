"""The layers, on the shapes and beside the peers of `fastnmt bench suite`."""

import math
import statistics
from dataclasses import replace
from functools import partial

import pytest
import torch
from torch.nn.utils.rnn import pack_padded_sequence

from bench.process import measure
from fastnmt import _native
from fastnmt.benchmark import chart
from fastnmt.benchmark.layers import RIVALS, Comparison, Contest, fastest
from fastnmt.benchmark.problem import Problem
from fastnmt.benchmark.report import title
from fastnmt.benchmark.rivals import ours
from fastnmt.benchmark.rivals.entry import Entry
from fastnmt.benchmark.shapes import Shape, suite

CORES = _native.usable_cores()
ROUNDS = 7
LARGE = 64  # Rows.

cells = pytest.mark.parametrize("cell", ["gru", "lstm"])
both_ways = pytest.mark.parametrize("backward", [False, True], ids=["forward", "backward"])
modes = pytest.mark.parametrize("mode", ["frozen", "live", "backward"])


@pytest.fixture
def run_suite(once):
    def run_suite(contest):
        if contest.missing:
            pytest.skip(f"needs {', '.join(contest.missing)}")
        comparisons = once(lambda: [contest.compare(shape) for shape in suite(contest.cell)])
        assert not [(c.shape, r) for c in comparisons for r in c.results.values() if not r.agrees]
        return comparisons

    return run_suite


@pytest.fixture
def best_seconds(once):
    """Each group's fastest entry's, with all of them taking turns."""

    def best_seconds(*groups):
        best = once(partial(fastest, dict(enumerate(groups)), ROUNDS))
        return [entry.watch.median for entry in best.values()]

    return best_seconds


def our_entries(problem, mode, threads=(1, CORES)):
    rival = ours.frozen if mode == "frozen" else ours.live
    return [entry for count in set(threads) for entry in rival(problem, "fp32", count)]


@pytest.fixture
def hold(figure):
    """A column of the table: the ratio at each shape, and their mean."""

    def hold(column, comparisons, ratio, mean, least=lambda comparison: -math.inf):
        ratios = list(map(ratio, comparisons))
        for comparison, one in zip(comparisons, ratios, strict=True):
            figure(str(comparison.shape), one, least=least(comparison), column=column)
        figure("Geometric mean", statistics.geometric_mean(ratios), least=mean, column=column)

    return hold


def times_torch(comparison):
    return comparison.times_torch(ours.LIVE)


@cells
@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_frozen(figure, hold, run_suite, pytestconfig, cell, precision):
    page = (cell, precision) == ("gru", "fp32") and pytestconfig.getoption("page")
    contest = Contest(cell, precision, only=[name for name in RIVALS if page or name != "live"])
    comparisons, column = run_suite(contest), f"{cell.upper()}, {precision}"
    name = ours.FROZEN + " int8" * (precision == "int8")
    ratio = partial(Comparison.times_fastest_peer, name=name)
    if precision == "int8":
        hold(column, comparisons, ratio, mean=2)
        error = 100 * max(c.results[name].error for c in comparisons)
        figure("Relative RMS error at worst, %", error, most=2, column=column)
        return
    hold(column, comparisons, ratio, mean=2, least=lambda _: 0.95)
    for c in comparisons:
        if c.shape.batch >= LARGE:
            share = 100 * c.results[name].share_of_peak
            figure(f"% of peak at {c.shape}", share, least=85, column=column)
    if page:
        chart.save(
            page.with_name("gru.svg"), f"{title(contest)}\n{contest.headline()}", comparisons
        )


@cells
@both_ways
def test_live(hold, run_suite, cell, backward):
    def least(comparison):
        if cell == "gru" and not backward:
            return 1.5
        if cell == "lstm" or comparison.results[ours.LIVE].share_of_peak >= 0.7:
            return 0.95
        return 1.2 if comparison.shape.time == 1 else 2

    comparisons = run_suite(Contest(cell, backward=backward, only=["live", "torch"]))
    mean = 1.5 if cell == "lstm" else 5 if backward else 4
    hold(cell.upper() + ", with backward" * backward, comparisons, times_torch, mean, least)


@both_ways
def test_grconv(hold, run_suite, backward):
    comparisons = run_suite(Contest("grconv", backward=backward))
    hold("With backward" if backward else "Forward", comparisons, times_torch, mean=2)


# On smaller shapes, the difference is lost in what the libraries allocate for themselves.
@pytest.mark.parametrize("shape", [s for s in suite("gru") if s.batch * s.time >= 1000], ids=str)
def test_memory_of_gru_backward(figure, shape):
    code = f"""
import sys
import fastnmt.nn
from fastnmt.benchmark.problem import Problem
from fastnmt.benchmark.rivals import ours, pytorch
from fastnmt.benchmark.shapes import Shape
rival = ours.live if sys.argv[1] == "ours" else pytorch.entries
entry = list(rival(Problem({shape!r}, True), "fp32", {CORES}))[int(sys.argv[2])]
with open("/proc/self/clear_refs", "w") as file:
    file.write("5")  # Forget the peak so far, which came from making the inputs.
with entry.watch.context():
    for _ in range(int(sys.argv[3])):
        entry.run()
"""

    def growth(rival, variant):
        return measure(code, rival, variant, 3)[1] - measure(code, rival, variant, 0)[1]

    theirs = min(growth("torch", variant) for variant in range(1 + (shape.ragged or shape.resets)))
    figure(str(shape), theirs, column="torch, MB")
    figure(str(shape), growth("ours", 0), most=round(theirs, 1), column="fastnmt, MB")


@cells
@modes
@pytest.mark.parametrize("index", range(2), ids=["few rows", "many rows"])
def test_resets_cost_little(figure, best_seconds, cell, mode, index):
    shape = [shape for shape in suite(cell) if shape.resets][index]
    problems = [Problem(each, mode == "backward") for each in (shape, replace(shape, resets=False))]
    with_resets, without = best_seconds(*(our_entries(problem, mode) for problem in problems))
    figure("Time with resets, over that without", with_resets / without, most=1.1)


def packed_entry(problem):
    """The caller's packing is torch's code, whose backward is quadratic, so it is left out."""
    layer = ours.build(problem)
    x = pack_padded_sequence(torch.from_numpy(problem.x), problem.lengths, enforce_sorted=False)
    x.data.requires_grad_(problem.backward)

    def run():
        output = layer(x)[0].data
        if problem.backward:
            torch.autograd.grad(output.sum(), [x.data, *layer.parameters()])

    return Entry(ours.LIVE, CORES, run, dict, gradients=problem.backward)


@cells
@both_ways
@pytest.mark.parametrize("form", ["lengths", "packed"])
def test_ragged_time_is_linear(figure, best_seconds, cell, backward, form):
    problems = [Problem(Shape(cell, 16, n, 64, 64, ragged=True), backward) for n in (250, 2000)]
    groups = [
        [packed_entry(problem)] if form == "packed" else our_entries(problem, "live", [CORES])
        for problem in problems
    ]
    pairs = zip(best_seconds(*groups), problems, strict=True)
    short, long = (seconds / problem.multiply_adds for seconds, problem in pairs)
    figure("Time for a ragged token, at 2,000 steps over 250", long / short, most=1.5)


@cells
@modes
def test_denormals_cost_nothing(figure, best_seconds, cell, mode):
    """Silence through a layer without biases: the state fades, and so does its gradient."""
    usual, fading = (Problem(Shape(cell, 4, 1000, 64, 64), mode == "backward") for _ in range(2))
    fading.x *= 1e-40
    for name, weight in fading.weights.items():
        weight *= not name.startswith("bias")
    if fading.backward:
        fading.output_gradient[:-1] *= 1e-40
    slow, fast = best_seconds(*(our_entries(problem, mode) for problem in (fading, usual)))
    figure("Time with denormal values, over that with usual ones", slow / fast, most=1.15)


@modes
@pytest.mark.parametrize(
    "sizes", [(1, 30, 512, 512), (8, 50, 128, 128), (64, 30, 500, 500)], ids=str
)
def test_too_many_threads(figure, best_seconds, mode, sizes):
    problem = Problem(Shape("gru", *sizes), mode == "backward")
    many, right = best_seconds(*(our_entries(problem, mode, [n]) for n in (8 * CORES, CORES)))
    figure(f"Time with {8 * CORES} threads over that with {CORES}", many / right, most=1.25)
