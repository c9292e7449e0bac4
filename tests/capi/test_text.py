"""fastnmt.hpp gives what Translator gives, over the system's own SentencePiece."""

import io

import pytest
import sentencepiece

from fastnmt import Translator
from fastnmt.export.model_file import ModelFile
from fastnmt.export.pytorch import export_model
from fastnmt.stored import BUILT_IN
from fastnmt.text.subwords import Subwords
from tests.capi.library import need_sentencepiece, run
from tests.support import tiny_model
from tests.text_models import ENGLISH, FRENCH, save_text_model

LINES = [
    "Where is the station?",
    "",
    " \t\u00a0",
    "\ufeff  I don\u2019t  like the cafe\u0301.\r",
    "I love \U0001f600 and \u4e2d\u6587\uff0c\x00 \u2581ok\u2028\U0010ffff",
    "<unk> </s> <0x41>",
    "a" * 300,
    "I" + "\u200b" * 30_000 + " see.",
]


@pytest.fixture
def drive(library):
    need_sentencepiece()
    program = library.compile("text_driver.cpp", packages=["fastnmt", "sentencepiece"])

    def drive(mode, models, lines, others=None, status=0):
        pairs = zip(lines, others or [""] * len(lines), strict=True)
        text = "".join(f"{line}\t{other}\n" for line, other in pairs)
        data = text.encode(errors="surrogateescape")
        output = run(program, mode, *models, stdin=data, status=status)
        return output if status else [line.split("\t") for line in output.split("\n")[:-1]]

    return drive


def assert_same(found, expected):
    hypotheses = [one for best in expected for one in (best, *best.alternatives)]
    for (text, log_prob, score, cut, weights, *tokens), one in zip(found, hypotheses, strict=True):
        assert (text, tokens, int(cut)) == (one.text, one.tokens, one.hit_length_limit)
        assert (float(log_prob), float(score)) == (one.log_prob, one.score)
        assert int(weights) == (0 if one.attention is None else one.attention.size)


def test_awkward_text(drive, translator):
    assert_same(drive("best", [BUILT_IN], LINES), translator.translate(LINES, n_best=3))
    assert_same(drive("one", [BUILT_IN], LINES), translator.translate(LINES[:1], n_best=3))
    scores = [float(score) for [score] in drive("score", [BUILT_IN], LINES[:2], LINES[3:5])]
    assert scores == translator.score(LINES[:2], LINES[3:5])


def test_any_run_of_pieces_is_decoded_alike(drive, translator):
    """Samples this hot hold stray bytes and lone spaces."""
    lines, prefixes = ["Go.", "I like tea."] * 300, ["", "", "\U0001f600", "Moi,"] * 150
    options = {"sample": True, "temperature": 30, "seed": 4, "n_best": 3}
    expected = translator.translate(lines, prefix=prefixes, **options)
    assert any("\ufffd" in one.text for one in expected)
    assert_same(drive("samples", [BUILT_IN], lines, prefixes), expected)


def plain_subwords(lines, size):
    """As an imported model has: SentencePiece's defaults, so no bytes, and an EOS that is not 0."""
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines),
        model_writer=(proto := io.BytesIO()),
        vocab_size=size,
        hard_vocab_limit=False,
        minloglevel=2,
    )
    return Subwords(proto.getvalue())


def test_an_ensemble_keeps_a_prefixs_unknown_characters(drive, tmp_path):
    writer, paths = plain_subwords(FRENCH, 40), [tmp_path / "a", tmp_path / "b"]
    for path, size in zip(paths, (24, 30), strict=True):
        reader = plain_subwords(ENGLISH, size)
        sizes = {"source_vocab_size": len(reader), "target_vocab_size": len(writer)}
        export_model(tiny_model("cgru", tie_source=False, **sizes), (reader, writer)).save(path)
    lines = [*ENGLISH[:4], "one Zebra"] * 4
    prefixes = ["Köln", "un ZZ deux", "unZ", "un", "Z Z"] * 4
    options = {"sample": True, "temperature": 30, "seed": 4, "n_best": 3}
    expected = Translator(paths).translate(lines, prefix=prefixes, **options)
    assert expected[1].text.startswith("un ZZ deux")
    assert_same(drive("samples", paths, lines, prefixes), expected)


@pytest.mark.parametrize(
    "data", [b"caf\xe9", b"\x80", b"\xc0\xaf", b"\xed\xa0\x80", b"\xf4\x90\x80\x80", b"\xe2\x96"]
)
def test_other_encodings_are_refused(drive, data):
    said = drive("best", [BUILT_IN], ["Hi.", data.decode(errors="surrogateescape")], status=3)
    assert "status 1: the sentence at index 1 is not valid UTF-8" in said


def test_the_length_limit(drive, translator):
    longest = "a " * 1024
    assert len(translator.source_tokenizer.encode(longest)) == 1025
    assert drive("score", [BUILT_IN], [longest], ["un"])
    for line in (longest + "a", "a " * 5_000_000):
        said = drive("best", [BUILT_IN], [line], status=3)
        assert "the sentence at index 0 is longer than the limit of 1024 tokens" in said


def test_a_path_is_not_cut_at_a_nul(drive):
    assert "the path holds a NUL" in drive("nul", [BUILT_IN], [], status=3)


def test_other_models_are_refused_by_name(drive, tmp_path):
    def refusal():
        return drive("best", [path], [], status=3).removeprefix("status 2: ")

    path = tmp_path / "model"
    assert refusal().startswith(f"cannot load {path}: ")
    save_text_model(path)
    assert refusal().startswith("the model's target tokenizer is of the kind 'word'")
    save_text_model(path, "lm")
    assert "a language model" in refusal()
    file = ModelFile.load(None)
    file.tensors["tokenizer.source"] = file.tensors["tokenizer.source"][:999]
    file.save(path)
    assert "is not a SentencePiece model" in refusal()
