"""Every architecture in the engine, against PyTorch in float64."""

import numpy as np
import pytest
import torch

from fastnmt.export.pytorch import load_model
from fastnmt.ops.functional import NO_TOKEN, pad
from tests.models.variants import VARIANTS, sources_for, variant
from tests.support import ISAS, load_engine, random_sources, source_width, teacher_forcing

LENGTHS = [1, 2, 5, 13]


@pytest.mark.parametrize("name", VARIANTS)
def test_scores_equal_teacher_forcing(name, tmp_path):
    model = variant(name)
    engines = [load_engine(model, tmp_path, isa=isa) for isa in ISAS]
    stored = load_model(tmp_path / "tiny.safetensors").double()
    sources = sources_for(model, LENGTHS)
    for engine in engines:
        found = engine.search(sources, beam_size=3, n_best=3, max_length=8).hypotheses()
        for source, hypotheses in zip(sources, found, strict=True):
            targets, log_probs, *_ = zip(*hypotheses, strict=True)
            expected = teacher_forcing(stored, source, targets)
            assert list(log_probs) == pytest.approx(expected, abs=2e-4)


@pytest.mark.parametrize("name", VARIANTS)
def test_int8_is_near_and_ignores_the_batch(name, tmp_path):
    model = variant(name)
    sources, targets = sources_for(model, LENGTHS), random_sources([4, 7, 2, 5], seed=1)
    engine = load_engine(model, tmp_path, precision="int8")
    scores = engine.score(sources, targets)
    assert scores == [engine.score([s], [t])[0] for s, t in zip(sources, targets, strict=True)]
    assert scores == pytest.approx(load_engine(model, tmp_path).score(sources, targets), rel=0.05)


@pytest.mark.parametrize("name", [name for name in VARIANTS if variant(name).config.attends])
def test_attention_is_over_the_source_as_written(name, tmp_path):
    model = variant(name)
    [source] = sources_for(model, [6])
    engine = load_engine(model, tmp_path)
    [[(ids, _, _, weights, *_)]] = engine.search(
        [source], max_length=5, attention=True
    ).hypotheses()
    lengths = torch.tensor([len(source) // source_width(model)])
    memory, states = model.encode(pad([source]), lengths)
    expected = []
    for token in [NO_TOKEN, *ids[:-1]]:
        step = model.step(model.feed(torch.tensor([token])), states, memory, lengths)
        states = step.states
        expected.append(model.attention(step, lengths)[0])
    found = np.frombuffer(weights, np.float32).reshape(len(ids), 6)
    np.testing.assert_allclose(found, torch.stack(expected), atol=1e-4)
