"""How close XLM's word vectors bring translations (Lample and Conneau 2019).

python -m bench.experiments.xlm_embeddings [FOLDER]
"""

from bench.experiments.captions import print_table
from bench.experiments.runs import command_line
from bench.experiments.xlm_text import LANGUAGES, pretrained
from fastnmt.text.dictionary import read_word_pairs
from fastnmt.xlm.embeddings import Spaces, WordVectors, read_similarities
from tests.support import data_file

ALONE = {"en": 1500, "fr": 1500, "de": 600}  # Updates.
_ONE_IN = 4


def dictionary(other, part):
    return list(read_word_pairs(data_file(f"data/muse/en-{other}.{part}.txt.gz")))


def common_words(other):
    """The pairs of every fourth word of the training dictionary, which the fit then leaves out."""
    pairs = dictionary(other, "0-5000")
    words = set(list(dict.fromkeys(word for word, _ in pairs))[::_ONE_IN])
    return [pair for pair in pairs if pair[0] in words]


def spaces(options, other):
    """By name, the vectors and whether they are rotated."""

    def vectors(*arguments):
        return WordVectors.load(
            pretrained(options.folder, arguments[0], options.threads, *arguments[1:])
        )

    def alone(code):
        return vectors("mlm", [code], ALONE[code], 2 + LANGUAGES.index(code))

    separate, mlm, tlm = Spaces(alone("en"), alone(other)), vectors("mlm"), vectors("mlm+tlm")
    return {
        "separate, Procrustes": (separate, True),
        "MLM": (Spaces(mlm), False),
        "MLM, Procrustes": (Spaces(mlm), True),
        "MLM+TLM": (Spaces(tlm), False),
        "MLM+TLM, Procrustes": (Spaces(tlm), True),
    }


def report(options, title, other, rows, measure, keys):
    table = []
    for name, (space, is_rotated) in spaces(options, other).items():
        rotation, fit = space.procrustes(dictionary(other, "0-5000"), [row[:2] for row in rows])
        found = measure(space, rows, rotation if is_rotated else None)
        cells = (
            "{value:.2f} ({low:.2f} to {high:.2f}) | {random:.2f}".format(**found[k]) for k in keys
        )
        table.append([name, *cells])
    print(
        f"{title}, en-{other}: {found['used']} of {found['pairs'] - found['identical']} pairs "
        f"({found['coverage']:.1%}); Procrustes is fitted to {fit['used']}\n"
    )
    print_table(["Vectors", *(head for key in keys for head in (key, "random"))], table)


def main():
    options = command_line(__doc__).parse_args()
    for other in LANGUAGES[1:]:
        lists = {"Test dictionary": dictionary(other, "5000-6500")}
        for title, pairs in (lists | {"Common words": common_words(other)}).items():
            report(options, title, other, pairs, Spaces.distances, ["cosine", "l2"])
    judged = read_similarities(data_file("data/muse/semeval17.en-de.tsv.gz"))
    report(options, "SemEval'17", "de", judged, Spaces.correlation, ["pearson"])


if __name__ == "__main__":
    main()
