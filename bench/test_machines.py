"""The same jobs with less of the machine: one thread, AVX2, too many threads, or busy cores.

Each figure is the time for the arithmetic that the job then has, over that on the quiet machine.
"""

import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack
from functools import partial

import pytest

from fastnmt import Translator, _native
from fastnmt.text.corpus import read_lines, read_pairs
from tests.support import ROOT, data_file

CORES = _native.usable_cores()
SECONDS = 2
# The threads, the share of the cores that they can have, and the instruction set.
MACHINES = {
    "usual": (CORES, 1, ""),
    "one thread": (1, 1 / CORES, ""),
    "AVX2": (CORES, 1, "avx2"),
    f"{8 * CORES} threads": (8 * CORES, 1, ""),
    "a busy process on every core": (CORES, 1 / 2, ""),
}


def translating(precision, count, threads):
    translator = Translator(precision=precision, threads=threads)
    lines = list(read_lines(data_file("data/wmt/newstest2013.en-fr.en.gz")))[:200]
    batches = [lines[i : i + count] for i in range(0, len(lines), count)]
    return lambda: [translator.translate(batch) for batch in batches]


def layer(batch, backward, threads):
    import torch

    from fastnmt import nn

    torch.set_num_threads(threads)
    gru, x = nn.GRU(300, 400), torch.randn(40, batch, 300)
    return (lambda: gru(x)[0].sum().backward()) if backward else torch.no_grad()(partial(gru, x))


def training(threads):
    from bench.trainers import our_updates
    from fastnmt.models import PRESETS

    tokenizer = Translator().source_tokenizer
    sides = read_pairs(data_file("data/tatoeba/test.en-fr.tsv.gz"))
    batch = [tokenizer.encode_many(side[:64]) for side in sides]
    _, update = our_updates(PRESETS["cgru"], {"precision": "fp32"}, 0.1, threads)
    return partial(update, *batch)


JOBS = {
    "Translating, int8": ("int8", partial(translating, "int8", 200)),
    "Translating, fp32": ("fp32", partial(translating, "fp32", 200)),
    "One sentence at a time, int8": ("int8", partial(translating, "int8", 1)),
    "GRU, one row": ("fp32", partial(layer, 1, False)),
    "GRU, 48 rows with backward": ("fp32", partial(layer, 48, True)),
    "Training, fp32": ("fp32", training),
}


def in_new_process(job, threads, isa, is_busy):
    command = [sys.executable, "-m", "bench.test_machines", job, str(threads), str(int(is_busy))]
    environment = os.environ | ({"FASTNMT_ISA": isa} if isa else {})
    return json.loads(subprocess.check_output(command, cwd=ROOT, env=environment))


@pytest.mark.parametrize("job", JOBS)
def test_less_of_the_machine(figure, job):
    data_file("data/wmt/newstest2013.en-fr.en.gz")
    costs = {}
    for name, (threads, share, isa) in MACHINES.items():
        if not isa or isa in _native.instruction_sets():
            seconds, peak = in_new_process(job, threads, isa, "busy" in name)
            costs[name] = seconds * peak * share
    usual = costs.pop("usual")
    for name, cost in costs.items():
        figure(job, cost / usual, most=2, column=name)


def main(job, threads, is_busy):
    """Prints the mean seconds of a call, since a busy machine's stalls count, and a core's peak."""
    precision, make = JOBS[job]
    run = make(int(threads))
    run()
    peak = max(_native.Kernels().peak(precision) for _ in range(10))
    with ExitStack() as stack:
        for _ in range(CORES * int(is_busy)):
            busy = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
            stack.callback(busy.kill)
        start, calls = time.perf_counter(), 0
        while (seconds := time.perf_counter() - start) < SECONDS:
            run()
            calls += 1
    print(json.dumps([seconds / calls, peak]))


if __name__ == "__main__":
    main(*sys.argv[1:])
