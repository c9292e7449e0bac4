from itertools import batched, islice, pairwise, takewhile

import numpy as np
import pytest

from fastnmt.ops.functional import pad
from fastnmt.training import token_store
from fastnmt.training.batches import Batcher
from fastnmt.training.survey import survey_text
from fastnmt.training.token_store import TokenStore, write_store


def make_store(folder, count, vocabulary=50):
    rng = np.random.default_rng(0)
    lengths = rng.integers(5, 25, (count, 1)) + rng.integers(-3, 4, (count, 2))
    rows = [[rng.integers(vocabulary, size=n).tolist() for n in pair] for pair in lengths]
    write_store(folder / "ids", [[], *batched(rows, 7)], 2, vocabulary)
    return TokenStore(folder / "ids", 2, vocabulary), rows


@pytest.mark.parametrize("vocabulary", [2**16, 160_000])
def test_rows_come_back_padded(tmp_path, monkeypatch, vocabulary):
    monkeypatch.setattr(token_store, "_MOST_RESIDENT", 0)
    store, rows = make_store(tmp_path, 30, vocabulary)
    chosen = np.array([29, 0, 7, 6, 7])
    for side, found in enumerate(store.padded(chosen)):
        assert found.tolist() == pad([rows[i][side] for i in chosen]).tolist()


@pytest.mark.parametrize("pool", [100_000, 300])
def test_each_epoch_has_every_row_once_in_a_new_order(tmp_path, pool):
    store, _ = make_store(tmp_path, 1001)
    batches = list(
        takewhile(lambda b: b.epochs <= 2, Batcher(store, [1, 1], 200, pool=pool).stream())
    )
    rows = np.concatenate([batch.content for batch in batches]).reshape(2, 1001)
    assert (np.sort(rows) == np.arange(1001)).all()
    assert (rows[0] != rows[1]).mean() > 0.9
    for batch in batches:
        source, target = store.padded(batch.content)
        assert max(source.size, target.size) <= 200
        assert (batch.examples, batch.tokens) == (len(target), (target >= 0).sum())


def test_a_position_continues_the_stream(tmp_path):
    batcher = Batcher(make_store(tmp_path, 50)[0], [1, 1], 1, sentences=6, pool=20)
    whole = list(islice(batcher.stream(), 30))
    assert max(batch.examples for batch in whole) == 6
    for batch, following in pairwise(whole):
        resumed = next(batcher.stream(batch.position))
        assert (resumed.content.tolist(), *resumed[1:]) == (
            following.content.tolist(),
            *following[1:],
        )


def test_there_is_little_padding_on_either_side(tmp_path):
    store, _ = make_store(tmp_path, 5000)
    epoch = takewhile(lambda b: b.epochs <= 1, Batcher(store, [1, 1], 400).stream())
    for side in zip(*(store.padded(batch.content) for batch in epoch), strict=True):
        assert np.concatenate([ids.ravel() < 0 for ids in side]).mean() < 0.06


def test_the_sample_is_bounded_and_spans_the_text():
    survey = survey_text(((str(i),) for i in range(30_000)), 1, 1000)
    assert (survey.lines, len(survey.sample)) == (30_000, 1000)
    counts, _ = np.histogram([int(line) for (line,) in survey.sample], 5, (0, 30_000))
    assert counts.min() > 150
    assert len(survey.blocks) <= 32
    assert max(survey.blocks) > 28_000
    assert all(rows[0] == (str(line - 1),) for line, rows in survey.blocks.items())
