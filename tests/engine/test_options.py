"""The search's options and ensembles, on ids."""

import math
from collections import Counter

import numpy as np
import pytest
import torch

from fastnmt import InputError, ModelError, _native
from fastnmt.export.pytorch import export_model
from tests.engine.plain_search import beam_search, next_log_probs, sampling_chances
from tests.support import ISAS, load_engine, random_sources, teacher_forcing, tiny_model

LINEUPS = {"alone": ["cgru"], "ensemble": ["rnnenc", "cgru", "cgru"]}


@pytest.fixture(params=LINEUPS)
def lineup(request):
    return lambda vocabulary, **sizes: [
        tiny_model(preset, vocabulary, seed, **sizes)
        for seed, preset in enumerate(LINEUPS[request.param])
    ]


def load(models, folder, sources=None, **options):
    engines = [load_engine(model, folder, **options) for model in models]
    return _native.Engine.ensemble(engines, sources or [0] * len(models))


def assert_same(found, expected):
    assert [h[0] for h in found] == [h[0] for h in expected]
    np.testing.assert_allclose([h[1:3] for h in found], [h[1:3] for h in expected], atol=1e-4)


def assert_drawn_from(samples, chances):
    """Pearson's test, with the rare outcomes pooled. A right sampler fails once in 100,000."""
    counts = Counter(samples)
    assert counts.keys() <= chances.keys()
    cells, seen, expected = [], 0, 0.0
    for outcome in sorted(chances, key=chances.get):
        seen, expected = seen + counts[outcome], expected + chances[outcome] * len(samples)
        if expected >= 10:
            cells.append((seen - expected) ** 2 / expected)
            seen, expected = 0, 0.0
    assert len(cells) > 2
    half_freedom, half_statistic = torch.tensor([len(cells) - 1, sum(cells)]) / 2
    assert torch.special.gammaincc(half_freedom, half_statistic) > 1e-5


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"gnmt": True, "length_penalty": 0.6},
        {"gnmt": True, "length_penalty": 3.0},
        {"min_length": 4},
        {"no_repeat_ngram": 1},
        {"no_repeat_ngram": 2, "min_length": 6},
        {"no_repeat_ngram": 3, "min_length": 7, "gnmt": True},
    ],
    ids=str,
)
def test_equals_a_plain_search_with_prefixes_in_one_batch(lineup, tmp_path, options):
    models, sources = lineup(7), random_sources([2, 6, 4], vocabulary=7)
    prefixes, options = [[], [5], [3, 3, 3]], {"beam_size": 4, "max_length": 9, **options}
    engine = load(models, tmp_path)
    lists = engine.search(sources, prefixes=prefixes, n_best=4, **options).hypotheses()
    bests = engine.search(sources, prefixes=prefixes, **options).hypotheses()
    for source, prefix, found, best in zip(sources, prefixes, lists, bests, strict=True):
        after = next_log_probs([(model, source) for model in models])
        assert_same(found, beam_search(after, prefix=prefix, **options))
        assert best == found[:1]


def test_the_widest_gnmt_beam_is_exhaustive(tmp_path):
    model, source = tiny_model("cgru", 4), [2, 3, 1, 0]
    options = {"gnmt": True, "length_penalty": 0.6, "max_length": 4}
    engine, after = load_engine(model, tmp_path), next_log_probs([(model, source)])
    [found] = engine.search([source], beam_size=256, n_best=256, **options).hypotheses()
    assert len(found) == 1 + 3 + 9 + 27 + 81
    assert_same(found, beam_search(after, beam_size=10**6, **options))


def test_the_default_limit_starts_after_the_prefix_and_the_minimum(tmp_path):
    model = tiny_model("cgru")
    model.output_bias[0] = -100
    engine, prefixes = load_engine(model, tmp_path), [[], [4], [4, 5, 6] * 4]
    for min_length, lengths in (0, [6, 7, 18]), (10, [16, 16, 18]):
        found = engine.search([[1, 0]] * 3, prefixes=prefixes, min_length=min_length).hypotheses()
        assert [len(best[0]) for [best] in found] == lengths


@pytest.mark.parametrize("isa", ISAS)
def test_an_ensemble_scores_by_mean_probability(tmp_path, isa):
    """Each member reads a source of its own, and some tokens are too rare for a float."""
    models = [tiny_model("cgru", 901), tiny_model("rnnenc", 901, seed=1)]
    for model in models:
        model.output_bias[900] = -200
    first, second, target = random_sources([3, 8, 6], vocabulary=901)
    target[2] = 900
    after = next_log_probs([(models[0], first), (models[1], second)])
    expected = sum(after(tuple(target[:i]))[token] for i, token in enumerate(target))
    engine = load(models, tmp_path, [0, 1], isa=isa)
    [score] = engine.score([first], [target], other_sources=[[second]])
    assert score == pytest.approx(expected, abs=1e-4)


def test_an_ensembles_attention_is_the_mean_of_those_over_one_source(tmp_path):
    models = [tiny_model("rnnenc"), *(tiny_model("cgru", seed=seed) for seed in range(3))]
    source, other = random_sources([6, 9])

    def attention(engine, first, *others):
        options = {"prefixes": [[4, 5, 6]], "max_length": 3, "attention": True}
        [[best]] = engine.search([first], other_sources=others, **options).hypotheses()
        return np.frombuffer(best[3], np.float32)

    expected = [attention(load_engine(model, tmp_path), source) for model in models[1:3]]
    engine = load(models, tmp_path, [0, 1, 1, 0])
    assert engine.attended_source == 1
    np.testing.assert_allclose(attention(engine, other, [source]), np.mean(expected, 0), atol=1e-6)


def test_an_ensemble_needs_one_target_vocabulary(tmp_path):
    with pytest.raises(ModelError, match="members 0 and 1 have different target vocabularies"):
        load([tiny_model("cgru", 50), tiny_model("cgru", 51)], tmp_path)
    with pytest.raises(InputError, match="member 1 has no source"):
        load([tiny_model("cgru")] * 2, tmp_path, [0, 1]).search([[0]])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"temperature": 2.0},
        {"temperature": 0.7, "top_k": 3},
        {"min_length": 2, "no_repeat_ngram": 1},
        {"min_length": 2, "no_repeat_ngram": 1, "top_k": 2},
    ],
    ids=str,
)
def test_whole_samples_follow_the_model(lineup, tmp_path, options):
    models, source = lineup(5), [3, 1, 0]
    engine, after = load(models, tmp_path), next_log_probs([(model, source) for model in models])
    found = engine.search([source] * 100, sample=True, n_best=100, max_length=3, **options)
    samples = [tuple(ids) for hypotheses in found.hypotheses() for ids, *_ in hypotheses]
    assert_drawn_from(samples, sampling_chances(after, 3, **options))


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("top_k", [0, 500])
def test_draws_cover_a_large_vocabulary(lineup, tmp_path, isa, top_k):
    models, source = lineup(1001), [3, 1, 0]
    engine = load(models, tmp_path, isa=isa)
    options = {"max_length": 2, "temperature": 1.5, "top_k": top_k}
    found = engine.search([source] * 80, prefixes=[[7]] * 80, sample=True, n_best=256, **options)
    samples = [tuple(ids) for hypotheses in found.hypotheses() for ids, *_ in hypotheses]
    after = next_log_probs([(model, source) for model in models])
    assert_drawn_from(samples, sampling_chances(after, prefix=[7], **options))


def test_samples_report_the_models_own_log_probability(tmp_path):
    model, source = tiny_model("cgru"), [3, 1, 0]
    engine = load_engine(model, tmp_path)
    [found] = engine.search([source], sample=True, n_best=9, temperature=3.0).hypotheses()
    targets, log_probs, *_ = zip(*found, strict=True)
    assert list(log_probs) == pytest.approx(teacher_forcing(model, source, targets), abs=1e-4)
    assert list(log_probs) == engine.score([source] * 9, targets)


def test_sampling_one_token_or_cold_is_greedy_search(lineup, tmp_path):
    engine, sources = load(lineup(50), tmp_path), random_sources([2, 5, 9])
    greedy = engine.search(sources, beam_size=1).hypotheses()
    assert engine.search(sources, sample=True, top_k=1).hypotheses() == greedy
    assert engine.search(sources, sample=True, temperature=1e-4).hypotheses() == greedy


def test_a_sample_depends_on_the_seed_the_index_and_its_number(tmp_path):
    engine = load_engine(tiny_model("cgru"), tmp_path)

    def draw(index=0, **options):
        options |= {"sample": True, "temperature": 5.0, "min_length": 8}
        return engine.search([[1, 0]], indices=[index], **options).hypotheses()[0]

    assert draw(n_best=7)[:2] == draw(n_best=2)
    assert len({str(one) for one in [*draw(n_best=2), *draw(1), *draw(seed=1)]}) == 4


@pytest.mark.parametrize("precision", ["fp32", "int8"])
@pytest.mark.parametrize(
    "options",
    [{"sample": True}, {"sample": True, "top_k": 20}, {"gnmt": True, "no_repeat_ngram": 2}],
    ids=str,
)
def test_bits_depend_on_neither_companions_nor_threads(lineup, tmp_path, precision, options):
    models, sources = lineup(5000), random_sources([1, 5, 40] + [2, 3, 4] * 15, vocabulary=5000)
    prefixes = [source[: min(len(source) - 1, i % 4)] for i, source in enumerate(sources)]
    one, four = (load(models, tmp_path, precision=precision, threads=n) for n in (1, 4))

    def search(engine, order):
        return engine.search(
            [sources[i] for i in order],
            prefixes=[prefixes[i] for i in order],
            indices=order,
            n_best=4,
            max_length=6,
            attention=True,
            **options,
        ).hypotheses()

    alone = [search(one, [i])[0] for i in range(48)]
    for order in [2], [2, 0, 1], np.random.default_rng(0).permutation(48).tolist():
        assert search(one, order) == search(four, order) == [alone[i] for i in order]


@pytest.mark.parametrize("options", [{}, {"sample": True}, {"sample": True, "top_k": 3}], ids=str)
def test_a_suppressed_token_comes_only_when_allowed(lineup, tmp_path, options):
    members = []
    for model in lineup(50):
        model.output_bias[[1, 2]] = torch.tensor([200.0, 300.0])
        file = export_model(model)
        file.manifest["suppressed"] = [1, 2]
        file.save(tmp_path / "model")
        members.append(_native.Engine(_native.ModelReader(str(tmp_path / "model"))))
    engine = _native.Engine.ensemble(members, [0] * len(members))
    [[plain]] = engine.search([[3, 0]], **options).hypotheses()
    [[allowed]] = engine.search([[3, 0]], unsuppressed=1, **options).hypotheses()
    assert not {1, 2} & set(plain[0])
    assert allowed[0] == [1] * 6


@pytest.mark.parametrize("options", [{}, {"gnmt": True}, {"sample": True}], ids=str)
def test_rules_that_leave_no_token_are_named(lineup, tmp_path, options):
    engine = load(lineup(3), tmp_path)
    with pytest.raises(InputError, match="no token is left"):
        engine.search([[1, 0]], min_length=3, no_repeat_ngram=1, **options)


@pytest.mark.parametrize("options", [{}, {"sample": True}], ids=str)
def test_overflowing_logits_are_named(lineup, tmp_path, options):
    models = lineup(50, tie_output=False)
    models[-1].output_weight.sign_().mul_(3e38)
    with pytest.raises(ModelError, match="logits overflow"):
        load(models, tmp_path).search([[1, 0]], **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prefixes": [[50]]}, "prefix 0 holds the id 50"),
        ({"prefixes": [[1, 0]]}, "prefix 0 holds the EOS"),
        ({"prefixes": [[1, 2, 3]], "max_length": 2}, "3 tokens; max_length is 2"),
        ({"prefixes": [[1], [2]]}, "1 sources but 2 prefixes"),
        ({"min_length": 5, "max_length": 4}, "min_length is 5, above the max_length of 4"),
        ({"max_length": 10**30}, "max_length"),
        ({"gnmt": True, "length_penalty": -1}, "GNMT's length_penalty is -1"),
        ({"no_repeat_ngram": -1}, "no_repeat_ngram is -1"),
        ({"unsuppressed": 50}, "unsuppressed is 50"),
        ({"sample": True, "temperature": 0}, "temperature is 0"),
        ({"sample": True, "temperature": math.nan}, "temperature is nan"),
        ({"sample": True, "top_k": -1}, "top_k is -1"),
        ({"sample": True, "n_best": 257}, "n_best is 257"),
    ],
)
def test_bad_options_are_named(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        load_engine(tiny_model("cgru"), tmp_path).search([[3, 0]], **options)
