"""The NEON kernels against float64 PyTorch, and whole models against this machine's engine."""

import re
import subprocess
from copy import deepcopy

import numpy as np
import pytest
import torch

from fastnmt import _native, save_layers
from fastnmt.export.model_file import ModelFile
from fastnmt.export.pytorch import export_model, load_model
from fastnmt.ops import functional as ops
from tests.kernels.reference import assert_within, exact, on_grid, random, rounding
from tests.models.variants import sources_for, variant
from tests.nn import oracle
from tests.streaming.support import exactly, frames, randomize, stored
from tests.streaming.test_values import ACTIVATIONS, CHAINS
from tests.support import teacher_forcing


def linear(arm, x, matrix, bias, scales=None, activation="none", counts=None):
    """The product of the first rows of x, for each of `counts`."""
    weights = (matrix, "") if scales is None else ("", matrix)
    found = arm(
        *("linear", x, bias, "" if scales is None else scales, x.shape[1]),
        *(int(getattr(_native.Activation, activation)), *weights, counts or len(x)),
    )
    products = [product.reshape(-1, len(bias)) for product in found]
    return products if counts else products[0]


def weight_in(precision, outputs, inputs):
    """The arguments of `linear`, and the matrix that they stand for."""
    matrix, bias = random(outputs, inputs, scale=inputs**-0.5), random(outputs)
    if precision == "fp32":
        return (matrix, bias), exact(matrix)
    integers, scales = _native.quantize(matrix)
    return (integers, bias, scales), exact(integers) * exact(scales)[:, None]


def assert_all_near(found, expected):
    shaped = [torch.from_numpy(a).view(b.shape) for a, b in zip(found, expected, strict=True)]
    oracle.assert_near(shaped, list(expected))


def doubles(*arrays):
    return [exact(array).requires_grad_() for array in arrays]


@pytest.mark.parametrize(
    ("processor", "sets"),
    [
        ("cortex-a53", "neon portable"),
        ("cortex-a72", "neon portable"),
        ("cortex-a76", "neondot neon portable"),
        ("max", "neondot neon portable"),
    ],
)
def test_the_sets_follow_the_processor(emulate, processor, sets):
    assert emulate(processor).raw("sets") == sets.encode().split()


def test_dot_products_stay_in_their_own_namespace(emulate):
    command = ["aarch64-linux-gnu-objdump", "-d", "--no-show-raw-insn", emulate("max").program]
    listing = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    functions = re.findall(r"^[0-9a-f]+ <(.*)>:\n((?:.+\n)*)", listing, re.MULTILINE)
    with_dots = [name for name, code in functions if "\tsdot\t" in code]
    assert with_dots
    assert [name for name in with_dots if "3cpu7neondot" not in name] == []


@pytest.mark.parametrize("precision", ["fp32", "int8"])
@pytest.mark.parametrize(("outputs", "inputs"), [(1, 1), (17, 3), (230, 70), (40, 2101)])
def test_products_are_right_and_the_same_in_every_tile_shape(arm, precision, outputs, inputs):
    weight, matrix = weight_in(precision, outputs, inputs)
    x = on_grid(23, inputs)
    *parts, whole = linear(arm, x, *weight, counts=[*range(1, 12), 23])
    assert_within(whole, ops.linear(exact(x), matrix, exact(weight[1])), rounding(inputs))
    for part in parts:
        np.testing.assert_array_equal(part, whole[: len(part)])


def test_int8_sums_are_exact_at_the_extremes(arm):
    signs = np.random.default_rng(0).choice([-127, 127], (8, 1000))
    integers = np.vstack([signs, [[127] * 1000, [-127] * 1000, [-128] * 1000]]).astype(np.int8)
    x = np.vstack([integers[:10], [[0] * 1000, [127] + [1] * 999]]).astype(np.float32)
    found = linear(arm, x, integers, np.zeros(11), np.ones(11))
    np.testing.assert_array_equal(found, exact(x) @ exact(integers).T)


def test_int8_products_have_the_bits_of_this_machines(arm):
    if _native.Kernels().isa == "portable":
        pytest.skip("the portable kernels round a product before adding it")
    (integers, bias, scales), _ = weight_in("int8", 50, 77)
    x = random(9, 77)
    here = _native.Kernels().linear(x, _native.Weight(integers, bias, scales))
    np.testing.assert_array_equal(linear(arm, x, integers, bias, scales), here)


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_poison_stays_in_its_row(arm, precision):
    weight, _ = weight_in(precision, 40, 21)
    x = random(4, 21)
    clean = linear(arm, x, *weight)
    x[1, 20], x[3, 0] = np.nan, np.inf
    spoilt = linear(arm, x, *weight)
    assert not np.isfinite(spoilt[1::2]).any()
    np.testing.assert_array_equal(spoilt[::2], clean[::2])


@pytest.mark.parametrize("name", ["sigmoid", "tanh", "relu"])
def test_activation_error_bound(arm, name):
    x = np.float32([*np.linspace(-20, 20, 40_001), 1e-30, 100, -100, 3e38, -3e38, np.nan])
    [found] = linear(arm, np.zeros((1, 1)), np.zeros((len(x), 1)), x, activation=name)
    expected = getattr(torch, name)(exact(x))
    torch.testing.assert_close(exact(found), expected, atol=3e-7, rtol=0, equal_nan=True)


def test_denormals_are_flushed(arm):
    """As inputs and as results. The driver itself checks that this ends with the call."""
    found = linear(arm, np.float32([[1e-40], [1e-30]]), np.float32([[1e30], [1e-10]]), np.zeros(2))
    assert found.tolist() == [[0, 0], [pytest.approx(1), 0]]


@pytest.mark.parametrize("cell", oracle.CELLS)
@pytest.mark.parametrize(  # A small layer, dot products on live weights, and packed ones.
    ("steps", "batch", "inputs", "units"), [(9, 3, 2, 7), (1, 2, 130, 33), (12, 13, 50, 45)]
)
def test_layers_and_their_gradients(arm, cell, steps, batch, inputs, units):
    layer = oracle.make(cell, inputs, units)
    x, d_out = random(steps, batch, inputs), random(steps, batch, units)
    sizes = oracle.CELLS.index(cell), inputs, units, batch
    found = arm("recurrent", *sizes, x, d_out, *layer.parameters())

    layer, [x] = deepcopy(layer).double(), doubles(x)
    zeros = torch.zeros(1, batch, units).double()
    out, _ = oracle.loop(layer, x, (zeros, zeros) if cell == "lstm" else zeros)
    gradients = torch.autograd.grad(out, [x, *layer.parameters()], exact(d_out))
    assert_all_near(found, [out, *gradients])


def test_grconv_and_its_gradients(arm):
    given, d_root = (random(6, 37), random(40, 74, scale=0.1), random(40)), random(37)
    leaves, *parameters = wanted = doubles(*given)
    [root] = ops.grconv(leaves[None], torch.tensor([6]), *parameters, hard=False)
    expected = [root, *torch.autograd.grad(root, wanted, exact(d_root))]
    assert_all_near(arm("grconv", *given, d_root), expected)


def test_cross_entropy_and_its_gradient(arm):
    [logits] = doubles(random(101, scale=5))
    loss = torch.nn.functional.cross_entropy(logits, torch.tensor(7), label_smoothing=0.1)
    expected = [loss, *torch.autograd.grad(loss, logits)]
    assert_all_near(arm("cross_entropy", logits, 7, 0.1), expected)


def test_gradients_of_additive_attention(arm):
    query, keys, vector = wanted = doubles(random(19), random(5, 19), random(19))
    d_scores = random(5)
    expected = torch.autograd.grad((query + keys).tanh() @ vector, wanted, exact(d_scores))
    assert_all_near(arm("additive_backward", *wanted, d_scores), expected)


def search(arm, path, sources, beam_size, max_length=0):
    found = arm.raw("search", path, beam_size, max_length, len(sources), *sources)
    tokens = [np.frombuffer(ids, np.int32).tolist() for ids in found[::2]]
    return tokens, np.frombuffer(b"".join(found[1::2]), np.float32).tolist()


def search_here(path, sources, **options):
    engine = _native.Engine(_native.ModelReader(str(path)))
    return [list(best[0]) for [best] in engine.search(sources, **options).hypotheses()]


# Between them: each cell, each kind of attention, layer norm, maxout, grConv and the character CNN.
@pytest.mark.parametrize(
    "name",
    [
        "bahdanau",
        "grconv",
        "cgru-norm-lstm",
        "cgru-norm",
        "luong-dot",
        "luong-predicted",
        "belinkov-target",
    ],
)
def test_models_equal_teacher_forcing(arm, name, tmp_path):
    model, path = variant(name), tmp_path / "tiny.safetensors"
    export_model(model).save(path)
    sources, stored = sources_for(model, [1, 2, 5, 13]), load_model(path).double()
    tokens, log_probs = search(arm, path, sources, beam_size=3, max_length=8)
    assert tokens == search_here(path, sources, beam_size=3, max_length=8)
    expected = [teacher_forcing(stored, s, [t])[0] for s, t in zip(sources, tokens, strict=True)]
    assert log_probs == pytest.approx(expected, abs=2e-4)


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_the_built_in_model_gives_the_same_tokens(arm, translator, precision, tmp_path):
    path = tmp_path / "model.safetensors"
    ModelFile.load(None).with_precision(precision).save(path)
    sources = [translator.source_tokenizer.encode(x) for x in ("I like tea.", "Where is he?")]
    tokens, _ = search(arm, path, sources, beam_size=2)
    assert tokens == search_here(path, sources, beam_size=2)


def stream(arm, modules, x, folder, precision="fp32"):
    save_layers(modules, folder / "network.safetensors", precision)
    [y] = arm("stream", folder / "network.safetensors", *x.shape[:2], x)
    return y.reshape(*x.shape[:2], -1)


@pytest.mark.parametrize("name", CHAINS)
def test_streaming_networks(arm, name, tmp_path):
    modules = randomize(CHAINS[name]())
    x = frames(20, 3, stored(modules, tmp_path).inputs)
    expected, _ = exactly(modules, x)
    found = {p: stream(arm, modules, x, tmp_path, p) for p in ("fp32", "int8")}
    np.testing.assert_allclose(found["fp32"], expected, rtol=0, atol=1e-5)
    assert np.linalg.norm(found["int8"] - expected) < 0.02 * np.linalg.norm(expected)
    for precision, y in found.items():  # A single stream has kernels of its own.
        np.testing.assert_array_equal(stream(arm, modules, x[:, :1], tmp_path, precision), y[:, :1])


@pytest.mark.parametrize("activation", ACTIVATIONS, ids=str)
def test_streaming_activations(arm, activation, tmp_path):
    identity = torch.nn.Linear(37, 37, bias=False)
    torch.nn.init.eye_(identity.weight)
    modules = randomize([activation, identity])
    x = frames(100, 1, 37) * np.geomspace(1e-3, 300, 100, dtype=np.float32)[:, None, None]
    x[0, 0, 5] = np.nan
    expected, _ = exactly(modules, x[:, 0])
    np.testing.assert_allclose(stream(arm, modules, x, tmp_path)[:, 0], expected, 1e-6, 1e-6)
