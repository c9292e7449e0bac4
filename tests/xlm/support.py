"""Tiny XLM models."""

import functools
from unittest.mock import patch

import pytest
import torch

from fastnmt.text.tokenizer import learn_tokenizer
from fastnmt.xlm.models import EncoderDecoder, Pretrained
from fastnmt.xlm.transformer import Config
from tests.training.support import Killed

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


def assert_rate(hits, trials, chance):
    """Within five standard deviations of the binomial."""
    hits, trials, chance = float(hits), float(trials), float(chance)
    assert abs(hits - trials * chance) <= 5 * (trials * chance * (1 - chance)) ** 0.5


def started(kind, run):
    """The task of this kind that `run` makes, before its first update."""
    with (
        patch.object(kind, "batches", autospec=True, side_effect=Killed) as batches,
        pytest.raises(Killed),
    ):
        run()
    return batches.call_args.args[0]
