"""The C library beside Python. They take turns, and each times its own calls."""

import os
import time

import numpy as np
import pytest
from torch import nn

import fastnmt
from bench.process import measure
from fastnmt.benchmark.timing import Stopwatch
from fastnmt.stored import BUILT_IN
from tests.capi.library import run

ROUNDS = 5


@pytest.fixture
def turns(benchmark):
    """The median of what each returns."""

    def turns(*rivals, count=ROUNDS):
        rounds = benchmark.pedantic(lambda: [[one() for one in rivals] for _ in range(count)])
        return np.median(rounds, axis=0)

    return turns


def test_size(figure, library, tmp_path):
    run("strip", library.path, "-o", tmp_path / "stripped")
    figure("`libfastnmt.so`, stripped, MB", (tmp_path / "stripped").stat().st_size / 1e6, most=2)


def test_new_process_to_first_translation(figure, build, turns):
    example, sentence = build("examples/cpp/translate.cpp"), "Where is the station?"

    def in_c():
        start = time.perf_counter()
        run(example, BUILT_IN, stdin=sentence)
        return time.perf_counter() - start

    code = f"import fastnmt; print(fastnmt.Translator().translate({sentence!r}))"
    c, python = turns(in_c, lambda: measure(code)[0])
    figure("New C++ process to first translation, seconds", c, most=round(python, 3))


@pytest.fixture
def one_core():
    """A virtual machine's cores can differ in speed by more than is being measured."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cores)])
    yield
    os.sched_setaffinity(0, cores)


@pytest.mark.parametrize("precision", ["fp32", "int8"])
@pytest.mark.parametrize("sizes", [(256, 256), (1, 32)], ids="GRU{}".format)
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
