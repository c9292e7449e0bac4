import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fastnmt import _native
from fastnmt.ops import functional as ops
from tests.kernels.reference import assert_within, exact, make_weight, on_grid, random, rounding
from tests.support import ISAS


@pytest.mark.parametrize(
    ("rows", "outputs", "inputs"),
    [(1, 1, 1), (3, 17, 3), (5, 97, 33), (11, 500, 130), (131, 33, 17), (7, 200, 2500)],
)
@pytest.mark.parametrize("activation", ["none", "tanh", "relu", "sigmoid"])
def test_equals_reference(kernels, precision, rows, outputs, inputs, activation):
    weight, matrix, bias = make_weight(outputs, inputs, precision)
    x, addend = on_grid(rows, inputs), random(rows, outputs)
    actual = kernels.linear(x, weight, addend, getattr(_native.Activation, activation))
    expected = ops.linear(exact(x), matrix, bias, addend=exact(addend), activation=activation)
    assert_within(actual, expected, rounding(inputs))


def test_a_row_has_the_same_bits_in_every_tile_shape(kernels, precision):
    weight, _, _ = make_weight(230, 700, precision)
    x = random(30, 700)
    whole = kernels.linear(x, weight)
    for rows in range(1, 30):
        np.testing.assert_array_equal(kernels.linear(x[:rows], weight), whole[:rows])


@given(
    isa=st.sampled_from(ISAS),
    precision=st.sampled_from(["fp32", "int8"]),
    shape=st.tuples(st.integers(1, 300), st.integers(1, 300), st.integers(1, 1100)),
    threads=st.integers(1, 5),
)
def test_any_shape(isa, precision, shape, threads):
    torch.manual_seed(0)
    rows, outputs, inputs = shape
    weight, matrix, bias = make_weight(outputs, inputs, precision)
    x = on_grid(rows, inputs)
    actual = _native.Kernels(isa, threads).linear(x, weight)
    assert_within(actual, ops.linear(exact(x), matrix, bias), rounding(inputs))


def test_int8_sums_are_exact_at_the_extremes(kernels):
    signs = np.random.default_rng(0).choice([-127, 127], (8, 1000))
    integers = np.vstack([signs, [[127] * 1000, [-127] * 1000, [-128] * 1000]]).astype(np.int8)
    x = np.vstack([integers[:10], [[0] * 1000, [127] + [1] * 999]]).astype(np.float32)
    weight = _native.Weight(integers, np.zeros(11, np.float32), np.ones(11, np.float32))
    np.testing.assert_array_equal(kernels.linear(x, weight), exact(x) @ exact(integers).T)


def test_int8_rounds_inputs_to_the_nearest_step(kernels):
    identity = np.eye(77, dtype=np.int8)
    weight = _native.Weight(identity, np.zeros(77, np.float32), np.ones(77, np.float32))
    x = random(9, 77)
    half_step = np.abs(x).max(axis=1, keepdims=True) / 254
    assert (np.abs(kernels.linear(x, weight) - x) <= half_step * 1.001).all()


@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_poison_stays_in_its_row(kernels, precision, poison):
    weight, _, _ = make_weight(40, 21, precision)
    x = random(3, 21)
    clean = kernels.linear(x, weight)
    x[1, 20] = poison
    spoilt = kernels.linear(x, weight)
    assert not np.isfinite(spoilt[1]).any()
    np.testing.assert_array_equal(spoilt[::2], clean[::2])


@pytest.mark.parametrize("name", ["sigmoid", "tanh"])
def test_activation_error_bound(kernels, name):
    x = np.concatenate([np.linspace(-20, 20, 400_001), [1e-30, 100, -100, 3e38, -3e38]])
    x = x.astype(np.float32)[None]
    zero = _native.Weight(np.zeros((x.size, 1), np.float32), np.zeros(x.size, np.float32))
    actual = kernels.linear(
        np.zeros((1, 1), np.float32), zero, x, getattr(_native.Activation, name)
    )
    assert_within(actual, getattr(torch, name)(exact(x)), 3e-7)


def test_quantised_weights_are_within_half_a_step():
    matrix = np.vstack([random(20, 33), np.zeros((1, 33), np.float32)])
    integers, scales = _native.quantize(matrix)
    assert (np.abs(integers * scales[:, None] - matrix) <= scales[:, None] * 0.5001).all()
    assert (scales[:-1] <= 2 * np.abs(matrix[:-1]).max(axis=1) / 127).all()
