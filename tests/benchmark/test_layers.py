import numpy as np
import pytest
import torch

from fastnmt import InputError
from fastnmt.benchmark.layers import Contest
from fastnmt.benchmark.problem import Problem, relative_error, spans_between
from fastnmt.benchmark.rivals import pytorch
from fastnmt.benchmark.shapes import CELLS, Shape, parse, random_shapes, suite
from tests.support import run_python

FORMS = ["", "bidirectional", "ragged", "bidirectional ragged", "resets"]


def check_every_entry(shape, precision="fp32", backward=False):
    problem = Problem(shape, backward)
    exact = pytorch.exact(problem)
    groups, _ = Contest(shape.cell, precision, backward, threads=[1]).entries(problem)
    for name, group in groups.items():
        for entry in group:
            results = entry.results()
            error, where = relative_error(results, exact)
            assert error < (1e-5 if entry.precision == "fp32" else 0.06), (
                name,
                entry.variant,
                where,
            )
            left_out = problem.state.keys() if entry.variant.startswith("padded") else set()
            assert exact.keys() - results.keys() == left_out
            if entry.precision == "int8" and not name.startswith("fastnmt"):
                assert error > 1e-4, f"{name} is not quantized"
    return set(groups)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("cell", ["gru", "lstm"])
def test_every_way_to_call_every_rival_agrees(cell, form):
    shape = Shape(cell, 7, 11, 9, 13, **dict.fromkeys(form.split(), True))
    assert not shape.resets or Problem(shape).extras["resets"].any()
    assert {"fastnmt frozen int8", "torch", "torch int8"} < check_every_entry(shape, "int8")
    assert check_every_entry(shape, backward=True) == {"fastnmt live", "torch"}


@pytest.mark.parametrize("form", ["bidirectional ragged", "resets"])
def test_chos_gru_agrees(form):
    shape = Shape("gru", 7, 11, 9, 13, reset_before=True, **dict.fromkeys(form.split(), True))
    assert "torch int8" not in check_every_entry(shape, "int8")
    assert check_every_entry(shape, backward=True) == {"fastnmt live", "torch"}


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize("ragged", [False, True])
def test_grconv_agrees(ragged, backward):
    shape = Shape("grconv", 3, 6, 9, 13, ragged=ragged)
    assert check_every_entry(shape, backward=backward) == {"fastnmt live", "torch"}


def test_the_reference_zeroes_the_state_before_a_reset_step():
    problem = Problem(Shape("gru", 7, 11, 9, 13, resets=True))
    layer = torch.nn.GRU(9, 13).requires_grad_(False)
    layer.load_state_dict(problem.tensors())
    step, row = np.argwhere(problem.extras["resets"])[-1]
    fresh = layer(torch.from_numpy(problem.x[step : step + 1, row]))[0]
    np.testing.assert_allclose(pytorch.exact(problem)["output"][step, row], fresh[0], atol=1e-6)


def test_spans_between_resets():
    resets = np.zeros((6, 2), bool)
    assert spans_between(resets) == [(0, 6)]
    resets[0, 0] = resets[2, 1] = resets[5] = True
    assert spans_between(resets) == [(0, 2), (2, 5), (5, 6)]


def test_the_error_names_the_worst_result():
    exact = {"a": np.full(4, 2.0), "b": np.ones(4)}
    assert relative_error({"a": exact["a"] + 1, "b": exact["b"] + 0.25}, exact) == (0.5, "a")
    for bad in (np.full(4, np.nan), np.ones(1), np.ones((4, 1))):
        assert relative_error({"a": exact["a"], "b": bad}, exact) == (np.inf, "b")


def test_only_real_tokens_count_as_work():
    assert Shape("gru", 2, 5, 7, 3).multiply_adds() == 10 * 9 * 10
    assert Shape("lstm", 2, 5, 7, 3, bidirectional=True).multiply_adds([5, 1]) == 6 * 2 * 12 * 10
    assert Shape("grconv", 2, 4, 7, 3).multiply_adds([4, 1]) == 5 * 21 + 6 * 6 * 6
    problem = Problem(Shape("gru", 9, 30, 7, 3, ragged=True), backward=True)
    assert problem.multiply_adds == 3 * problem.lengths.sum() * 90 < 3 * 9 * 30 * 90


@pytest.mark.parametrize("cell", CELLS)
def test_shapes(cell):
    assert len(set(map(str, suite(cell)))) == (8 if cell == "grconv" else 15)
    drawn = random_shapes(cell, 50, seed=1)
    assert drawn == random_shapes(cell, 50, seed=1) != random_shapes(cell, 50, seed=2)
    assert any(shape.hidden % 2 for shape in drawn)
    assert [parse(cell, str(shape)) for shape in drawn] == drawn


def test_a_shape_too_large_for_memory_is_refused():
    with pytest.raises(InputError, match="GB to measure"):
        Problem(Shape("gru", 10**6, 10**6, 8, 8))


def test_openvino_loads_without_its_telemetry():
    pytest.importorskip("onnx")
    code = """
import sys
sys.modules["openvino_telemetry"] = None  # So that not even a failure here can send anything.
from importlib.util import find_spec
from fastnmt.benchmark.rivals import open_vino
if find_spec("openvino"):
    open_vino.load().Core()
print([name for name, module in sys.modules.items() if module and "openvino.tools.ovc" in name])
"""
    assert run_python(code) == "[]\n"
