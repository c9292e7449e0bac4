import json
import multiprocessing
import shutil
from contextlib import nullcontext
from xml.etree import ElementTree

import numpy as np
import pytest
import sacrebleu
from typer.testing import CliRunner

from fastnmt import InputError, Translator
from fastnmt.cli import build_app
from fastnmt.sweep.plan import read_plan
from fastnmt.sweep.study import Study
from tests.support import toy_pairs
from tests.sweep.support import work_until_signalled
from tests.training.support import TOY, VALID, contents, read_log, write_pairs

TEXT, TEST = toy_pairs(200), toy_pairs(30, seed=4)
SETTINGS = "\n".join(f"baseline.{key} = {json.dumps(value)}" for key, value in TOY.items())
FILE = f"""
{SETTINGS}
baseline.epochs = 2
baseline.valid_every = 100
seeds = 2
data = {{ pairs = "text.tsv", valid_pairs = "valid.tsv", test_pairs = "test.tsv" }}
axes."<b>$x$ 宽" = {{ beam_size = [1, 5] }}
axes.rate = {{ wild = {{ learning_rate = 1e38, clip_norm = 0 }} }}
"""


def sweep(folder, *arguments):
    command = ["sweep", folder / "sweep.toml", "-o", folder / "out", "--threads=1", *arguments]
    return CliRunner().invoke(build_app(), list(map(str, command)), catch_exceptions=False)


@pytest.fixture(scope="module")
def first_sitting(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    for name, pairs in {"text": TEXT, "valid": VALID, "test": TEST}.items():
        write_pairs(folder / f"{name}.tsv", pairs)
    (folder / "sweep.toml").write_text(FILE, "utf-8")
    return folder, sweep(folder)


@pytest.fixture
def folder(first_sitting, tmp_path):
    """A moved copy."""
    return shutil.copytree(first_sitting[0], tmp_path / "moved")


def summary_in(folder):
    return json.loads((folder / "out" / "sweep.json").read_bytes())


def test_the_figures_are_sacrebleus_over_the_seeds(first_sitting):
    folder, done = first_sitting
    sources, references = zip(*TEST, strict=True)
    for variant, beam in zip(summary_in(folder)["axes"]["<b>$x$ 宽"], (1, 5), strict=True):
        scores = []
        for seed in (1, 2):
            translator = Translator(folder / "out" / "runs" / "baseline" / f"seed-{seed}")
            texts = [one.text for one in translator.translate(sources, beam)]
            scores.append(sacrebleu.corpus_bleu(texts, [references]).score)
        assert scores[0] != scores[1]
        figures = [np.mean(scores), np.std(scores, ddof=1), max(scores)]
        assert [variant[key] for key in ("mean", "deviation", "maximum")] == pytest.approx(figures)
        assert "".join(f"{figure:11.2f}" for figure in figures) in done.stdout
        assert variant["is_baseline"] == (beam == 5)
    assert len(list(folder.glob("out/runs/**/*.safetensors"))) == 2
    assert "<b>$x$ 宽" in ElementTree.parse(folder / "out" / "sweep.svg").getroot().itertext()


def test_a_failed_run_is_reported_and_the_rest_go_on(first_sitting):
    folder, done = first_sitting
    [wild] = summary_in(folder)["axes"]["rate"]
    assert (wild["failed"], wild["mean"], done.exit_code) == (2, None, 1)
    assert "diverged" in wild["runs"][0]["error"]
    assert "2 of 4 runs failed" in done.stderr


def test_finished_work_is_reused(folder):
    def work():
        return contents(folder / "out" / "runs") | contents(folder / "out" / "results")

    before = work()
    (folder / "sweep.toml").write_text(FILE + "axes.min_length = [3]", "utf-8")
    done = sweep(folder, "--axis", "min_length", "--json")
    assert (done.exit_code, done.stderr.count("BLEU"), "training" in done.stderr) == (0, 2, False)
    assert json.loads(done.stdout)["axes"]["min_length"][0]["finished"] == 2
    assert before.items() < work().items()

    old = summary_in(folder)["baseline"]["mean"]
    other = write_pairs(folder / "other.tsv", [*TEST[:9], ("one " * 2000, "un")])
    done = sweep(folder, "--axis", "min_length", "--test-pairs", other)
    assert (done.exit_code, "training" in done.stderr) == (0, False)
    assert summary_in(folder)["baseline"]["mean"] != old
    assert summary_in(folder)["baseline"]["runs"][0]["skipped_lines"] == 1


def test_it_survives_a_kill_and_resumes_after_ctrl_c(folder, monkeypatch):
    model = folder / "out" / "runs" / "baseline" / "seed-2" / "model.safetensors"
    unbroken = Translator(model).score(*zip(*TEST, strict=True))
    shutil.rmtree(model.parent)
    plan = read_plan(folder / "sweep.toml", only=["<b>$x$ 宽"])

    def run(*actions):
        left = list(actions)

        def bar(*_):
            return nullcontext(lambda _: left and left.pop()())

        return Study(plan, folder / "out", TEXT, VALID, TEST, threads=1, bar=bar).run()["baseline"]

    def interrupt():
        raise KeyboardInterrupt

    def kill():
        [worker] = set(multiprocessing.active_children()) - others
        worker.kill()

    others = set(multiprocessing.active_children())
    monkeypatch.setattr("fastnmt.sweep.worker._work", work_until_signalled)
    killed = run(kill)
    assert (killed["finished"], killed["deviation"]) == (1, None)
    assert "signal 9" in killed["runs"][1]["error"]
    with pytest.raises(KeyboardInterrupt):
        run(interrupt)
    monkeypatch.undo()
    assert run()["finished"] == 2
    assert "resume" in [record["event"] for record in read_log(model.parent)]
    assert Translator(model).score(*zip(*TEST, strict=True)) == unbroken


def test_a_run_on_other_text_is_not_counted(folder):
    path = folder / "out" / "runs" / "baseline" / "seed-1" / "run.json"
    path.write_text(path.read_text().replace("200 lines", "199 lines"))
    done = sweep(folder, "--axis", "<b>$x$ 宽")
    assert (done.exit_code, summary_in(folder)["baseline"]["finished"]) == (1, 1)
    assert "the training text was 199 lines" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--set", "epochs=3"], "different sweep: epochs was 2.0 and is now 3.0"),
        (["--pairs", "test.tsv"], "different sweep: the training text was 200 lines"),
        (["-o", "."], "not an empty folder"),
        (["-o", "new", "--set", "beam=3"], "no setting 'beam'"),
        (["-o", "new", "--test-target", "test.tsv"], "needs --test-source"),
        (["-o", "new", "--source", "text.tsv", "--target", "test.tsv"], "line for line"),
        (["-o", "new", "--device", "tpu"], "device is 'tpu'"),
    ],
)
def test_refusals_change_nothing(folder, monkeypatch, arguments, message):
    monkeypatch.chdir(folder)
    before = contents(folder)
    with pytest.raises(InputError, match=message):
        sweep(folder, *arguments)
    assert contents(folder) == before


def test_a_dry_run_lists_the_work(folder):
    before = contents(folder)
    lines = sweep(folder, "--dry-run").stdout.splitlines()
    assert [line.split("\t")[2] for line in lines] == ["trained", "to train"] * 2
    assert contents(folder) == before
