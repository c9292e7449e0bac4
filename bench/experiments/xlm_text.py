"""The English, French and German text of the XNLI and embedding studies, and its models.

It is lower-cased, as it was for the paper's XNLI model and as MUSE's dictionaries are.
"""

from functools import cache

from bench.experiments.runs import finished
from fastnmt.atomic import replacing
from fastnmt.text.corpus import read_lines
from fastnmt.xlm.pretraining import pretrain
from fastnmt.xlm.vocabulary import learn_vocabulary
from tests.support import data_file

LANGUAGES = "en", "fr", "de"
UPDATES = 6000
_VOCABULARY = 16_000
_SETTINGS = {"batch_tokens": 2048, "pair_batch_tokens": 2048, "valid_every": 1000}
_VALID = {"en": "wmt/europarl.dev.en-fr.en", "fr": "wmt/europarl.dev.en-fr.fr"}
_VALID["de"] = "multi30k/val.de"


def lines(name):
    return [line.lower() for line in read_lines(data_file(f"data/{name}.gz"))]


def table(name):
    return [tuple(line.split("\t")) for line in lines(f"{name}.tsv")]


def vocabulary_file(path, text, size):
    """`path`, which is learnt from `text` unless it exists."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            file.write(learn_vocabulary(text, size).proto)
    return path


@cache
def _pairs():
    def aligned(stems, other):
        sides = ((lines(f"{stem}.en"), lines(f"{stem}.{other}")) for stem in stems)
        return [row for both in sides for row in zip(*both, strict=True)]

    found = {}
    for other in LANGUAGES[1:]:
        news = [f"wmt/newstest{year}.en-{other}" for year in (2013, 2014)]
        found[f"en-{other}"] = aligned(["multi30k/train", *news], other)
    found["en-fr"] += aligned(["wmt/europarl.train.en-fr"], "fr") + table("tatoeba/train.en-fr")
    return found


@cache
def _sentences():
    """Both sides of every pair, so that TLM adds only their alignment, and the task's own text."""
    found = {code: [] for code in LANGUAGES}
    for name, rows in _pairs().items():
        for side, code in enumerate(name.split("-")):
            found[code] += [row[side] for row in rows]
    found["en"] += [sentence for row in table("xnli/train-wiki.en") for sentence in row[:2]]
    return {code: list(dict.fromkeys(own)) for code, own in found.items()}


def vocabulary(folder):
    return vocabulary_file(folder / "xlm-en-fr-de.vocabulary", _sentences(), _VOCABULARY)


def pretrained(folder, objectives, threads, languages=LANGUAGES, updates=UPDATES, seed=1):
    """The run's folder. `objectives` is "mlm" or "mlm+tlm"."""
    text = {code: _sentences()[code] for code in languages}
    return finished(
        pretrain,
        folder / f"xlm-{objectives}-{'-'.join(languages)}",
        text | (_pairs() if "tlm" in objectives else {}),
        {code: lines(_VALID[code])[:1000] for code in languages},
        threads,
        vocabulary=vocabulary(folder),
        objectives=objectives.split("+"),
        preset="small",
        settings=_SETTINGS | {"updates": updates, "seed": seed},
    )
