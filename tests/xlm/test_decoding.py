from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch

from fastnmt import _native
from fastnmt.errors import InputError, LayerError
from fastnmt.ops import backends
from fastnmt.ops.functional import pad
from fastnmt.xlm import decoding
from fastnmt.xlm.cache import Lists, attend
from fastnmt.xlm.decoding import translate_ids
from fastnmt.xlm.kernels import choose_kernels
from fastnmt.xlm.models import EncoderDecoder
from fastnmt.xlm.transformer import Config, Transformer
from tests.engine.plain_search import beam_search, sampling_chances
from tests.engine.test_options import assert_drawn_from, assert_same
from tests.engine.test_trees import overlapping
from tests.support import random_sources
from tests.xlm.support import LANGUAGES, TINY, encoder_decoder, randomized

PAIR = "de", "fr"
SOURCES = random_sources([2, 9, 4, 1, 6], vocabulary=7)


class Seven(list):
    """So few tokens that EOS comes early in some hypotheses, and late in others."""

    eos, unk, suppressed = 0, 1, list


def small(seed=0, **changes):
    config = replace(TINY, **changes)
    model = randomized(EncoderDecoder(config, Seven(range(7)), LANGUAGES, [PAIR]), seed)
    with torch.no_grad():
        model.decoder.blocks[-1].feed_forward.norm.weight *= 0.5
    return model


MODEL = small()


@cache
@torch.no_grad()
def log_probs(model, source, target):
    """Without a cache of keys and values."""
    return model(pad([source]), pad([target]), PAIR).double().log_softmax(-1)


def after(source, models=(MODEL,)):
    def mean(ids):
        each = [log_probs(model, tuple(source), (*ids, 0))[-1].exp() for model in models]
        return torch.stack(each).mean(0).log().tolist()

    return mean


def teacher_forcing(model, source, target):
    return log_probs(model, tuple(source), tuple(target))[range(len(target)), target].sum().item()


@pytest.fixture(params=["cpu", "reference"])
def backend(request, monkeypatch):
    """With so little room, sentences join as others leave, and places are used again."""
    monkeypatch.setattr(decoding, "_CAPACITY", (9, 12, 2, 12))
    monkeypatch.setattr("fastnmt.xlm.cache._LEAST_PLACES", 1)
    with backends.forced(request.param):
        yield


def run(method, *arguments, model=MODEL, precision="fp32", **options):
    engine = decoding.host(model, PAIR, choose_kernels(model, 1, precision))
    return getattr(engine, method)(*arguments, **options)


@pytest.mark.parametrize(
    "options",
    [
        {"beam_size": 1},
        {},
        {"length_penalty": 0.0},
        {"gnmt": True, "length_penalty": 3.0},
        {"min_length": 4},
        {"no_repeat_ngram": 2, "min_length": 5},
    ],
    ids=str,
)
def test_equals_a_plain_search_without_a_cache(backend, options):
    prefixes, options = [[], [5], [3, 3, 3], [], []], {"beam_size": 3, "max_length": 7, **options}
    found = run("search", SOURCES, prefixes=prefixes, n_best=options["beam_size"], **options)
    for source, prefix, listed in zip(SOURCES, prefixes, found.hypotheses(), strict=True):
        assert_same(listed, beam_search(after(source), prefix=prefix, **options))


def test_samples_follow_the_model(backend):
    options = {"max_length": 3, "temperature": 2.0, "top_k": 4}
    found = run("search", [SOURCES[0]] * 4, sample=True, n_best=256, **options).hypotheses()
    samples = [sample for listed in found for sample in listed]
    chances = sampling_chances(after(SOURCES[0]), **options)
    assert_drawn_from([tuple(ids) for ids, *_ in samples], chances)
    for ids, log_prob, *_ in samples[::50]:
        assert log_prob == pytest.approx(teacher_forcing(MODEL, SOURCES[0], ids), abs=1e-4)


def test_scores_equal_teacher_forcing(backend):
    targets = overlapping(30)
    sources = [SOURCES[i % 3] for i in range(len(targets))]
    expected = [teacher_forcing(MODEL, *pair) for pair in zip(sources, targets, strict=True)]
    assert run("score", sources, targets) == pytest.approx(expected, abs=1e-4)


def test_the_cache_holds_only_what_is_in_use(backend, monkeypatch):
    sessions = []

    class Watched(decoding.Session):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            sessions.append(self)

    monkeypatch.setattr(decoding, "Session", Watched)
    found = run("search", SOURCES * 8, beam_size=4, min_length=6, max_length=6)
    assert len(sessions[0]._cache.layers[0]) <= 2 * (2 * 12 + 4 + 9 * 6) < found.rows


def test_positions_limit_sources_targets_and_outputs(backend):
    model = small(positions=6)
    source, target = [3] * 4 + [0], [2] * 5 + [0]
    expected = teacher_forcing(model, source, target)
    assert run("score", [source], [target], model=model) == pytest.approx([expected], abs=1e-4)
    [[(ids, *_)]] = run("search", [source], min_length=6, model=model).hypotheses()
    assert len(ids) == 6
    with pytest.raises(InputError, match="source 0 has 5 tokens; the limit is 4"):
        translate_ids(model, [[3, *source]], PAIR)
    with pytest.raises(InputError, match="target 0 has 6 tokens; the limit is 5"):
        run("score", [source], [[2, *target]], model=model)
    with pytest.raises(InputError, match="max_length is 7; it must be from 0 to 6"):
        run("search", [source], max_length=7, model=model)
    assert len(translate_ids(model, [source], PAIR, max_length=100)[0]) <= 6


def test_a_live_model_is_read_afresh_and_left_as_found():
    model = small()
    before = translate_ids(model, SOURCES, PAIR, beam_size=2, max_length=5)
    assert before == [beam_search(after(source), 5, 2)[0][0] for source in SOURCES]
    randomized(model, seed=1).train().encoder.eval()
    modes, state = [module.training for module in model.modules()], torch.get_rng_state()
    found = translate_ids(model, SOURCES, PAIR, beam_size=2, max_length=5)
    assert [module.training for module in model.modules()] == modes
    assert torch.equal(torch.get_rng_state(), state)
    model.loss(pad(SOURCES), pad(found), PAIR).backward()
    model.eval()
    assert found == [beam_search(after(source, [model]), 5, 2)[0][0] for source in SOURCES]
    assert found != before


def test_bf16_is_close(backend):
    found, exact = (run("score", SOURCES, SOURCES[::-1], precision=p) for p in ("bf16", "fp32"))
    assert found == pytest.approx(exact, rel=0.03)
    assert found != pytest.approx(exact, abs=1e-4)


def test_the_mask_is_never_chosen_and_bad_input_is_named():
    model = encoder_decoder()
    with torch.no_grad():
        model.output_bias[model.mask] = 100
    assert model.mask not in translate_ids(model, [[5, model.eos]], PAIR)[0]
    assert translate_ids(model, [], PAIR) == []
    with pytest.raises(InputError, match="does not know the language 'xx'"):
        translate_ids(model, [[model.eos]], ("en", "xx"))
    with pytest.raises(InputError, match="holds the id 9999"):
        translate_ids(model, [[9999, model.eos]], PAIR)
    with torch.no_grad():
        model.encoder.norm.bias[0] = torch.nan
    with pytest.raises(InputError, match="logits overflow"):
        translate_ids(model, [[model.eos]], PAIR)


@pytest.mark.parametrize("isa", _native.instruction_sets())
@pytest.mark.parametrize(("heads", "size"), [(1, 1), (3, 5), (2, 32), (2, 117)])
@pytest.mark.parametrize("parts", [1, 3])
def test_the_attention_kernel_equals_float64(isa, heads, size, parts):
    width, rng = heads * size, np.random.default_rng(0)
    with torch.device("meta"):
        network = Transformer(Config(width, 1, heads), 1, 1)
    lengths = np.array([1, 3, 16, 17, 40], np.int32)
    lists = Lists(rng.integers(5, 50, (5, 40), np.int32), lengths)
    lists.places[range(5), lengths - 1] = range(5)
    rows, held = (
        torch.from_numpy(rng.standard_normal(shape, np.float32))
        for shape in [(5, parts * width), (50, 2 * width)]
    )
    expected = attend(network, rows.double(), exact := held.double(), lists)
    found = _native.Training(_native.Layers(isa), 2, False).attend(rows, held, *lists, heads)
    torch.testing.assert_close(found, expected.float())
    assert torch.equal(held, exact.float())


@pytest.mark.parametrize(("place", "length"), [(4, 1), (-1, 1), (0, 0), (0, 2)])
def test_the_attention_kernel_stays_within_its_arrays(place, length):
    lists = np.array([[place]], np.int32), np.array([length], np.int32)
    native = _native.Training(_native.Layers(), 1, False)
    with pytest.raises(LayerError, match=r"outside the cache|out of range"):
        native.attend(torch.zeros(1, 2), torch.zeros(4, 4), *lists, 1)
