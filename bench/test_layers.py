"""The layers, on the shapes and beside the peers of `fastnmt bench suite`."""

import statistics
from dataclasses import replace
from functools import partial

import pytest
import torch
from torch.nn.utils.rnn import pack_padded_sequence

from bench.process import measure
from fastnmt import _native
from fastnmt.benchmark.layers import Contest, fastest
from fastnmt.benchmark.problem import Problem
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


def hold_ratios(figure, comparisons, name, mean, least=lambda comparison: -float("inf")):
    ratios = [comparison.times_fastest_peer(name) for comparison in comparisons]
    for comparison, ratio in zip(comparisons, ratios, strict=True):
        figure(f"{comparison.shape}: times the best peer", ratio, least=least(comparison))
    figure("geometric mean", statistics.geometric_mean(ratios), least=mean)


@cells
def test_frozen_fp32(figure, run_suite, cell):
    comparisons = run_suite(Contest(cell, only=["frozen", "torch", "onnxruntime", "openvino"]))
    hold_ratios(figure, comparisons, ours.FROZEN, mean=2, least=lambda _: 0.95)
    for c in comparisons:
        if c.shape.batch >= LARGE:
            figure(f"{c.shape}: % of peak", 100 * c.results[ours.FROZEN].share_of_peak, least=85)


@cells
def test_frozen_int8(figure, run_suite, cell):
    contest = Contest(cell, "int8", only=["frozen", "torch", "onnxruntime", "openvino"])
    comparisons, name = run_suite(contest), f"{ours.FROZEN} int8"
    hold_ratios(figure, comparisons, name, mean=2)
    figure("% relative RMS error", 100 * max(c.results[name].error for c in comparisons), most=2)


def test_live_gru_forward(figure, run_suite):
    comparisons = run_suite(Contest("gru", only=["live", "torch"]))
    hold_ratios(figure, comparisons, ours.LIVE, mean=4, least=lambda _: 1.5)


def test_live_gru_backward(figure, run_suite):
    def least(comparison):
        if comparison.results[ours.LIVE].share_of_peak >= 0.7:
            return 0.95
        return 1.2 if comparison.shape.time == 1 else 2

    hold_ratios(figure, run_suite(Contest("gru", backward=True)), ours.LIVE, mean=5, least=least)


@both_ways
def test_live_lstm(figure, run_suite, backward):
    comparisons = run_suite(Contest("lstm", backward=backward, only=["live", "torch"]))
    hold_ratios(figure, comparisons, ours.LIVE, mean=1.5, least=lambda _: 0.95)


@both_ways
def test_grconv(figure, run_suite, backward):
    hold_ratios(figure, run_suite(Contest("grconv", backward=backward)), ours.LIVE, mean=2)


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
    figure("torch: MB more than before the call", theirs)
    figure("fastnmt: MB more than before the call", growth("ours", 0), most=round(theirs, 1))


@cells
@modes
@pytest.mark.parametrize("index", range(2), ids=["few rows", "many rows"])
def test_resets_cost_little(figure, best_seconds, cell, mode, index):
    shape = [shape for shape in suite(cell) if shape.resets][index]
    problems = [Problem(each, mode == "backward") for each in (shape, replace(shape, resets=False))]
    with_resets, without = best_seconds(*(our_entries(problem, mode) for problem in problems))
    figure(f"{shape}: time over that without", with_resets / without, most=1.1)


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
    figure("time a token, at 2,000 steps over 250", long / short, most=1.5)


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
    figure("time over that with usual values", slow / fast, most=1.15)


@modes
@pytest.mark.parametrize(
    "sizes", [(1, 30, 512, 512), (8, 50, 128, 128), (64, 30, 500, 500)], ids=str
)
def test_too_many_threads(figure, best_seconds, mode, sizes):
    problem = Problem(Shape("gru", *sizes), mode == "backward")
    many, right = best_seconds(*(our_entries(problem, mode, [n]) for n in (8 * CORES, CORES)))
    figure(f"time with {8 * CORES} threads over that with {CORES}", many / right, most=1.25)
