"""The persistent GRU: on a GPU, or on the host with its threads in both orders."""

from copy import deepcopy

import pytest
import torch

import fastnmt
from fastnmt import nn
from fastnmt.nn.frozen_gpu import FrozenOnGpu
from fastnmt.ops import cuda_gru
from tests.gpu.host import Library, compile_alone
from tests.gpu.support import DEVICE, HAS_GPU, TOLERANCES, moved, needs_gpu, on_the_host
from tests.nn.oracle import assert_near, loop, make, random_state
from tests.support import ROOT

SOURCE = (ROOT / "kernels/cuda/persistent_gru.cu").read_text()
both_forms = pytest.mark.parametrize("cell", ["gru", "gru_reset_before"])


def use(monkeypatch, library, reversed=0):
    monkeypatch.setattr(cuda_gru, "_library_for", lambda _: library.loaded)
    library.reversed = reversed


@pytest.fixture(params=["gpu"] if HAS_GPU else ["forwards", "backwards"])
def kernel(request, monkeypatch):
    if not HAS_GPU:
        use(monkeypatch, request.getfixturevalue("shim"), request.param == "backwards")


def check(cell, steps, batch, hidden, precision="fp32", ragged=True, **options):
    layer, x = make(cell, 3, hidden, **options), torch.randn(steps, batch, 3)
    hx, extras = random_state(layer, batch), {}
    if ragged:
        extras = {
            "lengths": torch.arange(batch, 0, -1).clamp(max=steps + 1) - 1,
            "resets": x[..., 0] > 0.8,
        }
    frozen = deepcopy(layer).to(DEVICE).freeze(precision, backend="cuda")
    ours = frozen(*moved((x, hx)), **moved(extras))
    exact = loop(layer.double(), x.double(), hx.double(), **extras)
    assert_near(moved(ours, "cpu"), exact, TOLERANCES[frozen.dtype])


@both_forms
def test_two_tiles_of_rows_with_lengths_and_resets(kernel, cell):
    check(cell, 3, 19, 11, bidirectional=True)


@both_forms
@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
def test_a_stack_in_each_precision(kernel, cell, precision):
    check(cell, 3, 2, 5, precision, ragged=False, num_layers=2, bias=precision != "fp16")


@pytest.mark.parametrize("hidden", [1, 128, 129, 300, 601])
def test_every_width_of_kernel(kernel, hidden):
    check("gru", 2, 1, hidden, ragged=False)


def test_a_cell(kernel):
    cell, x = nn.GRUCell(3, 9), torch.randn(2, 3)
    expected = cell(x, cell(x))
    frozen, x = cell.to(DEVICE).freeze(backend="cuda"), x.to(DEVICE)
    assert_near(frozen(x, frozen(x)).cpu(), expected)


def test_what_it_cannot_run_is_refused_when_freezing(kernel):
    with pytest.raises(fastnmt.InputError, match="hidden_size is above 1,024"):
        nn.GRU(1, 1025).to(DEVICE).freeze(backend="cuda")
    with pytest.raises(fastnmt.InputError, match="no LSTM"):
        nn.LSTM(1, 2).to(DEVICE).freeze(backend="cuda")
    with pytest.raises(fastnmt.InputError, match="on a GPU it must be"):
        nn.GRU(1, 2).to(DEVICE).freeze("int8", backend="cuda")
    check("gru", 2, 2, 3)


@pytest.mark.parametrize("kind", [nn.GRU, nn.LSTM, nn.GRUCell, nn.LSTMCell])
def test_the_default_frozen_copy(kind):
    layer, x = kind(3, 4).to(DEVICE), torch.randn(5, 3, device=DEVICE, requires_grad=True)
    frozen, expected = FrozenOnGpu(layer, "fp16", persistent=False), layer(x)
    next(layer.parameters()).data.zero_()
    assert_near(frozen(x), expected, TOLERANCES[torch.float16])
    assert not list(frozen.parameters())
    with pytest.raises(fastnmt.LayerError, match="frozen layer has no gradient"):
        frozen(x)[0].sum().backward()


@on_the_host
def test_a_gpu_that_is_too_small(monkeypatch, shim):
    use(monkeypatch, shim)
    shim.multiprocessors = 2
    with pytest.raises(fastnmt.InputError, match="more multiprocessors"):
        nn.GRU(1, 17).freeze(backend="cuda")


@on_the_host
@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("if (first > 0) __syncthreads();", ""),
        ("      __syncthreads();\n\n", "\n"),
        ("cooperative_groups::this_grid().sync();", "__syncthreads();"),
        ("* kLanes + lane_]", "* kLanes + lane_ + 1]"),
    ],
)
def test_the_shim_catches_a_fault(monkeypatch, tmp_path, right, wrong):
    assert SOURCE.count(right) == 1
    library = Library(compile_alone(SOURCE.replace(right, wrong), tmp_path))

    def check_both_orders():
        for reversed in (0, 1):
            use(monkeypatch, library, reversed)
            check("gru", 3, 19, 11)

    with pytest.raises(AssertionError, match="not close"):
        check_both_orders()


@needs_gpu
@both_forms
@pytest.mark.parametrize("hidden", [256, 800])
def test_a_long_sequence_in_a_graph(cell, hidden):
    layer, x = make(cell, 8, hidden), torch.randn(300, 16, 8)
    expected, frozen, static = layer(x), deepcopy(layer).cuda().freeze(backend="cuda"), x.cuda() * 0
    frozen(static)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = frozen(static)
    static.copy_(x)
    graph.replay()
    assert_near(moved(result, "cpu"), expected)
