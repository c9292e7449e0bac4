import copy
import pickle
import re
import runpy
from functools import partial

import pytest
import torch
from torch.nn.utils import parametrizations, prune

import fastnmt
from tests.nn.oracle import assert_near, results_and_gradients
from tests.support import ROOT


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first = torch.nn.Linear(3, 40)
        self.layers = torch.nn.ModuleList([torch.nn.GRU(40, 40, 2), torch.nn.LSTM(40, 40)])
        self.again = self.layers[0]
        self.cells = torch.nn.ModuleDict(
            {"a": torch.nn.GRUCell(40, 40), "b": torch.nn.LSTMCell(40, 5)}
        )

    def forward(self, x):
        x = self.first(x)
        for layer in [*self.layers, self.again]:
            layer.flatten_parameters()
            x, state = layer(x)
            x = x + (state[0] if isinstance(layer, torch.nn.LSTM) else state)[-1]
        return self.cells["b"](self.cells["a"](x[-1]))[0]


def everything(model, x):
    return results_and_gradients(lambda model, x: model(x), model, x)


def test_only_the_classes_change(caplog):
    model, x, calls = Model(), torch.randn(6, 2, 3), []
    model.layers[1].eval().register_forward_hook(lambda *_: calls.append(1))
    before, parameters, text = everything(model, x), dict(model.named_parameters()), repr(model)
    random = torch.get_rng_state()
    assert fastnmt.accelerate(fastnmt.accelerate(model)) is model
    assert torch.equal(torch.get_rng_state(), random)
    for layer in [*model.layers, *model.cells.values()]:
        assert type(layer) is getattr(fastnmt.nn, type(layer).__name__)
    assert all(parameters[name] is x for name, x in model.named_parameters())
    assert (repr(model), model.again, model.layers[1].training) == (text, model.layers[0], False)
    assert_near(everything(model, x), before)
    assert (len(calls), caplog.text) == (2, "")


def test_a_bare_layer_with_weight_norm():
    layer, x = (
        parametrizations.weight_norm(torch.nn.GRU(3, 4), "weight_hh_l0"),
        torch.randn(5, 2, 3),
    )
    before = everything(layer, x)
    assert isinstance(fastnmt.accelerate(layer), fastnmt.nn.GRU)
    assert_near(everything(layer, x), before)
    torch.nn.utils.parametrize.remove_parametrizations(layer, "weight_hh_l0")
    assert type(layer) is fastnmt.nn.GRU
    assert_near(layer(x), before[:2])


def test_what_is_skipped_is_logged(caplog):
    class Mine(torch.nn.GRU):
        def forward(self, x):
            return torch.nn.GRU.forward(self, x)

    class Clashing(torch.nn.GRUCell):
        def freeze(self):
            self.requires_grad_(False)

    class Unsorted(torch.nn.LSTM):
        def permute_hidden(self, hx, permutation):
            return hx

    class Careless(torch.nn.GRU):
        def forward(self, x):
            return super(self.__class__, self).forward(x)

    class Final(torch.nn.GRU):
        def __init_subclass__(cls):
            raise TypeError("it is final")

    patched = torch.nn.GRU(2, 3)
    patched.forward = lambda x: x
    layers = [Mine(2, 3), torch.nn.RNN(2, 3), torch.nn.LSTM(2, 3, proj_size=1), patched]
    layers += [kind(2, 3) for kind in (Clashing, Unsorted, Careless, Final)]
    fastnmt.accelerate(torch.nn.Sequential(*layers), freeze="fp32")
    reasons = [
        "0: Mine.forward does not plainly call super",
        "1: fastnmt has no RNN",
        "2: no kernel has proj",
        "3: its forward",
        "4: Clashing has its own freeze",
        "5: Unsorted has its own permute_hidden",
        "6: Careless.forward does not",
        "7: Final cannot be derived from: it is final",
    ]
    for reason, message in zip(reasons, caplog.messages, strict=True):
        assert reason in message


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("int8", 5e-3)])
def test_freezing(precision, tolerance):
    model, other, x = Model(), Model(), torch.randn(6, 2, 3)
    before, keys = model(x), list(model.state_dict())
    frozen = fastnmt.accelerate(model, freeze=precision)(x)
    assert_near(frozen, before, tolerance)
    assert list(model.state_dict()) == keys
    model.cells["b"].weight_ih.data.zero_()
    for each in (model, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert_near(each(x), frozen, 0)
        each.load_state_dict(other.state_dict())
        assert_near(each(x), other(x), tolerance)


@pytest.mark.parametrize("input_needs_one", [False, True])
def test_a_frozen_model_refuses_to_train(input_needs_one):
    layer = fastnmt.accelerate(torch.nn.GRU(3, 4), freeze="fp32")
    output = layer(torch.randn(5, 2, 3, requires_grad=input_needs_one))[0]
    with pytest.raises(fastnmt.LayerError, match="frozen layer has no gradient"):
        torch.nn.Linear(4, 1)(output).sum().backward()


def test_wrong_arguments_change_nothing():
    layer = torch.nn.GRU(2, 3)
    with pytest.raises(fastnmt.InputError, match="freeze is True"):
        fastnmt.accelerate(layer, freeze=True)
    assert type(layer) is torch.nn.GRU


def test_the_example_trains_to_the_same_losses(capsys):
    runpy.run_path(str(ROOT / "examples/accelerate.py"))["main"](10)
    assert float(re.search("difference in loss: (.*)", capsys.readouterr().out)[1]) < 1e-5


@pytest.mark.filterwarnings("ignore:.*weight_norm. is deprecated")
@pytest.mark.parametrize(
    "derive",
    [
        torch.nn.utils.weight_norm,
        torch.nn.utils.spectral_norm,
        partial(prune.l1_unstructured, amount=0.5),
    ],
)
def test_freezing_sees_weights_that_a_hook_derives(derive):
    saved, before, after = (derive(torch.nn.GRU(3, 4).eval(), "weight_hh_l0") for _ in range(3))
    before.load_state_dict(saved.state_dict())
    for layer in (before, after):
        fastnmt.accelerate(layer, freeze="fp32")
    after.load_state_dict(saved.state_dict())
    x = torch.randn(5, 2, 3)
    assert_near([before(x), after(x)], [saved(x)] * 2)
    assert "frozen=fp32" in repr(before)


def test_unfreezing():
    layer, x = fastnmt.accelerate(torch.nn.GRU(3, 4), freeze="int8"), torch.randn(5, 2, 3)
    assert repr(layer) == "GRU(3, 4, frozen=int8)"
    fastnmt.accelerate(layer).load_state_dict(layer.state_dict())
    layer(x)[0].sum().backward()
    assert layer.weight_hh_l0.grad.any()


def test_torch_fx_keeps_the_layers_whole():
    model, x = fastnmt.accelerate(Model()), torch.randn(6, 2, 3)
    assert_near(torch.fx.symbolic_trace(model)(x), model(x), 0)


def test_a_frozen_layer_can_take_a_live_ones_place():
    model, x = fastnmt.accelerate(Model()), torch.randn(6, 2, 3)
    before, model.again = model(x), model.again.freeze()
    assert (model.again.hidden_size, model.again.num_layers) == (40, 2)
    assert_near(model(x), before)


class WeightDrop(torch.nn.Module):
    """Drops recurrent weights in each of the ways that published wrappers do."""

    def __init__(self, way):
        super().__init__()
        self.way, self.rnn = way, torch.nn.LSTM(3, 4)
        self.raw = self.rnn.weight_hh_l0
        if way == "attribute":
            del self.rnn.weight_hh_l0

    def forward(self, x):
        weight = self.raw * (torch.arange(4) % 2 if self.training else 1)
        if self.way == "attribute":
            self.rnn.weight_hh_l0 = weight
        elif self.way == "parameters":
            self.rnn._parameters["weight_hh_l0"] = weight
        else:
            self.rnn._flat_weights[1] = weight
        return self.rnn(x)


def raw_gradient(model, x):
    output = model(x)[0]
    return output, torch.autograd.grad(output.sum(), model.raw)


@pytest.mark.parametrize("way", ["attribute", "parameters", "list"])
def test_weight_drop(way):
    model, x = WeightDrop(way), torch.randn(5, 2, 3)
    fused = fastnmt.accelerate(copy.deepcopy(model))
    for training in (True, False):
        assert_near(*(raw_gradient(each.train(training), x) for each in (fused, model)))


def test_weight_drop_compiles():
    model, x = WeightDrop("list"), torch.randn(5, 2, 3)
    compiled = torch.compile(
        fastnmt.accelerate(copy.deepcopy(model)), backend="eager", fullgraph=True
    )
    assert_near(compiled(x), model(x))


@pytest.mark.parametrize(
    ("way", "trained"),
    [("attribute", False), ("attribute", True), ("parameters", True), ("list", True)],
)
def test_a_dropped_weight_is_never_frozen(way, trained, caplog):
    model, x = WeightDrop(way), torch.randn(5, 2, 3)
    other = copy.deepcopy(model).eval()
    if trained:
        model(x)
    assert_near(fastnmt.accelerate(model.eval(), freeze="fp32")(x), other(x))
    assert "not frozen, because weight_hh_l0 is not a parameter" in caplog.text


def test_a_layer_without_values_is_not_frozen(caplog):
    layer = fastnmt.accelerate(torch.nn.GRUCell(3, 4, bias=False, device="meta"), freeze="fp32")
    assert "not frozen, because its weights are on the meta device" in caplog.text
    other, x = torch.nn.GRUCell(3, 4, bias=False), torch.randn(2, 3)
    layer.load_state_dict(other.state_dict(), assign=True)
    assert_near(layer(x), other(x))


def test_a_parametrised_layer_is_frozen():
    layer = parametrizations.weight_norm(torch.nn.GRU(3, 4), "weight_hh_l0")
    before = layer(x := torch.randn(5, 2, 3))
    assert "frozen=fp32" in repr(fastnmt.accelerate(layer, freeze="fp32"))
    assert_near(layer(x), before)


class Residual(torch.nn.GRU):
    def __init__(self):
        super().__init__(3, 3)
        self.norm = torch.nn.LayerNorm(3)

    def forward(self, x):
        return self.norm(super().forward(x)[0] + x)


class Initialised(torch.nn.LSTMCell):
    def __init__(self):
        super().__init__(3, 3)

    def reset_parameters(self):
        for parameter in self.parameters():
            torch.nn.init.normal_(parameter)


@pytest.mark.parametrize("kind", [Residual, Initialised])
def test_a_subclass_is_fused_and_keeps_its_own_code(kind, caplog, monkeypatch):
    layer, other, x = kind(), kind(), torch.randn(5, 3)
    before, expected, text = everything(layer, x), other(x), repr(layer)
    monkeypatch.setattr(kind.__base__, "forward", None)
    fastnmt.accelerate(layer)
    for each in (layer, copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        assert (isinstance(each, kind), repr(each), caplog.text) == (True, text, "")
        assert_near(everything(each, x), before)
        fastnmt.accelerate(each, freeze="fp32")
    each.load_state_dict(other.state_dict())
    assert_near(each(x), expected)


def test_a_parametrised_subclass():
    layer, x = parametrizations.weight_norm(Residual(), "weight_hh_l0"), torch.randn(5, 3)
    before = everything(copy.deepcopy(layer), x)
    assert isinstance(fastnmt.accelerate(layer), fastnmt.nn.GRU)
    assert_near(everything(copy.deepcopy(layer), x), before)
    torch.nn.utils.parametrize.remove_parametrizations(layer, "weight_hh_l0")
    assert_near(layer(x), before[0])


def test_a_subclass_goes_through_the_compilers():
    model, x = torch.nn.Sequential(Residual(), Initialised()), torch.randn(5, 3)
    before = model(x)
    fastnmt.accelerate(model)
    assert_near(torch.compile(model, backend="eager", fullgraph=True)(x), before)
    assert_near(torch.export.export(model, (x,)).module()(x), before)
    assert_near(torch.fx.symbolic_trace(model)(x), before)


@pytest.mark.parametrize(
    "duplicate", [lambda x: x, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
@pytest.mark.parametrize(
    "change",
    [
        lambda layer: torch.nn.init.zeros_(layer.weight_hh_l0),
        lambda layer: setattr(layer, "weight_hh_l0", torch.nn.Parameter(torch.zeros(12, 4))),
        torch.nn.Module.double,
    ],
)
def test_a_frozen_layer_follows_its_parameters(duplicate, change):
    other, x = torch.nn.GRU(3, 4), torch.randn(5, 2, 3)
    layer = duplicate(fastnmt.accelerate(copy.deepcopy(other), freeze="fp32"))
    first = layer._frozen
    layer(x)
    assert layer._frozen is first
    change(layer), change(other)
    x = x.to(other.weight_ih_l0.dtype)
    assert_near([duplicate(layer)(x), layer(x)], [other(x)] * 2)


def test_a_frozen_layer_takes_the_weights_of_a_functional_call():
    layer, x = fastnmt.accelerate(torch.nn.GRU(3, 4), freeze="fp32"), torch.randn(5, 2, 3)
    before = layer(x)
    for other in (torch.nn.GRU(3, 4) for _ in range(3)):
        assert_near(torch.func.functional_call(layer, other.state_dict(), x), other(x))
    assert_near(layer(x), before, 0)


def test_a_layer_made_in_inference_mode_freezes_and_compiles():
    with torch.inference_mode():
        layer, x = torch.nn.GRU(3, 4), torch.randn(5, 2, 3)
        before = layer(x)
        fastnmt.accelerate(layer, freeze="fp32")
        assert_near([layer(x), torch.compile(layer, backend="eager")(x)], [before] * 2)


def test_finding_nothing_is_logged(caplog):
    model = torch.nn.Linear(2, 3)
    model.layers = [torch.nn.GRU(2, 3)]
    fastnmt.accelerate(model)
    assert "found no GRU or LSTM" in caplog.text
