"""`fastnmt xlm vocab`, `pretrain`, `perplexity` and `translate-train`."""

import gzip
import json
import re
from pathlib import Path

import pytest
import torch
from typer.testing import CliRunner

from fastnmt.cli import build_app
from fastnmt.errors import InputError
from fastnmt.xlm.files import save_model
from fastnmt.xlm.perplexity import measure_lines
from fastnmt.xlm.pretraining import pretrain
from tests.training.support import as_options, tensors, write_pairs
from tests.xlm import toy
from tests.xlm.support import LINES, pretrained

SHORT = " ".join(as_options(toy.SHORT))


def fastnmt(command):
    return CliRunner().invoke(build_app(), command.split(), catch_exceptions=False)


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for code, lines in toy.TEXT.items():
        Path(code).write_text("\n".join(lines) + "\n")
    write_pairs(Path("pairs"), toy.PAIRS["en-fr"])
    Path("vocab").write_bytes(toy.vocabulary().proto)
    save_model(pretrained(["clm", "tlm"]), Path("lm"))


def test_from_text_to_a_translation():
    text = "--text en=en --text fr=fr"
    fastnmt(f"xlm vocab {text} --size 400 -o new")
    assert Path("new").read_bytes() == toy.vocabulary().proto

    command = f"xlm pretrain {text} --objective clm,mlm --vocab new --preset small {SHORT} -o mlm"
    said = fastnmt(command).stderr
    assert "en: 57 lines (skipped: 0 empty, 0 too long, 0 unequal), 3 to validate" in said
    assert re.search(r"perplexity [\d.]+ \(clm en [\d.]+, clm fr [\d.]+, mlm en", said)

    command = said.rpartition("Fine-tune with: fastnmt ")[2]
    assert command == "xlm translate-train --preset small --init-from mlm\n"
    command += f"{text} --valid-pairs en-fr=pairs --direction en-fr,fr-en {SHORT} -o mt"
    said = fastnmt(command).stderr
    assert re.search(r"BLEU [\d.]+ \(en-fr [\d.]+, fr-en [\d.]+\)", said)
    assert "nothing changed" in fastnmt(command).stderr
    done = fastnmt(said.rpartition("Translate with: fastnmt ")[2] + " cat")
    assert (done.exit_code, done.stdout.count("\n")) == (0, 1)


def test_files_as_people_keep_them_give_the_same_run():
    rows, english = toy.PAIRS["en-fr"], toy.TEXT["en"]
    Path("a,b").write_bytes(("\ufeff" + "\r\n".join(english[:25])).encode())
    Path("c.gz").write_bytes(gzip.compress("\n".join(english[25:]).encode()))
    write_pairs(Path("first"), rows[:10])
    for side, name in enumerate(["rest.en", "rest.fr"]):
        Path(name).write_text("\n".join(row[side] for row in rows[10:]))
    fastnmt(
        "xlm pretrain --text en=a,b --text fr=fr --text en=c.gz --pairs en-fr=first "
        f"--pairs fr-en=rest.fr,rest.en --vocab vocab {SHORT} -o run"
    )
    pretrain(toy.TEXT | toy.PAIRS, "clean", vocabulary="vocab", settings=toy.SHORT)
    torch.testing.assert_close(tensors(Path("run")), tensors(Path("clean")), atol=0, rtol=0)


def test_perplexity_by_language_and_objective():
    Path("de").write_text("\n".join(LINES))
    rows = json.loads(fastnmt("xlm perplexity -m lm --text de=de --text en=en --json").stdout)
    assert rows == [
        {"language": code, "objective": one, **measure_lines(pretrained(), lines, code, one)}
        for code, lines in [("de", LINES), ("en", toy.TEXT["en"])]
        for one in ("clm", "mlm")
    ]
    printed = fastnmt("xlm perplexity -m lm --text de=de --objective CLM").stdout
    assert printed.startswith(f"de  clm  perplexity {rows[0]['perplexity']:.2f}  tokens ")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("vocab -o out", "no text"),
        ("vocab --text en=en -o en", "en is also an input"),
        ("vocab --text en -o out", "--text en: expected the form en=FILE"),
        ("vocab --text en-fr=pairs -o out", "expected the form en=FILE"),
        ("vocab --text pt-BR=en -o out", "write _ for -, as in pt_BR"),
        ("vocab --pairs en-fr=en, -o out", "a file's name is empty"),
        ("vocab --pairs en=pairs -o out", "expected the form en-fr=FILE or"),
        ("vocab --pairs en-en=pairs -o out", "'en-en' is neither"),
        ("vocab --pairs en-fr=en -o out", "en, line 1: no tab"),
        ("pretrain --pairs en-fr=en,fr --vocab vocab -o out", "en has 60 lines but fr has 40"),
        ("pretrain --text en=en --valid-text en=gone --vocab vocab -o out", "gone"),
        ("pretrain --text en=en --vocab gone -o out", "gone"),
        ("pretrain --text en=en --vocab lm -o out", "lm is not a vocabulary"),
        ("translate-train --pairs en-fr=en,gone --vocab vocab -o out", "gone"),
        ("translate-train --pairs en-es=pairs --init-from lm -o out", "language 'es'; it knows en"),
        (
            "translate-train --pairs en-fr=pairs --init-from lm --vocab vocab -o out",
            "the vocabulary of vocab does not match that of lm",
        ),
        ("perplexity -m lm", "give the text"),
        ("perplexity -m lm --text es=en", "language 'es'"),
        ("perplexity -m lm --text en=en --objective tlm", "it measures clm and mlm"),
        ("perplexity -m lm --text en=en --threads 0", "threads is 0"),
        ("perplexity -m lm --text en=/dev/null", "text of en is empty"),
    ],
)
def test_mistakes_are_named_and_nothing_is_written(command, message):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    with pytest.raises((InputError, FileNotFoundError), match=message):
        fastnmt(f"xlm {command}")
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
