"""These use a GPU where there is one, and otherwise Triton's interpreter and the host shim."""

from copy import deepcopy

import pytest
import torch
from torch.utils._pytree import tree_map, tree_map_only

from tests.nn.oracle import assert_near, loop, results_and_gradients

HAS_GPU = torch.cuda.is_available()
DEVICE = "cuda" if HAS_GPU else "cpu"
needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")
on_the_host = pytest.mark.skipif(HAS_GPU, reason="tests the host shim")

# Of each tensor's largest value: in 16 bits, a few units in the last place.
TOLERANCES = {torch.float32: 1e-5, torch.float16: 4 * 2**-10, torch.bfloat16: 4 * 2**-7}
every_type = pytest.mark.parametrize("dtype", TOLERANCES, ids=str)


def moved(values, device=DEVICE):
    return tree_map_only(torch.Tensor, lambda x: x.to(device), values)


def on_device(call, layer, *inputs):
    """`results_and_gradients` of a copy of the layer on the device."""

    def run(module, *inputs):
        return moved(call(module, *moved(inputs)), "cpu")

    return moved(results_and_gradients(run, deepcopy(layer).to(DEVICE), *inputs), "cpu")


def assert_equals_loop(layer, x, hx, dtype=torch.float32, **extras):
    x, hx = tree_map(lambda value: value.to(dtype), (x, hx))
    ours = on_device(lambda m, *a: m(*a, **moved(extras)), layer.to(dtype), x, hx)
    assert {result.dtype for result in ours} == {dtype}
    exact = results_and_gradients(lambda *a: loop(*a, **extras), layer.double(), x, hx)
    assert_near(ours, exact, TOLERANCES[dtype])
