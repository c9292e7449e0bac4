"""The decoding options. docs/decoding.md explains them, and the engine checks their ranges."""

import operator
import os
from collections.abc import Callable, Mapping
from typing import Any, TypedDict

from fastnmt.errors import InputError

Progress = Callable[[int], object]
"""Gets the number of sentences finished, about 20 times a second. Raising cancels the call."""

STOPPED_EARLY = "the translation reached the length limit before it ended"


class Options(TypedDict, total=False):
    gnmt: bool  # GNMT's length penalty and fixed beam, with length_penalty as its alpha.
    min_length: int  # Tokens before the EOS.
    max_length: int  # Tokens, EOS included; 0 goes by the source's length.
    no_repeat_ngram: int  # Unless 0, no run of this many tokens occurs twice.
    replace_unk: bool  # Allow UNK, and put the most-attended source word in its place.
    dictionary: Mapping[str, str] | None  # Translates those words. It implies replace_unk.
    sample: bool  # Draw n_best translations at random, instead of searching.
    temperature: float
    top_k: int  # Draw from this many of the likeliest tokens; 0 is all.
    seed: int | None  # None is a new one for each call.


_SAMPLING_DEFAULTS = {"temperature": 1, "top_k": 0, "seed": None}


def engine_options(options: Options) -> dict[str, Any]:
    """Keywords for `Engine.search`, without those about UNK, which need a tokenizer."""
    keywords: dict[str, Any] = dict(options)
    for name, value in options.items():
        if name not in Options.__annotations__:
            known = ", ".join(Options.__annotations__)
            raise TypeError(f"{name!r} is not a decoding option; they are {known}")
        if not options.get("sample") and value != _SAMPLING_DEFAULTS.get(name, value):
            raise InputError(f"{name} is only for sampling; add sample=True, or --sample")
    for name in ("replace_unk", "dictionary", "seed"):
        keywords.pop(name, None)
    if options.get("sample"):
        keywords["seed"] = _seed(options.get("seed"))
    return keywords


def _seed(seed: int | None) -> int:
    if seed is None:
        return int.from_bytes(os.urandom(8))
    if not 0 <= operator.index(seed) < 1 << 64:
        raise InputError(f"seed is {seed}; it must be from 0 to 2**64 - 1")
    return seed
