"""Two toy languages that share only their numerals, and short runs on them."""

import functools
import random

from fastnmt.xlm.vocabulary import learn_vocabulary

WORDS = {
    "en": ["cat", "dog", "bird", "fish", "horse", "mouse"],
    "fr": ["chat", "chien", "oiseau", "poisson", "cheval", "souris"],
}
SHORT = {
    "width": 16,
    "layers": 1,
    "heads": 2,
    "updates": 6,
    "valid_every": 2,
    "batch_tokens": 64,
    "stream_length": 8,
    "precision": "fp32",
}


def lines(language, count, seed, numbered=0.5):
    """Three to five words. Each may be followed by its own numeral. One seed, one meaning."""
    draw, sentences = random.Random(seed), []
    for _ in range(count):
        meanings = [draw.randrange(6) for _ in range(draw.randint(3, 5))]
        words = (WORDS[language][i] + f" {i}" * (draw.random() < numbered) for i in meanings)
        sentences.append(" ".join(words))
    return sentences


def pairs(count, seed, numbered=0.5):
    return list(zip(*(lines(code, count, seed, numbered) for code in WORDS), strict=True))


TEXT = {"en": lines("en", 60, 1), "fr": lines("fr", 40, 2)}
PAIRS = {"en-fr": pairs(40, 3)}


@functools.cache
def vocabulary():
    return learn_vocabulary(TEXT, 400)
