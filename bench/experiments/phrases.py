"""Cho et al. 2014: does a grConv find phrases? Its merges are compared with UD's trees.

python -m bench.experiments.phrases [FOLDER] [--seeds 1 2]
"""

import random
from typing import NamedTuple

import conllu
import numpy as np
import torch

from bench.experiments.captions import WORD_MODEL, cpu_minutes, print_table, with_interval, words
from bench.experiments.cho import DECODER, SIZES
from bench.experiments.runs import command_line, trained
from fastnmt import Translator
from fastnmt.analysis.bootstrap import Bootstrap, estimate
from fastnmt.analysis.figures import save
from fastnmt.analysis.labels import unknown_places
from fastnmt.analysis.tree import NEW, Parser, draw_structure
from fastnmt.export.pytorch import export_model, load_model
from fastnmt.metrics import corpus_metrics
from fastnmt.models import Seq2Seq
from fastnmt.models.initialization import initialize
from fastnmt.text.base import SPACE
from fastnmt.text.corpus import read_lines, stream_aligned, stream_pairs
from tests.support import data_file

SENTENCE = "Obama is the President of the United States."
MOST_WORDS, MOST_UNKNOWN = 20, 2
WIDTHS = range(2, 6)
UNTRAINED, SWAPS = 20, 20
TREEBANKS = "en_ewt-ud-dev", "en_ewt-ud-test", "en_pud-ud-test"


def short(rows):
    return [row for row in rows if words(row) <= MOST_WORDS]


def wmt(name):
    return short(stream_aligned([data_file(f"data/wmt/{name}.en-fr.{x}.gz") for x in ("en", "fr")]))


def tatoeba(part):
    return short(stream_pairs(data_file(f"data/tatoeba/{part}.en-fr.tsv.gz")))


def train(options):
    """Parliament and news have the paper's words, and Tatoeba can be learnt in minutes."""
    text = [row for name in ("europarl.train", "newstest2013", "newstest2014") for row in wmt(name)]
    text += tatoeba("train")[::3]
    random.Random(0).shuffle(text)
    valid = wmt("europarl.dev")[:200] + tatoeba("dev")[::5]
    settings = WORD_MODEL | DECODER | SIZES["grconv"] | {"source_vocab_size": 6000}
    print(f"{len(text):,} training pairs")
    return [
        trained(
            options.folder,
            f"phrases-{n}",
            text,
            valid,
            "grconv",
            options.threads,
            **settings,
            seed=n,
        )
        for n in options.seeds
    ]


class Tree(NamedTuple):
    text: str
    spans: dict[int, dict[int, tuple[bool, bool]]]  # By width and first word: see `judge`.


def judge(sentence, first, width):
    """Whether these words are a whole subtree, and whether they are at least connected.

    Punctuation is ignored. In "of the United States", "the United States" is only connected.
    """
    inside = range(first + 1, first + width + 1)
    edges = [(x["id"] in inside, x["head"] in inside) for x in sentence if x["upos"] != "PUNCT"]
    is_connected = edges.count((True, False)) == 1
    return is_connected and (False, True) not in edges, is_connected


def read_trees(tokenizer):
    """The sentences that the model cuts into UD's words, and mostly knows."""
    for name in TREEBANKS:
        for parsed in conllu.parse("\n".join(read_lines(data_file(f"data/ud/{name}.conllu.gz")))):
            text, sentence = parsed.metadata["text"], [x for x in parsed if type(x["id"]) is int]
            tokens = [token.removeprefix(SPACE) for token in tokenizer.tokens(text)[:-1]]
            if (
                tokens == [x["form"] for x in sentence]
                and len(tokens) <= MOST_WORDS
                and len(unknown_places(tokenizer, text)) <= MOST_UNKNOWN
                and (spans := choices(sentence))
            ):
                yield Tree(text, spans)


def choices(sentence):
    """The spans without punctuation, of each width that has several to choose from."""
    spans = {
        width: {
            first: judge(sentence, first, width)
            for first in range(len(sentence) - width + 1)
            if all(x["upos"] != "PUNCT" for x in sentence[first : first + width])
        }
        for width in WIDTHS
    }
    return {width: found for width, found in spans.items() if len(found) > 1}


def strongest(trees, structures):
    """(sentences, 2): how many of the spans with their width's largest merge gate are right."""

    def chosen(tree, gates):
        for width, spans in tree.spans.items():
            yield spans[max(spans, key=gates[width - 2][:, NEW].__getitem__)]

    pairs = zip(trees, structures, strict=True)
    return np.array([np.sum([*chosen(tree, one.gates)], 0) for tree, one in pairs])


def swapped(trees, structures):
    """With the gates of other sentences of the same length: what position alone achieves."""
    others = [
        [x for x in structures if len(x.tokens) == len(one.tokens) and x is not one]
        for one in structures
    ]
    choose = random.Random(0).choice
    return np.mean([strongest(trees, map(choose, others)) for _ in range(SWAPS)], 0)


def by_rule(trees, rule):
    """The same for a rule that sees no word. It is given a width's verdicts, from the left."""
    rows = ([rule(np.array([*spans.values()])) for spans in tree.spans.values()] for tree in trees)
    return np.array([np.sum(row, 0) for row in rows])


def untrained_parsers(run, translator):
    config, path = load_model(run).config, run.parent / "phrases-untrained.safetensors"
    tokenizers = translator.source_tokenizer, translator.target_tokenizer
    for seed in range(UNTRAINED):
        torch.manual_seed(seed)
        initialize(model := Seq2Seq(config), "scaled", 0)
        export_model(model, tokenizers).save(path)
        yield Parser(path)


def print_agreement(trees, hits, controls):
    """`hits` holds each row's counts, and the rows to compare it with."""
    counts = np.array([len(tree.spans) for tree in trees])
    table = np.stack([np.column_stack([one, counts]) for one, _ in hits.values()], 1)
    sums = Bootstrap(table).sums(np.ones(len(trees), bool)).swapaxes(0, 1)
    shares = dict(zip(hits, 100 * sums[..., :2] / sums[..., 2:], strict=True))
    rows = []
    for label, (_, baselines) in hits.items():
        rows.append([label, *(f"{x:.1f}" for x in shares[label][0])])
        for other in baselines:
            gains = (shares[label] - shares[other]).T
            rows.append([f"  minus {other}", *(with_interval(estimate(x), "+.1f") for x in gains)])
    others = 100 * np.sum(controls, 1) / counts.sum()
    ranges = (f"{x.mean():.1f} ({x.min():.1f} to {x.max():.1f})" for x in others.T)
    rows.append([f"{UNTRAINED} untrained: mean (least to most)", *ranges])
    title = f"{counts.sum():,} choices in {len(trees):,} sentences"
    print_table([title, "A whole subtree, %", "Connected, %"], rows)


def describe(run, structures, threads):
    sources, references = zip(*tatoeba("test"), strict=True)
    results = Translator(run, threads=threads).translate(sources, attention=False)
    gates = np.concatenate([level for one in structures for level in one.gates])
    return {
        "Run": run.name,
        "CPU minutes": cpu_minutes(run),
        "Tatoeba BLEU": f"{corpus_metrics([x.text for x in results], [references])[0].score:.1f}",
        "Mean gates: new, left, right": ", ".join(f"{x:.2f}" for x in gates.mean(0)),
        "Nodes whose largest gate is the merge": f"{(gates.argmax(1) == NEW).mean():.1%}",
        "Sentences with a phrase": f"{np.mean([bool(one.phrases) for one in structures]):.0%}",
    }


def main():
    command = command_line(__doc__)
    command.add_argument("--seeds", type=int, nargs="+", default=[1])
    options = command.parse_args()
    runs = train(options)
    translator = Translator(runs[0], threads=1)
    trees = list(read_trees(translator.source_tokenizer))
    hits = {
        "a random span": (by_rule(trees, lambda verdicts: verdicts.mean(0)), []),
        "the last span": (by_rule(trees, lambda verdicts: verdicts[-1]), []),
    }
    facts = []
    for run in runs:
        parser = Parser(run)
        example = parser.parse(SENTENCE)
        phrases = [example.spell(phrase) for phrase in example.phrases]
        print(f"{run.name}: {len(example.unknown)} unknown words, phrases {phrases}\n")
        if run == runs[0]:
            options.pictures.mkdir(parents=True, exist_ok=True)
            save(draw_structure(example), options.pictures / "cho-tree.png")
        structures = [parser.parse(tree.text) for tree in trees]
        control = f"{run.name}, swapped"
        hits[run.name] = strongest(trees, structures), ["a random span", control]
        hits[control] = swapped(trees, structures), []
        facts.append(describe(run, structures, options.threads))
    print_table(facts[0], [one.values() for one in facts])
    controls = [
        strongest(trees, [parser.parse(tree.text) for tree in trees])
        for parser in untrained_parsers(runs[0], translator)
    ]
    print_agreement(trees, hits, controls)


if __name__ == "__main__":
    main()
