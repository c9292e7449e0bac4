"""Which path runs, and the translators' models on the Triton path."""

import os
from copy import deepcopy
from dataclasses import replace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import fastnmt
from fastnmt import nn
from fastnmt.models import PRESETS, Seq2Seq
from fastnmt.ops import backends
from fastnmt.ops.functional import pad
from tests.gpu.support import DEVICE, moved, needs_gpu
from tests.nn.oracle import assert_near
from tests.support import run_python


class Seen(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.names.add(function.name())
        return function(*args, **kwargs or {})

    @property
    def ours(self):
        return {name.removeprefix("fastnmt::") for name in self.names if "fastnmt" in name}


@pytest.mark.parametrize("preset", ["cgru", "rnnenc", "grconv", "luong"])
def test_the_models_use_the_kernels(triton, preset):
    sizes = {key: 11 for key in vars(PRESETS[preset]) if key.endswith("_size")}
    model = Seq2Seq(replace(PRESETS[preset], **sizes)).eval()
    batch = pad([[3, 4, 5, 0], [6, 0]]), torch.tensor([4, 2]), pad([[7, 0], [8, 9, 0]])

    def run(model, batch):
        loss = model.loss(*batch, smoothing=0.1)
        return moved([loss, *torch.autograd.grad(loss, model.parameters())], "cpu")

    with Seen() as seen:
        ours = run(deepcopy(model).to(DEVICE), moved(batch))
    assert "recurrence" in seen.ours
    assert ("grconv_gate" in seen.ours) == (preset == "grconv")
    with backends.forced("reference"):
        assert_near(ours, run(model.double(), batch))


@pytest.mark.parametrize(
    ("name", "operators"),
    [
        (None, {"recurrent"}),
        ("cpu", {"recurrent"}),
        ("reference", set()),
        ("triton", {"recurrence"}),
    ],
)
def test_forcing_a_path(name, operators):
    if name == "triton":
        pytest.importorskip("triton")
    layer, x = nn.GRU(3, 4), torch.randn(2, 2, 3)
    expected, device = layer(x), DEVICE if name == "triton" else "cpu"
    with backends.forced(name), Seen() as seen:
        assert_near(moved(layer.to(device)(x.to(device)), "cpu"), expected)
    assert seen.ours == operators


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("triton", "the triton backend needs"),
        ("cuda", "needs a GPU"),
        ("gpu", "FASTNMT_BACKEND is 'gpu'"),
    ],
)
def test_asking_for_what_is_not_there(name, message):
    code = """
import sys, torch, fastnmt
try:
    with torch.no_grad():
        fastnmt.nn.GRU(2, 2)(torch.zeros(1, 1, 2))
except fastnmt.InputError as error:
    print(error, "fastnmt._cuda" in open("/proc/self/maps").read().replace("/_", "._"))
"""
    printed = run_python(code, env=os.environ | {"FASTNMT_BACKEND": name, "TRITON_INTERPRET": "0"})
    assert message in printed
    assert printed.endswith("False\n")


def test_freezing_for_a_gpu_that_is_not_there():
    layer = nn.GRU(2, 2)
    with pytest.raises(fastnmt.InputError, match="needs a GPU, and the layer is on cpu"):
        layer.freeze(backend="cuda")
    assert layer.freeze()(torch.zeros(1, 1, 2))[0].isfinite().all()


@needs_gpu
def test_the_defaults_on_a_gpu():
    x = torch.randn(3, 2, 3, device="cuda")
    for reset_after, extras, operators in [
        (True, {}, set()),
        (False, {}, {"recurrence"}),
        (True, {"resets": x[..., 0] > 0}, {"recurrence"}),
    ]:
        layer = nn.GRU(3, 4, reset_after=reset_after).cuda()
        for module in (layer, layer.freeze("fp16")):
            with Seen() as seen:
                module(x, **extras)
            assert seen.ours == operators
