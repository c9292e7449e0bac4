"""Tiny XLM models."""

import functools

import torch

from fastnmt.text.tokenizer import learn_tokenizer
from fastnmt.xlm.models import EncoderDecoder, Pretrained
from fastnmt.xlm.transformer import Config

TINY = Config(width=24, layers=2, heads=3, positions=64, dropout=0.1)
LANGUAGES = ("en", "fr", "de")
LINES = ["the cat sees a dog", "le chat voit un chien", "die Katze sieht einen Hund"]


@functools.cache
def tokenizer():
    return learn_tokenizer(LINES * 5, 330)


def randomized(model, seed=0):
    """With no weight at a value that would hide a mistake, such as a bias of 0."""
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            weight.normal_(name.endswith("norm.weight"), 0.3, generator=generator)
    return model.eval()


def pretrained(objectives=("mlm",), config=TINY, seed=0):
    return randomized(Pretrained(config, tokenizer(), LANGUAGES, objectives), seed)


def encoder_decoder(directions=(("en", "fr"), ("fr", "en")), config=TINY, seed=0):
    return randomized(EncoderDecoder(config, tokenizer(), LANGUAGES, directions), seed)
