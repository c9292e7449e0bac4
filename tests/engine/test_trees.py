"""Scoring many targets for one source, whose common prefixes are computed once."""

import random

import pytest

from fastnmt import _native
from tests.models.variants import sources_for
from tests.support import LAPTOP_PRESETS, load_engine, teacher_forcing, tiny_model


def overlapping(count, seed=0, tokens=3, longest=7):
    """Some are equal, some start others, and some hold the EOS before their end or lack it."""
    rng = random.Random(seed)
    return [rng.choices(range(tokens), k=rng.randint(1, longest)) for _ in range(count)]


def prefixes(targets):
    return {tuple(target[:end]) for target in targets for end in range(1, len(target) + 1)}


@pytest.mark.parametrize("preset", LAPTOP_PRESETS)
def test_scores_equal_teacher_forcing(preset, tmp_path):
    model = tiny_model(preset)
    [source], targets = sources_for(model, [5]), overlapping(40)
    found = load_engine(model, tmp_path).score([source] * len(targets), targets)
    assert found == pytest.approx(teacher_forcing(model, source, targets), abs=2e-4)


@pytest.mark.parametrize(("precision", "threads"), [("fp32", 1), ("fp32", 2), ("int8", 2)])
def test_bits_do_not_depend_on_the_other_pairs(tmp_path, precision, threads):
    model = tiny_model("luong")
    engine = load_engine(model, tmp_path, precision=precision, threads=threads)
    sources = sources_for(model, [4, 4, 4, 2, 9, 3, 3, 5, 6])
    targets = overlapping(900, tokens=5)
    chosen = random.Random(1).choices(sources, [20, 1, 1, 1, 1, 1, 1, 1, 5], k=len(targets))
    alone = [engine.score([s], [t])[0] for s, t in zip(chosen, targets, strict=True)]
    assert engine.score(chosen, targets) == alone
    assert engine.force(chosen, targets).encoded == len(sources)


def test_each_source_and_each_prefix_is_computed_once(tmp_path):
    model = tiny_model("cgru")
    engine, sources = load_engine(model, tmp_path), sources_for(model, [6, 6, 3])
    targets = overlapping(100, tokens=2, longest=5)
    results = engine.force(sources * 100, [target for target in targets for _ in sources])
    assert (results.encoded, results.rows) == (3, 3 * len(prefixes(targets)))
    once, often = (engine.force(sources[:1] * n, targets[:1] * n) for n in (1, 100))
    assert often.multiply_adds == once.multiply_adds


def test_a_source_with_thousands_of_targets(tmp_path):
    model = tiny_model("cgru")
    [source], targets = sources_for(model, [4]), overlapping(2500, tokens=40, longest=3)
    results = load_engine(model, tmp_path).force([source] * len(targets), targets)
    assert results.encoded == 3
    assert results.rows < 1.1 * len(prefixes(targets))
    found = [one[0][1] for one in results.hypotheses()]
    assert found == pytest.approx(teacher_forcing(model, source, targets), abs=2e-4)


def test_an_ensemble_shares_a_source_only_if_every_member_does(tmp_path):
    members = [load_engine(tiny_model("cgru", seed=seed), tmp_path) for seed in (0, 1)]
    engine = _native.Engine.ensemble(members, [0, 1])
    first, others, target = [3, 4, 0], [[5, 0], [6, 0], [5, 0]], [7, 8, 0]
    alone = [engine.score([first], [target], other_sources=[[other]])[0] for other in others]
    assert alone[0] != alone[1]
    assert engine.score([first] * 3, [target] * 3, other_sources=[others]) == alone
