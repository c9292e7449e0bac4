import json
import subprocess
import sys

import pytest
import sacrebleu

from fastnmt import Translator
from fastnmt.extras import install_command
from tests.support import TOY_SIZES, run_cli, toy_pairs

SOURCES = ["I like dogs very much.", "Where is the station?", "It is late. I am tired."]
TARGETS = ["J'aime beaucoup les chiens.", "Où se trouve la gare ?", "Il est tard. Je suis las."]


@pytest.fixture
def run(tmp_path):
    """Runs a command line among files, given as keywords with their lines."""

    def run(line, **files):
        for name, lines in files.items():
            (tmp_path / name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
        return run_cli(*line.split(), cwd=tmp_path)

    return run


def test_score(run, translator):
    long = "cat dog " * 1000
    done = run("score --source a --target b", a=[long, "Hi.", *SOURCES], b=["x", long, *TARGETS])
    expected = [f"{score:.6f}" for score in translator.score(SOURCES, TARGETS)]
    assert done.stdout.splitlines() == ["", "", *expected]
    assert done.returncode == 1
    assert "line 1:" in done.stderr
    assert "line 2:" in done.stderr


def test_evaluate_equals_sacrebleu_with_two_references(run, translator, tmp_path):
    others = [TARGETS[0], "Où est la gare ?", "Il est tard, je suis fatigué."]
    done = run("evaluate --source a -r b -r c -o out --json", a=SOURCES, b=TARGETS, c=others)
    ours = [result.text for result in translator.translate(SOURCES)]
    assert (tmp_path / "out").read_text(encoding="utf-8").splitlines() == ours
    bleu, chrf = json.loads(done.stdout)
    assert bleu["score"] == sacrebleu.corpus_bleu(ours, [TARGETS, others]).score
    assert chrf["score"] == sacrebleu.corpus_chrf(ours, [TARGETS, others]).score
    assert bleu["signature"].startswith("nrefs:2|case:mixed|eff:no|tok:13a")


def test_evaluate_counts_unfinished_lines_in_one_warning(run):
    done = run("evaluate --source a -r b --max-length 2", a=SOURCES * 3, b=TARGETS * 3)
    assert done.stderr.count("length limit") == 1
    assert "in 9 of 9 lines (1, 2, 3, 4, 5, ...)" in done.stderr


def test_a_count_of_rows_says_that_it_leaves_the_header_out(run):
    done = run("evaluate --pairs a --hypothesis b", a=["en\tfr", "Hi.\tSalut."], b=["fr", "Salut."])
    assert "a has 1 lines but b has 2, not counting any header in a;" in done.stderr


def test_evaluate_knows_chinese_and_decomposed_accents(run):
    done = run("evaluate --hypothesis a -r b", a=["我非常喜欢café。"], b=["我非常喜欢cafe\u0301。"])
    assert done.stdout.startswith("BLEU  100.00")
    assert "tok:zh" in done.stdout


@pytest.mark.parametrize("command", ["score", "evaluate", "train -o run"])
def test_unequal_files_are_refused_before_any_work(run, tmp_path, command):
    done = run(f"{command} --source a --target b", a=SOURCES, b=TARGETS[:2])
    assert (done.returncode, done.stdout) == (1, "")
    assert "a has 3 lines but b has 2" in done.stderr
    assert not (tmp_path / "run").exists()


def test_train_export_info_translate(run, tmp_path):
    changes = [*TOY_SIZES, "learning_rate=0.01", "epochs=15"]
    settings = " ".join(f"--set {change}" for change in changes)
    pairs = ["\t".join(pair) for pair in toy_pairs(1000)]
    # So far off that the clock never sets the learning rate.
    done = run(f"train --pairs pairs {settings} --minutes 9999 --threads 1 -o run", pairs=pairs)
    assert (done.returncode, done.stdout) == (0, "")
    assert run("export -m run --precision int8 --note mine -o small").returncode == 0
    facts = json.loads(run("info small --json").stdout)
    assert (facts["precision"], facts["note"], facts["config"]["decoder"]) == (
        "int8",
        "mine",
        "cgru",
    )
    assert f"{facts['parameters']:,}" in run("info -m run").stdout
    assert run("translate -m run -i text", text=["two five one"]).stdout == "deux cinq un\n"
    assert Translator(tmp_path / "small").translate("two five one").text == "deux cinq un"
    assert "also an input" in run("export -m run -o run/model.safetensors").stderr


@pytest.mark.parametrize(
    ("module", "line", "extra"),
    [
        ("torch", "train --pairs a -o b", "train"),
        ("yaml", "convert marian a --vocab b -o c", "torch"),
        ("sacrebleu", "evaluate --pairs a", "evaluate"),
        ("matplotlib", "probe --train a --test b -o c", "analysis"),
    ],
)
def test_a_missing_extra_is_named(tmp_path, module, line, extra):
    code = f"import sys; sys.modules[{module!r}] = None; from fastnmt.cli import main; main()"
    command = [sys.executable, "-c", code, *line.split()]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 1
    assert done.stderr.endswith(f"{install_command(extra)}\n")
