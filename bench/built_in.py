"""Train the built-in model: `python -m bench.built_in FOLDER` writes FOLDER/en-fr.safetensors."""

import re
import sys
from pathlib import Path

from fastnmt.export.model_file import ModelFile
from fastnmt.text.corpus import read_pairs
from fastnmt.training.trainer import Control, train
from fastnmt.training.workers import tune_process
from tests.support import data_file

NOTE = (
    "English to French, good for short everyday sentences. Trained on sentence pairs by the "
    "contributors of tatoeba.org, as selected by manythings.org/anki (CC BY 2.0)."
)
FIRST = {"vocab_size": 6000, "epochs": 7, "learning_rate": 0.003}
SECOND = {"epochs": 1, "learning_rate": 0.0005, "valid_metric": "loss"}
BOTH = {"dropout": 0.1, "weight_decay": 0.1}
SHORT = 3  # Words.


def pairs_of(part):
    return list(zip(*read_pairs(data_file(f"data/tatoeba/{part}.en-fr.tsv.gz")), strict=True))


def as_typed(pair, lower):
    """Without the final mark, which every Tatoeba sentence has and many users leave out."""
    source, target = pair
    if not source.endswith("?"):
        target = re.sub(r"\s*[.!]$", "", target)
    source = re.sub(r"[.!?]$", "", source)
    return source[0].lower() + source[1:] if lower else source, target


def mixed(pairs, every):
    """Short pairs in three forms, and one in `every` of the others in one of them."""
    for i, pair in enumerate(pairs):
        forms = [pair, as_typed(pair, False), as_typed(pair, True), pair]
        if len(pair[0].split()) <= SHORT:
            yield from forms[:3]
        elif i % every == 0:
            yield forms[i // every % len(forms)]


def main():
    folder = Path(sys.argv[1])
    tune_process()
    text, valid, control = pairs_of("train"), pairs_of("dev"), Control(on_event=print)
    first, second = folder / "first", folder / "second"
    if not second.exists():  # Or the first is done.
        train(text, first, valid, settings=BOTH | FIRST, control=control)
    text, valid = list(mixed(text, 2)), list(mixed(valid, 1))
    train(text, second, valid, settings=BOTH | SECOND, init_from=first, control=control)
    file = ModelFile.load(second).with_precision("int8")
    file.manifest["about"]["note"] = NOTE
    file.save(folder / "en-fr.safetensors")


if __name__ == "__main__":
    main()
