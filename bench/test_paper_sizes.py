"""Cho et al.'s models at their published sizes, with random weights: 30 words in, 30 steps out."""

from copy import deepcopy

import pytest
import torch

from bench.process import measure
from fastnmt import _native
from fastnmt.benchmark.peak import measure_peak
from fastnmt.benchmark.torch_search import TorchSearch
from fastnmt.benchmark.translation import count_work
from fastnmt.export.pytorch import export_model
from fastnmt.models import PRESETS, Seq2Seq
from tests.support import random_sources

THREADS, WORDS, STEPS, BEAM = 2, 30_000, 30, 10
OPTIONS = {"beam_size": BEAM, "min_length": STEPS, "max_length": STEPS}


@pytest.fixture(scope="module", params=["rnnenc", "grconv"])
def stored(request, tmp_path_factory):
    torch.manual_seed(0)
    config = PRESETS[f"{request.param}-paper"]
    model, path = Seq2Seq(config).eval(), tmp_path_factory.mktemp("paper") / "model.safetensors"
    export_model(model).save(path)
    yield model, path
    path.unlink()


@pytest.mark.parametrize("count", [1, 48], ids=["1 sentence", "48 sentences"])
def test_decoding(race, figure, stored, count):
    model, path = stored
    sources = random_sources([31] * count, WORDS)
    fp32, int8 = (
        _native.Engine(_native.ModelReader(str(path)), precision, THREADS)
        for precision in ("fp32", "int8")
    )
    torch.set_num_threads(THREADS)
    search = TorchSearch(model, BEAM, steps=STEPS)
    work = fp32.search(sources, **OPTIONS)
    # Random weights make near-ties, so PyTorch in float32 strays from its own float64 answer.
    exact = TorchSearch(deepcopy(model).double(), BEAM, steps=STEPS)(sources)
    pairs = zip(work.hypotheses(), exact, strict=True)
    figure("% of results identical", 100 * sum(a[0] == b.ids for [a], b in pairs) / count, least=95)

    ours, theirs = race(
        lambda: fp32.search(sources, **OPTIONS),
        {"int8": lambda: int8.search(sources, **OPTIONS), "PyTorch": lambda: search(sources)},
        rounds=9 if count == 1 else 3,
    )
    for name, seconds in {"fp32": ours, **theirs}.items():
        figure(f"{name}: ms a sentence", 1000 * seconds / count)
    written, executed = count_work(model.config, sources, work)
    for precision, seconds in {"fp32": ours, "int8": theirs["int8"]}.items():
        peak = measure_peak(precision, THREADS)
        figure(f"{precision}: times PyTorch", theirs["PyTorch"] / seconds)
        figure(f"{precision}: % of peak, as written", 100 * written / seconds / peak)
        figure(f"{precision}: % of peak, executed", 100 * executed / seconds / peak)


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_memory(figure, stored, precision):
    code = f"""
from fastnmt import _native
engine = _native.Engine(_native.ModelReader({str(stored[1])!r}), {precision!r}, {THREADS})
engine.search({random_sources([31] * 48, WORDS)}, **{OPTIONS})
"""
    figure("Peak MB, for 48 sentences", measure(code)[1], most=500)
