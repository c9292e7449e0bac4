"""Reports keep what is not theirs, and read text as the model does."""

import unicodedata

import pytest

from fastnmt.analysis.probing.frequency import count_in_words
from tests.analysis.treebanks import toy
from tests.support import run_cli

QUALITY = "analyze", "quality", "--source", "text", "-r", "text", "--hypothesis", "moses", "-o"


@pytest.fixture
def run(tmp_path):
    (tmp_path / "text").write_text("Il n'y a pas de chat ici.\n")
    (tmp_path / "moses").write_text("Il n&apos;y a pas de chat ici .\n")
    return lambda *arguments: run_cli(*arguments, cwd=tmp_path)


def test_a_report_replaces_only_its_own_kind(run, tmp_path):
    (mine := tmp_path / "unknown.svg").write_text("mine")
    assert "not from an earlier quality report" in run(*QUALITY, ".").stderr
    assert mine.read_text() == "mine"
    for _ in range(2):
        done = run(*QUALITY, "report")
        assert (done.returncode, "moses looks tokenised" in done.stderr) == (0, True)
    toy(tmp_path / "bank", 20)
    done = run("probe", "--train", "bank", "--test", "bank", "-o", "report")
    assert "not from an earlier probe report" in done.stderr


def test_an_empty_list_leaves_the_output(run, tmp_path):
    assert "holds no entries" in run("rescore", "rerank", "--best", "-o", "text").stderr
    assert (tmp_path / "text").read_text().startswith("Il")


def test_words_are_counted_in_their_normal_form():
    forms = [unicodedata.normalize("NFD", "café"), "l’"]
    assert count_in_words(forms, ["café", "l'", "café"]).tolist() == [2, 1]
