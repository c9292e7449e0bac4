"""A model trained by OpenNMT-py, on Multi30k test2016 at beam 5, text to text."""

import pytest
import torch

from bench.opennmt_model import checkpoint, multi30k, subword_options, subwords
from fastnmt import Translator
from fastnmt.benchmark.peak import measure_peak
from fastnmt.benchmark.timing import seconds_taken
from fastnmt.benchmark.translation import share_identical, work_to_translate
from fastnmt.export.opennmt import convert_opennmt
from tests import opennmt

THREADS = 2
BATCH_SIZES = (16, 32, 64, 128, 256)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("opennmt") / "model.safetensors"
    convert_opennmt(checkpoint(), subwords()).save(path)
    return path


def peer(options):
    torch.set_num_threads(THREADS)
    translator = opennmt.Translator(checkpoint(), f"{subword_options()} {options}")
    translator.translate(["A dog runs."] * 40)
    return translator


def test_same_results(figure, path):
    sources, references = multi30k("test2016")
    # One length limit for both. In the race each keeps its own, and OpenNMT-py's is shorter.
    theirs = peer("-beam_size 1 -batch_size 64 -max_length 80 -max_length_ratio 0")
    ours = Translator(path, threads=THREADS)
    texts = [result.text for result in ours.translate(sources, beam_size=1, max_length=80)]
    identical = share_identical(texts, theirs.translate(sources))
    figure("% of greedy lines identical", 100 * identical, least=99.9)
    scores = zip(ours.score(sources, references), theirs.score(sources, references), strict=True)
    largest = max(abs(a - b) for a, b in scores)
    figure("largest difference in forced scores, thousandths", 1000 * largest, most=1)


def test_throughput(race, figure, path):
    sources, references = multi30k("test2016")
    runners = {n: peer(f"-beam_size 5 -batch_size {n}").translate for n in BATCH_SIZES}
    trials = {n: seconds_taken(lambda run=run: run(sources)) for n, run in runners.items()}
    best = min(trials, key=trials.get)
    name, outputs = f"OpenNMT-py, batches of {best}", {}
    fp32, int8 = (Translator(path, precision=p, threads=THREADS) for p in ("fp32", "int8"))
    ours, others = race(
        lambda: fp32.translate(sources),
        {
            name: lambda: outputs.update({name: runners[best](sources)}),
            "fastnmt, int8": lambda: int8.translate(sources),
        },
        rounds=3,
    )
    seconds = {"fastnmt, fp32": ours, **others}
    for rival, taken in seconds.items():
        figure(rival, len(sources) / taken, column="Sentences a second")
    for rival, least in ("fastnmt, fp32", 3), ("fastnmt, int8", 8):
        figure(rival, seconds[name] / seconds[rival], least, column="Times the peer")

    for rival, translator in {"fastnmt, fp32": fp32, "fastnmt, int8": int8}.items():
        executed = work_to_translate(translator, sources).executed / seconds[rival]
        peak = measure_peak(translator.engine.precision, THREADS)
        figure(rival, 100 * executed / peak, column="% of peak, executed")
        outputs[rival] = [result.text for result in translator.translate(sources)]
    for rival, texts in outputs.items():
        length = sum(map(len, texts)) / sum(map(len, references))
        figure(rival, 100 * length, column="Length, % of the references'")
