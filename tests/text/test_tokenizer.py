import pickle
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastnmt import InputError, ModelError
from fastnmt.text.tokenizer import KINDS, learn_tokenizer, load_tokenizer

TEXT = ["L'été à Hà Nội est très chaud !", "你好，世界！（真的吗？）", "한국어 문장"]


@pytest.fixture(scope="module")
def tokenizer():
    return learn_tokenizer(TEXT * 5, 1000)


@pytest.mark.parametrize(
    "respell",
    [
        lambda text: unicodedata.normalize("NFD", text),
        lambda text: text.replace("ộ", "ô\u0323"),
        lambda text: text.replace("'", "’"),
        lambda text: text.replace(" ", "\u00a0"),
        lambda text: text.replace(" ", "\u202f\t"),
        lambda text: "\ufeff" + text.replace("a", "a\u00ad") + "\r",
    ],
)
def test_other_spellings_give_the_same_ids(tokenizer, respell):
    for line in TEXT:
        assert tokenizer.encode(respell(line)) == tokenizer.encode(line)


@pytest.mark.parametrize("text", [*TEXT, "🙂 नमस्ते <unk> </s> <0x41>"])
def test_round_trip_keeps_punctuation_and_unseen_scripts(tokenizer, text):
    ids = tokenizer.encode(text)
    assert tokenizer.decode(ids) == text
    assert not set(ids) & set(tokenizer.suppressed())


@given(st.text())
def test_any_text_survives_as_its_normal_form(tokenizer, text):
    assert tokenizer.decode(tokenizer.encode(text)) == tokenizer.normalize(text)


def test_search_may_not_emit_a_line_break_or_unk(tokenizer):
    assert {"<unk>", "<0x0A>", "<0x09>"} < {tokenizer.pieces[i] for i in tokenizer.suppressed()}


def test_the_limit_is_exact(tokenizer):
    count = len(tokenizer.encode(TEXT[0])) - 1
    assert tokenizer.encode_within(" " * 9999 + TEXT[0], count) == tokenizer.encode(TEXT[0])
    assert tokenizer.encode_within(TEXT[0], count - 1) is None
    assert tokenizer.encode_within(TEXT[0] * 9999, count) is None


def test_a_vocabulary_too_small_for_the_alphabet():
    with pytest.raises(InputError, match="of 100 tokens cannot hold"):
        learn_tokenizer(TEXT, 100)


@pytest.fixture(scope="module", params=KINDS)
def any_kind(request):
    return learn_tokenizer(TEXT * 5, 1000, request.param, width=12)


def test_every_kind_restores_its_text_after_being_stored(any_kind):
    for stored in (load_tokenizer(any_kind.proto), pickle.loads(pickle.dumps(any_kind))):
        assert stored.pieces == any_kind.pieces
        assert (stored.pieces[stored.eos], stored.pieces[stored.unk]) == ("</s>", "<unk>")
        assert [stored.decode(any_kind.encode(line)) for line in TEXT] == TEXT


def test_every_kind_normalises_alike(any_kind):
    messy = "\ufeff L’e\u0301te\u0301\u00a0à\tHà Nô\u0323i est très ch\u00adaud ! \r"
    assert any_kind.normalize(messy) == TEXT[0]
    assert any_kind.encode(messy) == any_kind.encode(TEXT[0])


def test_tokens_spell_the_text_and_line_up_with_the_ids(any_kind):
    for text in (TEXT[0], "", "🙂 unseen"):
        *tokens, last = any_kind.tokens(text)
        assert ("".join(tokens), last) == ("".join(f"▁{word}" for word in text.split()), "</s>")
        assert len(any_kind.tokens(text)) * any_kind.width == len(any_kind.encode(text))


def test_many_lines_at_once(any_kind):
    lines = [*TEXT, "", "🙂"]
    assert any_kind.encode_many(lines, 2) == [any_kind.encode(line) for line in lines]
    assert any_kind.encode_many([], 2) == []


def test_the_limit_counts_tokens(any_kind):
    count = len(any_kind.tokens(TEXT[0])) - 1
    assert any_kind.encode_within(TEXT[0], count) == any_kind.encode(TEXT[0])
    assert any_kind.encode_within(TEXT[0], count - 1) is None


def test_every_kind_refuses_broken_unicode(any_kind):
    for method in (any_kind.encode, any_kind.tokens, any_kind.normalize):
        with pytest.raises(InputError, match="not valid Unicode"):
            method("a\udc80")


def test_characters_are_single():
    assert learn_tokenizer(TEXT, 1000, "character").tokens("été à") == [*"▁été▁à", "</s>"]


@pytest.mark.parametrize(
    ("lines", "size", "kind", "message"),
    [
        ([" ", ""], 1000, "subword", "no text"),
        ([" ", ""], 1000, "word", "no text"),
        (TEXT, 100, "character", "of 100 tokens cannot hold"),
        (TEXT, 1, "subword", "of 1 tokens cannot hold"),
        (TEXT, 2, "word", "vocab_size=2"),
        (TEXT, 100, "spelling", "width of 1"),
        (TEXT, 100, "words", "choose from subword"),
    ],
)
def test_what_cannot_be_learnt(lines, size, kind, message):
    with pytest.raises(InputError, match=message):
        learn_tokenizer(lines, size, kind)


@pytest.mark.parametrize(
    "proto",
    [
        b"junk",
        b"{",
        b'{"kind":"word"}',
        b'{"kind":"morpheme","pieces":[]}',
        b'{"kind":"word","pieces":["a"],"eos":1,"unk":0}',
        b'{"kind":"spelling","pieces":["a"],"width":5}',
    ],
)
def test_a_damaged_vocabulary(proto):
    with pytest.raises(ModelError, match="vocabulary"):
        load_tokenizer(proto)
