import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_map

import fastnmt
from fastnmt import nn
from tests.nn.oracle import CELLS, assert_near, make, random_state
from tests.support import run_python

every_cell = pytest.mark.parametrize("cell", CELLS)
every_precision = pytest.mark.parametrize("precision", ["fp32", "int8"])


def relative_rms(a, b):
    return float((a - b).square().mean().sqrt() / b.square().mean().sqrt())


@every_cell
@every_precision
@pytest.mark.parametrize("hidden", [5, 32, 70])
def test_chunks_give_the_bits_of_one_call(isa, cell, precision, hidden):
    frozen, x = make(cell, 40, hidden, 2).freeze(precision), torch.randn(20, 3, 40)
    outputs, state = [], None
    for chunk in x.split([1, 7, 0, 12]):
        output, state = frozen(chunk, state)
        outputs.append(output)
    assert_near((torch.cat(outputs), state), frozen(x), 0)


@every_cell
@every_precision
@pytest.mark.parametrize("hidden", [9, 300])
def test_bits_do_not_depend_on_the_batch_or_the_threads(cell, precision, hidden):
    layer, x = make(cell, 50, hidden, bidirectional=True), torch.randn(6, 140, 50).numpy()
    lengths, resets = torch.randint(0, 7, [140]).numpy(), (torch.rand(6, 140) < 0.1).numpy()
    frozen = layer.freeze(precision).arrays
    whole = frozen.run(x, None, lengths, None, resets, 1)[0]
    for threads, rows in [(2, slice(None)), (8, slice(None)), (4, slice(5, 12)), (4, slice(1))]:
        part = frozen.run(x[:, rows], None, lengths[rows], None, resets[:, rows], threads)[0]
        np.testing.assert_array_equal(part, whole[:, rows])


@every_cell
def test_int8_error_is_small_and_does_not_grow(isa, cell):
    layer, x = make(cell, 64, 96), torch.randn(2000, 2, 64)
    exact, ours = layer.freeze()(x)[0], layer.freeze("int8")(x)[0]
    early, late = relative_rms(ours[:200], exact[:200]), relative_rms(ours[-200:], exact[-200:])
    assert 0 < early < 0.02
    assert late < 1.1 * early


def test_int8_keeps_a_bad_row_to_itself(isa):
    frozen, x = nn.GRU(40, 40).freeze("int8"), torch.randn(3, 4, 40)
    clean = frozen(x)[0]
    x[:, 1], x[1, 2, 0] = 0, torch.nan
    output = frozen(x)[0]
    assert output[1:, 2].isnan().all()
    assert output[:, 1].isfinite().all()
    assert_near(output[:, [0, 3]], clean[:, [0, 3]], 0)


@every_cell
def test_numpy_in_gives_numpy_out(cell):
    layer = make(cell, 3, 4, batch_first=True)
    frozen, x, hx = layer.freeze(), torch.randn(2, 5, 3), random_state(layer, 2)
    backwards = np.asfortranarray(x.flip(1).numpy())[:, ::-1]
    for array in (x.numpy(), backwards, x.flip(1).numpy()[:, ::-1]):
        results = frozen(array, tree_map(torch.Tensor.numpy, hx), lengths=[5, 1])
        assert_near(tree_map(torch.from_numpy, results), layer(x, hx, lengths=[5, 1]))
    with pytest.raises(fastnmt.LayerError, match="input is float64; expected float32"):
        frozen(np.zeros((2, 5, 3)))


@every_precision
def test_it_is_a_copy_that_can_be_copied_and_shared(precision):
    layer, x = nn.LSTM(40, 200), torch.randn(9, 3, 40)
    frozen = layer.freeze(precision)
    before = frozen(x)
    layer.weight_hh_l0.data.zero_()
    for each in (frozen, copy.deepcopy(frozen), pickle.loads(pickle.dumps(frozen))):
        assert_near(each(x), before, 0)
    with ThreadPoolExecutor(8) as pool:
        for output, _ in pool.map(frozen, [x.numpy()] * 40):
            np.testing.assert_array_equal(output, before[0])


def test_it_runs_without_torch(tmp_path):
    frozen, path = nn.GRU(2, 3).freeze(), tmp_path / "layer"
    path.write_bytes(pickle.dumps(frozen.arrays))
    code = """
import numpy, pickle, sys
layer = pickle.load(open(sys.argv[1], "rb"))
print(layer(numpy.ones((4, 2), "f"))[1].sum(), "torch" in sys.modules)
"""
    assert run_python(code, path).split() == [str(frozen(np.ones((4, 2), "f"))[1].sum()), "False"]


def test_layers_work_after_a_fork_and_leave_the_compiler_unloaded():
    code = """
import os, sys, numpy, torch, fastnmt
torch.set_num_threads(2)
torch.set_grad_enabled(False)
layer, x = fastnmt.nn.GRU(64, 64), torch.randn(20, 16, 64)
frozen = layer.freeze()
def run():
    return [layer(x)[0].numpy(), frozen(x)[0].numpy(), frozen(x.numpy())[0]]
before = run()
if os.fork() == 0:
    os._exit(int(not numpy.array_equal(run(), before)))
print(os.wait()[1], "torch._dynamo" in sys.modules)
"""
    assert run_python(code).strip() == "0 False"


def test_a_backward_pass_through_it_is_refused():
    x = torch.randn(4, 2, 3, requires_grad=True)
    output, (_, c) = nn.LSTM(3, 3).freeze()(x)
    for result in (output.relu_() + x, c):
        with pytest.raises(fastnmt.LayerError, match="frozen layer has no gradient"):
            result.sum().backward()


def test_what_cannot_be_frozen():
    layer = nn.GRU(3, 4)
    with pytest.raises(fastnmt.InputError, match="precision is 'int4'"):
        layer.freeze("int4")
    with pytest.raises(fastnmt.InputError, match="threads is 0"):
        layer.freeze(threads=0)
    with pytest.raises(fastnmt.InputError, match="proj_size"):
        nn.LSTM(3, 4, proj_size=2).freeze()
    layer.weight_hh_l0.data[0, 0] = torch.nan
    with pytest.raises(fastnmt.InputError, match="NaN"):
        layer.freeze("int8")
