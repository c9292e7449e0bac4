import numpy as np
import pytest
import torch
from torch.nn.utils.rnn import pad_sequence

from fastnmt.ops import functional as ops
from tests.kernels.reference import (
    assert_rms_within,
    assert_within,
    exact,
    make_weight,
    on_grid,
    random,
    rounding,
)


def reference(x, lengths, matrix, bias, hard):
    padded = pad_sequence(exact(x).split(lengths), batch_first=True)
    return ops.grconv(padded, torch.tensor(lengths), matrix, bias, hard=hard)


@pytest.mark.parametrize("size", [1, 5, 33, 130])
@pytest.mark.parametrize("hard", [False, True])
def test_level_equals_reference(kernels, precision, size, hard):
    weight, matrix, bias = make_weight(size + 3, 2 * size, precision)
    x, lengths = on_grid(150, 2 * size).reshape(300, size), [2] * 150
    expected = reference(x, lengths, matrix, bias, hard)
    assert_within(kernels.grconv(x, lengths, weight, hard), expected, rounding(2 * size))


@pytest.mark.parametrize(("precision", "hard"), [("fp32", False), ("fp32", True), ("int8", False)])
def test_pyramid_equals_reference(kernels, precision, hard):
    lengths, size = [9, 1, 2, 20], 37
    weight, matrix, bias = make_weight(size + 3, 2 * size, precision)
    x = random(sum(lengths), size)
    actual = kernels.grconv(x, lengths, weight, hard)
    np.testing.assert_array_equal(actual[1], x[9])
    expected = reference(x, lengths, matrix, bias, hard)
    assert_rms_within(actual, expected, 0.02 if precision == "int8" else rounding(2 * size))


def test_reference_is_the_papers_recursion():
    _, matrix, bias = make_weight(7, 8, "fp32")
    x = random(5, 4)

    def node(first, last):
        if first == last:
            return exact(x[first])
        left, right = node(first, last - 1), node(first + 1, last)
        sums = matrix[:, :4] @ left + matrix[:, 4:] @ right + bias
        return sums[4:].softmax(0) @ torch.stack([sums[:4].relu(), left, right])

    torch.testing.assert_close(reference(x, [5], matrix, bias, hard=False)[0], node(0, 4))
