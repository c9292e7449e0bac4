from copy import deepcopy

import pytest
import torch

from fastnmt.ops.triton_grconv import gate, gate_reference
from tests.gpu.support import DEVICE, TOLERANCES, every_type, moved, on_device
from tests.nn.oracle import assert_near, results_and_gradients
from tests.nn.test_grconv import build, pyramid

pytestmark = pytest.mark.usefixtures("triton")
both_gates = pytest.mark.parametrize("hard", [False, True])


@both_gates
@every_type
@pytest.mark.parametrize(("count", "width", "padding"), [(3, 1, 0), (2, 64, 13), (3, 1030, 7)])
def test_gating(hard, dtype, count, width, padding):
    parts = torch.randn(2, count, 2, width + 3 + padding).to(dtype)
    nodes = torch.randn(2, count, width).to(dtype)
    weights = torch.randn(2, count - 1, width).to(dtype), torch.randn(2, count - 1, 3)

    def run(function, inputs):
        inputs = [x.detach().requires_grad_() for x in inputs]
        results = function(*inputs, hard)
        given = [weight.to(result) for weight, result in zip(weights, results, strict=True)]
        return moved([*results, *torch.autograd.grad(results, inputs, given)], "cpu")

    exact = run(gate_reference, [parts.double(), nodes.double()])
    assert_near(run(gate, moved([parts, nodes])), exact, TOLERANCES[dtype])


@both_gates
def test_the_layer(hard):
    layer, x, lengths = build(9, hard), torch.randn(4, 3, 5), [4, 0, 2]
    x[:, 1] = x[2:, 2] = torch.nan
    ours = on_device(lambda m, x: m(x, moved(torch.tensor(lengths)), return_gates=True), layer, x)
    exact = results_and_gradients(lambda m, x: pyramid(m, x, lengths), deepcopy(layer).double(), x)
    assert_near(ours, exact)


def test_second_derivatives():
    layer, x = build(6, False), torch.randn(3, 2, 5)

    def slopes(run):
        return lambda m, x: torch.autograd.grad(run(m, x).square().sum(), x, create_graph=True)

    ours = on_device(slopes(lambda m, x: m(x)), layer, x)
    exact = results_and_gradients(slopes(lambda m, x: pyramid(m, x, [3, 3])[0]), layer.double(), x)
    assert_near(ours, exact)


def test_the_operator():
    inputs = [torch.randn(s, device=DEVICE, requires_grad=True) for s in [(2, 3, 2, 8), (2, 3, 4)]]
    assert set(torch.library.opcheck(gate, [*inputs, False]).values()) == {"SUCCESS"}
    with pytest.raises(ValueError, match="at least D"):
        gate(inputs[0][..., :6], inputs[1], False)
