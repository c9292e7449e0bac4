"""How a decoder reads the source, in the fast form: the values are projected once a sentence."""

from typing import NamedTuple

from torch import Tensor, nn

from fastnmt.models.config import ModelConfig
from fastnmt.models.encoders import Source
from fastnmt.models.parts import Linear, Part, gaussian
from fastnmt.ops import functional as ops


class Reading(NamedTuple):
    context: Tensor  # Already multiplied by the matrices of all its uses.
    weights: Tensor | None
    states: list[Tensor]


class Attention(Part):
    """`size` is the width of the context's uses together. Queries are `decoder_size` wide."""

    def __init__(self, config: ModelConfig, size: int) -> None:
        super().__init__(config)
        self.kind = kind = "additive" if config.attention == "concat" else config.attention
        queries, inner = config.decoder_size, config.attention_size
        self.key_size = {"general": queries, "multiplicative": inner, "additive": inner}.get(
            kind, 0
        )
        self.size = size
        self.memory = Linear(config.encoded_size, self.key_size + size)  # Keys, then values.
        outputs = {"multiplicative": inner, "additive": inner, "location": config.location_size}
        self.query = Linear(queries, outputs[kind], bias=False) if kind in outputs else None
        if kind == "additive":
            self.score = nn.Parameter(gaussian(inner**-0.5, inner))
            self.normalize_keys, self.normalize_query = self.norm(inner), self.norm(inner)
        if config.window == "local_p":
            self.position = Linear(queries, queries, bias=False)
            self.share = Linear(queries, 1, bias=False)

    def start(self, source: Source) -> tuple[list[Tensor], list[Tensor]]:
        """The memory, and the states of its own, which go last among a decoder's."""
        if self.kind == "summary":
            return [self.memory(source.summary)], []
        keys = values = self.memory(source.tokens)
        if self.key_size:
            keys, values = ops.split(values, [self.key_size, self.size])
        if self.kind == "additive":
            keys = self.normalize_keys(keys)
        is_counted = self.config.window == "local_m"
        states = [ops.zeros(source.lengths, 1, self.memory.weight.dtype)] if is_counted else []
        return [source.tokens if self.kind == "dot" else keys, values], states

    def read(
        self, query: Tensor, states: list[Tensor], memory: list[Tensor], lengths: Tensor
    ) -> Reading:
        if self.kind == "summary":
            return Reading(ops.broadcast(memory[0], like=query), None, [])
        keys, values = memory
        scores, following = self._scores(query, keys, lengths), []
        window, reach = self.config.window, self.config.window_reach
        if window == "global":
            weights = ops.softmax(scores)
        elif window == "local_m":
            weights = ops.local_softmax(scores, states[-1], lengths, reach=reach, predicted=False)
            following = [ops.increment(states[-1])]
        else:
            share = self.share(self.position(query, activation="tanh"), activation="sigmoid")
            weights = ops.local_softmax(scores, share, lengths, reach=reach, predicted=True)
        return Reading(ops.weighted_sum(weights, values), weights, following)

    def _scores(self, query: Tensor, keys: Tensor, lengths: Tensor) -> Tensor:
        query = self.query.forward(query) if self.query else query
        if self.kind == "additive":
            return ops.additive_scores(self.normalize_query(query), keys, lengths, self.score)
        score = ops.location_scores if self.kind == "location" else ops.dot_scores
        return score(query, keys, lengths)
