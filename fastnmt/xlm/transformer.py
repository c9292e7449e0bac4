"""XLM's Transformer. Values are rows, one for each token; only attention knows of sentences."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from fastnmt.errors import InputError
from fastnmt.ops import functional as ops

Inner = Callable[[Tensor], Tensor]
"""Takes the rows of a sublayer's first product to those that its second reads."""

_EPSILON = 1e-12
_LEAST = {"width": 1, "layers": 1, "heads": 1, "positions": 4, "stream_length": 2}
_MOST = 1 << 20


@dataclass(frozen=True)
class Config:
    width: int = 256
    layers: int = 3
    heads: int = 4
    positions: int = 512
    stream_length: int = 64  # CLM and MLM train no later position than this.
    dropout: float = 0.1
    attention_dropout: float = 0.0

    def __post_init__(self) -> None:
        for key, least in _LEAST.items():
            if type(value := getattr(self, key)) is not int or not least <= value <= _MOST:
                raise InputError(
                    f"{key} is {value}; it must be a whole number from {least} to {_MOST:,}"
                )
        for key in ("dropout", "attention_dropout"):
            if not 0 <= getattr(self, key) < 1:
                raise InputError(f"{key} is {getattr(self, key)}; it must be from 0 to below 1")
        if self.width % self.heads:
            raise InputError(f"width is {self.width}, which {self.heads} heads do not divide")


class Text(NamedTuple):
    """A batch. `languages` and `positions` broadcast to `tokens`."""

    tokens: Tensor  # (sentences, time), padded on the right with NO_TOKEN.
    languages: Tensor
    positions: Tensor

    @classmethod
    def of(cls, tokens: Tensor, language: int) -> "Text":
        positions = torch.arange(tokens.shape[1], device=tokens.device)
        return cls(tokens, tokens.new_tensor(language), positions)

    def to(self, device: torch.device) -> "Text":
        return Text(*(part.to(device) for part in self))

    def visible(self) -> Tensor | None:
        """Attention's mask, unless there is no padding to hide."""
        is_real = self.tokens != ops.NO_TOKEN
        return None if is_real.all() else is_real[:, None, None]


class Memory(NamedTuple):
    """An encoder's output."""

    rows: Tensor
    visible: Tensor | None


class Linear(nn.Linear):
    """On the kernels that are in force, if any."""

    def forward(self, input: Tensor, addend: Tensor | None = None) -> Tensor:
        return ops.linear(input, self.weight, self.bias, addend=addend)


class Sublayer(nn.Module):
    """norm(x + second(inner(first(x)))), which attention and the feed-forward layer both are."""

    def __init__(self, config: Config, first_outputs: int, second_inputs: int) -> None:
        super().__init__()
        self.first = Linear(config.width, first_outputs)
        self.second = Linear(second_inputs, config.width)
        self.norm = nn.LayerNorm(config.width, _EPSILON)
        self.dropout = config.dropout

    def forward(self, x: Tensor, inner: Inner, wanted: Tensor | None = None) -> Tensor:
        y = inner(self.first.forward(x))
        if wanted is not None:
            x, y = x.index_select(0, wanted), y.index_select(0, wanted)
        if self.training and self.dropout:
            return self.norm.forward(x + ops.dropout(self.second.forward(y), self.dropout))
        return self.norm.forward(self.second.forward(y, x))


class Block(nn.Module):
    def __init__(self, config: Config, reads_memory: bool) -> None:
        super().__init__()
        width = config.width
        self.attention = Sublayer(config, 3 * width, width)  # Queries, keys and values.
        if reads_memory:
            self.memory = Linear(width, 2 * width)  # Keys and values.
            self.cross_attention = Sublayer(config, width, width)
        self.feed_forward = Sublayer(config, 4 * width, 4 * width)

    def forward(
        self, x: Tensor, attend: Inner, read: Inner | None, wanted: Tensor | None = None
    ) -> Tensor:
        x = self.attention.forward(x, attend, None if read else wanted)
        if read:
            x = self.cross_attention.forward(x, read, wanted)
        return self.feed_forward.forward(x, ops.gelu)


def _table(rows: int, width: int) -> nn.Parameter:
    table = torch.empty(rows, width)
    # On the meta device, `normal_` imports Dynamo, which adds a second to loading a model.
    return nn.Parameter(table if table.is_meta else table.normal_(std=width**-0.5))


class Transformer(nn.Module):
    def __init__(
        self, config: Config, vocabulary: int, languages: int, reads_memory: bool = False
    ) -> None:
        super().__init__()
        self.config = config
        self.tokens, self.languages, self.positions = (
            _table(rows, config.width) for rows in (vocabulary, languages, config.positions)
        )
        self.norm = nn.LayerNorm(config.width, _EPSILON)
        blocks = nn.ModuleList(Block(config, reads_memory) for _ in range(config.layers))
        self.blocks: Sequence[Block] = blocks  # type: ignore[assignment]

    def embed(self, text: Text) -> Tensor:
        place = nn.functional.embedding(text.positions, self.positions)
        language = nn.functional.embedding(text.languages, self.languages)
        x = ops.look_up(text.tokens, self.tokens) + (place + language)
        x = self.norm.forward(x.flatten(0, -2))
        return ops.dropout(x, self.config.dropout) if self.training and self.config.dropout else x

    def heads(self, rows: Tensor, sentences: int) -> Sequence[Tensor]:
        """The queries, keys or values in `rows`, each as (sentences, heads, time, size)."""
        heads, size = self.config.heads, self.config.width // self.config.heads
        parts = rows.view(sentences, len(rows) // sentences, -1, heads, size).unbind(2)
        return [part.transpose(1, 2) for part in parts]

    def attend(
        self, query: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, causal: bool = False
    ) -> Tensor:
        """From `heads` back to rows."""
        if share := self.config.attention_dropout * self.training:
            y = ops.dropped_attention(query, keys, values, mask, share, causal)
        else:
            y = nn.functional.scaled_dot_product_attention(query, keys, values, mask, 0, causal)
        return y.transpose(1, 2).reshape(-1, self.config.width)

    def forward(
        self,
        text: Text,
        causal: bool = False,
        memory: Memory | None = None,
        wanted: Tensor | None = None,
    ) -> Tensor:
        """The last layer's row for each of `text.tokens.flatten()`, or for those at `wanted`.

        The last block computes nothing after its attention for the others.
        """
        sentences = len(text.tokens)
        visible = None if causal else text.visible()  # Padding comes after what is real.

        def attend(rows: Tensor) -> Tensor:
            query, keys, values = self.heads(rows, sentences)
            return self.attend(query, keys, values, visible, causal)

        def read(block: Block, memory: Memory, rows: Tensor) -> Tensor:
            keys, values = self.heads(block.memory.forward(memory.rows), sentences)
            return self.attend(self.heads(rows, sentences)[0], keys, values, memory.visible)

        x = self.embed(text)
        for depth, block in enumerate(self.blocks, 1):
            reader = partial(read, block, memory) if memory else None
            x = block.forward(x, attend, reader, wanted if depth == len(self.blocks) else None)
        return x
