"""The Triton GRU and LSTM against a float64 loop, gradients included."""

from copy import deepcopy

import pytest
import torch
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import fastnmt
from fastnmt import nn
from fastnmt.ops.lengths import guard_lengths
from tests.gpu.support import (
    DEVICE,
    TOLERANCES,
    assert_equals_loop,
    every_type,
    moved,
    needs_gpu,
    on_device,
)
from tests.nn.oracle import (
    CELLS,
    assert_near,
    loop,
    make,
    random_state,
    results_and_gradients,
    torch_twin,
)

pytestmark = pytest.mark.usefixtures("triton")
every_cell = pytest.mark.parametrize("cell", CELLS)


@every_cell
@every_type
@pytest.mark.parametrize("hidden", [13, 130], ids=["whole", "stepwise"])
def test_lengths_and_resets(cell, dtype, hidden):
    layer, x = make(cell, 5, hidden, bidirectional=True), torch.randn(3, 4, 5)
    lengths, resets = torch.tensor([3, 0, 1, 3]), torch.zeros(3, 4, dtype=torch.bool)
    resets[0, 0] = resets[2, 3] = resets[1, 2] = resets[0, 1] = True
    x[:, 1] = x[1:, 2] = torch.nan
    assert_equals_loop(layer, x, random_state(layer, 4), dtype, lengths=lengths, resets=resets)


@every_cell
@pytest.mark.parametrize(("batch", "hidden"), [(1, 1), (17, 32), (18, 33), (35, 70)])
def test_blocks_of_rows_and_units(cell, batch, hidden):
    layer = make(cell, 3, hidden, bias=batch % 2 == 0)
    assert_equals_loop(layer, torch.randn(2, batch, 3), random_state(layer, batch))


@every_cell
def test_the_widest_whole_block(cell):
    layer = make(cell, 3, 64 if cell == "lstm" else 128)
    assert_equals_loop(layer, torch.randn(3, 2, 3), random_state(layer, 2), torch.float16)


@every_cell
def test_a_packed_stack(cell):
    layer, x = make(cell, 3, 5, 2, batch_first=True), torch.randn(4, 3, 3)
    lengths, hx = torch.tensor([2, 4, 1]), random_state(layer, 3)

    def packed(module, x, hx):
        output, state = module(pack_padded_sequence(x, lengths, enforce_sorted=False), hx)
        return pad_packed_sequence(output)[0], state

    ours = on_device(packed, layer, x, hx)
    assert_near(ours, results_and_gradients(lambda *a: loop(*a, lengths), layer.double(), x, hx))


@pytest.mark.parametrize("kind", [nn.GRUCell, nn.LSTMCell])
@pytest.mark.parametrize("hidden", [6, 40])
def test_cells(kind, hidden):
    cell, x = kind(3, hidden), torch.randn(2, 3)

    def twice(module, x):
        return module(x, module(x))

    assert_near(on_device(twice, cell, x), results_and_gradients(twice, torch_twin(cell), x))


@pytest.mark.parametrize("shape", [(0, 2), (2, 0)])
def test_nothing_to_do(shape):
    layer, h = nn.GRU(3, 4).to(DEVICE), torch.randn(1, shape[1], 4, device=DEVICE)
    output, state = layer(torch.zeros(*shape, 3, device=DEVICE), h)
    assert output.shape == (*shape, 4)
    assert torch.equal(state, h)
    state.sum().backward()
    assert not layer.weight_hh_l0.grad.any()


@pytest.mark.parametrize("hidden", [4, 130])
def test_a_bfloat16_state_keeps_moving(hidden):
    layer = nn.GRU(1, hidden, dtype=torch.bfloat16).requires_grad_(False)
    for parameter in layer.parameters():
        parameter.zero_()
    layer.bias_ih_l0[hidden : 2 * hidden], layer.bias_ih_l0[2 * hidden :] = 6.9, 10
    # Each step adds 0.0005, a quarter of what bfloat16 would round up.
    x, h = torch.zeros(16, 1, 1).bfloat16(), torch.full([1, 1, hidden], 0.5).bfloat16()
    state = layer.to(DEVICE)(*moved((x, h)))[1]
    assert_near(state.cpu(), torch.full_like(h, 0.5078125), 0)


def test_autocast():
    layer, x = make("gru_reset_before", 3, 4), torch.randn(3, 2, 3)
    hx = random_state(layer, 2)

    def call(module, *inputs):
        with torch.autocast(DEVICE, torch.float16):
            return module(*inputs)

    ours = on_device(call, layer, x, hx)
    assert_near(ours, results_and_gradients(loop, layer.double(), x, hx), TOLERANCES[torch.float16])


@every_cell
def test_second_derivatives(cell):
    layer, x = make(cell, 3, 4, bidirectional=True), torch.randn(3, 2, 3)
    hx, extras = random_state(layer, 2), {"lengths": torch.tensor([3, 2]), "resets": x[..., 0] > 0}

    def slopes(run):
        return lambda m, x, hx: torch.autograd.grad(
            run(m, x, hx)[0].square().sum(), [x, *m.parameters()], create_graph=True
        )

    ours = on_device(slopes(lambda m, *a: m(*a, **moved(extras))), layer, x, hx)
    exact = results_and_gradients(slopes(lambda *a: loop(*a, **extras)), layer.double(), x, hx)
    assert_near(ours, exact)


def test_it_compiles_to_one_graph():
    layer, x = nn.LSTM(3, 4), torch.randn(3, 2, 3)
    extras = moved({"lengths": torch.tensor([3, 1]), "resets": x[..., 0] > 0})

    def call(module, x):
        return module(x, **extras)

    compiled = torch.compile(call, backend="aot_eager", fullgraph=True)
    assert_near(on_device(compiled, layer, x), on_device(call, layer, x))


def test_the_operator():
    shapes = (2, 3, 2, 12), (2, 2, 4), (2, 12, 4), (2, 12)
    gates, h, weight, bias = (torch.randn(s, device=DEVICE, requires_grad=True) for s in shapes)
    arguments = ["gru", gates, h, None, weight, bias, None, None, False, True]
    assert set(torch.library.opcheck(torch.ops.fastnmt.recurrence, arguments).values()) == {
        "SUCCESS"
    }
    arguments[2] = h[:, :1]
    with pytest.raises(fastnmt.LayerError, match=r"h is \(2, 1, 4\)"):
        torch.ops.fastnmt.recurrence(*arguments)


def test_wrong_lengths_on_the_host_are_refused():
    with pytest.raises(fastnmt.LayerError, match=r"lengths\[1\] is 4"):
        nn.GRU(3, 4).to(DEVICE)(torch.zeros(3, 2, 3, device=DEVICE), lengths=[1, 4])


def test_wrong_lengths_on_the_device_spoil_only_their_rows():
    class NotOnTheHost(torch.Tensor):
        is_cpu = False

    lengths = torch.tensor([-1, 2, 4], device=DEVICE).as_subclass(NotOnTheHost)
    lengths, h = guard_lengths(lengths, 3, torch.zeros(2, 3, 5, device=DEVICE))
    assert lengths.tolist() == [3, 2, 3]
    assert h.isnan().sum([0, 2]).tolist() == [10, 0, 10]


@needs_gpu
@pytest.mark.parametrize("hidden", [16, 200])
def test_a_graph_captures_both_passes_on_a_side_stream(hidden):
    layer, x = make("gru_reset_before", 8, hidden).cuda(), torch.randn(9, 4, 8, device="cuda")
    lengths, resets = torch.tensor([9, 0, 3, 5], device="cuda"), x[..., 0] > 1

    def run(layer):
        output = layer(x, lengths=lengths, resets=resets)[0]
        return output.detach(), *torch.autograd.grad(
            output.square().sum(), list(layer.parameters())
        )

    stream, graph, twin = torch.cuda.Stream(), torch.cuda.CUDAGraph(), deepcopy(layer)
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        run(layer)
    with torch.cuda.graph(graph, stream=stream):
        captured = run(layer)
    x.normal_()
    lengths.copy_(lengths.flip(0))
    graph.replay()
    assert_near(captured, run(twin))


@needs_gpu
def test_running_out_of_memory_leaves_it_usable():
    layer, x = make("gru_reset_before", 1, 1000).cuda(), torch.zeros(1, 1, 1, device="cuda")
    with pytest.raises(torch.OutOfMemoryError):
        layer(x.expand(20_000, 10_000, 1))
    assert layer(x)[0].isfinite().all()
