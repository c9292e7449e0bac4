"""Small treebanks, for the probing tests."""

import random

from fastnmt.analysis.probing.treebank import read_treebank

TAGS = {"one": "NOUN", "two": "NOUN", "three": "NOUN", "four": "VERB", "five": "ADJ"}


def line(number, form, upos="X", features="_", misc="_", head="0"):
    return "\t".join([str(number), form, "_", upos, "_", features, head, "dep", "_", misc])


def write(path, sentences):
    """Each sentence is a list of lines."""
    path.write_text("".join("\n".join(lines) + "\n\n" for lines in sentences), "utf-8")
    return path


def toy(path, count, seed=0, tags=TAGS):
    """A word decides its part of speech, and the word before it decides its Case."""
    rng, sentences = random.Random(seed), []
    for _ in range(count):
        forms = rng.choices(list(tags), k=rng.randint(2, 8))
        cases = ["Nom", *("Acc" if tags[form] == "NOUN" else "Nom" for form in forms)]
        sentences.append(
            [line(i + 1, form, tags[form], f"Case={cases[i]}") for i, form in enumerate(forms)]
        )
    return read_treebank(write(path, sentences))
