"""What a model reads and what it must predict: CLM, MLM, TLM, and the denoiser's noise.

Answers have the shape of the tokens, with NO_TOKEN where nothing is predicted.
"""

import torch
from torch import Generator, Tensor

from fastnmt.ops.functional import NO_TOKEN
from fastnmt.xlm.models import Model, Pair
from fastnmt.xlm.transformer import Text

MASK_SHARE = 0.15
_BLANKED, _REPLACED = 0.8, 0.1  # Of the selected tokens. The rest stay.


def next_tokens(streams: Tensor, language: int) -> tuple[Text, Tensor]:
    """CLM, on streams that are one token longer than what the model reads."""
    return Text.of(streams[:, :-1], language), streams[:, 1:]


def count_selected(eligible: int, share: float) -> int:
    return max(1, round(share * eligible))


def masked(
    model: Model,
    text: Text,
    share: float = MASK_SHARE,
    weights: Tensor | None = None,
    generator: Generator | None = None,
) -> tuple[Text, Tensor]:
    """MLM. `weights` has each id's weight in the selection, which is otherwise uniform."""
    tokens = text.tokens.flatten()
    eligible = ((text.tokens != NO_TOKEN) & (text.positions != 0)).flatten().nonzero()[:, 0]
    chances = torch.ones(len(eligible)) if weights is None else weights[tokens[eligible]]
    count = count_selected(len(eligible), share)
    places = eligible[torch.multinomial(chances, count, generator=generator)]
    fates = torch.rand(count, generator=generator)
    others = torch.randint(len(model.tokenizer), (count,), generator=generator)
    shown = torch.where(fates < _BLANKED + _REPLACED, others, tokens[places])
    shown[fates < _BLANKED] = model.mask
    answers = torch.full_like(tokens, NO_TOKEN).index_put((places,), tokens[places])
    tokens = tokens.index_put((places,), shown)
    return text._replace(tokens=tokens.view_as(text.tokens)), answers.view_as(text.tokens)


def side_by_side(model: Model, source: Tensor, target: Tensor, pair: Pair) -> Text:
    """What TLM masks: both sentences between EOSes, each with its language and its positions."""
    first, second = model.opened(source, pair[0]), model.opened(target, pair[1])
    tokens, languages, positions = (
        torch.cat([one.expand_as(first.tokens), other.expand_as(second.tokens)], 1)
        for one, other in zip(first, second, strict=True)
    )
    order = real_first(tokens)
    return Text(*(part.gather(1, order) for part in (tokens, languages, positions)))


def real_first(tokens: Tensor) -> Tensor:
    """The columns that move each row's padding to its end, and leave out what no row then needs."""
    is_padding = tokens == NO_TOKEN
    return is_padding.argsort(dim=1, stable=True)[:, : int((~is_padding).sum(1).max())]


def corrupted(
    model: Model,
    sentences: Tensor,
    shuffle: float,
    drop: float,
    blank: float,
    generator: Generator | None = None,
) -> Tensor:
    """Shuffle, drop and blank the tokens of padded sentences. Each keeps its EOS, and one token."""
    places = torch.arange(sentences.shape[1])
    words = (sentences != NO_TOKEN).sum(1, keepdim=True) - 1
    is_word = places < words
    jitter, drops, spared, blanks = torch.rand(4, *sentences.shape, generator=generator)
    keys = places + shuffle * torch.where(is_word, jitter, 1).double()
    tokens = sentences.gather(1, keys.argsort(dim=1, stable=True))
    is_dropped = is_word & (drops < drop)
    is_dropped &= ~(
        is_dropped.sum(1, keepdim=True).eq(words) & (places == (spared[:, :1] * words).long())
    )
    tokens = tokens.masked_fill(is_word & (blanks < blank), model.mask)
    tokens = tokens.masked_fill(is_dropped, NO_TOKEN)
    return tokens.gather(1, real_first(tokens))
