"""Cho et al. 2014: does a grConv find phrases?

python -m bench.experiments.phrases [FOLDER]
"""

import numpy as np

from bench.experiments.captions import print_table
from bench.experiments.cho import train
from bench.experiments.runs import command_line, read_rows
from fastnmt.analysis.figures import save
from fastnmt.analysis.tree import NEW, Parser, draw_structure

SENTENCES = {
    "cho-tree": "Obama is the President of the United States.",
    "cho-tree-caption": "A man in a red shirt is playing with a dog.",  # No word is unknown.
}


def main():
    options = command_line(__doc__).parse_args()
    parser = Parser(train(options, "grconv-30"))
    options.pictures.mkdir(parents=True, exist_ok=True)
    for name, sentence in SENTENCES.items():
        example = parser.parse(sentence)
        save(draw_structure(example), options.pictures / f"{name}.png")
        print(sentence, [example.spell(phrase) for phrase in example.phrases], end="\n\n")

    found = [parser.parse(source) for source, _ in read_rows("test")]
    gates = np.concatenate([level for one in found for level in one.gates])
    tokens = sum(len(one.tokens) for one in found)
    figures = {
        "Nodes whose largest gate is the merge": f"{(gates.argmax(1) == NEW).mean():.0%}",
        "Mean gates: new, left, right": ", ".join(f"{x:.2f}" for x in gates.mean(0)),
        "Tokens reached from the root": f"{1 - sum(len(x.dropped) for x in found) / tokens:.0%}",
        "Phrases in a sentence": f"{np.mean([len(one.phrases) for one in found]):.1f}",
    }
    print_table(["", "On the test captions"], figures.items())


if __name__ == "__main__":
    main()
