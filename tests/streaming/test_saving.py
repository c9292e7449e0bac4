"""What `save_layers` takes, and what it refuses."""

import pickle
import re
from copy import deepcopy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, parametrize, prune

import fastnmt
from fastnmt import InputError, ModelError
from tests.streaming.support import exactly, frames, stored
from tests.support import ROOT


class Residual(nn.Linear):
    def forward(self, x):
        return x + super().forward(x)


class Backwards(nn.Sequential):
    def forward(self, x):
        return super().forward(x.flip(0))


class Renamed(nn.GRU):
    pass


def hooked(register):
    module = nn.Linear(4, 4)
    getattr(module, register)(lambda *_: None)
    return module


def changed(module, **attributes):
    for name, value in attributes.items():
        setattr(module, name, value)
    return module


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (nn.GRU(4, 4, bidirectional=True), "1 (GRU): it is bidirectional"),
        (nn.LSTM(4, 4, proj_size=2), "proj_size"),
        (nn.RNN(4, 4), "1 (RNN): only a list or Sequential of"),
        (nn.Sequential(nn.ReLU(), nn.Conv1d(4, 4, 1)), "1.1 (Conv1d): only"),
        (Residual(4, 4), "1 (Residual): it has its own forward"),
        (Backwards(nn.ReLU()), "1 (Backwards): it has its own forward"),
        (changed(nn.ReLU(), forward=torch.sin), "its own forward"),
        (hooked("register_forward_hook"), "forward hook"),
        (hooked("register_forward_pre_hook"), "forward hook"),
        (fastnmt.nn.GRU(4, 4).freeze(), "it is frozen"),
        (nn.GRU(5, 4), "it takes 5 inputs, and what comes before gives 4"),
        (nn.LayerNorm(5), "it takes 5 inputs"),
        (nn.LayerNorm((2, 4)), "more than a frame"),
        (nn.PReLU(3), "3 slopes for 4 inputs"),
        (nn.Softmax(0), "its dim is 0"),
        (nn.Softmax(), "its dim is None"),
        (nn.Linear(4, 70_000), "sizes go from 1 to 65,536"),
        (nn.Linear(4, 4, device="meta"), "its weight holds no real numbers"),
        (nn.LazyLinear(4), "1 (LazyLinear)"),
        (changed(nn.Linear(4, 1), bias=nn.Parameter(torch.tensor([np.nan]))), "its bias holds NaN"),
        (changed(nn.Linear(4, 2), bias=nn.Parameter(torch.ones(3))), "1.bias does not fit"),
        (torch.relu, "it is not a module"),
        ("relu", "it is not a module"),
    ],
)
def test_what_cannot_stream_is_refused_by_name(tmp_path, module, message):
    path = tmp_path / "network.safetensors"
    path.write_bytes(b"older")
    with pytest.raises(ModelError, match=re.escape(message)):
        fastnmt.save_layers([nn.Linear(3, 4), module], path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"older"]


@pytest.mark.parametrize("modules", [[], [nn.ReLU(), nn.Dropout()]])
def test_a_chain_needs_a_width(tmp_path, modules):
    with pytest.raises(ModelError, match="without a GRU, LSTM, Linear or LayerNorm"):
        stored(modules, tmp_path)


def test_the_guides_example_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    guide, names = (ROOT / "docs/streaming.md").read_text(), {}
    exec(re.search(r"```python\n(.*?)```", guide, re.DOTALL)[1], names)
    assert names["y"].shape == (1, 8, 257)


def test_another_precision_is_refused(tmp_path):
    with pytest.raises(InputError, match="'fp16'; it must be fp32 or int8"):
        stored([nn.Linear(3, 4)], tmp_path, "fp16")


def test_containers_and_repeats_give_the_same_chain(tmp_path):
    first, gru = nn.Linear(3, 4), Renamed(4, 4, 2, dropout=0.5)
    x = frames(6, 2, 3)
    exact, _ = exactly([first, gru, gru], x)
    for modules in (
        nn.Sequential(first, nn.Sequential(gru, nn.Dropout(), gru)),
        nn.ModuleList([first, gru, gru]),
        iter([first, (gru, gru)]),
    ):
        np.testing.assert_allclose(stored(modules, tmp_path)(x)[0], exact, atol=1e-6)
    np.testing.assert_allclose(stored(first, tmp_path)(x)[0], exactly([first], x)[0], atol=1e-6)
    assert gru.training


@torch.no_grad()
def test_derived_weights_are_current(tmp_path):
    pruned, normed = nn.GRU(3, 4), parametrizations.weight_norm(nn.Linear(4, 2))
    prune.l1_unstructured(pruned, "weight_hh_l0", 0.5)
    pruned.weight_hh_l0_orig *= 3
    x = frames(6, 2, 3)
    y, _ = stored([pruned, normed], tmp_path)(x)
    np.testing.assert_allclose(y, normed(pruned(torch.from_numpy(x))[0]), atol=1e-6)


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_other_types_are_stored_in_float32(tmp_path, dtype):
    modules, x = [nn.LSTM(3, 4, dtype=dtype)], frames(6, 2, 3)
    np.testing.assert_allclose(stored(modules, tmp_path)(x)[0], exactly(modules, x)[0], atol=1e-6)


@pytest.mark.parametrize("precision", ["fp32", "int8"])
@pytest.mark.parametrize("sizes", [(1, 32), (8, 100), (100, 70)])
def test_a_layer_has_the_bits_of_its_frozen_copy(tmp_path, sizes, precision):
    layer, x = fastnmt.nn.GRU(*sizes), frames(6, 2, sizes[0])
    y, state = stored([layer], tmp_path, precision)(x)
    frozen, (final,) = layer.freeze(precision)(x)
    np.testing.assert_array_equal(y, frozen)
    np.testing.assert_array_equal(state, final)


@pytest.mark.parametrize("derive", ["dropout", "parametrization", "hook"])
def test_saving_in_training_mode_stores_evaluations_weights_and_changes_nothing(derive, tmp_path):
    layer = nn.LSTM(9, 9)
    if derive == "dropout":
        parametrize.register_parametrization(layer, "weight_hh_l0", nn.Dropout(0.5))
    else:
        layer = (parametrizations if derive == "parametrization" else nn.utils).spectral_norm(
            nn.Linear(9, 9)
        )
        max(layer.parameters(), key=torch.numel).data += 0.3 * torch.randn(9, 9)
    before, x = deepcopy(layer.state_dict()), frames(5, 2, 9)
    y, _ = stored([layer, layer], tmp_path)(x)
    assert all(part.training for part in layer.modules())
    torch.testing.assert_close(layer.state_dict(), before, rtol=0, atol=0)
    expected = torch.from_numpy(x)
    for _ in range(2):
        expected = layer.eval()(expected)[0 if derive == "dropout" else ...]
    np.testing.assert_allclose(y, expected.detach(), rtol=1e-4, atol=1e-5)


def test_batch_first_layers_keep_their_order_of_axes(tmp_path):
    layer, x = nn.GRU(4, 8, batch_first=True), frames(2, 10, 4)
    network = pickle.loads(pickle.dumps(stored([layer], tmp_path)))
    (y, state), (expected, h) = network(x), layer(torch.from_numpy(x))
    np.testing.assert_allclose(y, expected.detach(), atol=1e-6)
    np.testing.assert_allclose(state, h[0].detach(), atol=1e-6)
    assert network.batch_first
    assert np.array_equal(network(x[0, 0])[0], y[0, 0])
    with pytest.raises(InputError, match=r"\(10, 4\); expected \(streams, frames, 4\)"):
        network(x[0])
    with pytest.raises(ModelError, match="only some have batch_first"):
        stored([layer, nn.GRU(8, 8)], tmp_path)


class Called(nn.Linear):
    def __call__(self, x):
        return x + super().__call__(x)


@pytest.mark.parametrize(
    ("module", "reason"),
    [(Called(3, 3), "own __call__"), (nn.LazyLinear(3), "run it once"), (nn.CELU(0), "alpha is 0")],
)
def test_what_would_compute_something_else(module, reason, tmp_path):
    with pytest.raises(ModelError, match=reason):
        stored([nn.Linear(3, 3), module], tmp_path)
    assert module.training
