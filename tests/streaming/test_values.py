"""What a streaming network computes."""

import numpy as np
import pytest
import torch
from torch import nn

from fastnmt import nn as fused
from tests.streaming.support import exactly, frames, randomize, stored
from tests.support import ISAS

CHAINS = {
    "enhancer": lambda: [
        nn.Linear(41, 70), nn.ReLU(), nn.GRU(70, 100, 2), nn.Dropout(),
        nn.Linear(100, 41), nn.Sigmoid(),
    ],
    "effect": lambda: [nn.GRU(1, 32), nn.Linear(32, 1)],
    "small": lambda: [
        nn.LSTM(3, 9, 2), fused.GRU(9, 21, reset_after=False), nn.GRUCell(21, 5, bias=False)
    ],
    "large": lambda: [
        nn.LayerNorm(53, eps=0.1),
        fused.LSTM(53, 67, bias=False),
        nn.Tanh(),
        fused.GRUCell(67, 130, reset_after=False),
        nn.LayerNorm(130, elementwise_affine=False),
        nn.Identity(),
        nn.LSTMCell(130, 48),
    ],
    "narrow": lambda: [nn.GRU(2, 96), nn.GRU(96, 7), nn.LSTM(7, 40), nn.GRU(40, 20)],
    "deep": lambda: [nn.Linear(600, 300), nn.GRU(300, 33)],
    "stateless": lambda: [nn.GELU(), nn.Linear(40, 7, bias=False), nn.LayerNorm(7, bias=False)],
}  # fmt: skip

ACTIVATIONS = [
    nn.ReLU(), nn.Tanh(), nn.Sigmoid(), nn.LeakyReLU(0.3), nn.PReLU(), nn.PReLU(37), nn.ReLU6(),
    nn.Hardtanh(-0.5, 2), nn.Hardtanh(-1, float("inf")), nn.ELU(0.7), nn.CELU(1.5), nn.SELU(),
    nn.Softplus(), nn.Softplus(2, 3), nn.LogSigmoid(), nn.GELU(), nn.GELU("tanh"), nn.SiLU(),
    nn.Mish(), nn.Hardsigmoid(), nn.Hardswish(), nn.Softmax(-1), nn.LogSoftmax(-1),
]  # fmt: skip

isas = pytest.mark.parametrize("isa", ISAS)
precisions = pytest.mark.parametrize("precision", ["fp32", "int8"])


@pytest.fixture(params=CHAINS)
def modules(request):
    torch.manual_seed(0)
    return randomize(CHAINS[request.param]())


@isas
def test_fp32_matches_pytorch(tmp_path, modules, isa):
    network = stored(modules, tmp_path, isa=isa)
    x = frames(20, 3, network.inputs)
    for ours, exact in zip(network(x), exactly(modules, x), strict=True):
        np.testing.assert_allclose(ours, exact.astype(np.float32), rtol=0, atol=1e-5, strict=True)


@isas
def test_int8_is_within_two_percent(tmp_path, modules, isa):
    network = stored(modules, tmp_path, "int8", isa)
    x = frames(20, 3, network.inputs)
    exact, _ = exactly(modules, x)
    assert np.linalg.norm(network(x)[0] - exact) < 0.02 * np.linalg.norm(exact)


@pytest.mark.parametrize("activation", ACTIVATIONS, ids=str)
def test_activations_match_pytorch(tmp_path, activation):
    torch.manual_seed(0)
    identity = nn.Linear(37, 37, bias=False)
    nn.init.eye_(identity.weight)
    modules = randomize([activation, identity])
    x = frames(300, 1, 37) * np.geomspace(1e-3, 300, 300, dtype=np.float32)[:, None, None]
    x[0, 0, 5] = np.nan
    exact = exactly(modules, x[:, 0])[0]  # PReLU takes the second axis for its channels.
    for isa in ISAS:
        y = stored(modules, tmp_path, isa=isa)(x)[0][:, 0]
        np.testing.assert_allclose(y, exact, rtol=1e-6, atol=1e-6)


@isas
@precisions
def test_chunks_and_companions_change_no_bit(tmp_path, modules, precision, isa):
    network = stored(modules, tmp_path, precision, isa)
    x = frames(40, 5, network.inputs)
    whole, final = network(x)
    for streams in (slice(None), slice(1, 2), slice(2, 4)):
        state, parts = None, []
        for chunk in np.split(x[:, streams], [1, 8, 8, 20, 21, 22, 24]):
            y, state = network(chunk, state)
            parts.append(y)
        np.testing.assert_array_equal(np.concatenate(parts), whole[:, streams], strict=True)
        np.testing.assert_array_equal(state, final[streams], strict=True)
    np.testing.assert_array_equal(network(x[:, :1])[0], whole[:, :1])

    crowd = np.tile(x[:3], (1, 27, 1))  # More streams than one block of rows.
    crowd[:, 0], crowd[:, 1] = np.nan, 1e30
    np.testing.assert_array_equal(network(crowd)[0][:, 2:], np.tile(whole[:3], (1, 27, 1))[:, 2:])


def test_one_stream_starts_afresh(tmp_path, modules):
    network = stored(modules, tmp_path)
    x = frames(8, 3, network.inputs)
    _, state = network(x[:4])
    state[1] = 0
    y, _ = network(x[4:], state)
    np.testing.assert_array_equal(y[:, 1], network(x[4:])[0][:, 1])
    np.testing.assert_array_equal(y[:, ::2], network(x)[0][4:, ::2])
