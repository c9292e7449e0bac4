"""A pretrained model's perplexity on text, which it reads as streams, as it did in training."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import batched, chain
from typing import NamedTuple

import torch
from torch import Tensor

from fastnmt.errors import InputError
from fastnmt.ops.functional import NO_TOKEN, pad
from fastnmt.xlm.models import Pretrained
from fastnmt.xlm.objectives import masked, next_tokens
from fastnmt.xlm.transformer import Text

_TOKENS_AT_ONCE = 4096


class Measured(NamedTuple):
    loss: float  # Summed, in nats.
    tokens: int  # Those that were predicted.

    @property
    def perplexity(self) -> float:
        return math.exp(min(self.loss / self.tokens, 700))


@torch.no_grad()
def measure_batches(
    model: Pretrained, batches: Iterable[tuple[Text, Tensor]], causal: bool
) -> Measured:
    loss, tokens = 0.0, 0
    for text, answers in batches:
        loss += float(model.loss(text, answers, causal))
        tokens += int((answers != NO_TOKEN).sum())
    return Measured(loss, tokens)


def measure(
    model: Pretrained, sentences: Iterable[Sequence[int]], language: str, objective: str
) -> Measured:
    """With "clm", on every token once; with "mlm", on the same uniform 15% for every model.

    Sentences end with EOS. The model must be in eval mode.
    """
    number, generator = model.language(language), torch.Generator().manual_seed(0)
    length = min(model.config.stream_length, model.config.positions)
    causal = objective == "clm"
    # A stream starts with the last token of the one before, which it does not predict.
    streams = _overlapping(model.eos, chain.from_iterable(sentences), length - (not causal))
    batches = map(pad, batched(streams, max(1, _TOKENS_AT_ONCE // length)))
    if causal:
        return measure_batches(model, (next_tokens(batch, number) for batch in batches), True)
    texts = (Text.of(batch, number) for batch in batches)
    return measure_batches(model, (masked(model, t, generator=generator) for t in texts), False)


def choose_objectives(model: Pretrained, wanted: str | None) -> list[str]:
    """TLM trains the masked prediction too."""
    known = sorted({"clm" if objective == "clm" else "mlm" for objective in model.objectives})
    if wanted is not None and wanted not in known:
        raise InputError(
            f"the objective is {wanted!r}; it measures {' and '.join(known)} on this model"
        )
    return known if wanted is None else [wanted]


def measure_lines(
    model: Pretrained, lines: Iterable[str], language: str, objective: str
) -> dict[str, float]:
    """Empty lines do not count. Bits per character compare models whose vocabularies differ."""
    counted = characters = 0

    def sentences() -> Iterator[list[int]]:
        nonlocal counted, characters
        for line in lines:
            if (ids := model.tokenizer.encode(line))[1:]:
                counted += 1
                characters += len(model.tokenizer.normalize(line)) + 1  # With the line's end.
                yield ids

    found = measure(model, sentences(), language, objective)
    if not counted:
        raise InputError(f"the text of {language} is empty")
    figures = {"perplexity": found.perplexity, "log_prob": -found.loss, "tokens": found.tokens}
    if objective == "clm":
        figures["bits_per_character"] = found.loss / math.log(2) / characters
    return figures | {"lines": counted}


def _overlapping(first: int, ids: Iterable[int], new: int) -> Iterator[list[int]]:
    for chunk in batched(ids, new):
        yield [first, *chunk]
        first = chunk[-1]
