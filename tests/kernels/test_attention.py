import numpy as np
import pytest
import torch

from fastnmt.ops import functional as ops
from tests.kernels.reference import assert_within, exact, random, rounding


def check(kernels, query, keys, value_width):
    tokens, width = keys.shape
    vector, values = random(width, scale=width**-0.5), random(tokens, value_width)
    weights, sums = kernels.attention(query, keys, vector, values)
    lengths = torch.tensor([tokens])
    expected = ops.softmax(
        ops.additive_scores(exact(query), exact(keys)[None], lengths, exact(vector))
    )
    assert_within(weights, expected, rounding(width))
    assert_within(sums, ops.weighted_sum(expected, exact(values)[None]), rounding(width))


@pytest.mark.parametrize(
    ("rows", "tokens", "width", "value_width"),
    [(1, 1, 1, 1), (5, 3, 17, 33), (19, 40, 130, 7), (3, 1025, 65, 100), (5, 14, 1024, 1792)],
)
def test_equals_reference(kernels, rows, tokens, width, value_width):
    check(kernels, random(rows, width), random(tokens, width), value_width)


@pytest.mark.parametrize("query_size", [1, 9, 15, 29, 31, 200])
@pytest.mark.parametrize("key_size", [1, 9, 29, 200])
def test_large_terms_of_either_sign(kernels, query_size, key_size):
    """The kernel multiplies exponentials of queries and keys, which must not overflow."""
    query = np.sign(random(4, 300)) * query_size + random(4, 300, scale=0.2)
    keys = np.sign(random(6, 300)) * key_size + random(6, 300, scale=0.2)
    query[0], keys[0] = np.abs(query[0]), np.abs(keys[0])
    check(kernels, query, keys, 3)
