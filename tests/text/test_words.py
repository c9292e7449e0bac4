import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from fastnmt.text.normalization import normalize
from fastnmt.text.spelling import spell_vocabulary
from fastnmt.text.tokenizer import learn_tokenizer, load_tokenizer
from fastnmt.text.words import from_list, split_words


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("L'été (2024), enfin !", "▁L ' été ▁( 2024 ) , ▁enfin ▁!"),
        ("नमस्ते, दुनिया।", "▁नमस्ते , ▁दुनिया ।"),
        ("مَرْحَبًا، می\u200cخواهم", "▁مَرْحَبًا ، ▁می\u200cخواهم"),
        ("a❤\ufe0fb", "▁a ❤\ufe0f b"),
        (" ", ""),
    ],
)
def test_punctuation_is_split_off_and_marks_are_not(text, tokens):
    assert split_words(text) == tokens.split()


@given(st.text())
def test_any_learnt_text_is_restored(text):
    assume(normalize(text))
    words = learn_tokenizer([text], 1000, "word")
    assert words.decode(words.encode(text)) == normalize(text)


def test_rare_words_become_one_unk_which_search_avoids():
    words = learn_tokenizer(["the cat, the dog,", "the cat purrs"], 5, "word")
    assert words.pieces == ["</s>", "<unk>", "▁the", ",", "▁cat"]
    assert words.encode("the dog, ,cat") == [2, 1, 3, 3, 4, 0]
    assert words.decode([2, 1, 3, 0]) == "the <unk>,"
    assert words.tokens("the dog") == ["▁the", "▁dog", "</s>"]
    assert words.suppressed() == [words.unk]


def test_another_toolkits_list_is_taken_as_it_is():
    words = load_tokenizer(from_list(["<unk>", "<s>", "</s>", "l’eau,", "▁x"], 2, 0).proto)
    assert words.encode("l’eau,  l'eau, </s> ▁x") == [3, 0, 0, 4, 2]
    assert words.decode([3, 0, 4, 2]) == "l’eau, <unk> ▁x"


def test_spelling_marks_pads_and_shortens_each_word():
    spelling = learn_tokenizer(["abcdefg !"], 100, "spelling", width=6)
    assert len(spelling) == 6 + 8
    assert [spelling.pieces[i] for i in spelling.encode("az! abcdefg")] == [
        *("▁<w>", "a", "<unk>", "</w>", "<pad>", "<pad>"),
        *("<w>", "!", "</w>", "<pad>", "<pad>", "<pad>"),
        *("▁<w>", "a", "b", "f", "g", "</w>"),
        *("<w>", "</s>", "</w>", "<pad>", "<pad>", "<pad>"),
    ]


def test_a_vocabularys_tokens_are_spelt_differently():
    words = learn_tokenizer(["eau l'eau , a, international internationally"], 100, "word")
    rows, alphabet = spell_vocabulary(words, 8)
    ids = np.array(rows)
    assert ids.shape == (len(words), 8)
    assert len({tuple(row) for row in ids}) == len(words)
    assert (ids.min(), ids.max()) == (0, alphabet - 1)


def test_another_toolkits_subwords_take_its_ids_and_never_break_a_line():
    subwords = learn_tokenizer(["aa bb"] * 3, 1000)
    entries = ["<unk>", "<0x0A>", "▁bb", "</s>", "▁aa"]
    listed = load_tokenizer(from_list(entries, 3, 0, subwords.proto).proto)
    assert listed.encode("aa\u00a0bb") == [4, 2, 3]
    assert listed.decode([2, 4, 3]) == "bb aa"
    assert listed.suppressed() == [1]
