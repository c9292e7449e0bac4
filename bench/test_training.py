"""Whole training steps on Multi30k English-French: the same model and batches as each peer."""

import json
import math
import statistics
import subprocess
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest

from bench import opennmt_model
from fastnmt.benchmark.peak import measure_peak, multiply_adds_as_written
from fastnmt.export.marian import convert_marian
from fastnmt.models import ModelConfig
from fastnmt.text.tokenizer import load_tokenizer
from fastnmt.training.batches import group_by_length
from tests import opennmt
from tests.support import ROOT, data_file

THREADS, ROUNDS, WARM_UP, UPDATES = 2, 3, 4, 40
ENOUGH_OF_PEAK = 55

OPENNMT_CONFIG = ModelConfig(
    tie_source=False,
    tie_output=False,
    read_eos=False,
    decoder="stack",
    decoder_size=512,
    start="copy",
    feeding="output",
    attention="general",
)
MARIAN_OPTIONS = (
    "--type s2s --dim-vocabs 8000 8000 --dim-emb 256 --dim-rnn 512 --tied-embeddings-all "
    "--sync-sgd --learn-rate 0.002 --lr-warmup 100 --lr-decay-inv-sqrt 800 --label-smoothing 0.1 "
    "--dropout-rnn 0.1 --clip-norm 0 --cost-type ce-mean-words --seed 1"
)


def choose_batches(sentences):
    """Batches of like length in random order, and the timed pairs' tokens, EOS included."""
    sides = opennmt_model.multi30k("train")
    tokenizer = load_tokenizer(opennmt_model.subwords().read_bytes())
    lengths = np.array([list(map(len, tokenizer.encode_many(side, THREADS))) for side in sides]).T
    groups = group_by_length(lengths, 0, sentences, np.random.default_rng(0))
    groups = [rows for rows in groups if len(rows) == sentences][: WARM_UP + UPDATES]
    batches = [[[side[row] for side in sides] for row in rows] for rows in groups]
    return batches, lengths[np.concatenate(groups[WARM_UP:])]


def run(job):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "job.json"
        path.write_text(json.dumps(job))
        command = [sys.executable, "-m", "bench.trainers", path]
        done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return json.loads(path.with_name("result.json").read_text())


def compare(figure, name, peer, config, sentences, clip_norm):
    """Records the figures, and returns fp32's ratio to the peer and its percentage of peak."""
    batches, lengths = choose_batches(sentences)
    common = {"batches": batches, "warm_up": WARM_UP, "threads": THREADS, "smoothing": 0.1}
    common["subwords"] = str(opennmt_model.subwords())
    jobs = {name: peer}
    for precision in ("fp32", "bf16"):
        settings = {"precision": precision, "learning_rate": 0.002, "clip_norm": clip_norm}
        ours = {"toolkit": "fastnmt", "config": asdict(config), "settings": settings}
        jobs[f"fastnmt, {precision}"] = ours
    turns = [{rival: run(common | job) for rival, job in jobs.items()} for _ in range(ROUNDS)]
    results = {
        rival: {key: statistics.median(turn[rival][key] for turn in turns) for key in first}
        for rival, first in turns[0].items()
    }
    theirs, fp32, bf16 = results.values()
    # Ours has a few biases more.
    assert fp32["parameters"] == pytest.approx(theirs["parameters"], rel=0.001)

    tokens = int(lengths[:, 1].sum())
    figure("millions of parameters", theirs["parameters"] / 1e6)
    for rival, result in results.items():
        figure(f"{rival}: target tokens a second", tokens / result["seconds"])
    for rival, result in results.items():
        figure(f"{rival}: peak MB", result["megabytes"])
    figure(f"fp32: memory, % of {name}'s", 100 * fp32["megabytes"] / theirs["megabytes"], most=100)
    figure(f"bf16: times {name} in fp32", theirs["seconds"] / bf16["seconds"])
    read = (lengths[:, 0] - (not config.read_eos)).tolist()
    work = 3 * multiply_adds_as_written(config, read, tokens)  # Backward costs twice forward.
    peak = measure_peak("fp32", THREADS)
    figure("peak, G multiply-adds a second", peak / 1e9)
    return theirs["seconds"] / fp32["seconds"], 100 * work / fp32["seconds"] / peak


def test_against_opennmt(figure):
    opennmt.require()
    peer = {"toolkit": "opennmt", "options": f"{opennmt_model.MODEL} {opennmt_model.TRAINING}"}
    times, share = compare(figure, "OpenNMT-py", peer, OPENNMT_CONFIG, 64, clip_norm=5.0)
    is_near_peak = share >= ENOUGH_OF_PEAK  # Either target will do.
    figure("fp32: % of peak, as written", share, ENOUGH_OF_PEAK if is_near_peak else -math.inf)
    figure("fp32: times OpenNMT-py", times, -math.inf if is_near_peak else 3)


def test_against_marian(figure):
    pytest.importorskip("pymarian")
    converted = convert_marian(data_file("marian/model.npz"), opennmt_model.subwords())
    config = ModelConfig(**converted.manifest["config"])
    peer = {"toolkit": "marian", "options": MARIAN_OPTIONS}
    times, share = compare(figure, "Marian", peer, config, 32, clip_norm=0.0)
    figure("fp32: % of peak, as written", share)
    figure("fp32: times Marian", times, least=5)
