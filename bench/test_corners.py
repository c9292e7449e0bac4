"""Decoding where nothing was tuned, against the arithmetic floor, on one thread.

The floor is the time that the executed multiply-adds take at the machine's peak. No case may be
more than twice as far from it as the tuned one: `cgru`, 8,000 tokens, 20-token sentences, beam 5.
"""

import functools
import math
import time
from dataclasses import replace

import pytest
import torch

from fastnmt import _native
from fastnmt.export.pytorch import export_model
from fastnmt.models import PRESETS, Seq2Seq
from tests.support import LAPTOP_PRESETS, random_sources

SAMPLING = {"sample": True, "n_best": 5}
CASES = {
    **{f"beam {n}": {"beam_size": n} for n in (1, 100, 256)},
    **{f"{n} tokens": {"tokens": n} for n in (1, 200, 1000)},
    "1000 tokens, beam 1": {"tokens": 1000, "beam_size": 1},
    "1000 tokens, beam 100": {"tokens": 1000, "beam_size": 100},
    **{
        f"vocabulary {size}, beam {n}": {"vocabulary": size, "beam_size": n, "steps": steps}
        for size, steps in ((500, 20), (80_000, 4))
        for n in (5, 100)
    },
    "GNMT, beam 100": {"gnmt": True, "beam_size": 100},
    "no 3-gram twice in 500 steps": {"no_repeat_ngram": 3, "steps": 500, "sentences": 2},
    "no token twice in 500 steps": {"no_repeat_ngram": 1, "steps": 500, "sentences": 2},
    "sampling": SAMPLING,
    **{f"sampling from the top {k}": SAMPLING | {"top_k": k} for k in (50, 2000)},
    "keeping attention": {"attention": True},
    "a prefix": {"prefix": 10},
    "an ensemble": {"members": 2},
    **{preset: {"preset": preset} for preset in LAPTOP_PRESETS if preset != "cgru"},
}


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    @functools.cache
    def store(preset, vocabulary):
        torch.manual_seed(0)
        sizes = dict.fromkeys(("source_vocab_size", "target_vocab_size"), vocabulary)
        model = Seq2Seq(replace(PRESETS[preset], **sizes, target_alphabet_size=100)).eval()
        export_model(model).save(path := tmp_path_factory.mktemp("corner") / "model.safetensors")
        return path

    return store


def distance(stored, precision, preset="cgru", vocabulary=8000, tokens=20, steps=20, **options):
    """The time that it takes, over the floor. Both are the best of three, taken in turns."""
    file = _native.ModelReader(str(stored(preset, vocabulary)))
    members = options.pop("members", 1)
    engine = _native.Engine.ensemble([_native.Engine(file, precision, 1)] * members, [0] * members)
    sentences = options.pop(
        "sentences", max(1, min(128 // options.get("beam_size", 5), 4096 // tokens))
    )
    sources = random_sources([(tokens + 1) * engine.source_width] * sentences, vocabulary)
    options["prefixes"] = [source[: options.get("prefix", 0)] for source in sources]
    options.pop("prefix", None)
    seconds, peak = math.inf, 0.0
    for _ in range(3):
        peak = max(peak, _native.Kernels().peak(precision))
        start = time.process_time()
        work = engine.search(sources, min_length=steps, max_length=steps, **options)
        seconds = min(seconds, time.process_time() - start)
    return seconds * peak / work.multiply_adds


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_times_the_floor(once, figure, stored, precision):
    figure("the tuned case", tuned := once(lambda: distance(stored, precision)))
    for name, case in CASES.items():
        figure(name, distance(stored, precision, **case), most=round(2 * tuned, 2))
