import numpy as np
import pytest
import torch

from fastnmt import _native
from fastnmt.ops import functional as ops
from tests.kernels.reference import assert_within, exact, make_weight, on_grid, rounding


@pytest.mark.parametrize(
    ("rows", "vocabulary", "k"), [(1, 3, 10), (5, 97, 1), (131, 800, 5), (3, 8001, 256)]
)
def test_equals_reference(kernels, precision, rows, vocabulary, k):
    weight, matrix, bias = make_weight(vocabulary, 40, precision)
    x = on_grid(rows, 40)
    log_probs = ops.linear(exact(x), matrix, bias).log_softmax(-1)
    banned = [int(log_probs[0].argmax())]
    log_probs[:, banned] = -torch.inf
    selected = kernels.select(x, weight, k, banned, [-1] * rows)
    for row, candidates in zip(log_probs, selected, strict=True):
        ids, values = zip(*candidates, strict=True)
        assert len(set(ids)) == min(k, vocabulary - 1)
        assert_within(values, row[list(ids)], rounding(40))
        assert_within(values, row.topk(len(ids)).values, rounding(40))


def test_forcing_gives_that_token_alone_even_if_banned(kernels, precision):
    weight, matrix, bias = make_weight(1000, 9, precision)
    x = on_grid(3, 9)
    log_probs = ops.linear(exact(x), matrix, bias).log_softmax(-1)
    first, free, last = kernels.select(x, weight, 4, [999], [999, -1, 0])
    assert first == [(999, pytest.approx(float(log_probs[0, 999]), abs=rounding(9)))]
    assert last == [(0, pytest.approx(float(log_probs[2, 0]), abs=rounding(9)))]
    assert len(free) == 4


def select_among(kernels, logits, k):
    weight = _native.Weight(np.zeros((len(logits), 1), np.float32), np.float32(logits))
    return kernels.select(np.zeros((1, 1), np.float32), weight, k, [], [-1])[0]


def test_lower_ids_win_ties(kernels):
    assert [i for i, _ in select_among(kernels, np.zeros(70_000), 4)] == [0, 1, 2, 3]


@pytest.mark.parametrize("offset", [-1e4, 0, 1e4])
@pytest.mark.parametrize("slope", [-3, -0.01, 0.01, 3])
def test_logits_far_from_zero_and_from_each_other(kernels, offset, slope):
    logits = np.float32(offset + slope * np.arange(1000))
    expected = exact(logits).log_softmax(0).topk(3)
    ids, values = zip(*select_among(kernels, logits, 3), strict=True)
    assert list(ids) == expected.indices.tolist()
    assert_within(values, expected.values, rounding(1))


@pytest.mark.parametrize("k", [23, 24, 300, 5000])
@pytest.mark.parametrize("spread", [0, 1e-6, 1, 30, 1e5, 1e30])
def test_long_lists_are_a_stable_sort(kernels, k, spread):
    """With many ties, both signs of zero, and one logit that is far from the rest."""
    logits = np.float32(spread * np.random.default_rng(k).normal(size=3001).round(2))
    logits[1234] = 50
    found = select_among(kernels, logits, k)
    assert [i for i, _ in found] == np.argsort(-logits, kind="stable")[:k].tolist()
    assert found[:5] == select_among(kernels, logits, 5)  # The same bits by either path.
