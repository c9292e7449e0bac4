"""The model that OpenNMT-py is raced on, trained by it on Multi30k English-French."""

import tempfile
from pathlib import Path

from fastnmt.text.corpus import read_aligned
from tests import opennmt
from tests.support import ROOT, data_file

VOCABULARY = 8000
MODEL = (
    "-encoder_type brnn -rnn_type GRU -layers 1 -hidden_size 512 -word_vec_size 256 "
    f"-global_attention general -input_feed 1 -src_vocab_size {VOCABULARY} "
    f"-tgt_vocab_size {VOCABULARY}"
)
TRAINING = (
    "-batch_size 64 -optim adam -learning_rate 0.002 -max_grad_norm 5 -dropout 0.1 "
    "-label_smoothing 0.1"
)
# Enough for translations of a natural length, which is what decoding speed depends on.
STEPS = 500


def subwords():
    return data_file("marian/vocab.spm")


def subword_options():
    return opennmt.subword_options(subwords(), subwords())


def multi30k(part):
    files = [data_file(f"data/multi30k/{part}.{language}.gz") for language in ("en", "fr")]
    return read_aligned(files)


def checkpoint():
    """Takes a few minutes the first time, and is then kept under build/."""
    path = ROOT / "build" / f"opennmt-multi30k-{STEPS}.pt"
    if not path.exists():
        opennmt.require()
        pairs = list(zip(*multi30k("train"), strict=True))
        options = f"{MODEL} {TRAINING} {subword_options()}"
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            lists = [opennmt.list_pieces(subwords())] * 2
            opennmt.train(Path(folder), pairs, lists, STEPS, options).rename(path)
    return path
