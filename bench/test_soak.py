"""Eight threads on one translator for five minutes. The machine need not be quiet."""

import random
import statistics
import time
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

from fastnmt import InputError, Translator
from fastnmt.text.corpus import read_pairs
from tests.support import data_file

THREADS, SECONDS = 8, 300
BATCH_SIZES = [1, 1, 2, 5, 17, 64, 200]
OPTIONS = [
    {},
    {"beam_size": 1, "attention": False},
    {"beam_size": 12, "n_best": 4},
    {"gnmt": True, "length_penalty": 0.6},
    {"min_length": 6, "max_length": 12, "no_repeat_ngram": 2},
    {"prefix": "Je"},
    {"replace_unk": True},
    {"sample": True, "seed": 1, "n_best": 2},
    {"sample": True, "seed": 2, "top_k": 5, "temperature": 0.7},
]


def resident_megabytes():
    return int(Path("/proc/self/status").read_text().partition("VmRSS:")[2].split()[0]) * 1024 / 1e6


def cancel(finished):
    raise InterruptedError


def outcome(translator, sources, targets, options):
    if options == "score":
        return translator.score(sources, targets)
    if options == "text":
        return translator.translate_text("\n".join(sources))
    try:
        return translator.translate(sources, **options)
    except (InputError, InterruptedError) as error:
        return repr(error)


def make_jobs():
    pairs = list(zip(*read_pairs(data_file("data/tatoeba/test.en-fr.tsv.gz")), strict=True))
    rng = random.Random(0)
    jobs = [
        (*zip(*rng.sample(pairs, size), strict=True), options)
        for options in [*OPTIONS, "score", "text"]
        for size in BATCH_SIZES
    ]
    sources = jobs[len(BATCH_SIZES) - 1][0]
    # Calls that end early must not leak either.
    jobs += [(sources, None, {"beam_size": 0}), (sources * 20, None, {"progress": cancel})]
    return [*jobs, ([" ".join(sources[:40])], None, {})]


def test_eight_threads_for_five_minutes(figure):
    jobs, alone = make_jobs(), Translator(threads=1)
    expected = [outcome(alone, *job) for job in jobs]
    shared, deadline = Translator(), time.monotonic() + SECONDS

    def work(seed):
        rng, calls, different = random.Random(seed), 0, 0
        while time.monotonic() < deadline:
            i = rng.randrange(len(jobs))
            different += outcome(shared, *jobs[i]) != expected[i]
            calls += 1
        return calls, different

    megabytes = []
    with ThreadPoolExecutor(THREADS) as pool:
        futures = [pool.submit(work, seed) for seed in range(THREADS)]
        while wait(futures, timeout=1).not_done:
            megabytes.append(resident_megabytes())
    calls, different = map(sum, zip(*(future.result() for future in futures), strict=True))
    figure("calls", calls, least=len(jobs))
    figure("calls that differ from one thread's", different, most=0)

    # Buffers reach their sizes in the first minute.
    minute = len(megabytes) // 5
    medians = [statistics.median(megabytes[i * minute : (i + 1) * minute]) for i in range(5)]
    figure("MB resident in minute 2", medians[1])
    figure("growth in memory, from minute 2 to minute 5", medians[4] / medians[1], most=1.05)
