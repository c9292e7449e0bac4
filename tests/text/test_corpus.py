import gzip

import pytest

from fastnmt import InputError
from fastnmt.text.corpus import read_aligned, read_lines, read_pairs

CLEAN = "Café ?\n\nThe end.\n"


def lines_of(tmp_path, data, name="text.txt", **options):
    (tmp_path / name).write_bytes(data)
    return list(read_lines(tmp_path / name, **options))


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (CLEAN.replace("\n", "\r\n").encode(), {}),
        (CLEAN.encode("utf-8-sig"), {}),
        (CLEAN[:-1].encode(), {}),
        (gzip.compress(CLEAN.encode(), mtime=0), {"name": "text.GZ"}),
        (CLEAN.encode("latin-1"), {"encoding": "latin-1"}),
        (CLEAN.replace("\n", "\r\n").encode("utf-16"), {"encoding": "utf-16"}),
    ],
)
def test_files_as_people_save_them(tmp_path, data, options):
    assert lines_of(tmp_path, data, **options) == ["Café ?", "", "The end."]


def test_only_a_line_feed_ends_a_line(tmp_path):
    lines = ["a\u2028b\x85c", "d\fe\vf", "g\rh"]
    assert lines_of(tmp_path, "\n".join(lines).encode()) == lines


@pytest.mark.parametrize(
    ("data", "line"),
    [
        (b"fine\n" * 5000 + "Café".encode("latin-1"), 5001),
        (CLEAN.encode("utf-16"), 1),
        ("plain".encode("utf-16-le"), 1),
    ],
)
def test_another_encoding_names_the_file_the_line_and_the_option(tmp_path, data, line):
    with pytest.raises(InputError, match=rf"text\.txt, line {line}:.*--encoding"):
        lines_of(tmp_path, data)


def test_an_unknown_encoding(tmp_path):
    with pytest.raises(InputError, match="klingon is not a known"):
        lines_of(tmp_path, b"a", encoding="klingon")


@pytest.mark.parametrize("data", [b"plain", gzip.compress(CLEAN.encode(), mtime=0)[:-6]])
def test_broken_gzip(tmp_path, data):
    with pytest.raises(InputError, match="not a whole gzip file"):
        lines_of(tmp_path, data, "text.gz")


def test_unequal_files_give_both_counts(tmp_path):
    (tmp_path / "a").write_text("1\n2\n3\n")
    (tmp_path / "b").write_text("1\n2\n")
    with pytest.raises(InputError, match=r"a has 3 lines but .*b has 2"):
        read_aligned([tmp_path / "a", tmp_path / "b"])


def test_pairs(tmp_path):
    path = tmp_path / "pairs.tsv"
    path.write_text("a\tb\tcredit\n\nc\td\n")
    assert read_pairs(path) == [["a", "", "c"], ["b", "", "d"]]
    path.write_text("a\tb\nc,d\n")
    with pytest.raises(InputError, match="line 2: no tab"):
        read_pairs(path)


def test_carriage_returns_alone_are_refused(tmp_path):
    path = tmp_path / "pairs.tsv"
    path.write_bytes(b"a\tb\rc\td\r")
    with pytest.raises(InputError, match="carriage returns and no line feed"):
        read_pairs(path)
