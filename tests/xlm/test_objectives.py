"""Rates are held to five standard deviations, on fixed seeds."""

from collections import Counter
from itertools import permutations

import numpy as np
import pytest
import torch

from fastnmt.ops.functional import NO_TOKEN, pad
from fastnmt.xlm.objectives import corrupted, masked, next_tokens, side_by_side
from fastnmt.xlm.transformer import Text
from tests.xlm.support import assert_rate, pretrained

MODEL = pretrained()
EOS, MASK, SIZE = MODEL.eos, MODEL.mask, len(MODEL.tokenizer)


def seeded():
    return torch.Generator().manual_seed(1)


def test_masking_selects_15_percent_and_blanks_replaces_or_keeps_them():
    tokens = torch.randint(2, SIZE, (2000, 61), generator=seeded())
    tokens[::2, 41:] = NO_TOKEN
    original = tokens.clone()
    text, answers = masked(MODEL, Text.of(tokens, 0), generator=seeded())
    assert torch.equal(tokens, original)
    selected = answers != NO_TOKEN
    assert selected.sum() == 0.15 * 1000 * (60 + 40)
    assert not selected[:, 0].any()
    assert torch.equal(answers[selected], tokens[selected])
    assert torch.equal(text.tokens[~selected], tokens[~selected])
    for column in (1, 20, 40):
        assert_rate(selected[:, column].sum(), 2000, 0.15)
    shown, count = text.tokens[selected], selected.sum()
    assert_rate((shown == MASK).sum(), count, 0.8 + 0.1 / SIZE)
    assert_rate((shown == tokens[selected]).sum(), count, 0.1 + 0.1 / SIZE)
    others = shown[(shown != MASK) & (shown != tokens[selected])]
    for part in range(3):
        assert_rate((others * 3 // SIZE == part).sum(), len(others), 1 / 3)


def test_masking_follows_the_weights_without_replacement():
    tokens = torch.tensor([[EOS, 5, 6, 7]])
    weights, generator = torch.ones(SIZE), seeded()
    weights[5:8] = torch.tensor([1.0, 2.0, 5.0])
    draws = (masked(MODEL, Text.of(tokens, 0), 0.67, weights, generator) for _ in range(1500))
    left_out = Counter(int(tokens[answers == NO_TOKEN].sum()) for _, answers in draws)
    chances = Counter()
    for first, second, third in permutations((5, 6, 7)):
        chances[third] += weights[first] / 8 * weights[second] / (8 - weights[first])
    for token in (5, 6, 7):
        assert_rate(left_out[token], 1500, chances[token])


def test_the_shortest_stream_still_has_an_answer():
    _, answers = masked(MODEL, Text.of(torch.tensor([[EOS, 9]]), 0))
    assert answers.tolist() == [[NO_TOKEN, 9]]


def test_clm_predicts_what_comes_next():
    text, answers = next_tokens(torch.tensor([[4, 5, 6]]), 1)
    assert (text.tokens.tolist(), answers.tolist()) == ([[4, 5]], [[5, 6]])


def test_tlm_restarts_positions_where_the_language_switches():
    source, target = pad([[5, EOS], [5, 6, 7, EOS]]), pad([[8, 9, 10, EOS], [8, EOS]])
    text = side_by_side(MODEL, source, target, ("de", "fr"))
    assert text.tokens.tolist() == [
        [EOS, 5, EOS, EOS, 8, 9, 10, EOS],
        [EOS, 5, 6, 7, EOS, EOS, 8, EOS],
    ]
    assert text.positions.tolist() == [[0, 1, 2, 0, 1, 2, 3, 4], [0, 1, 2, 3, 4, 0, 1, 2]]
    assert text.languages.tolist() == [[2, 2, 2, 1, 1, 1, 1, 1], [2, 2, 2, 2, 2, 1, 1, 1]]
    _, answers = masked(MODEL, text, 0.999)
    assert torch.equal(answers == NO_TOKEN, text.positions == 0)


def noisy(words, count=4000, shuffle=0.0, drop=0.0, blank=0.0):
    """Each sentence is 10, 11, ... and EOS. A longer one pads them all."""
    rows = pad([[*range(10, 10 + words), EOS]] * count + [[*range(10, 13 + words), EOS]])
    result = corrupted(MODEL, rows, shuffle, drop, blank, seeded())[:-1].tolist()
    for row in result:
        assert set(row[row.index(EOS) + 1 :]) <= {NO_TOKEN}
    return [row[: row.index(EOS)] for row in result]


def test_no_noise_changes_nothing():
    assert noisy(7, 3) == [list(range(10, 17))] * 3


def test_shuffling_sorts_places_with_a_uniform_jitter():
    rows = np.array(noisy(8, shuffle=3))
    assert (np.sort(rows) == np.arange(10, 18)).all()
    places = rows.argsort()
    assert np.abs(places - np.arange(8)).max() == 2
    for apart in (1, 2, 3):
        # The difference of two uniform numbers is triangular.
        swapped = places[:, 2] > places[:, 2 + apart]
        assert_rate(swapped.sum(), len(rows), (3 - apart) ** 2 / 18)


def test_dropping_and_blanking_are_independent_and_keep_the_order():
    rows = noisy(10, drop=0.1, blank=0.2)
    kept = sum(map(len, rows))
    assert_rate(kept, 40_000, 0.9)
    assert_rate(sum(row.count(MASK) for row in rows), kept, 0.2)
    for word in (10, 19):
        assert_rate(sum(word in row for row in rows), 4000, 0.9 * 0.8)
    assert all((words := [w for w in row if w != MASK]) == sorted(words) for row in rows)


@pytest.mark.parametrize("words", [1, 3])
def test_dropping_spares_one_token_at_random(words):
    rows = noisy(words, drop=0.99999)
    assert set(map(len, rows)) == {1}
    assert_rate(rows.count([10]), 4000, 1 / words)
