from copy import deepcopy

import pytest
import torch

import fastnmt
from fastnmt import nn
from tests.nn.oracle import assert_near, results_and_gradients


def pyramid(layer, x, lengths):
    """The paper's equations, one node at a time."""
    steps, size = len(x), layer.hidden_size
    roots, gates = [], x.new_zeros(len(lengths), steps - 1, steps - 1, 3)
    for row, length in enumerate(lengths):
        nodes = list(layer.leaves(x[:length, row]))
        for level in range(length - 1):
            for j in range(len(nodes) - 1):
                sums = layer.weight @ torch.cat(nodes[j : j + 2]) + layer.bias
                w = sums[size:].softmax(0)
                w = torch.eye(3)[w.argmax()] + w - w.detach() if layer.hard else w
                nodes[j] = w[0] * sums[:size].relu() + w[1] * nodes[j] + w[2] * nodes[j + 1]
                gates[row, level, j] = w
            nodes.pop()
        roots.append(nodes[0] if nodes else x.new_zeros(size))
    return torch.stack(roots), gates


def build(size, hard, **options):
    layer = nn.GrConv(5, size, hard=hard, **options)
    with torch.no_grad():
        layer.weight[size:].normal_(std=size**-0.5)
        layer.bias.normal_(std=0.1)
    return layer


@pytest.mark.parametrize("hard", [False, True])
@pytest.mark.parametrize(
    ("size", "lengths"), [(1, [4]), (17, [3, 0, 7, 1, 2]), (33, [1, 0]), (270, [9, 5])]
)
def test_roots_gates_and_gradients(isa, threads, hard, size, lengths):
    threads(2)
    layer, x = build(size, hard), torch.randn(max(lengths) + 1, len(lengths), 5)
    for row, length in enumerate(lengths):
        x[length:, row] = torch.nan
    exact = results_and_gradients(lambda m, x: pyramid(m, x, lengths), deepcopy(layer).double(), x)

    def call(module, x):
        return module(x, lengths, return_gates=True)

    assert_near(results_and_gradients(call, layer, x), exact)
    with torch.no_grad():
        assert_near(call(layer, x), exact[:2])
    assert_near(results_and_gradients(call, layer.double(), x), exact, 1e-12)


def test_a_large_batch_equals_the_reference(threads):
    threads(2)
    layer, x, lengths = build(40, False), torch.randn(20, 50, 5), torch.randint(0, 21, [50])
    ours, exact = (
        results_and_gradients(lambda m, x: m(x, lengths), m, x)
        for m in (layer, deepcopy(layer).double())
    )
    assert_near(ours, exact)


def test_every_form_of_call():
    layer, x = build(6, False, batch_first=True), torch.randn(3, 4, 5)
    roots, gates = pyramid(layer, x.transpose(0, 1), [4] * 3)
    assert_near(layer(x), roots)
    assert_near(layer(x[1], return_gates=True), (roots[1], gates[1]))
    assert_near(torch.func.vmap(layer)(x), roots)
    assert layer(x[:0]).shape == (0, 6)
    assert torch.equal(layer(x[:, :0]), torch.zeros(3, 6))
    with torch.autocast("cpu", torch.bfloat16):
        assert_near(layer(x), roots, 2e-2)


def test_second_derivatives():
    layer, x, lengths = build(6, False), torch.randn(4, 3, 5), [4, 0, 2]

    def slopes(run):
        return lambda m, x: torch.autograd.grad(run(m, x).square().sum(), x, create_graph=True)

    ours = results_and_gradients(slopes(lambda m, x: m(x, lengths)), layer, x)
    exact = results_and_gradients(slopes(lambda m, x: pyramid(m, x, lengths)[0]), layer.double(), x)
    assert_near(ours, exact)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((torch.zeros(4, 2, 3),), "input has the shape"),
        ((torch.zeros(4, 2, 5).double(),), "input is torch.float64"),
        ((torch.zeros(4, 2, 5), [5, 1]), r"lengths\[0\] is 5"),
        ((torch.zeros(4, 2, 5), [1]), "lengths has 1 entries"),
    ],
)
def test_a_wrong_argument_is_named(arguments, message):
    with pytest.raises(fastnmt.LayerError, match=message):
        nn.GrConv(5, 6)(*arguments)
