"""The GPU kernels, against targets that were set for an H100."""

import math
from functools import partial

import pytest
import torch

from fastnmt import _native
from fastnmt.benchmark import cuda
from fastnmt.benchmark.gating import Gating
from fastnmt.benchmark.gpu_layers import GpuContest
from fastnmt.benchmark.graphed_search import GraphedSearch
from fastnmt.benchmark.rivals.entry import GRAPHED
from fastnmt.benchmark.rivals.gpu_ours import PERSISTENT, TRITON
from fastnmt.benchmark.shapes import Shape, suite
from fastnmt.benchmark.timing import Stopwatch, race
from fastnmt.cuda import prepare
from fastnmt.export.pytorch import export_model
from fastnmt.models import PRESETS, Seq2Seq
from tests.support import random_sources

ROUNDS = 3
STEPS = 100
PLAIN = [Shape("gru", batch, STEPS, n, n) for n in (256, 512, 1000) for batch in (1, 4, 16)]
CHOS = [
    Shape("gru", *sizes, reset_before=True) for sizes in [(8, 50, 128, 128), (64, 30, 500, 500)]
]

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
both_ways = pytest.mark.parametrize("backward", [False, True], ids=["forward", "backward"])


@pytest.fixture
def record(figure, record_property, pytestconfig):
    """`figure`, and a line in `make gpu-check`'s report, where a missed target is no failure."""
    reporting = pytestconfig.getoption("events", None)

    def record(name, value, least=None):
        met = None if least is None else value >= least
        record_property("figure", {"name": name, "value": value, "target": least, "met": met})
        figure(name, value, least=-math.inf if reporting or least is None else least)

    return record


def label(name, precision, backward):
    return f"{name}, {precision}, forward{' and backward' * backward}"


def best_of_ours(record, label, comparison):
    """Records every rival's time. Gives our best, and its speed over the best peer's."""
    results = comparison.results.values()
    for result in results:
        record(f"{label}: {result.name} {result.variant}".strip() + ", us", result.seconds * 1e6)
    assert not [result for result in results if not result.agrees]
    assert not comparison.left_out, comparison.left_out
    best = min((r for r in results if not r.is_peer), key=lambda result: result.seconds)
    return best, comparison.times_fastest_peer(best.name)


def hold_to_loops(record, shape, backward):
    contest = GpuContest(
        "gru", "fp16", backward, only=["triton", "torch", "compile"], rounds=ROUNDS
    )
    name = label(f"GRU {shape}", "fp16", backward)
    _, ratio = best_of_ours(record, name, contest.compare(shape))
    record(f"{name}: times the best peer", ratio, least=2)


@pytest.mark.parametrize(
    ("shape", "precision"),
    [(shape, "fp16") for shape in PLAIN] + [(shape, "bf16") for shape in PLAIN[::4]],
    ids=str,
)
def test_persistent_gru(record, shape, precision):
    contest = GpuContest("gru", precision, only=["persistent", "torch"], rounds=ROUNDS)
    comparison = contest.compare(shape)
    name = label(f"GRU {shape}", precision, False)
    _, ratio = best_of_ours(record, name, comparison)
    record(f"{name}: persistent, times cuDNN without a graph", comparison.times_torch(PERSISTENT))
    record(f"{name}: persistent, times cuDNN", ratio, least=2)


@pytest.mark.parametrize("shape", PLAIN[::4], ids=str)
def test_triton_gru(record, shape):
    """No target: this says whether Triton should take any plain calls from cuDNN."""
    comparison = GpuContest("gru", "fp16", only=["triton", "torch"], rounds=ROUNDS).compare(shape)
    name = label(f"GRU {shape}", "fp16", False)
    best_of_ours(record, name, comparison)
    record(f"{name}: Triton, times cuDNN without graphs", comparison.times_torch(TRITON))
    record(f"{name}: Triton, times cuDNN", comparison.times_fastest_peer(TRITON + GRAPHED))


@both_ways
@pytest.mark.parametrize("shape", [shape for shape in suite("gru") if shape.resets], ids=str)
def test_gru_with_resets(record, shape, backward):
    hold_to_loops(record, shape, backward)


@both_ways
@pytest.mark.parametrize("shape", CHOS, ids=str)
def test_chos_gru(record, shape, backward):
    hold_to_loops(record, shape, backward)


@both_ways
@pytest.mark.parametrize("batch", [1024, 32])
def test_grconv_gating(record, batch, backward):
    """1.5 times the best peer or, where the data is far too large for L2, 80% of the bandwidth."""
    gating = Gating(batch, 30, 1000, "fp16", backward)
    name = label(f"gating {batch},{gating.nodes},{gating.width}", gating.precision, backward)
    best, ratio = best_of_ours(record, name, gating.compare(ROUNDS))
    share = best.share_of_peak
    record(f"{name}: GB/s of a copy", gating.bytes_moved / best.seconds / share / 1e9)
    by_bandwidth = share >= 0.8 and gating.bytes_moved > 3 * cuda.describe()["l2_bytes"]
    record(f"{name}: % of memory bandwidth", 100 * share, least=80 if by_bandwidth else None)
    record(f"{name}: times the best peer", ratio, least=None if by_bandwidth else 1.5)


def assert_scored_right(exact, sources, found):
    """Near-ties can change the tokens. Their log-probability must be the CPU's, to a small part of
    what another source would change it by."""
    targets, log_probs = zip(*found, strict=True)
    others = random_sources([32] * 16, exact.source_vocabulary, seed=1)
    change = torch.tensor(exact.score(others, [targets[0]] * 16)).std()
    errors = torch.tensor(exact.score(sources, targets)) - torch.tensor(log_probs)
    assert errors.abs().quantile(0.95) < 0.25 * change


@pytest.mark.parametrize("preset", ["cgru", "rnnenc-paper", "grconv-paper"])
def test_decoding(record, tmp_path, preset):
    """Random weights, 32 tokens in and 30 steps out, so the peer neither pads nor idles."""
    torch.manual_seed(0)
    config = PRESETS[preset]
    model = Seq2Seq(config).eval().requires_grad_(False)
    for matrix in (one for one in model.parameters() if one.dim() == 2):
        matrix.normal_(std=matrix.shape[1] ** -0.5)  # Large enough that the source matters.
    if config.encoder == "grconv":
        model.source_embedding.normal_(std=4)  # Its root averages the words away.
    export_model(model).save(path := tmp_path / "model.safetensors")
    engine = _native.Engine(_native.ModelReader(str(path)), "fp16", None, "", "cuda", prepare())
    exact = _native.Engine(_native.ModelReader(str(path)))
    theirs = GraphedSearch(model.to(cuda.DEVICE, torch.half), 5, batch_size=256, steps=30)
    for count, target in (1, 5), (256, 2):
        sources = random_sources([32] * count, config.source_vocab_size)
        ours = partial(engine.search, sources, beam_size=5, min_length=30, max_length=30)
        found = [best[:2] for [best] in ours().hypotheses()]
        assert_scored_right(exact, sources, found)
        assert_scored_right(exact, sources, [one[:2] for one in theirs(sources)])
        watches = [Stopwatch(lambda o=ours: o().hypotheses()), Stopwatch(partial(theirs, sources))]
        race(watches, ROUNDS)
        seconds = [watch.median for watch in watches]
        name = f"Decoding, {preset}, fp16, {count} at once"
        record(f"{name}: fastnmt, us", seconds[0] * 1e6)
        record(f"{name}: PyTorch graphed, us", seconds[1] * 1e6)
        record(f"{name}: times PyTorch", seconds[1] / seconds[0], least=target)
