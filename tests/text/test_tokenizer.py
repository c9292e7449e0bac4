import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastnmt import InputError
from fastnmt.text.tokenizer import learn_tokenizer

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
    with pytest.raises(InputError, match="vocab_size=100"):
        learn_tokenizer(TEXT, 100)
