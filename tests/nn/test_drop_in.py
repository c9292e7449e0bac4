"""Whatever torch's layers accept or do."""

import copy
import inspect
import pickle
from functools import partial

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad
from torch.nn.utils import parametrizations, prune
from torch.nn.utils.rnn import pack_sequence
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import fastnmt
from fastnmt import nn
from tests.nn.oracle import (
    CELLS,
    assert_equals_torch,
    assert_near,
    loop,
    make,
    random_state,
    results_and_gradients,
    torch_twin,
)

both = pytest.mark.parametrize("cell", ["gru", "lstm"])


@pytest.mark.parametrize("name", ["GRU", "LSTM", "GRUCell", "LSTMCell"])
def test_it_is_torchs_layer(name):
    layers = []
    for library in (nn, torch.nn):
        torch.manual_seed(0)
        layers.append(getattr(library, name)(3, hidden_size=4))
    ours, theirs = layers
    assert isinstance(ours, type(theirs))
    assert repr(ours) == repr(theirs)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=0)
    assert list(inspect.signature(ours.forward).parameters)[:2] == ["input", "hx"]


@both
@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("form", ["batched", "unbatched", "packed", "unsorted"])
@pytest.mark.parametrize("with_state", [False, True])
def test_every_form_of_call(cell, batch_first, form, with_state):
    layer = make(cell, 3, 4, 2, batch_first=batch_first, bidirectional=True)
    x, hx = torch.randn(3, 5, 3), random_state(layer, 3 if batch_first or form != "batched" else 5)

    def call(module, x, hx):
        if form == "unbatched":
            x, hx = x[0], tree_map(lambda state: state[:, 0], hx)
        elif form != "batched":
            lengths = [5, 2, 1] if form == "packed" else [2, 1, 5]
            x = pack_sequence(
                [row[:n] for row, n in zip(x, lengths, strict=True)], form == "packed"
            )
        output, state = module(x, hx=hx if with_state else None)
        return output if isinstance(output, torch.Tensor) else output.data, state

    assert_equals_torch(layer, x, hx, call=call)
    with torch.no_grad():
        expected = call(torch_twin(layer).float(), x, hx)
        torch.testing.assert_close(call(layer, x, hx), expected, check_stride=form == "batched")
        torch.testing.assert_close(
            call(layer.freeze(), x, hx), expected, check_stride=form == "batched"
        )


@pytest.mark.parametrize("kind", [nn.GRUCell, nn.LSTMCell])
@pytest.mark.parametrize("batch", [(), (1,), (5,), (0,)])
@pytest.mark.parametrize("bias", [False, True])
def test_cells(kind, batch, bias):
    cell, x, h = kind(3, 20, bias), torch.randn(*batch, 3), torch.randn(*batch, 20)
    for inputs in [(x,), (x, h if kind is nn.GRUCell else (h, -h))]:
        assert_equals_torch(cell, *inputs)
        with torch.no_grad():
            expected = torch_twin(cell).float()(*inputs)
            torch.testing.assert_close(cell(*inputs), expected)
            torch.testing.assert_close(cell.freeze()(*inputs), expected)


def test_a_reset_before_cell_is_a_step_of_the_layer():
    cell, layer = nn.GRUCell(3, 4, reset_after=False), nn.GRU(3, 4, reset_after=False)
    layer.load_state_dict({f"{name}_l0": x for name, x in cell.state_dict().items()})
    x, h = torch.randn(1, 2, 3), torch.randn(1, 2, 4)
    assert_near(cell(x[0], h[0]), loop(layer, x, h)[1][0])


def test_projections_with_and_without_lengths():
    layer, x = nn.LSTM(3, 5, 2, proj_size=2, bidirectional=True), torch.randn(4, 2, 3)
    assert_equals_torch(layer, x)
    output, (h, c) = layer(x, lengths=[4, 2])
    assert_near((output[:2, 1], (h[:, 1], c[:, 1])), torch_twin(layer)(x[:2, 1].double()))


def _optimise(layer):
    layer(torch.ones(2, 1, 3))[0].sum().backward()
    torch.optim.SGD(layer.parameters(), 1.0).step()


def _rescale_norm(layer):
    parametrizations.weight_norm(layer, "weight_hh_l0")
    layer.parametrizations.weight_hh_l0.original0.data.mul_(2)


CHANGES = {
    "optimiser": _optimise,
    "data": lambda layer: layer.weight_hh_l0.data.mul_(2),
    "assignment": lambda layer: setattr(
        layer, "weight_hh_l0", torch.nn.Parameter(-layer.weight_hh_l0)
    ),
    "load": lambda layer: layer.load_state_dict({k: -x for k, x in layer.state_dict().items()}),
    "weight norm": _rescale_norm,
    "pruning": lambda layer: prune.l1_unstructured(layer, "weight_hh_l0", 0.5),
    "to": lambda layer: layer.to(torch.bfloat16).to(torch.float32),
}


@both
@pytest.mark.parametrize("change", CHANGES)
def test_the_next_call_uses_new_weights(cell, change):
    layer, x = make(cell, 3, 4), torch.randn(40, 2, 3)
    twin, before = torch_twin(layer).float(), layer(x)
    for each in (layer, twin):
        CHANGES[change](each)
    assert not torch.equal(layer(x)[0], before[0])
    assert_near(layer(x), twin(x))


@pytest.mark.parametrize("cell", CELLS)
def test_copies_and_functional_calls(cell):
    layer, other, x = make(cell, 3, 4), make(cell, 3, 4), torch.randn(5, 2, 3)
    before = layer(x)
    for duplicate in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        assert_near(duplicate(x), before, 0)
        duplicate.load_state_dict(other.state_dict())
        assert_near(duplicate(x), other(x), 0)
    assert_near(torch.func.functional_call(layer, dict(other.named_parameters()), x), other(x), 0)
    assert_near(layer(x), before, 0)


@both
def test_results_may_be_changed_in_place(cell):
    def call(module, x):
        output, state = module(x)
        fused = isinstance(module, nn.GRU | nn.LSTM)
        return tree_map(lambda y: y.mul_(2) if fused else y * 2, (output, state))

    assert_equals_torch(make(cell, 3, 4), torch.randn(5, 2, 3), call=call)


@pytest.mark.parametrize("cell", CELLS)
def test_second_derivatives(cell):
    layer, x = make(cell, 3, 4, 2, bidirectional=True), torch.randn(4, 2, 3)
    extras = {"lengths": torch.tensor([4, 2]), "resets": torch.rand(4, 2) < 0.3}

    def slopes(run):
        def call(module, x, hx):
            wanted = [x, *tree_leaves(hx), *module.parameters()]
            return torch.autograd.grad(
                run(module, x, hx)[0].square().sum(), wanted, create_graph=True
            )

        return call

    hx = random_state(layer, 2)
    ours = results_and_gradients(slopes(lambda m, *a: m(*a, **extras)), layer, x, hx)
    exact = results_and_gradients(slopes(lambda *a: loop(*a, **extras)), layer.double(), x, hx)
    assert_near(ours, exact)


def test_second_derivatives_through_a_cell_that_is_called_twice():
    def call(cell, x):
        output = cell(x, cell(x)).square().sum()
        return torch.autograd.grad(output, list(cell.parameters()), create_graph=True)

    assert_equals_torch(nn.GRUCell(3, 4), torch.randn(2, 3), call=call)


@both
def test_transforms(cell):
    layer, x = make(cell, 3, 4).eval(), torch.randn(5, 2, 3)
    twin = torch_twin(layer)

    def loss(parameters, row):
        return torch.func.functional_call(layer, parameters, row)[0].square().sum()

    each = torch.func.vmap(torch.func.grad(loss), (None, 1))(dict(layer.named_parameters()), x)
    expected = torch.autograd.grad(twin(x[:, 1].double())[0].square().sum(), twin.parameters())
    assert_near([gradient[1] for gradient in each.values()], expected)

    jacobian = torch.autograd.functional.jacobian
    expected = jacobian(lambda x: twin(x)[0], x.double())
    assert_near(jacobian(lambda x: layer(x)[0], x, vectorize=True), expected)
    with forward_ad.dual_level():
        tangent = forward_ad.unpack_dual(layer(forward_ad.make_dual(x, torch.ones_like(x)))[0])[1]
    assert_near(tangent, expected.sum([3, 4, 5]))


@pytest.mark.parametrize("kind", [nn.GRU, nn.LSTM, nn.GRUCell, nn.LSTMCell])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_autocast(kind, dtype):
    layer, x = kind(3, 4), torch.randn(5, 3, dtype=dtype, requires_grad=True)
    with torch.autocast("cpu", torch.bfloat16):
        ours, frozen = layer(x), layer.freeze()(x)
    wanted = torch.bfloat16 if kind is nn.LSTM else dtype  # As torch's answer.
    assert {y.dtype for y in tree_leaves((ours, frozen))} == {wanted}
    exact = torch_twin(layer)(x.double())
    assert_near([ours, frozen], [exact] * 2, 2**-8)
    assert_near(*(torch.autograd.grad(tree_leaves(y)[0].sum(), x) for y in (ours, exact)), 2**-7)


def test_a_bfloat16_state_keeps_moving():
    layer = nn.GRU(1, 4, dtype=torch.bfloat16)
    with torch.no_grad():
        for parameter in layer.parameters():
            parameter.zero_()
        layer.bias_ih_l0[4:8], layer.bias_ih_l0[8:] = 6.9, 10
    output = layer(torch.zeros(2000, 1, 1, dtype=torch.bfloat16))[0]
    assert output.dtype == torch.bfloat16
    assert_near(output, torch_twin(layer)(torch.zeros(2000, 1, 1).double())[0], 2**-8)
    assert output[-1].min() > 0.85


@both
def test_dropout_is_torchs_and_survives_checkpointing(cell):
    layer, x = make(cell, 3, 8, 3, dropout=0.5, batch_first=True), torch.randn(4, 5, 3)

    def seeded(run):
        return lambda module, x: (torch.manual_seed(3), run(module, x))[1]

    plain = seeded(lambda module, x: module(x))
    ours = results_and_gradients(plain, layer, x)
    assert_near(ours, results_and_gradients(plain, torch_twin(layer).float(), x))
    recomputed = seeded(lambda module, x: checkpoint(module, x, use_reentrant=False))
    assert_near(results_and_gradients(recomputed, layer, x), ours, 0)
    assert not torch.equal(layer(x)[0], ours[0])
    assert_equals_torch(layer.eval(), x)


def test_the_meta_device_and_inference_mode():
    layer = nn.GRU(3, 4, device="meta")
    assert layer(torch.empty(5, 2, 3, device="meta"))[0].shape == (5, 2, 4)
    layer, x = nn.GRU(3, 4), torch.randn(5, 2, 3)
    with torch.inference_mode():
        output = layer(x.clone(), lengths=torch.tensor([5, 5]))
    assert_near(output, layer(x))


X, H = torch.zeros(5, 2, 3), torch.zeros(1, 2, 4)


@pytest.mark.parametrize("path", ["training", "inference", "float64", "frozen"])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"input": X[0, 0]}, "input has 1 axes"),
        ({"input": X[None, None]}, "input"),
        ({"input": X[..., :2]}, "input is 2 wide"),
        ({"input": X.long()}, "input is torch.int64"),
        ({"input": X.to("meta")}, "input .*on meta"),
        ({"input": X.tolist()}, "input is a list"),
        ({"hx": H[0]}, r"hx has the shape \(2, 4\); expected \(1, 2, 4\)"),
        ({"hx": H[:, :1]}, "hx has the shape"),
        ({"hx": H.to("meta")}, "hx .*on meta"),
        ({"hx": H.long()}, "hx is torch.int64"),
        ({"hx": (H, H)}, "hx is a tuple"),
        ({"lengths": [5, 6]}, r"lengths\[1\] is 6"),
        ({"lengths": np.array([-1, 2])}, r"lengths\[0\] is -1"),
        ({"lengths": [5]}, "lengths has 1 entries for a batch of 2"),
        ({"lengths": torch.ones(2)}, "lengths must be integers"),
        ({"lengths": [[1, 1]]}, "lengths must be integers"),
        ({"resets": torch.zeros(5, 2)}, "resets must be boolean"),
        ({"resets": torch.zeros(2, 5).bool()}, r"resets has the shape \(2, 5\)"),
        ({"input": pack_sequence([X[:, 0]]), "lengths": [5]}, "lengths cannot go with"),
    ],
)
def test_a_wrong_argument_is_named(path, arguments, message):
    layer, arguments = nn.GRU(3, 4, reset_after=path != "float64"), {"input": X} | arguments
    if path == "float64":
        layer.double()
        arguments = tree_map(
            lambda x: x.double() if getattr(x, "dtype", 0) is torch.float32 else x, arguments
        )
    layer = layer.freeze() if path == "frozen" else layer
    with (
        torch.set_grad_enabled(path == "training"),
        pytest.raises(fastnmt.LayerError, match=message),
    ):
        layer(**arguments)


@pytest.mark.parametrize("training", [False, True])
def test_errors_can_be_caught_as_torchs_are(training):
    with torch.set_grad_enabled(training):
        with pytest.raises(RuntimeError, match=r"hx\[1\] has the shape"):
            nn.LSTM(3, 4)(X, (H, H[0]))
        with pytest.raises(ValueError, match="hx must be a pair"):
            nn.LSTM(3, 4)(X, H)


@pytest.mark.parametrize("kind", [nn.GRUCell, nn.LSTMCell, partial(nn.GRU, batch_first=True)])
@pytest.mark.parametrize("frozen", [False, True])
def test_results_are_not_views(kind, frozen):
    layer = fastnmt.accelerate(kind(3, 4), freeze="fp32" if frozen else None)
    for result in tree_leaves(layer(X if isinstance(layer, nn.GRU) else X[0])):
        assert not result.relu_().detach_().requires_grad


@pytest.mark.parametrize(("batch_first", "trained"), [(True, True), (False, False)])
def test_a_residual_added_in_place(batch_first, trained):
    layer = nn.GRU(3, 3, batch_first=batch_first).requires_grad_(trained)
    x, gradients = torch.randn(4, 2, 3, requires_grad=True), []
    for module in (layer, torch_twin(layer).float()):
        y = 2 * x
        y += module(y)[0]
        gradients.append(torch.autograd.grad(y.sum(), x))
    assert_near(*gradients)


def test_autocast_keeps_a_float32_state():
    cell, x, h = nn.GRUCell(3, 4), torch.randn(2, 3), torch.randn(2, 4)
    with torch.autocast("cpu", torch.bfloat16):
        for inputs in [(x.bfloat16(), h), (x, h.bfloat16())]:
            assert cell(*inputs).dtype == cell.freeze()(*inputs).dtype == torch.float32


def test_a_cell_with_one_bias():
    cell = nn.GRUCell(3, 4)
    cell.bias_hh = None
    assert_equals_torch(cell, X[0] + 1)


def test_operations_are_counted():
    layer = nn.GRU(3, 4, bidirectional=True)
    counts = []
    for module in (layer, torch_twin(layer).float(), layer.freeze()):
        with FlopCounterMode(display=False) as counter:
            module(X)
        counts.append(counter.get_total_flops())
    assert counts[0] == counts[1] > 0


def test_resets_packed_with_other_lengths_are_refused():
    x = pack_sequence([torch.zeros(n, 3) for n in (2, 5, 3)], False)
    resets = pack_sequence([torch.zeros(n).bool() for n in (5, 3, 2)], False)
    with pytest.raises(fastnmt.LayerError, match="resets is packed with other lengths"):
        nn.GRU(3, 4)(x, resets=resets)


def test_numpy_lengths_with_any_strides():
    layer = nn.GRU(3, 4)
    assert_near(layer(X, lengths=np.array([1, 5])[::-1]), layer(X, lengths=[5, 1]), 0)
