"""Outputs and every gradient, against float64."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from fastnmt import frozen, nn
from tests.nn.oracle import (
    CELLS,
    assert_equals_loop,
    assert_equals_torch,
    assert_near,
    loop,
    make,
    random_state,
    results_and_gradients,
)

every_cell = pytest.mark.parametrize("cell", CELLS)


@every_cell
@pytest.mark.parametrize(
    ("hidden", "batch", "bias"),
    [(1, 1, True), (3, 5, False), (4, 3, True), (17, 5, True), (33, 3, False), (500, 1, True)],
)
def test_sizes_on_every_instruction_set(isa, cell, hidden, batch, bias):
    layer = make(cell, 7, hidden, bias=bias)
    x, hx = torch.randn(4, batch, 7), random_state(layer, batch)
    # Leaves NaN in the scratch that the next call reuses.
    poison = make(cell, 40, hidden + 20)
    poison(torch.full([5, 6, 40], torch.nan))[0].sum().backward()
    assert_equals_loop(layer, x, hx)


@settings(max_examples=60)
@given(st.data())
def test_any_mix_of_features(data):
    def number(least, most):
        return data.draw(st.integers(least, most))

    torch.manual_seed(number(0, 99))
    steps, batch, inputs = number(1, 7), number(1, 6), number(1, 70)
    cell = data.draw(st.sampled_from(CELLS))
    layer = make(
        cell,
        inputs,
        number(1, 70),
        number(1, 3),
        bool(number(0, 1)),
        bidirectional=number(0, 1) > 0,
    )
    extras = {}
    if number(0, 1):
        extras["lengths"] = torch.randint(0, steps + 1, [batch])
    if number(0, 1):
        extras["resets"] = torch.rand(steps, batch) < 0.3
    assert_equals_loop(
        layer, torch.randn(steps, batch, inputs), random_state(layer, batch), **extras
    )


@pytest.mark.parametrize("count", [1, 2, 3, 8])
@pytest.mark.parametrize("cell", ["gru", "lstm"])
@pytest.mark.parametrize(
    ("batch", "steps", "inputs", "hidden"),
    [
        (1, 1, 600, 520),
        (13, 1, 530, 300),
        (40, 1, 150, 290),
        (2, 5, 20, 530),
        (300, 6, 33, 40),
        (7, 300, 5, 130),
        (110, 7, 100, 300),
    ],
)
def test_every_way_to_divide_the_work(threads, count, cell, batch, steps, inputs, hidden):
    threads(count)
    layer = make(cell, inputs, hidden, bidirectional=count == 8)
    lengths = torch.randint(1, steps + 1, [batch])

    def ragged(module, x, hx):
        if isinstance(module, nn.GRU | nn.LSTM):
            return module(x, hx, lengths=lengths)
        output, state = module(pack_padded_sequence(x, lengths, enforce_sorted=False), hx)
        return pad_packed_sequence(output, total_length=steps)[0], state

    x, hx = torch.randn(steps, batch, inputs), random_state(layer, batch)
    assert_equals_torch(layer, x, hx, **({"call": ragged} if count % 2 == 0 else {}))


@pytest.mark.parametrize("count", [1, 2])
def test_a_large_reset_before_layer(threads, count):
    threads(count)
    layer = make("gru_reset_before", 40, 330)
    x, resets = torch.randn(60, 10, 40), torch.rand(60, 10) < 0.1
    assert_equals_loop(layer, x, random_state(layer, 10), resets=resets)


@every_cell
def test_an_empty_row_and_nan_in_the_padding(cell):
    layer = make(cell, 3, 5, bidirectional=True)
    x, hx, lengths = torch.randn(3, 3, 3), random_state(layer, 3), torch.tensor([3, 0, 1])
    x[:, 1] = x[1:, 2] = torch.nan
    assert_equals_loop(layer, x, hx, lengths=lengths)
    assert_equals_loop(layer, x, hx, lengths=[0, 0, 0])


@pytest.mark.parametrize("cell", ["gru", "lstm"])
@pytest.mark.parametrize("bidirectional", [False, True])
def test_resets_equal_separate_runs(cell, bidirectional):
    layer = make(cell, 3, 5, 2, bidirectional=bidirectional)
    x, resets = torch.randn(6, 2, 3, requires_grad=True), torch.zeros(6, 2, dtype=torch.bool)
    resets[0, 0] = resets[3, 1] = True
    output = layer(x, resets=resets)[0]
    assert_near(output[:, 0], layer(x[:, 0])[0])
    assert_near(output[:, 1], torch.cat([layer(x[:3, 1])[0], layer(x[3:, 1])[0]]))
    output[3:, 1].sum().backward()
    assert x.grad[3:, 1].all()
    assert not x.grad[:3].any()


@every_cell
def test_a_packed_input_with_resets(cell):
    layer = make(cell, 3, 5, 2, bidirectional=True)
    x, hx = torch.randn(6, 4, 3), random_state(layer, 4)
    lengths, resets = torch.tensor([2, 6, 1, 4]), torch.rand(6, 4) < 0.3

    def packed(module, x, hx):
        x, flags = (pack_padded_sequence(y, lengths, enforce_sorted=False) for y in (x, resets))
        output, state = module(x, hx, resets=flags)
        return pad_packed_sequence(output)[0], state

    ours = results_and_gradients(packed, layer, x, hx)
    assert_near(packed(layer.freeze(), x, hx), ours[: 2 + (cell == "lstm")])
    exact = results_and_gradients(lambda *a: loop(*a, lengths, resets), layer.double(), x, hx)
    assert_near(ours, exact)
    assert_near(results_and_gradients(packed, layer, x, hx), exact, 1e-12)


def test_the_two_formulas_differ():
    after, before = nn.GRU(2, 2), nn.GRU(2, 2, reset_after=False)
    before.load_state_dict(after.state_dict())
    x, h = torch.randn(3, 1, 2), torch.tensor([[[1.0, -1.0]]])
    assert (after(x, h)[0] - before(x, h)[0]).abs().max() > 1e-2


@every_cell
def test_strided_inputs_gradients_and_weights(cell):
    layer = make(cell, 6, 5)
    layer.weight_hh_l0.data = layer.weight_hh_l0.data.T.contiguous().T
    layer.weight_ih_l0.data = torch.randn(len(layer.weight_ih_l0), 9)[:, 1:7]
    layer.bias_ih_l0.data = torch.randn(2 * len(layer.bias_ih_l0))[::2]
    negated = torch.randn(4, 3, 6, dtype=torch.complex64).conj().imag
    for x in (torch.randn(6, 3, 8).permute(2, 1, 0)[::2], torch.randn(6).expand(4, 3, 6), negated):
        assert_equals_loop(layer, x, random_state(layer, 3))
    x = torch.randn(4, 3, 6, requires_grad=True)
    output = layer(x)[0]
    for gradient in (torch.randn(5, 3, 4).permute(2, 1, 0), torch.ones(()).expand(4, 3, 5)):
        ours = torch.autograd.grad(output, x, gradient, retain_graph=True)
        assert_near(
            ours, torch.autograd.grad(output, x, gradient.contiguous(), retain_graph=True), 0
        )


@every_cell
def test_any_subset_of_gradients(cell):
    layer = make(cell, 3, 4, bidirectional=True)
    x, hx = torch.randn(5, 2, 3), random_state(layer, 2)
    tensors = [x, *(hx if cell == "lstm" else [hx]), *layer.parameters()]
    for tensor in tensors:
        tensor.requires_grad_()
    expected = torch.autograd.grad(layer(x, hx)[0].square().sum(), tensors)
    for one, gradient in zip(tensors, expected, strict=True):
        for tensor in tensors:
            tensor.requires_grad_(tensor is one)
        assert_near(torch.autograd.grad(layer(x, hx)[0].square().sum(), one), [gradient], 0)


@pytest.mark.parametrize("cell", ["gru", "lstm"])
@pytest.mark.parametrize(("steps", "batch"), [(3, 0), (2, 70_000)])
def test_extreme_batches(cell, steps, batch):
    assert_equals_torch(make(cell, 2, 3), torch.randn(steps, batch, 2))


def test_a_very_long_sequence():
    layer, x = nn.LSTM(2, 3), torch.randn(65_537, 1, 2)
    twin = torch.nn.LSTM(2, 3)
    twin.load_state_dict(layer.state_dict())
    ours, theirs = (results_and_gradients(lambda m, x: m(x), m, x) for m in (layer, twin))
    assert_near(ours, theirs, 1e-4)


def test_offsets_beyond_32_bits():
    try:
        memory = torch.empty(2**31 + 2**20)  # Only the pages that are touched are real.
    except RuntimeError:
        pytest.skip("cannot reserve 8 GiB of addresses")
    layer = nn.GRU(4, 3)
    for strides in [(2**30 + 8, 4, 1), (4, 2**30 + 8, 1)]:
        x = memory.as_strided((3, 3, 4), strides).normal_()
        assert_equals_loop(layer, x, random_state(layer, 3))


@every_cell
def test_no_steps(cell):
    layer = make(cell, 2, 3)
    hx = random_state(layer, 4)
    output, state = layer(torch.zeros(0, 4, 2), hx)
    assert output.shape == (0, 4, 3)
    assert_near(state, hx, 0)


@pytest.mark.parametrize("cell", ["gru", "lstm"])
@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
def test_nan_and_infinity_stay_in_their_row(isa, cell, value):
    layer, x = make(cell, 3, 20), torch.randn(4, 3, 3)
    x[1, 1, 0] = value
    expected = loop(
        layer, x, torch.utils._pytree.tree_map(torch.zeros_like, random_state(layer, 3))
    )
    for module in (layer, layer.freeze()):
        torch.testing.assert_close(module(x), expected, equal_nan=True)


def test_the_callers_floating_point_flags_are_kept():
    x = torch.zeros(300, 4, 64)
    nn.GRU(64, 64)(x)[0].sum().backward()
    assert np.float32(1e-38) / np.float32(100) > 0
    assert (torch.full([1_000_000], 1e-38) / 100).min() > 0  # On torch's other threads too.


@pytest.mark.parametrize("transposed", [(False, False), (False, True), (True, False), (True, True)])
@pytest.mark.parametrize("sizes", [(1, 1, 1), (5, 70, 33), (300, 45, 1100), (20, 3100, 130)])
def test_products_of_unpacked_operands(isa, transposed, sizes):
    m, n, k = sizes
    a, b = torch.randn(m, k), torch.randn(k, n)
    stored = [x.T.contiguous() if flip else x for x, flip in zip((a, b), transposed, strict=True)]
    assert_near(frozen.KERNELS.matmul(*stored, *transposed, 2), a.double() @ b.double())
