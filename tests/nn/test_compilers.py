"""torch.compile, torch.export, ONNX and the raw operators."""

import io
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib import import_module
from importlib.util import find_spec

import pytest
import torch
from functorch.compile import make_boxed_func
from torch._dynamo.backends.common import aot_autograd

import fastnmt
from fastnmt import nn
from fastnmt.ops import dynamo
from tests.nn.oracle import CELLS, assert_near, make, results_and_gradients

every_cell = pytest.mark.parametrize("cell", CELLS)
FREE = torch.export.Dim.DYNAMIC


class Sandwich(torch.nn.Module):
    def __init__(self, cell):
        super().__init__()
        self.first, self.last = torch.nn.Linear(3, 5), torch.nn.Linear(8, 2)
        self.rnn = make(cell, 5, 4, 2, batch_first=True, bidirectional=True)

    def forward(self, x, lengths=None, resets=None):
        output, state = self.rnn(self.first(x), lengths=lengths, resets=resets)
        return self.last(output), state


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


def test_preparations_wait_for_the_compilers_import(tmp_path, monkeypatch):
    (tmp_path / "toy_compiler.py").write_text("loaded = True")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(dynamo, "_NAME", "toy_compiler")
    seen = []
    dynamo.when_imported(lambda: seen.append(sys.modules["toy_compiler"].loaded))
    assert find_spec("toy_compiler")  # Looking for it is no import.
    assert seen == []
    import_module("toy_compiler")
    dynamo.when_imported(lambda: seen.append("at once"))
    assert seen == [True, "at once"]


@every_cell
def test_one_graph_whatever_the_length(cell):
    sizes = []

    def count(graph, _):
        sizes.append(len(graph.graph.nodes))
        return make_boxed_func(graph)

    model = Sandwich(cell)
    compiled = torch.compile(
        model, backend=aot_autograd(fw_compiler=count), fullgraph=True, dynamic=True
    )
    for steps in (7, 17, 200):
        x, resets = torch.randn(6, steps, 3), torch.rand(6, steps) < 0.2
        extras = torch.randint(0, steps, [6]), resets
        ours, eager = (
            results_and_gradients(lambda m, x, extras=extras: m(x, *extras), m, x)
            for m in (compiled, model)
        )
        assert_near(ours, eager)
    assert len(sizes) == 2  # One forward and one backward.


def test_the_default_compiler_in_another_thread():
    model = Sandwich("gru")

    def compare():
        compiled = torch.compile(model, fullgraph=True)
        for steps in (3, 17, 200):
            x = torch.randn(2, steps, 3)
            assert_near(
                *(results_and_gradients(lambda m, x: m(x), m, x) for m in (compiled, model))
            )

    with ThreadPoolExecutor() as pool:
        pool.submit(compare).result()


@pytest.mark.parametrize("kind", [nn.GRUCell, nn.LSTMCell, nn.GrConv])
def test_cells_and_grconv_compile(kind):
    layer, x = kind(3, 4), torch.randn(5, 3)
    compiled = torch.compile(layer, backend="aot_eager", fullgraph=True)
    assert_near(*(results_and_gradients(lambda m, x: m(x), m, x) for m in (compiled, layer)))


def test_packed_and_frozen_layers_inside_a_compiled_function():
    layer, x = nn.GRU(3, 4), torch.nn.utils.rnn.pack_sequence([torch.randn(n, 3) for n in (4, 2)])
    frozen = layer.freeze()

    def run(x):
        return layer(x)[1] + frozen(x.data)[1]

    assert_near(torch.compile(run, backend="aot_eager")(x), run(x))


@every_cell
@pytest.mark.parametrize("strict", [False, True])
def test_export_with_a_dynamic_length(cell, strict):
    model = Sandwich(cell)
    example = torch.randn(2, 6, 3), torch.tensor([6, 2]), torch.rand(2, 6) < 0.3
    shapes = {0: FREE, 1: FREE}, {0: FREE}, {0: FREE, 1: FREE}
    file = io.BytesIO()
    torch.export.save(
        torch.export.export(model, example, dynamic_shapes=shapes, strict=strict), file
    )
    exported = torch.export.load(file).module()
    x, extras = (
        torch.randn(3, 11, 3, requires_grad=True),
        (torch.tensor([4, 0, 11]), torch.rand(3, 11) < 0.3),
    )
    results = [module(x, *extras) for module in (exported, model)]
    assert_near(*results)
    assert_near(*(torch.autograd.grad(output.square().sum(), x) for output, _ in results))


@every_cell
@pytest.mark.parametrize("ragged", [False, True])
def test_onnx_runtime_agrees(cell, ragged):
    model, count = Sandwich(cell).eval(), 1 + ragged
    example, shapes = (torch.randn(2, 6, 3), torch.tensor([6, 2])), ({0: FREE, 1: FREE}, {0: FREE})
    proto = torch.onnx.export(
        model, example[:count], dynamic_shapes=shapes[:count], verbose=False
    ).model_proto
    nodes = [node for node in proto.graph.node if node.op_type == model.rnn.mode]
    assert [node.domain for node in nodes] == ["", ""]
    session = pytest.importorskip("onnxruntime").InferenceSession(proto.SerializeToString())
    inputs = (torch.randn(3, 11, 3), torch.tensor([4, 0, 11]))[:count]
    feed = {slot.name: x.numpy() for slot, x in zip(session.get_inputs(), inputs, strict=True)}
    assert_near(list(map(torch.from_numpy, session.run(None, feed))), model(*inputs))


def test_onnx_refuses_resets_by_name():
    with pytest.raises(torch.onnx.OnnxExporterError, match="nothing for resets"):
        torch.onnx.export(
            Sandwich("gru").eval(),
            (torch.randn(2, 6, 3), None, torch.zeros(2, 6).bool()),
            verbose=False,
        )


def traced_to_onnx(model, x):
    model, file = torch.nn.Sequential(model), io.BytesIO()
    torch.onnx.export(model, (x,), file, dynamo=False, input_names=["x"])
    return file.getvalue()


@pytest.mark.filterwarnings("ignore")  # That exporter is deprecated, and says so.
@pytest.mark.parametrize("kind", [nn.GRU, nn.LSTM, nn.GRUCell, nn.LSTMCell])
def test_the_tracing_exporter_gets_torchs_own_operations(kind):
    model, x = kind(3, 4), torch.randn(7, 3)
    with torch.no_grad():
        proto, expected = traced_to_onnx(model, x + 1), model(x)
    session = pytest.importorskip("onnxruntime").InferenceSession(proto)
    found = torch.from_numpy(session.run(None, {"x": x.numpy()})[0])
    assert_near(found, expected if kind is nn.GRUCell else expected[0])


@pytest.mark.filterwarnings("ignore")
def test_tracing_never_takes_a_result_for_a_constant():
    layer, x = nn.GRU(3, 4, reset_after=False), torch.randn(7, 2, 3)
    with torch.no_grad():
        with pytest.raises(fastnmt.LayerError, match=r"need torch.onnx.export\(dynamo=True\)"):
            traced_to_onnx(layer, x)
        with pytest.raises(fastnmt.LayerError, match="frozen layer cannot be traced"):
            traced_to_onnx(layer.freeze(), x)


def _arguments(cell, form="plain"):
    layer, h = make(cell, 3, 4, bidirectional=True), torch.randn(2, 2, 4, requires_grad=True)
    x = torch.randn((5, 3) if form == "packed" else (5, 2, 3), requires_grad=True)
    return {
        "cell": cell,
        "lengths": torch.tensor([2, 5]) if form == "ragged" else None,
        "batch_sizes": torch.tensor([2, 2, 1]) if form == "packed" else None,
        "resets": torch.rand(x.shape[:-1]) < 0.3,
        "input": x,
        "h": h,
        "c": (-h).detach().requires_grad_() if cell == "lstm" else None,
        "weights": list(layer.parameters()),
        "save": True,
    }


@every_cell
@pytest.mark.parametrize("form", ["plain", "ragged", "packed"])
def test_opcheck(cell, form):
    arguments = list(_arguments(cell, form).values())
    assert set(torch.library.opcheck(torch.ops.fastnmt.recurrent, arguments).values()) == {
        "SUCCESS"
    }
    with torch.no_grad():
        output, h, _, saved = torch.ops.fastnmt.recurrent(*arguments)
    arguments = torch.utils._pytree.tree_map_only(torch.Tensor, torch.detach, arguments[:-1])
    arguments += [saved, output, h, None, [True, True, cell == "lstm", *[True] * 8]]
    assert set(torch.library.opcheck(torch.ops.fastnmt.recurrent_backward, arguments).values()) == {
        "SUCCESS"
    }


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"cell": "rnn"}, "cell is 'rnn'"),
        ({"h": torch.zeros(2, 4)}, "hx has the shape"),
        ({"h": torch.zeros(2, 3, 4)}, "hx has the shape"),
        ({"h": torch.zeros(2, 2, 4, device="meta")}, "h is on meta"),
        ({"input": torch.zeros(5, 2, 3).double()}, "input is torch.float64"),
        ({"lengths": torch.tensor([6, 1])}, r"lengths\[0\] is 6"),
        ({"input": torch.zeros(5, 3), "batch_sizes": torch.tensor([2, 2, 2])}, "batch_sizes must"),
        ({"input": torch.zeros(5, 3), "batch_sizes": torch.tensor([2, 3])}, "batch_sizes must"),
        ({"weights": []}, "weights must hold"),
        ({"weights": [torch.zeros(12, 3), torch.zeros(11, 4)] * 2}, "weight_hh has the shape"),
    ],
)
def test_the_raw_operator_names_a_wrong_argument(change, message):
    with pytest.raises(fastnmt.InputError, match=message):
        torch.ops.fastnmt.recurrent(*(_arguments("gru") | change).values())


@pytest.mark.parametrize("kind", [torch.nn.LSTM, partial(nn.LSTM, proj_size=2)])
def test_torchs_own_lstm_still_runs_outside_the_graph(kind):
    layer, x = kind(3, 4), torch.randn(5, 2, 3)

    def call(module, x):
        return module(x)[0].relu()

    compiled = torch.compile(call, backend="aot_eager")
    assert_near(*(results_and_gradients(f, layer, x) for f in (compiled, call)))
