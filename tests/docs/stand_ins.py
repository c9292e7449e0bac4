"""Tiny files in the place of those that the manual's examples name."""

import gzip
import re
from functools import cache, partial
from itertools import product
from pathlib import Path

from fastnmt import Translator
from fastnmt.xlm import files, models
from tests.analysis import treebanks
from tests.docs.pages import blocks
from tests.support import ROOT
from tests.text_models import save_text_model
from tests.xlm.support import TINY

WORDS = {"dog": "chien", "cat": "chat", "book": "livre", "car": "voiture", "house": "maison"}
OTHER_WORDS = {"day": "jour", "night": "nuit", "water": "eau", "bed": "lit", "door": "porte"}
PAIRS = [
    (f"My {first} and my {second}.", f"Mon {WORDS[first]} et mon {WORDS[second]}.")
    for first, second in product(WORDS, WORDS)
]
ENGLISH, FRENCH = map(list, zip(*PAIRS, strict=True))
LABELLED = [(*pair, "yes" if i % 2 else "no") for i, pair in enumerate(PAIRS)]
LANGUAGES = ("en", "fr", "de", "ne", "hi")


def _lines(lines):
    def write(path):
        data = "".join(f"{line}\n" for line in lines).encode()
        path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)

    return write


def _table(rows):
    return _lines(["\t".join(row) for row in rows])


def _n_best(features):
    return _lines([f"{i} ||| {line} ||| {features} ||| -1" for i, line in enumerate(FRENCH)])


def _treebank(path):
    treebanks.toy(path, len(PAIRS))
    path.write_text(re.sub(r"(?m)^1\t", "# text_en = My dog.\n1\t", path.read_text()))


def _in_folder(path):
    path.mkdir()
    return path / "model.safetensors"


def _recurrent(preset, path):
    save_text_model(_in_folder(path), preset, eos_bias=5)


@cache
def _tokenizer():
    return Translator().source_tokenizer


def _xlm(kind, facts, path):
    files.save_model(kind(TINY, _tokenizer(), LANGUAGES, facts), _in_folder(path))


def _sweep_file(path):
    [block] = (one for one in blocks(ROOT / "docs/sweeps.md") if one.language == "toml")
    path.write_text(block.text)
    provide(re.findall(r'"(.+?)"', block.text), block)


# The first that fits counts. Before the colon come the page and the section.
_MAKERS = {
    r".*#language-models:run": partial(_recurrent, "lm"),
    r".*#xlm-translators:run": partial(_xlm, models.EncoderDecoder, [("en", "fr"), ("fr", "en")]),
    r".*:run\d?": partial(_recurrent, "cgru"),
    r".*:model\.safetensors": save_text_model,
    r".*:grconv-run": partial(_recurrent, "grconv"),
    r".*:(pretrained|english|french)": partial(_xlm, models.Pretrained, ["mlm"]),
    r".*:clm": partial(_xlm, models.Pretrained, ["clm"]),
    r".*:nli": partial(_xlm, models.Classifier, ["no", "yes"]),
    r".*:..-..\.test\.txt": _table(WORDS.items()),
    r".*:..-..\.train\.txt": _table(OTHER_WORDS.items()),
    r".*:semeval.*": _table((*pair, str(i)) for i, pair in enumerate(WORDS.items())),
    r"xlm-classifying.*:(train|dev|test).*\.tsv": _table(LABELLED),
    r".*:[\w.]+\.tsv": _table(PAIRS),
    r".*:[\w.-]+\.conllu": _treebank,
    r".*:\w+\.nbest\.gz": _n_best("LM0= -2"),
    r".*:phrase-table\.gz": _lines(["the dog ||| le chien ||| 0.6 0.3"]),
    r".*:\w+\.en(\.gz)?": _lines(ENGLISH),
    r".*:\w+\.(fr|de|ne|hi)": _lines(FRENCH),
    r".*:study\.toml": _sweep_file,
    r".*:examples/.*": lambda _: Path("examples").symlink_to(ROOT / "examples"),
}


def provide(words, block):
    """In the current folder, make those of a block's words that name a missing file."""
    for word in words:
        place = f"{block.page.name}#{block.section}:{word}"
        make = next((make for key, make in _MAKERS.items() if re.fullmatch(key, place)), None)
        if make and not Path(word).exists():
            make(Path(word))
