"""Every reader, on files as editors and spreadsheets save them: the clean result or the cause."""

import csv
import gzip
import io
import os
import unicodedata
import zipfile
from pathlib import Path

import pytest

from fastnmt import InputError
from fastnmt.analysis.probing.treebank import read_treebank, with_sources
from fastnmt.cli.options import _read_dictionary
from fastnmt.errors import InputWarning
from fastnmt.rescoring.moses import parse_n_best, parse_phrases
from fastnmt.text.corpus import Corpus, align, read_aligned, read_lines, read_pairs
from fastnmt.text.dictionary import read_word_pairs
from fastnmt.training.values import read_toml
from fastnmt.xlm.embeddings import read_similarities
from fastnmt.xlm.examples import Chained, Examples

pytestmark = pytest.mark.filterwarnings("error")

PAIRS = [
    ("Yes, please.", "Oui, s’il vous plaît."),
    ('"Go," he said.', "« Va » ; c'est tout."),
    ('A 12" pipe', "Un café"),
]
LABELLED = [(*pair, label) for pair, label in zip(PAIRS, ["sûr", "no", "no"], strict=True)]
WORDS = [("coffee", "café"), ("New York", "New York"), ('"', "«")]
JUDGED = [("thé", "tea", 3.5), ("ice cream", "glace", 4.0), ("a,b", '"c"', -0.25)]
TOKENS = [("Café", "NOUN", "Case=Acc,Nom"), (",", "PUNCT", "_"), ('"', "PUNCT", "_")]
TREEBANK = [
    ['# text = Café , "'],
    *(
        [number, form, form, tag, "_", features, 0, "dep", "_", "_"]
        for number, (form, tag, features) in enumerate(TOKENS, 1)
    ),
    [],
    [1, "Go", "go", "VERB", "_", "_", 0, "root", "_", "_"],
]


def pairs(path, encoding="utf-8"):
    return [tuple(map(str.strip, row)) for row in Corpus(path, tabs=True, encoding=encoding)]


def treebank(path, encoding="utf-8"):
    return [
        (one.written, [(word.form, word.upos, word.features) for word in one.words])
        for one in read_treebank(path, encoding)
    ]


def moses(parse):
    return lambda path, encoding="utf-8": [
        (entry.source, entry.text, entry.fields[entry.scores].split())
        for entry in parse(read_lines(path, encoding, inner_marks=True), path)
    ]


# Each has its reader, its rows and what they mean.
TABLES = {
    "pairs": (pairs, PAIRS, PAIRS),
    "labelled": (lambda *file: list(Examples(*file)), LABELLED, LABELLED),
    "dictionary": (lambda *file: list(read_word_pairs(*file)), WORDS, WORDS),
    "similarity": (read_similarities, JUDGED, JUDGED),
    "treebank": (treebank, TREEBANK, [('Café , "', TOKENS), ("", [("Go", "VERB", "_")])]),
}
READERS = {
    **TABLES,
    "lines": (lambda *file: list(read_lines(*file)), [["Thé"], ['"A"']], ["Thé", '"A"']),
    "n-best": (
        moses(parse_n_best),
        [["0 ||| thé ||| F= 1 ||| 1"], ["1 ||| a ||| F= 2 ||| 2"]],
        [("0", "thé", ["F=", "1"]), ("1", "a", ["F=", "2"])],
    ),
    "phrases": (
        moses(parse_phrases),
        [["tea ||| thé ||| 0.5"], ['" ||| " ||| 1']],
        [("tea", "thé", ["0.5"]), ('"', '"', ["1"])],
    ),
    "toml": (
        lambda path, _="": read_toml(path),
        [["[data]"], [r"source = 'C:\thé'"]],
        {"data": {"source": r"C:\thé"}},
    ),
}


def plain(rows, end="\n"):
    return "".join("\t".join(map(str, row)) + end for row in rows)


def sheet(rows, delimiter="\t", quoting=csv.QUOTE_MINIMAL, padding=0):
    width, text = max(map(len, rows)) + padding, io.StringIO()
    csv.writer(text, delimiter=delimiter, quoting=quoting).writerows(
        [*row, *[""] * (width - len(row))] for row in rows
    )
    return text.getvalue()


def excel(rows):
    """Between tabs, it also quotes a cell with a comma."""
    cells = csv.reader(io.StringIO(sheet(rows, ",")))
    return plain([[sheet([[cell]], ",")[:-2] if cell else "" for cell in row] for row in cells])


def zipped(text):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        archive.writestr("xl/workbook.xml", text)
    return data.getvalue()


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(content, name="file"):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return Path(name)


@pytest.mark.parametrize("reader", READERS)
def test_editors(reader):
    read, rows, wanted = READERS[reader]
    text = plain(rows)
    for variant in (text, text[:-1], "\ufeff" + plain(rows, "\r\n"), plain(rows, "\r\r\n")):
        assert read(save(variant)) == wanted
    assert read(save(gzip.compress(text.encode()), "file.gz")) == wanted
    if reader != "phrases":  # A phrase keeps its bytes, and the tokenizer drops the mark.
        assert read(save(f"\ufeff{plain(rows[:1])}\ufeff{plain(rows[1:])}")) == wanted
    if reader != "lines":  # There, a blank line is a line.
        assert read(save(plain(rows, " \t\t\n") + "\n\t\t\n \n")) == wanted
    if reader != "toml":
        for encoding in ("utf-16", "cp1252"):
            assert read(save(plain(rows, "\r\n").encode(encoding)), encoding) == wanted


@pytest.mark.parametrize("reader", READERS)
def test_what_is_not_utf8_text_is_named(reader):
    read, rows, _ = READERS[reader]
    text = plain(rows)
    remedy = "as UTF-8$" if reader == "toml" else "as UTF-8.*--encoding: cp1252.*utf-16"
    for content, cause in [
        (text.encode("utf-16"), f"line 1: .*{remedy}"),
        (text.encode("cp1252"), remedy),
        (plain(rows, "\r"), "carriage returns"),
        (gzip.compress(text.encode()), r"gzip.*\*\.gz"),
        (zipped(text), r"\.xlsx.*save it as text"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", r"\.xls;"),
        ("{\\rtf1\\ansi\n" + text, "RTF"),
    ]:
        with pytest.raises(InputError, match=f"^file.*{cause}"):
            read(save(content))


@pytest.mark.parametrize("reader", TABLES)
def test_spreadsheets(reader):
    read, rows, wanted = TABLES[reader]
    for name, text in [
        ("excel.txt", excel([*rows, [], []])),
        ("padded.tsv", sheet(rows, padding=2)),
        ("all.tsv", sheet(rows, quoting=csv.QUOTE_ALL)),
        ("text.tsv", sheet(rows, quoting=csv.QUOTE_NONNUMERIC)),
        ("tabs.csv", sheet(rows)),
        ("literal.csv", plain(rows)),
        ("commas.CSV", "\ufeff" + sheet([*rows, []], ",")),
        ("semicolons.csv", sheet(rows, ";", padding=1)),
    ]:
        assert read(save(text, name)) == wanted, name
    assert read(save(gzip.compress(sheet(rows, ",").encode()), "a.csv.gz")) == wanted


@pytest.mark.parametrize(
    ("reader", "header"),
    [
        ("pairs", ["source", "target"]),
        ("pairs", ["English", "Français"]),
        ("pairs", ["Source (en-US)", "text_fr", "Notes"]),
        ("labelled", ["sentence1", "sentence2", "gold_label"]),
        ("labelled", ["premise", "hypo", "label"]),
        ("dictionary", ["en", "fr"]),
        ("dictionary", ["Word", "Translations"]),
        ("similarity", ["Word 1", "Word 2", "Human (mean)"]),
    ],
)
def test_a_header_is_left_out_aloud(reader, header):
    read, rows, wanted = TABLES[reader]
    joined = plain([header, rows[0], header, *rows[1:]])
    for path in save(joined), save(sheet([header, *rows], ","), "a.csv"):
        with pytest.warns(InputWarning, match="line 1: .* header"):
            assert read(path) == wanted


@pytest.mark.parametrize(
    "text",
    [
        '"Why?" "Because."\t"为什么？""因为。"\n',
        '"Hi, Tom."\t"Salut, Tom."\nYes, sir.\tOui.\n',
        '"Hi."\t"Salut."\n' * 9 + "Yes.\tOui.\n",
        '"Hi, Tom."\t"Salut, Tom."\n' * 9 + 'Say "yes".\tDis oui.\n',
        '"I came.\tJe suis venu.\nI saw.\tJ\'ai vu."\nSo.\tAlors.\n',
        'I came.\t"Je suis venu.\nI saw."\tJ\'ai vu.\nSo.\tAlors.\n',
        '"Never closed\tJamais\nSo.\tAlors.\n',
        '"\t"\n',
        "French\tFrançais\n",
        "source\tsource\n",
        "Yes.\tOui.\nsource\ttarget\n",
        "a\rb\tc\rd\ne\tf\n",
    ],
)
def test_a_clean_file_keeps_every_character(text):
    assert pairs(save(text)) == [tuple(line.split("\t")) for line in text[:-1].split("\n")]


@pytest.mark.parametrize(
    "text",
    [
        '"Hi, Tom."\tSalut.\nYes.\tOui.\n',
        '"Hi."\t"Salut."\n',
        'Why?\t"为什么？""因为。"\n',
        '"I came.\tJe suis venu.\nI saw."\tJ\'ai vu.\n',
        '"Say ""yes""."\tDis oui.\nSay "no".\tDis non.\n',
    ],
)
def test_doubtful_quotes_stay_with_a_warning(text):
    with pytest.warns(InputWarning, match=r"line 1: quote marks are read as text.*\*\.csv"):
        assert pairs(save(text)) == [tuple(line.split("\t")) for line in text.splitlines()]


@pytest.mark.parametrize(
    ("reader", "name", "text", "wanted"),
    [
        ("pairs", "a", '"a, b"\tc\nd\te\n' * 5, [("a, b", "c"), ("d", "e")] * 5),
        ("pairs", "a", '"a; b"\tc, d\n' * 5, [("a; b", "c, d")] * 5),
        ("pairs", "a", '"a"\t"b"\n' * 5, [("a", "b")] * 5),
        ("pairs", "a", 'a\tb\n"c\nd"\te\n', [("a", "b"), ("c d", "e")]),
        ("pairs", "a", 'a\tb\nc\t"d\r\ne"\r\n', [("a", "b"), ("c", "d e")]),
        ("pairs", "a", 'a\tb\n"c\td"\te\n', [("a", "b"), ("c d", "e")]),
        ("pairs", "a.csv", '"a\tb","c\nd"\n', [("a b", "c d")]),
        ("pairs", "a.csv", "a, b;c, d\n", [("a, b", "c, d")]),
        ("pairs", "a.csv", "a,b\n,\nc,d\n", [("a", "b"), ("", ""), ("c", "d")]),
        ("pairs", "a.csv", "", []),
        ("similarity", "a", "text\tword\t2,5\n", [("text", "word", 2.5)]),
        ("similarity", "a.csv", "a;b;2,5\n", [("a", "b", 2.5)]),
        ("similarity", "a", "a b 2,5\t\n", [("a", "b", 2.5)]),
        ("dictionary", "a", 'en de\n, ,\n" "\n', [("en", "de"), (",", ","), ('"', '"')]),
        ("labelled", "a", "a\tb\tsu\u0302r\n", [("a", "b", "sûr")]),
    ],
)
def test_the_whole_file_decides(reader, name, text, wanted):
    assert READERS[reader][0](save(text, name)) == wanted


@pytest.mark.parametrize(
    ("reader", "name", "text", "message"),
    [
        ("pairs", "a", "a,b\n", r"line 1: no tab.*\*\.csv"),
        ("labelled", "a", "a;b;c\n", r"found 1.*\*\.csv"),
        ("dictionary", "a", "cat, chat\n", r"line 1: .*\*\.csv"),
        ("dictionary", "a", "ice cream\t\n", "line 1: expected a word"),
        ("similarity", "a", "a,b,1\n", r"line 1: .*\*\.csv"),
        ("pairs", "a.csv", "a,b;c\n", "either commas or semicolons"),
        ("pairs", "a.csv", "a,b\nc, d,e\n", "line 2: expected 2 columns, but found 3"),
        ("pairs", "a.csv", 'a,b\n"c,d\n', "line 2: unexpected end"),
        ("pairs", "a", "id\tsource\ttarget\n1\ta\tb\n", "'id', .* by position"),
        ("pairs", "a", "\ten\tfr\n0\ta\tb\n", "by position"),
        ("pairs", "a", "target\tsource\na\tb\n", "by position"),
        ("labelled", "a", "label\tpremise\thypothesis\nno\ta\tb\n", "by position"),
        ("pairs", "a", "a\tb\rc\td\re\tf\n", "carriage returns alone"),
        ("pairs", "a", 'a\tb\n"c\nd"\te\nf\t"""g"""\nh\n', "line 2: no tab"),
        ("treebank", "a", "02-Jan\tdu" + "\t_" * 8, "line 1: the ID '02-Jan' is a date"),
        ("treebank", "a", "1/2/2026\tdu" + "\t_" * 8, "is a date"),
        ("treebank", "a", "1" + "\t_" * 8 + "\t", "the MISC column is empty"),
        ("n-best", "a", "0 ||| a ||| F= 0,5 ||| 0,5", "the total is '0,5'"),
        ("phrases", "a", "a ||| b ||| 0,5", "the scores are '0,5'"),
        ("toml", "a", 'a = 1\nb = "C:\\Users\\me"', "line 2.*with / or in 'single quotes'"),
        ("toml", "a", '[data]\nsource = "data\\train.en"', r"source is 'data\\train.en'.*with /"),
        ("toml", "a", "preset = “luong”", "straight quotes"),
        ("toml", "a", "dropout = 0,3", "decimal point"),
        ("toml", "a", "seed\u00a0= 1", "no-break"),
        ("toml", "a", "preset = luong", 'text in "quotes"'),
    ],
)
def test_the_rest_is_refused_with_its_cause(reader, name, text, message):
    with pytest.raises(InputError, match=message):
        READERS[reader][0](save(text, name))


def test_a_spreadsheets_column_is_pointed_out():
    text = excel([[source] for source, _ in PAIRS])
    with pytest.warns(InputWarning, match="line 1: .* spreadsheet's"):
        assert list(read_lines(save(text))) == text.splitlines()


def test_a_pipe_is_judged_whole_and_read_again():
    out, into = os.pipe()
    with open(out, "rb"):
        with open(into, "wb") as file:
            file.write(excel(LABELLED).encode())
        examples = Examples(f"/dev/fd/{out}")
        assert list(examples) == list(examples) == LABELLED


def test_places_are_the_files_lines():
    examples = Chained(Examples(save('premise\thypothesis\tlabel\n"a\nb"\tc\tno\nd\te\tno\n')))
    with pytest.warns(InputWarning):
        assert [examples.place for _ in examples] == ["file, line 2", "file, line 4"]


@pytest.mark.parametrize(
    ("second", "wanted"),
    [("x\ny\n\n\t\n", ["x", "y"]), ("x\n\n", ["x", ""]), ("x\n\n\n", None), ("x\ny\n\nz", None)],
)
def test_only_surplus_blank_lines_are_cut(second, wanted):
    paths = [save("a\nb\n"), save(second, "second")]
    sentences = read_treebank(save(plain(TREEBANK), "a.conllu"))

    def whole():
        align(files := [(path, list(read_lines(path))) for path in paths])
        return files[1][1]

    for read in (
        whole,
        lambda: read_aligned(paths)[1],
        lambda: read_aligned(paths[::-1])[0],
        lambda: [one.source for one in with_sources(sentences, paths[1])],
    ):
        if wanted:
            assert read() == wanted
        else:
            with pytest.raises(InputError, match="must match"):
                read()


def test_a_dictionary_has_the_spelling_that_the_tokenizer_gives():
    text = unicodedata.normalize("NFD", "l’été\tcafé\n")
    assert _read_dictionary(save(text), "utf-8")["l'été"] == "café"


def test_blank_rows_within_pairs_keep_their_place():
    assert read_pairs(save("\t\na\tb\n\nc\td\n\t\n")) == [["", "a", "", "c"], ["", "b", "", "d"]]
