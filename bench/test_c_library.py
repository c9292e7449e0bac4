"""The C library beside Python. They take turns, and each times its own calls."""

import os
import time
from functools import partial

import numpy as np
import pytest
from torch import nn

import fastnmt
from bench.process import measure
from fastnmt.benchmark.timing import Stopwatch, seconds_taken
from fastnmt.benchmark.translation import OneAtATime
from fastnmt.stored import BUILT_IN
from fastnmt.text.corpus import read_pairs
from tests.capi.library import Library, need_sentencepiece, run
from tests.support import ROOT, data_file

ROUNDS, THREADS, LINES = 5, 2, 2000


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    need_sentencepiece()
    return Library.install(tmp_path_factory.mktemp("library"))


@pytest.fixture
def build(library):
    return lambda name: library.compile(ROOT / name, "-O2", packages=["fastnmt", "sentencepiece"])


@pytest.fixture
def turns(benchmark):
    """The median of what each returns."""

    def turns(*rivals, count=ROUNDS):
        rounds = benchmark.pedantic(lambda: [[one() for one in rivals] for _ in range(count)])
        return np.median(rounds, axis=0)

    return turns


def test_size(figure, library, tmp_path):
    run("strip", library.path, "-o", tmp_path / "stripped")
    figure("MB, stripped", (tmp_path / "stripped").stat().st_size / 1e6, most=2)


def test_translating(figure, build, turns):
    lines = read_pairs(data_file("data/tatoeba/test.en-fr.tsv.gz"))[0][:LINES]
    translate = partial(fastnmt.Translator(threads=THREADS).translate, attention=False)
    timer, expected = build("bench/c_timer.cpp"), [result.text for result in translate(lines)]

    def in_c(mode, count):
        output = run(timer, mode, BUILT_IN, THREADS, stdin="\n".join(lines[:count]))
        seconds, *found = output.splitlines()
        assert found == expected[:count]
        return float(seconds)

    def singly_in_python(count):
        (singly := OneAtATime(translate, lines[:count], rounds=1))()
        return singly.median

    c_batch, python_batch, c_singly, python_singly = turns(
        partial(in_c, "batch", LINES),
        partial(seconds_taken, partial(translate, lines)),
        partial(in_c, "singly", LINES // 4),
        partial(singly_in_python, LINES // 4),
    )
    figure("C++: sentences a second", LINES / c_batch)
    figure("Python: sentences a second", LINES / python_batch)
    figure("C++, one at a time: median ms", 1000 * c_singly)
    figure("Python, one at a time: median ms", 1000 * python_singly)


def test_new_process_to_first_translation(figure, build, turns):
    example, sentence = build("examples/cpp/translate.cpp"), "Where is the station?"

    def in_c():
        start = time.perf_counter()
        run(example, BUILT_IN, stdin=sentence)
        return time.perf_counter() - start

    code = f"import fastnmt; print(fastnmt.Translator().translate({sentence!r}))"
    c, python = turns(in_c, lambda: measure(code)[0])
    figure("C++: seconds", c, most=round(python, 3))


@pytest.fixture
def one_core():
    """A virtual machine's cores can differ in speed by more than is being measured."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cores)])
    yield
    os.sched_setaffinity(0, cores)


@pytest.mark.parametrize("precision", ["fp32", "int8"])
@pytest.mark.parametrize("sizes", [(256, 256), (1, 32)], ids=str)
def test_streaming_step(figure, build, turns, one_core, tmp_path, sizes, precision):
    fastnmt.save_layers([nn.GRU(*sizes)], path := tmp_path / "network.safetensors", precision)
    timer = build("bench/c_timer.cpp")

    def in_python():
        """Loaded anew, as in C: where the weights land in the cache matters more than Python."""
        network = fastnmt.load_layers(path)
        x, state = np.ones((1, 1, network.inputs), np.float32), None

        def step():
            nonlocal state
            _, state = network(x, state)

        (watch := Stopwatch(step)).take_turn()
        return watch.median

    c, python = 1e6 * turns(lambda: float(run(timer, "step", path)), in_python, count=31)
    figure("C: µs", c)
    figure("Python: µs", python)
    figure("Python adds, µs", python - c, most=2)
