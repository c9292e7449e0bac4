"""Nepali's perplexity alone, and with English, Hindi or both (Lample and Conneau 2019).

python -m bench.experiments.xlm_nepali [FOLDER] [--seeds 1 2]
"""

from functools import cache
from itertools import batched

import numpy as np

from bench.experiments.captions import cpu_minutes, print_table, with_interval
from bench.experiments.runs import command_line, finished
from bench.experiments.xlm_text import lines, table, vocabulary_file
from fastnmt.analysis.bootstrap import Bootstrap, estimate
from fastnmt.xlm.files import load_model
from fastnmt.xlm.models import Pretrained
from fastnmt.xlm.perplexity import measure_lines
from fastnmt.xlm.pretraining import pretrain
from fastnmt.xlm.sampling import language_shares

MIXES = ("ne",), ("ne", "en"), ("ne", "hi"), ("ne", "en", "hi")
NEPALI_UPDATES = 900
OTHER_LENGTHS = 600, 1200  # For Nepali alone, which must not lose by being stopped badly.
_VOCABULARY, _ALPHA, _VALID_ROWS = 4000, 0.3, 800
_BLOCK_LINES = 25


def _flores(part):
    sides = (lines(f"lowres/flores1.{part}.en-ne.{code}") for code in ("ne", "en"))
    return list(zip(*sides, strict=True))


def _distinct_nepali(rows, others):
    """Without what `others` has, whether as the same sentence or as another translation of it."""
    taken = {sentence for row in others for sentence in row}
    return list(dict.fromkeys(row[0] for row in rows if taken.isdisjoint(row)))


@cache
def read_text():
    """The training text by language, and the Nepali validation and test text.

    The English and the Hindi say the same things, and neither translates any of the Nepali.
    """
    held = _flores("test")
    valid, test = held[:_VALID_ROWS], held[_VALID_ROWS:]
    text = {"ne": _distinct_nepali(_flores("dev") + _flores("devtest"), held)}
    for code in ("en", "hi"):
        stems = "newstest2014.en-hi", "tico19.en-hi", "flores200.devtest"
        own = [line for stem in stems for line in lines(f"lowres/{stem}.{code}")]
        for part in ("dev", "test"):
            own += [sentence for row in table(f"xnli/{part}.{code}") for sentence in row[:2]]
        text[code] = list(dict.fromkeys(own))
    assert {row[1] for row in held}.isdisjoint(text["en"])
    return text, _distinct_nepali(valid, test), _distinct_nepali(test, [])


def trained(folder, mix, seed, threads, nepali_updates=NEPALI_UPDATES):
    """As long as it takes to expect `nepali_updates` on Nepali."""
    text, valid, _ = read_text()
    share = language_shares([len(text[code]) for code in mix], _ALPHA)[0]
    updates = round(nepali_updates / share)
    settings = {"updates": updates, "valid_every": updates // 12, "language_alpha": _ALPHA}
    return finished(
        pretrain,
        folder / f"xlm-nepali-{'-'.join(mix)}-{nepali_updates}-seed{seed}",
        {code: text[code] for code in mix},
        {"ne": valid},
        threads,
        vocabulary=vocabulary_file(folder / "xlm-nepali.vocabulary", text, _VOCABULARY),
        objectives=["clm"],
        preset="small",
        settings=settings | {"seed": seed},
    )


def perplexities(runs):
    """(1 + resamples, runs), on the test text. Neighbours share a topic, and are drawn together."""
    blocks = list(batched(read_text()[2], _BLOCK_LINES))
    counts = np.zeros((len(blocks), len(runs), 2))
    for column, run in enumerate(runs):
        model = load_model(run, Pretrained)
        for row, block in enumerate(blocks):
            found = measure_lines(model, block, "ne", "clm")
            counts[row, column] = -found["log_prob"], found["tokens"]
    sums = Bootstrap(counts).sums(np.ones(len(blocks), bool))
    return np.exp(sums[..., 0] / sums[..., 1])


def main():
    parser = command_line(__doc__)
    parser.add_argument("--seeds", nargs="+", type=int, default=[1])
    options = parser.parse_args()
    text, valid, test = read_text()
    sizes = {name: len(own) for name, own in (text | {"valid": valid, "test": test}).items()}
    print(f"Sentences: {sizes}\n")
    rows = []
    for seed in options.seeds:
        runs = [trained(options.folder, mix, seed, options.threads) for mix in MIXES]
        runs += [trained(options.folder, MIXES[0], seed, options.threads, n) for n in OTHER_LENGTHS]
        names = [*map(" + ".join, MIXES), *(f"ne, {n} updates" for n in OTHER_LENGTHS)]
        found = perplexities(runs).T
        for name, run, own in zip(names, runs, found, strict=True):
            change = with_interval(estimate(100 * (own / found[0] - 1)), "+.1f")
            rows.append([name, seed, cpu_minutes(run), f"{own[0]:.1f}", change * (run != runs[0])])
    print_table(["Text", "Seed", "CPU minutes", "Perplexity", "Change, %"], rows)


if __name__ == "__main__":
    main()
