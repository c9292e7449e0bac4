"""A model trained by Marian, on Multi30k test2016 at beam 5, text to text."""

import statistics
import time

import pytest
import torch

from fastnmt import Translator
from fastnmt.benchmark.peak import measure_peak, multiply_adds_as_written
from fastnmt.benchmark.torch_search import TorchSearch
from fastnmt.export.marian import convert_marian
from fastnmt.export.pytorch import load_model
from fastnmt.metrics import corpus_metrics
from fastnmt.text.corpus import read_lines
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


def marian(precision, options):
    model, vocab = data_file("marian/model.npz"), data_file("marian/vocab.spm")
    peer = pytest.importorskip("pymarian").Translator(
        f"--models {model} --vocabs {vocab} {vocab} --beam-size 5 --normalize 1 --quiet -w 256 "
        f"{MARIAN_PRECISION[precision]} {options}"
    )
    peer.translate(["A dog runs."] * 40)
    return peer.translate


def pytorch(path, threads, batch_size):
    tokenizer = Translator(path).target_tokenizer
    search = TorchSearch(load_model(path), batch_size=batch_size, suppressed=tokenizer.suppressed())

    def translate(lines):
        torch.set_num_threads(threads)
        return [tokenizer.decode(best.ids) for best in search(list(map(tokenizer.encode, lines)))]

    translate(["A dog runs."] * 40)
    return translate


@pytest.mark.parametrize(("precision", "times", "share"), [("fp32", 9, 80), ("int8", 18, 55)])
def test_throughput(race, figure, path, lines, precision, times, share):
    translator = Translator(path, precision=precision, threads=THREADS)
    batching = f"--cpu-threads {THREADS} --mini-batch 16 --maxi-batch 200 --maxi-batch-sort src"
    peers = {"Marian": marian(precision, batching)}
    if precision == "fp32":
        peers |= {f"PyTorch, batches of {n}": pytorch(path, THREADS, n) for n in (32, 128)}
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

    sources = list(map(translator.source_tokenizer.encode, lines))
    work = translator.engine.search(sources)
    written = multiply_adds_as_written(load_model(path).config, list(map(len, sources)), work.rows)
    figure("peak, G multiply-adds a second", peak / 1e9)
    figure("% of peak, as written", 100 * written / ours / peak, least=share)
    figure("% of peak, executed", 100 * work.multiply_adds / ours / peak)

    texts = [result.text for result in translator.translate(lines)]
    references = [list(read_lines(data_file("data/multi30k/test2016.fr.gz")))]
    figure("fastnmt: BLEU", corpus_metrics(texts, references)[0].score)
    figure("Marian: BLEU", corpus_metrics(outputs["Marian"], references)[0].score)
    for name, output in outputs.items() if precision == "fp32" else ():
        same = statistics.mean(a == b for a, b in zip(texts, output, strict=True))
        figure(f"% of lines identical to {name}", 100 * same, least=99.5)


@pytest.mark.parametrize(("precision", "times"), [("fp32", 15), ("int8", 18)])
def test_one_sentence_at_a_time(race, figure, path, lines, precision, times):
    runners = {
        "fastnmt": Translator(path, precision=precision, threads=THREADS).translate,
        "fastnmt, one thread": Translator(path, precision=precision, threads=1).translate,
        # Marian gives a sentence to one thread, however many it has.
        "Marian": marian(precision, "--cpu-threads 1 --mini-batch 1"),
    }
    if precision == "fp32":
        runners["PyTorch"] = pytorch(path, THREADS, 1)
    seconds = {name: [] for name in runners}
    rounds = 5

    def turn(name):
        """Each round takes the next fifth of the lines."""
        first = len(seconds[name]) % len(lines)
        for line in lines[first : first + len(lines) // rounds]:
            start = time.perf_counter()
            runners[name]([line])
            seconds[name].append(time.perf_counter() - start)

    turns = {name: lambda name=name: turn(name) for name in runners}
    race(turns.pop("fastnmt"), turns, rounds)
    medians = {name: statistics.median(each[-len(lines) :]) for name, each in seconds.items()}
    for name, median in medians.items():
        figure(f"{name}: median ms", 1000 * median)
    figure("times Marian", medians["Marian"] / medians["fastnmt"], least=times)
