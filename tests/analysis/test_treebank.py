"""Reading treebanks, and aligning their words with tokens."""

import gzip
import io
import re
from itertools import accumulate, pairwise

import conllu
import pytest
import sentencepiece
from hypothesis import given
from hypothesis import strategies as st

from fastnmt.analysis.probing.frequency import BUCKETS, bucket_of, count_in_text
from fastnmt.analysis.probing.tokens import Aligner
from fastnmt.analysis.probing.treebank import Word, read_treebank, with_sources
from fastnmt.errors import InputError
from fastnmt.text.subwords import Subwords
from fastnmt.text.tokenizer import learn_tokenizer
from fastnmt.text.words import from_list
from tests.analysis.treebanks import line, write
from tests.support import data_file

JOINED = "SpaceAfter=No"
AWKWARD = [
    "# sent_id = a",
    "# text_en = It's = this",
    line("1-2", "du", "_", head="_"),
    line(1, "de", "ADP"),
    line(2, "le", "DET", "Number=Sing|Definite=Def"),
    line(3, "10 000", "NUM"),
    line("3.1", "gone", "VERB", head="_"),
    line(4, "#", "SYM"),
    line(5, "_", "_"),
    line("6-7", "don't", "_", misc=JOINED, head="_"),
    line(6, "do", "AUX"),
    line(7, "n't", "PART"),
    line(8, "\u2028.", "PUNCT"),
]


def test_ranges_empty_nodes_and_spaces(tmp_path):
    [sentence] = read_treebank(write(tmp_path / "a.conllu", [AWKWARD]), source_comment="text_en")
    assert sentence.text == "de le 10 000 # _ don't\u2028."
    tags = [word.tag("pos") for word in sentence.words]
    assert tags == ["ADP", "DET", "NUM", "SYM", None, "AUX", "PART", "PUNCT"]
    assert sentence.words[1].tag("morphology") == "DET|Definite=Def|Number=Sing"
    assert [word.tag("Number") for word in sentence.words[:3]] == [None, "Sing", None]
    assert (sentence.name, sentence.source) == ("a", "It's = this")


def test_crlf_a_bom_gzip_and_no_last_newline_change_nothing(tmp_path):
    clean = write(tmp_path / "a.conllu", [AWKWARD[2:], AWKWARD])
    odd = b"\xef\xbb\xbf" + clean.read_bytes().replace(b"\n", b"\r\n").rstrip()
    (tmp_path / "b.conllu.gz").write_bytes(gzip.compress(odd))
    first, second = (read_treebank(path) for path in (clean, tmp_path / "b.conllu.gz"))
    assert len(first) == 2
    assert [(s.line, s.words) for s in first] == [(s.line, s.words) for s in second]


@pytest.mark.parametrize(
    ("lines", "complaint"),
    [
        ([line(2, "b").rpartition("\t")[0]], "line 4: .* 10 columns .* has 9"),
        ([line(2, "b") + "\t_"], "line 4: .* has 11"),
        ([line(2, "b").replace("\t", "  ")], "line 4: .* has 1:"),
        ([line(2, "")], "line 4: the FORM column is empty"),
        ([line("two", "b")], "line 4: 'two' is not a valid ID"),
        ([line("_", "b")], "line 4: expected word 2"),
        ([line(3, "b")], "line 4: expected word 2, but the ID is 3"),
        ([line(1, "b")], "line 4: .* blank line missing"),
        ([line(2, "b", head="x")], "line 4: HEAD is 'x'"),
        ([line(2, "b", features="Case")], "line 4: FEATS is 'Case'"),
        ([line("2-4", "bc"), line(2, "b"), line(3, "c")], "line 4: the range 2-4 goes past"),
        ([line("2-3", "bc"), line(2, "b"), line("3-4", "cd")], "line 6: the range 3-4 overlaps"),
        ([line(2, "b\0")], "line 4: not utf-8"),
    ],
)
def test_a_malformed_line_is_named(tmp_path, lines, complaint):
    path = write(tmp_path / "bad.conllu", [[line(1, "a")], [line(1, "a"), *lines]])
    with pytest.raises(InputError, match=f"^{re.escape(str(path))}, {complaint}"):
        read_treebank(path)


def test_sources_must_match(tmp_path):
    def bank(name, order):
        sentences = [[f"# sent_id = {n}", line(1, f"{name}{n}")] for n in order]
        return write(tmp_path / f"{name}.conllu", sentences)

    sentences = read_treebank(bank("a", "12"))
    assert [one.source for one in with_sources(sentences, bank("b", "12"))] == ["b1", "b2"]
    with pytest.raises(InputError, match=r"c\.conllu, line 1: sentence '2' stands where"):
        with_sources(sentences, bank("c", "21"))
    (tmp_path / "text").write_text("x\ny\nz\n")
    with pytest.raises(InputError, match=r"has 2 sentences but .*text has 3"):
        with_sources(sentences, tmp_path / "text")
    with pytest.raises(InputError, match="line 1: no comment '# text_en"):
        read_treebank(tmp_path / "a.conllu", source_comment="text_en")
    with pytest.raises(InputError, match="holds no sentences"):
        read_treebank(write(tmp_path / "empty", [["# only a comment"]]))


@pytest.mark.parametrize("language", ["fr", "cs"])
def test_real_words_are_those_of_conllu_and_keep_their_tokens(language, translator):
    path = data_file(f"data/ud/{language}_pud-ud-test.conllu.gz")
    sentences = read_treebank(path)[:300]
    with gzip.open(path, "rt", encoding="utf-8") as file:
        for ours, theirs in zip(sentences, conllu.parse_incr(file), strict=False):
            words = [(w["form"], w["upos"]) for w in theirs if isinstance(w["id"], int)]
            assert [(word.form, word.upos) for word in ours.words] == words
    tokenizer = translator.source_tokenizer
    aligner = Aligner(tokenizer)
    for sentence in sentences:
        spelt = [tokenizer.decode(ids) for ids in each_words_ids(aligner, sentence.words)]
        assert list(map(str.strip, spelt)) == [tokenizer.normalize(w.form) for w in sentence.words]


def each_words_ids(aligner, words, width=1):
    ids, sizes = aligner.align(words)
    assert len(sizes) == len(words)
    assert min(sizes) >= 1
    assert len(ids) == (sum(sizes) + 1) * width
    return [ids[a * width : b * width].tolist() for a, b in pairwise(accumulate(sizes, initial=0))]


def words_of(text):
    """Words end at a space, or at a "+" that joins them. "~" is a space inside one."""
    found = re.findall(r"([^ +]+)([ +]?)", text)
    return [Word(form.replace("~", " "), end != "+", "X", "_", "_") for form, end in found]


TEXT = ["I cannot, I don't. 10 000 can not do n't"] * 5


@pytest.fixture(scope="module")
def tokenizers(translator):
    model = io.BytesIO()  # As another toolkit's may be: NFKC, and with pieces that hold spaces.
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(TEXT), model_writer=model, model_type="bpe", vocab_size=45,
        split_by_whitespace=False, hard_vocab_limit=False, minloglevel=2,
    )  # fmt: skip
    return {
        "word": learn_tokenizer(TEXT, 99, "word"),
        "spelling": learn_tokenizer(TEXT, 99, "spelling", width=9),
        "subword": translator.source_tokenizer,
        "spaced": from_list(["</s>", "<unk>", "I", "do", "n't", "."], 0, 1),
        "foreign": Subwords(model.getvalue()),
        "listed": from_list(["</s>", "<unk>", "▁I", "▁", "o"], 0, 1, model.getvalue()),
    }


@pytest.mark.parametrize(
    ("kind", "text", "tokens"),
    [
        ("word", "I can+not+, 10~000+.", ["▁I", "▁can", "▁not", ",", "▁10 ▁000", "."]),
        ("spaced", "I do+n't+. Zed", ["▁I", "▁do", "▁n't", "▁.", "<unk>"]),
        ("subword", "I can+not+.", ["▁I", "▁can", "▁not", "."]),
        ("subword", "I ж+.", ["▁I", "▁ <0xD0> <0xB6>", "."]),
        ("word", "I \u200b can", ["▁I", "<unk>", "▁can"]),
    ],
)
def test_a_space_is_added_only_where_a_token_would_span_words(tokenizers, kind, text, tokens):
    each = each_words_ids(Aligner(tokenizers[kind]), words_of(text))
    assert [" ".join(tokenizers[kind].pieces[i] for i in ids) for ids in each] == tokens


@given(
    st.lists(
        st.tuples(st.text("Icano't.1 ▁\u0301\u200b中ﬁ", min_size=1), st.booleans()), min_size=1
    )
)
def test_any_word_has_its_own_tokens(tokenizers, pairs):
    words = [Word(form, is_spaced, "X", "_", "_") for form, is_spaced in pairs]
    for kind, tokenizer in tokenizers.items():
        each = each_words_ids(Aligner(tokenizer), words, tokenizer.width)
        for word, ids in zip(words, each, strict=True):
            if kind == "subword" and (seen := "".join(tokenizer.normalize(word.form).split())):
                assert "".join(tokenizer.decode(ids).split()) == seen


def test_frequencies():
    lines = ["The U.S. dog, the dog.", "10\u00a0000 U. dogs", "我爱北京", "l’eau"]
    counts = {"dog": 2, "The": 1, "U.S.": 1, "10 000": 1, "北京": 1, "l'": 1, "do": 0, "\u200b": 0}
    assert count_in_text(list(counts), lines).tolist() == list(counts.values())
    found = [BUCKETS[i] for i in bucket_of([0, 1, 5, 6, 1000, 1001])]
    assert found == ["0", "1–5", "1–5", "6–20", "101–1,000", "over 1,000"]
