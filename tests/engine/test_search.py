import itertools
import math

import numpy as np
import pytest
import torch

from fastnmt import InputError
from fastnmt.benchmark.torch_search import TorchSearch
from fastnmt.ops.functional import NO_TOKEN, pad
from tests.support import ISAS, load_engine, random_sources, teacher_forcing, tiny_model

ARCHITECTURES = {
    "cgru": ("cgru", {}),
    "cgru-untied": ("cgru", {"tie_source": False, "tie_output": False}),
    "rnnenc": ("rnnenc", {}),
    "grconv": ("grconv", {}),
    "grconv-hard": ("grconv", {"hard_gates": True}),
}


@pytest.fixture(params=ARCHITECTURES)
def build(request):
    preset, changes = ARCHITECTURES[request.param]
    return lambda vocabulary=50, **sizes: tiny_model(preset, vocabulary, **changes, **sizes)


@pytest.mark.parametrize("isa", ISAS)
def test_scores_equal_teacher_forcing(build, tmp_path, isa):
    model = build()
    model.output_bias[0] += 2  # So that some hypotheses end and some reach the limit.
    engine = load_engine(model, tmp_path, isa=isa)
    sources = random_sources([1, 2, 5, 13])
    found = engine.search(sources, beam_size=4, n_best=4, length_penalty=0.6).hypotheses()
    for source, hypotheses in zip(sources, found, strict=True):
        targets, log_probs, scores, _ = zip(*hypotheses, strict=True)
        expected = teacher_forcing(model.double(), source, targets)
        assert list(log_probs) == pytest.approx(expected, abs=1e-4)
        assert engine.score([source] * 4, targets) == list(log_probs)
        assert list(scores) == [p / len(t) ** 0.6 for p, t in zip(log_probs, targets, strict=True)]
        assert list(scores) == sorted(scores, reverse=True)


@pytest.mark.parametrize("length_penalty", [0, 1])
def test_equals_exhaustive_search(build, tmp_path, length_penalty):
    model, source = build(4), [2, 3, 1, 0]
    engine = load_engine(model, tmp_path)
    ended = [[*ids, 0] for n in range(4) for ids in itertools.product([1, 2, 3], repeat=n)]
    targets = ended + [list(ids) for ids in itertools.product([1, 2, 3], repeat=4)]
    scores = [
        log_prob / len(target) ** length_penalty
        for target, log_prob in zip(
            targets, teacher_forcing(model.double(), source, targets), strict=True
        )
    ]
    ranked = sorted(zip(scores, targets, strict=True), reverse=True)
    for n_best in (1, 7, 256):
        [found] = engine.search(
            [source], beam_size=256, n_best=n_best, length_penalty=length_penalty, max_length=4
        ).hypotheses()
        assert [ids for ids, *_ in found] == [ids for _, ids in ranked[:n_best]]
        assert [h[2] for h in found] == pytest.approx([s for s, _ in ranked[:n_best]], abs=1e-4)


@pytest.mark.parametrize(("beam_size", "length_penalty"), [(1, 1), (5, 1), (3, 0), (12, -0.5)])
def test_equals_the_search_in_pytorch(build, tmp_path, beam_size, length_penalty):
    model = build(12)
    model.output_bias[0] += 0.5
    engine = load_engine(model, tmp_path)
    sources = random_sources([1, 2, 3, 4, 6, 9] * 10, vocabulary=12)
    found = engine.search(sources, beam_size=beam_size, length_penalty=length_penalty).hypotheses()
    expected = TorchSearch(model.double(), beam_size, length_penalty, batch_size=16)(sources)
    assert [best[0] for [best] in found] == [best.ids for best in expected]


@pytest.mark.parametrize("precision", ["fp32", "int8"])
@pytest.mark.parametrize("isa", ISAS)
def test_bits_depend_on_neither_companions_nor_threads(build, tmp_path, precision, isa):
    model = build(900, embedding_size=70, encoder_size=130, decoder_size=170)
    sources = random_sources([1, 5, 40] + [2, 3, 4] * 15, vocabulary=900)
    options = {"n_best": 2, "attention": True, "max_length": 9}
    one = load_engine(model, tmp_path, precision=precision, threads=1, isa=isa)
    four = load_engine(model, tmp_path, precision=precision, threads=4, isa=isa)
    alone = [one.search([source], **options).hypotheses()[0] for source in sources]
    assert [four.search([s], **options).hypotheses()[0] for s in sources[:3]] == alone[:3]
    for engine in (one, four):
        for order in ([2, 0, 1], range(len(sources)), np.random.default_rng(0).permutation(48)):
            together = engine.search([sources[i] for i in order], **options).hypotheses()
            assert together == [alone[i] for i in order]


def test_int8_scores_are_near_fp32(tmp_path):
    sources, targets = random_sources([5, 9, 20]), random_sources([8, 4, 15], seed=1)
    for preset in ("cgru", "rnnenc", "grconv"):
        fp32, int8 = (
            load_engine(tiny_model(preset), tmp_path, precision=precision).score(sources, targets)
            for precision in ("fp32", "int8")
        )
        assert int8 != fp32
        assert int8 == pytest.approx(fp32, rel=0.02)


def test_attention_equals_pytorch(tmp_path):
    model, [source] = tiny_model("cgru"), random_sources([6])
    [found] = load_engine(model, tmp_path).search([source], n_best=3, attention=True).hypotheses()
    lengths = torch.tensor([len(source)])
    for ids, _, _, weights in found:
        memory, states = model.encode(pad([source]), lengths)
        rows = np.frombuffer(weights, np.float32).reshape(len(ids), len(source))
        for token, row in zip([NO_TOKEN, *ids[:-1]], rows, strict=True):
            states, _, expected = model.step(model.feed(pad([[token]])[0]), states, memory, lengths)
            np.testing.assert_allclose(row, expected[0], atol=1e-5)


def test_a_beam_wider_than_the_vocabulary(tmp_path):
    engine = load_engine(tiny_model("cgru", 3), tmp_path)
    [found] = engine.search([[1, 2, 0]], beam_size=10, n_best=10).hypotheses()
    assert len({tuple(ids) for ids, *_ in found}) == 10
    assert all(math.isfinite(log_prob) for _, log_prob, *_ in found)


def test_each_sentence_has_its_own_length_limit(tmp_path):
    model = tiny_model("cgru")
    model.output_bias[0] = -100
    found = load_engine(model, tmp_path).search(random_sources([2, 7])).hypotheses()
    assert [len(best[0]) for [best] in found] == [6, 21]


def test_a_fixed_number_of_steps(tmp_path):
    model, sources = tiny_model("rnnenc"), random_sources([2, 7])
    model.output_bias[0] = 5
    found = load_engine(model, tmp_path).search(sources, min_length=6, max_length=6).hypotheses()
    expected = TorchSearch(model, steps=6)(sources)
    assert [best[0] for [best] in found] == [best.ids for best in expected]
    assert [len(best.ids) for best in expected] == [6, 6]


@pytest.mark.parametrize(
    ("sources", "options", "message"),
    [
        ([[1, 0], [-1, 0]], {}, "source 1 holds the id -1"),
        ([[50, 0]], {}, "source 0 holds the id 50"),
        ([[]], {}, "source 0 is empty"),
        ([[1] * 1026], {}, "1025 tokens; the limit is 1024"),
        ([[0]], {"beam_size": 257}, "beam_size is 257"),
        ([[0]], {"beam_size": 0}, "beam_size is 0"),
        ([[0]], {"beam_size": 10**30}, "beam_size"),
        ([[0]], {"beam_size": 2, "n_best": 3}, "n_best is 3, but a beam_size of 2"),
        ([[0]], {"length_penalty": math.nan}, "length_penalty is nan"),
    ],
)
def test_bad_requests_leave_the_engine_working(tmp_path, sources, options, message):
    engine = load_engine(tiny_model("cgru"), tmp_path)
    before = engine.search([[3, 0]]).hypotheses()
    with pytest.raises(InputError, match=message):
        engine.search(sources, **options)
    assert engine.search([[3, 0]]).hypotheses() == before


@pytest.mark.parametrize(("preset", "limit"), [("cgru", 1024), ("rnnenc", 1024), ("grconv", 256)])
def test_the_longest_source_works(tmp_path, preset, limit):
    model, [source] = tiny_model(preset), random_sources([limit + 1])
    engine = load_engine(model, tmp_path)
    expected = teacher_forcing(model.double(), source, [[4, 5, 0]])
    assert engine.score([source], [[4, 5, 0]]) == pytest.approx(expected, rel=1e-4)
    with pytest.raises(InputError, match=f"the limit is {limit}"):
        engine.search([[1, *source]])
