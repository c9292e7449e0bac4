"""A 100-best list under a model trained by Marian: file to file, each in a new process."""

import subprocess

from bench.experiments.runs import write_lines
from fastnmt import Translator
from fastnmt.export.marian import convert_marian
from fastnmt.rescoring.moses import parse_n_best
from fastnmt.text.corpus import read_lines
from tests import marian
from tests.support import COMMAND, data_file

THREADS, SENTENCES, BEST = 2, 30, 100
MARIAN_BATCHES = "--mini-batch 64 --maxi-batch 100 --maxi-batch-sort trg -w 512"


def run(*command):
    subprocess.run(list(map(str, command)), check=True)


def test_a_100_best_list(race, figure, tmp_path):
    peer = marian.command("score")
    weights, vocab = data_file("marian/model.npz"), data_file("marian/vocab.spm")
    model, listed = tmp_path / "model.safetensors", tmp_path / "list"
    convert_marian(weights, vocab).save(model)
    lines = list(read_lines(data_file("data/multi30k/test2016.en.gz")))[:SENTENCES]
    source = write_lines(tmp_path / "source", lines)
    search = f"--beam-size {BEST} --n-best {BEST} --moses".split()
    run(*COMMAND, "translate", "-m", model, "-i", source, "-o", listed, *search)

    ours = [*COMMAND, "rescore", "n-best", "-m", model, "--source", source, "-i", listed]
    ours += ["-o", tmp_path / "NMT", "--threads", THREADS]
    peer += ["--n-best", "-m", weights]
    peer += ["-v", vocab, vocab, "-t", source, listed, "-o", tmp_path / "Score"]
    peer += f"--cpu-threads {THREADS} --quiet {MARIAN_BATCHES}".split()
    seconds, peers = race(lambda: run(*ours), {"Marian": lambda: run(*peer)}, rounds=2)

    entries, theirs = (list(parse_n_best(read_lines(tmp_path / n), n)) for n in ("NMT", "Score"))
    figure("fastnmt: candidates a second", len(entries) / seconds)
    figure("Marian: candidates a second", len(entries) / peers["Marian"])
    figure("times Marian", peers["Marian"] / seconds, least=5)
    pairs = zip(entries, theirs, strict=True)
    difference = max(abs(one.feature("NMT") - other.feature("Score")) for one, other in pairs)
    figure("largest difference in log-probability, thousandths", 1000 * difference, most=1)

    translator = Translator(model, threads=THREADS)
    sources = translator.source_tokenizer.encode_many([lines[entry.id] for entry in entries])
    targets = translator.target_tokenizer.encode_many([entry.text for entry in entries])
    work = translator.engine.force(sources, targets)
    figure("times that a source is encoded", work.encoded / SENTENCES, most=1)
    figure("% of the candidates' tokens that are decoded", 100 * work.rows / sum(map(len, targets)))
