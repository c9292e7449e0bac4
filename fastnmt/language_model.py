"""Scoring and sampling text with a recurrent language model, over the native engine."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import overload

from fastnmt.alignment import write
from fastnmt.decoding import Options, Progress, engine_options
from fastnmt.errors import InputError
from fastnmt.loaded import Loaded, Models, as_list, encode
from fastnmt.text.tokenizer import Tokenizer

MAX_LENGTH = 256  # By default. There is no source to take a limit from.
_NO_SOURCE = [0]


@dataclass(slots=True)
class Sample:
    text: str
    tokens: list[str]  # With the EOS unless it `hit_length_limit`.
    log_prob: float
    hit_length_limit: bool = False

    def __str__(self) -> str:
        return self.text


class LanguageModel(Loaded):
    """A loaded language model, or an ensemble. The arguments are those of `Translator`."""

    _READS_SOURCE = False
    _NOUN = "a recurrent language model"
    _WRONG_KIND = (
        "it is a translator, not a language model; use fastnmt.Translator or `fastnmt translate`"
    )

    def __init__(
        self,
        model: Models,
        device: str = "cpu",
        precision: str | None = None,
        threads: int | None = None,
    ) -> None:
        super().__init__(model, device, precision, threads)

    @property
    def tokenizer(self) -> Tokenizer:
        return self.target_tokenizer

    def measure(
        self, lines: str | Iterable[str], *, progress: Progress | None = None
    ) -> list[tuple[float, int]]:
        """Each line's log-probability and its number of tokens, both with the EOS."""
        [targets] = encode(as_list(lines), "line", self._target)
        sources, *others = self._no_sources(len(targets))
        scores = self.engine.score(sources, targets, progress, others)
        return list(zip(scores, map(len, targets), strict=True))

    @overload
    def score(  # type: ignore[overload-overlap]
        self, text: str, *, progress: Progress | None = ...
    ) -> float: ...

    @overload
    def score(self, text: Iterable[str], *, progress: Progress | None = ...) -> list[float]: ...

    def score(
        self, text: str | Iterable[str], *, progress: Progress | None = None
    ) -> float | list[float]:
        """The log-probability of a line, or of each of many, EOS included."""
        scores = [log_prob for log_prob, _ in self.measure(text, progress=progress)]
        return scores[0] if isinstance(text, str) else scores

    def perplexity(self, text: str | Iterable[str], *, progress: Progress | None = None) -> float:
        """For each token, EOS included. Each line starts afresh, and blank ones are left out."""
        measured = [one for one in self.measure(text, progress=progress) if one[1] > 1]
        return perplexity_of(sum(one[0] for one in measured), sum(one[1] for one in measured))

    def sample(
        self,
        prefix: str = "",
        count: int = 1,
        *,
        seed: int | None = None,
        temperature: float = 1.0,
        top_k: int = 0,
        min_length: int = 0,
        max_length: int = MAX_LENGTH,
        no_repeat_ngram: int = 0,
        first: int = 0,
        progress: Progress | None = None,
    ) -> list[Sample]:
        """Draw lines that start with `prefix`: the seed's samples from number `first` on."""
        if count < 0 or first < 0:
            raise InputError(f"count is {count} and first is {first}; neither may be negative")
        options = Options(
            sample=True,
            seed=seed,
            temperature=temperature,
            top_k=top_k,
            min_length=min_length,
            max_length=max_length or MAX_LENGTH,
            no_repeat_ngram=no_repeat_ngram,
        )
        sources, *others = self._no_sources(count)
        found = self.engine.search(
            sources,
            other_sources=others,
            prefixes=self._encode_prefixes([prefix], options["max_length"]) * count,
            indices=range(first, first + count),
            progress=progress,
            **engine_options(options),
        )
        samples = []
        for [(ids, log_prob, _, _)] in found.hypotheses():
            tokens = self._spell(ids, prefix)
            text = write(self.tokenizer, ids, tokens)
            samples.append(Sample(text, tokens, log_prob, ids[-1] != self.tokenizer.eos))
        return samples

    def _no_sources(self, count: int) -> list[list[list[int]]]:
        return [[_NO_SOURCE] * count] * len(self._sources)


def perplexity_of(log_prob: float, tokens: int) -> float:
    if not tokens:
        raise InputError("there is no text to measure")
    try:
        return math.exp(-log_prob / tokens)
    except OverflowError:
        return math.inf
