"""A model trained by Marian, on Multi30k test2016 at beam 5, text to text."""

from contextlib import ExitStack

import pytest

from fastnmt import Translator
from fastnmt.benchmark.peak import measure_peak
from fastnmt.benchmark.translation import (
    OneAtATime,
    in_pytorch,
    share_identical,
    work_to_translate,
)
from fastnmt.export.marian import convert_marian
from fastnmt.metrics import corpus_metrics
from fastnmt.text.corpus import read_lines
from tests.marian import translating
from tests.support import data_file

THREADS = 2
MARIAN_PRECISION = {"fp32": "", "int8": "--optimize --gemm-type packed8"}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("marian") / "model.safetensors"
    convert_marian(data_file("marian/model.npz"), data_file("marian/vocab.spm")).save(path)
    return path


@pytest.fixture(scope="module")
def lines():
    return list(read_lines(data_file("data/multi30k/test2016.en.gz")))


@pytest.fixture
def marian(precision):
    model, vocab = data_file("marian/model.npz"), data_file("marian/vocab.spm")
    common = f"--models {model} --vocabs {vocab} {vocab} --beam-size 5 --normalize 1 --quiet -w 256"

    def start(options):
        peer = translating(f"{common} {MARIAN_PRECISION[precision]} {options}")
        translate = stack.enter_context(peer)
        translate(["A dog runs."] * 40)
        return translate

    with ExitStack() as stack:
        yield start


@pytest.mark.parametrize(
    ("precision", "times", "share"), [("fp32", 9, 80), ("int8", 18, 55)], ids=list(MARIAN_PRECISION)
)
def test_throughput(race, figure, marian, path, lines, precision, times, share):
    translator = Translator(path, precision=precision, threads=THREADS)
    batching = f"--cpu-threads {THREADS} --mini-batch 16 --maxi-batch 200 --maxi-batch-sort src"
    peers = {"Marian": marian(batching)}
    if precision == "fp32":
        peers |= {f"PyTorch, batches of {n}": in_pytorch(translator, n) for n in (32, 128)}
    outputs = {}
    ours, theirs = race(
        lambda: translator.translate(lines),
        {name: lambda name=name: outputs.update({name: peers[name](lines)}) for name in peers},
        rounds=3,
    )
    peak = measure_peak(precision, THREADS)
    for name, seconds in {"fastnmt": ours, **theirs}.items():
        figure(f"{name}: sentences a second", len(lines) / seconds)
    figure("times Marian", theirs.pop("Marian") / ours, least=times)
    if theirs:
        figure("times PyTorch", min(theirs.values()) / ours, least=3)

    work = work_to_translate(translator, lines)
    figure("peak, G multiply-adds a second", peak / 1e9)
    figure("% of peak, as written", 100 * work.as_written / ours / peak, least=share)
    figure("% of peak, executed", 100 * work.executed / ours / peak)

    texts = [result.text for result in translator.translate(lines)]
    references = [list(read_lines(data_file("data/multi30k/test2016.fr.gz")))]
    figure("fastnmt: BLEU", corpus_metrics(texts, references)[0].score)
    figure("Marian: BLEU", corpus_metrics(outputs["Marian"], references)[0].score)
    for name, output in outputs.items() if precision == "fp32" else ():
        figure(f"% of lines identical to {name}", 100 * share_identical(texts, output), least=99.5)


@pytest.mark.parametrize(
    ("precision", "times"), [("fp32", 15), ("int8", 18)], ids=list(MARIAN_PRECISION)
)
def test_one_sentence_at_a_time(race, figure, marian, path, lines, precision, times):
    runners = {
        "fastnmt": Translator(path, precision=precision, threads=THREADS).translate,
        "fastnmt, one thread": Translator(path, precision=precision, threads=1).translate,
        # Marian gives a sentence to one thread, however many it has.
        "Marian": marian("--cpu-threads 1 --mini-batch 1"),
    }
    if precision == "fp32":
        runners["PyTorch"] = in_pytorch(Translator(path, threads=THREADS), 1)
    rounds = 5
    turns = {name: OneAtATime(translate, lines, rounds) for name, translate in runners.items()}
    ours, *peers = turns
    race(turns[ours], {name: turns[name] for name in peers}, rounds)
    medians = {name: turn.median for name, turn in turns.items()}
    for name, median in medians.items():
        figure(f"{name}: median ms", 1000 * median)
    figure("times Marian", medians["Marian"] / medians["fastnmt"], least=times)
