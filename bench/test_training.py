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
from tests import marian, opennmt
from tests.support import ROOT, data_file

THREADS, ROUNDS, WARM_UP, UPDATES = 2, 3, 4, 40
ENOUGH_OF_PEAK = 55
SPEED, TIMES, SHARE = "Target tokens a second", "Times the peer", "% of peak, as written"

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
        command = [job.get("python", sys.executable), "-m", "bench.trainers", path]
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
    for rival, result in results.items():
        figure(rival, tokens / result["seconds"], column=SPEED)
        most = round(theirs["megabytes"]) if result is fp32 else math.inf
        figure(rival, result["megabytes"], most=most, column="Peak MB")
    figure("fastnmt, bf16", theirs["seconds"] / bf16["seconds"], column=TIMES)
    read = (lengths[:, 0] - (not config.read_eos)).tolist()
    work = 3 * multiply_adds_as_written(config, read, tokens)  # Backward costs twice forward.
    peak = measure_peak("fp32", THREADS)
    return theirs["seconds"] / fp32["seconds"], 100 * work / fp32["seconds"] / peak


def test_against_opennmt(figure):
    opennmt.require()
    peer = {"toolkit": "opennmt", "options": f"{opennmt_model.MODEL} {opennmt_model.TRAINING}"}
    times, share = compare(figure, "OpenNMT-py", peer, OPENNMT_CONFIG, 64, clip_norm=5.0)
    is_near_peak = share >= ENOUGH_OF_PEAK  # Either target will do.
    figure("fastnmt, fp32", share, ENOUGH_OF_PEAK if is_near_peak else -math.inf, column=SHARE)
    figure("fastnmt, fp32", times, -math.inf if is_near_peak else 3, column=TIMES)


def test_against_marian(figure):
    converted = convert_marian(data_file("marian/model.npz"), opennmt_model.subwords())
    config = ModelConfig(**converted.manifest["config"])
    peer = {"toolkit": "marian", "options": MARIAN_OPTIONS, "python": str(marian.python())}
    times, share = compare(figure, "Marian", peer, config, 32, clip_norm=0.0)
    figure("fastnmt, fp32", share, column=SHARE)
    figure("fastnmt, fp32", times, least=5, column=TIMES)
