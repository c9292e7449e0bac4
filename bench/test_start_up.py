"""Every command on a few lines, beside a process that only imports the libraries that it needs."""

import re
import subprocess
import sys

import pytest
import typer

from bench.process import CLI, measure
from fastnmt.cli import build_app
from tests.docs import stand_ins
from tests.docs.pages import Block
from tests.support import ROOT, data_file

ROUNDS = 3
LIBRARIES = ("typer", "sentencepiece", "numpy", "sacrebleu", "matplotlib.figure", "torch")
PAIRS, TEXT = "--source a.en --target a.fr", "--text en=a.en --text fr=a.fr"
# Each command's arguments. `stand_ins` makes the files, and each `new` is a new name.
JOBS = {
    "translate": "Hello.",
    "score": PAIRS,
    "evaluate": "--source a.en -r a.fr",
    "perplexity": "-m run -i a.en",
    "sample": "-m run",
    "train": f"{PAIRS} --set updates=1 -o new",
    "sweep": "study.toml --dry-run -o new",
    "probe": "--train a.conllu --test b.conllu --task pos --layer 1 --epochs 1 -o new",
    "info": "",
    "export": "--precision int8 -o new",
    "rescore n-best": "--source a.en -i a.nbest.gz",
    "rescore phrases": "-i phrase-table.gz",
    "rescore rerank": "-i a.nbest.gz --name LM0",
    "rescore tune": "-i a.nbest.gz --name LM0 -r a.fr",
    "convert marian": "{marian}/model.npz --vocab {marian}/vocab.spm -o new",
    "analyze quality": "--source a.en -r a.fr -o new",
    "analyze attention": "Hello. -o new.svg",
    "analyze tree": "-m grconv-run Hello. -o new.svg",
    "xlm vocab": f"{TEXT} -o new",
    "xlm pretrain": f"{TEXT} --init-from pretrained --set updates=1 -o new",
    "xlm translate-train": f"{TEXT} --init-from pretrained --set updates=1 -o new",
    "xlm classify": "--init-from pretrained --train en=train.tsv --set updates=1 -o new",
    "xlm perplexity": "-m clm --text en=a.en",
    "xlm embeddings": "-m pretrained -o new",
}
NOT_TIMED = ("bench", "convert opennmt")  # They time themselves, or need another toolkit's run.


def command_names(command, name=""):
    for key, child in getattr(command, "commands", {}).items():
        yield from command_names(child, f"{name} {key}".lstrip())
    if not hasattr(command, "commands") and not name.startswith(NOT_TIMED):
        yield name


def imported(arguments):
    command = [sys.executable, "-X", "importtime", "-c", CLI, *arguments]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return [name for name in LIBRARIES if re.search(rf"\| +{name}$", log, re.M)]


@pytest.mark.parametrize("name", list(command_names(typer.main.get_command(build_app()))))
def test_a_small_job(figure, monkeypatch, tmp_path, name):
    monkeypatch.chdir(tmp_path)
    marian = name == "convert marian" and data_file("marian/vocab.spm").parent
    words = [word.format(marian=marian) for word in JOBS[name].split()]
    place = Block(ROOT / "xlm-classifying.md", 0, "language-models", "sh", "")
    stand_ins.provide((word.rpartition("=")[2] for word in words), place)

    def arguments(turn):
        return [*name.split(), *(re.sub("^new", f"new{turn}", word) for word in words)]

    # The commands spare themselves most of the garbage collector's time, so the floor does too.
    imports = f"import gc; gc.disable(); import {', '.join(imported(arguments('')))}; gc.freeze()"
    turns = [(measure(CLI, *arguments(i))[0], measure(imports)[0]) for i in range(ROUNDS)]
    ours, floor = map(min, zip(*turns, strict=True))
    figure(f"`{name}`", ours, column="Seconds")
    figure(f"`{name}`", floor, column="Its libraries' import")
    figure(f"`{name}`", ours - floor, most=1.5, column="The rest")
