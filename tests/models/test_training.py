"""`loss` on the CPU kernels, against `forward` in plain float64 PyTorch."""

import gc
import weakref
from copy import deepcopy

import pytest
import torch

from fastnmt import _native, frozen
from fastnmt.errors import LayerError
from fastnmt.models import Seq2Seq
from fastnmt.ops import deferred
from fastnmt.ops.cpu_training import CpuKernels
from fastnmt.ops.functional import NO_TOKEN
from tests.models.variants import VARIANTS, batch_for, variant
from tests.support import ISAS, tiny_model


def gradients(loss, model):
    return [loss, *torch.autograd.grad(0.5 * loss, model.parameters())]


def errors(model, batch, bf16=False):
    """The distance of the loss and of each gradient from the reference, relative to its size."""
    exact = deepcopy(model.requires_grad_()).double()
    wanted = batch[2][batch[2] != NO_TOKEN]
    loss = torch.nn.functional.cross_entropy(
        exact(*batch), wanted, reduction="sum", label_smoothing=0.1
    )
    ours = gradients(model.loss(*batch, smoothing=0.1, bf16=bf16), model)
    pairs = zip(ours, gradients(loss, exact), strict=True)
    return [((a - b).norm() / (b.norm() + 0.01)).item() for a, b in pairs]


@pytest.mark.parametrize("name", VARIANTS)
def test_gradients_equal_the_reference(name):
    model = variant(name)
    if model.config.decoder_residual == "dense":  # Or even torch's fp32 errs by 3e-4.
        for parameter in model.parameters():
            parameter *= 0.7
    assert max(errors(model, batch_for(model))) < 5e-5


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("name", ["cgru", "bahdanau", "luong"])
def test_large_batches_in_both_precisions(name, isa, monkeypatch):
    """Enough rows for threads, for several chunks of logits and several slices of a gradient."""
    monkeypatch.setattr(frozen, "KERNELS", _native.Layers(isa))
    monkeypatch.setattr(deferred, "_LOGITS_AT_ONCE", 1)
    model = variant(name, vocabulary=301, embedding_size=135)
    model.target_embedding /= 4
    batch = batch_for(model, [5, 9, 7] * 47, [9, 8, 3] * 47)
    assert max(errors(model, batch)) < 2e-4
    assert 2e-4 < max(errors(model, batch, bf16=True)) < 0.1


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize(("rows", "inputs", "outputs"), [(1, 1, 1), (7, 33, 161), (1100, 130, 65)])
def test_bf16_products_round_their_factors_and_nothing_else(isa, rows, inputs, outputs):
    torch.manual_seed(0)
    x, weight, d_y = (
        torch.randn(shape).bfloat16().float()
        for shape in [(rows, inputs), (outputs, inputs), (rows, outputs)]
    )
    native, bias = _native.Training(_native.Layers(isa), 2, True), torch.randn(outputs)
    d_weight, d_bias = torch.empty_like(weight), torch.empty_like(bias)
    near = 1 + 2**-10  # Rounds away.
    native.gradients(d_y * near, x * near, d_weight, d_bias, False)
    for found, expected in [
        (
            native.product(weight * near, bias, False)(x * near),
            x.double() @ weight.double().T + bias,
        ),
        (native.product(weight * near, None, True)(d_y * near), d_y.double() @ weight.double()),
        (d_weight, d_y.double().T @ x.double()),
        (d_bias, (d_y * near).double().sum(0)),
    ]:
        torch.testing.assert_close(found.double(), expected, atol=2e-4, rtol=1e-5)


def test_dropout_is_independent_seeded_and_its_own_gradient():
    x = torch.ones(1000, 301, requires_grad=True)
    torch.manual_seed(0)
    first, second = (CpuKernels(False).dropout(x, 0.25) for _ in range(2))
    torch.manual_seed(0)
    assert CpuKernels(False).dropout(x, 0.25).equal(first)
    assert first.unique().tolist() == pytest.approx([0, 4 / 3])
    assert torch.autograd.grad(first.sum(), x)[0].equal(first)
    a, b = first == 0, second == 0
    assert a.float().mean() == pytest.approx(0.25, abs=0.004)
    for both in (a & b, a[1:] & a[:-1], a[:, 1:] & a[:, :-1], a[1:, 1:] & a[:-1, :-1]):
        assert both.float().mean() == pytest.approx(0.25**2, abs=0.002)


def test_second_derivatives_and_passes_are_refused():
    model = variant("cgru").requires_grad_()
    with pytest.raises(LayerError, match="first derivatives"):
        torch.autograd.grad(model.loss(*batch_for(model)), model.output_bias, create_graph=True)
    loss = model.loss(*batch_for(model))
    loss.backward(retain_graph=True)
    with pytest.raises(LayerError, match="one backward pass"):
        loss.backward()


def test_a_pass_frees_itself_without_the_collector(monkeypatch):
    holders, build = weakref.WeakSet(), deferred.Deferred.__init__
    monkeypatch.setattr(
        deferred.Deferred, "__init__", lambda self, *rest: build(self, *rest) or holders.add(self)
    )
    model = variant("cgru").requires_grad_()
    gc.disable()
    try:
        loss = model.loss(*batch_for(model))
        loss.backward()
        assert holders
        del loss
        assert not holders
    finally:
        gc.enable()


@pytest.mark.parametrize("preset", ["cgru", "luong", "britz", "lm"])
def test_a_new_models_norms_see_no_row_of_zeros(preset):
    """There a norm's slope is 30,000, which a deep decoder would multiply until it overflowed."""
    deep = {"layer_norm": True, "encoder_layers": 4, "decoder_layers": 4}
    model = Seq2Seq(tiny_model(preset, **deep).config)
    found = gradients(model.loss(*batch_for(model)), model)
    assert max(gradient.norm() for gradient in found) < 1000
