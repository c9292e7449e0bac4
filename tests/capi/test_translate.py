"""Translation through C gives the bits that Python gives."""

import json
import shutil

import pytest

import fastnmt
from fastnmt import LanguageModel, Translator
from fastnmt.export.model_file import ModelFile
from fastnmt.stored import BUILT_IN, open_model
from tests.capi.library import run
from tests.support import ISAS, load_engine, random_sources, teacher_forcing, tiny_model
from tests.text_models import ENGLISH, FRENCH, save_text_model

LINES = ["I like tea.", "", "Where is the station?", "My very old cat sleeps all day long."]


@pytest.fixture
def drive(library):
    """Each of `rows` is a sentence's index, then its sources, then its prefix or target."""

    def drive(mode, models, rows=(), status=0, how="path", **options):
        numbers = [len(rows)]
        for index, *parts in rows:
            numbers += [index, *(n for ids in parts for n in (len(ids), *ids))]
        settings = [f"{k}={int(v) if isinstance(v, bool) else v}" for k, v in options.items()]
        command = [library.compile("driver.c"), mode, *settings, *(f"{how}={m}" for m in models)]
        output = run(*command, stdin=" ".join(map(str, numbers)), status=status)
        return output if status else json.loads(output)

    return drive


def rows_for(tokenizers, lines, others=None, indices=None):
    others, indices = others or [[]] * len(lines), indices or range(len(lines))
    return [
        (index, *(tokenizer.encode(line) for tokenizer in tokenizers), other)
        for index, line, other in zip(indices, lines, others, strict=True)
    ]


def assert_same(found, translator, expected):
    pieces = translator.target_tokenizer.pieces
    for hypotheses, best in zip(found, expected, strict=True):
        for ours, theirs in zip(hypotheses, [best, *best.alternatives], strict=True):
            assert [pieces[i] for i in ours["ids"]] == theirs.tokens
            assert (ours["log_prob"], ours["score"]) == (theirs.log_prob, theirs.score)
            assert ours["hit_length_limit"] == theirs.hit_length_limit
            weights = theirs.attention
            assert ours["attention"] == ([] if weights is None else weights.ravel().tolist())


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"beam_size": 1},
        {"beam_size": 9, "n_best": 4, "attention": True},
        {"length_penalty": 0.3, "n_best": 2},
        {"gnmt": True, "length_penalty": 0.6, "n_best": 2},
        {"min_length": 14},
        {"min_length": 30, "no_repeat_ngram": 2},
        {"max_length": 3},
        {"sample": True, "n_best": 7, "seed": 2**64 - 1},
        {"sample": True, "n_best": 3, "seed": 1, "temperature": 3.5, "top_k": 4},
    ],
    ids=str,
)
def test_options(drive, translator, options):
    found = drive(
        "translate", [BUILT_IN], rows_for([translator.source_tokenizer], LINES), **options
    )
    assert_same(found, translator, translator.translate(LINES, **{"attention": False} | options))


def test_prefixes_and_indices(drive, translator):
    prefixes, indices = ["Moi,", "Rien", "", "Mon chien"], [7, 8, 2**40, 0]
    starts = [translator.target_tokenizer.encode(prefix)[:-1] for prefix in prefixes]
    options = {"sample": True, "seed": 3, "temperature": 2, "attention": True}
    rows = rows_for([translator.source_tokenizer], LINES, starts, indices)
    expected = translator.translate(LINES, prefix=prefixes, indices=indices, **options)
    assert_same(drive("translate", [BUILT_IN], rows, **options), translator, expected)


@pytest.mark.parametrize(("precision", "how"), [("fp32", "memory"), ("int8", "path")])
def test_scores(drive, precision, how):
    translator = Translator(precision=precision)
    targets = ["J'aime le thé.", "Rien.", "", "Mon chat dort."]
    ids = [translator.target_tokenizer.encode(target) for target in targets]
    rows = rows_for([translator.source_tokenizer], LINES, ids)
    found = drive("score", [BUILT_IN], rows, how=how, precision=precision)
    assert found == translator.score(LINES, targets)


@pytest.mark.parametrize("isa", ISAS)
def test_a_model_without_tokenizers_scores_as_pytorch_does(drive, tmp_path, isa):
    model = tiny_model("cgru")
    load_engine(model, tmp_path)
    [source], targets = random_sources([6]), random_sources([1, 4, 9], seed=1)
    rows, path = [(0, source, target) for target in targets], tmp_path / "tiny.safetensors"
    expected = teacher_forcing(model, source, targets)
    assert drive("score", [path], rows, isa=isa) == pytest.approx(expected, abs=1e-4)
    info = drive("info", [path], isa=isa)
    assert (info["isa"], info["target"]["kind"], info["sources"][0]["eos"]) == (isa, "none", -1)


def test_facts_from_a_runs_folder(drive, translator, tmp_path):
    shutil.copy(BUILT_IN, tmp_path / "model.safetensors")
    vocabulary = {
        "kind": "sentencepiece",
        "tokenizer": translator.source_tokenizer.proto.hex(),
        "size": len(translator.source_tokenizer),
        "width": 1,
        "most_tokens": 1024,
        "eos": translator.source_tokenizer.eos,
    }
    with open_model(None) as file:
        parameters = file.parameters
    assert drive("info", [tmp_path], threads=3) == {
        "version": fastnmt.__version__,
        "manifest": ModelFile.load(None).manifest,
        "precision": "int8",
        "isa": translator.engine.isa,
        "parameters": parameters,
        "threads": 3,
        "attended_source": 0,
        "sources": [vocabulary],
        "target": vocabulary,
    }


def test_an_ensemble_whose_members_tokenise_differently(drive, tmp_path):
    paths = [tmp_path / name for name in "abc"]
    save_text_model(paths[0], "rnnenc")
    save_text_model(paths[1], source="spelling", seed=1)
    save_text_model(paths[2], seed=2)
    ensemble, lines = Translator(paths), [*ENGLISH[:3], ""]
    readers = [Translator(path).source_tokenizer for path in paths[:2]]
    info = drive("info", paths)
    assert [(one["kind"], one["width"], one["tokenizer"]) for one in info["sources"]] == [
        ("word", 1, readers[0].proto.hex()),
        ("spelling", 7, readers[1].proto.hex()),
    ]
    assert info["attended_source"] == 1
    found = drive("translate", paths, rows_for(readers, lines), n_best=2, attention=True)
    assert_same(found, ensemble, ensemble.translate(lines, n_best=2))
    targets = [ensemble.target_tokenizer.encode(line) for line in FRENCH[:4]]
    scores = drive("score", paths, rows_for(readers, lines, targets))
    assert scores == ensemble.score(lines, FRENCH[:4])
    assert "different target tokenizers" in drive("info", [paths[0], BUILT_IN], status=3)


def test_the_unknown_token_can_be_allowed(drive, tmp_path):
    save_text_model(path := tmp_path / "model", unk_bias=20)
    translator = Translator(path)
    unk, rows = translator.target_tokenizer.unk, rows_for([translator.source_tokenizer], ["one"])
    assert unk not in drive("translate", [path], rows)[0][0]["ids"]
    [[found]] = drive("translate", [path], rows, unsuppressed=unk)
    assert unk in found["ids"]
    assert found["log_prob"] == translator.translate("one", replace_unk=True).log_prob


def test_a_language_model(drive, tmp_path):
    save_text_model(path := tmp_path / "lm", "lm", eos_bias=-4)
    model = LanguageModel(path)
    found = drive("translate", [path], rows_for([], "abcdef"), sample=True, seed=5)
    assert [(len(one["ids"]), one["log_prob"]) for [one] in found] == [
        (len(sample.tokens), sample.log_prob) for sample in model.sample(count=6, seed=5)
    ]
    targets = [model.tokenizer.encode(line) for line in FRENCH[:3]]
    assert drive("score", [path], rows_for([], "abc", targets)) == model.score(FRENCH[:3])
    save_text_model(other := tmp_path / "translator")
    assert "one is a language model" in drive("info", [other, path], status=3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"beam_size": 257}, "beam_size is 257"),
        ({"n_best": 6}, "widen the beam"),
        ({"length_penalty": "nan"}, "length_penalty is nan"),
        ({"top_k": 3}, "top_k is only for sampling"),
        ({"seed": 3}, "seed is only for sampling"),
        ({"temperature": 0.5}, "temperature is only for sampling"),
        ({"threads": -1}, "threads is -1"),
        ({"threads": 2**32 + 1}, "it must be from 1 to 1024"),
        ({"precision": "int4"}, "int4"),
        ({"isa": "abacus"}, "abacus"),
    ],
    ids=str,
)
def test_bad_options_are_named(drive, options, message):
    said = drive("translate", [BUILT_IN], [(0, [400, 0], [])], status=3, **options)
    assert said.startswith("status 1: ")
    assert message in said
