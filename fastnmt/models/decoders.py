"""Decoders, in their fast form: whatever depends only on the source is computed once, in `start`.

Both feed the previous token and the context into the gates and into the readout. Each of the two
goes through one product that serves both uses.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from fastnmt.models.config import ModelConfig
from fastnmt.models.parts import Linear, Recurrence
from fastnmt.ops import functional as ops


class Encoded(NamedTuple):
    memory: list[Tensor]  # Per token or per sentence; read at every step.
    states: list[Tensor]  # Per sentence: the states before the first step.


class Step(NamedTuple):
    states: list[Tensor]
    features: list[Tensor]  # What `readout` needs.
    attention: Tensor | None


class Decoder(nn.Module):
    feed: Linear
    """The previous token's embedding to the `fed` argument of `step`."""

    def start(self, encoded: Tensor, lengths: Tensor) -> Encoded:
        raise NotImplementedError

    def step(
        self, fed: Tensor, states: list[Tensor], memory: list[Tensor], lengths: Tensor
    ) -> Step:
        raise NotImplementedError

    def readout(self, features: list[Tensor]) -> Tensor:
        """The output layer's input, as wide as an embedding."""
        raise NotImplementedError


class ConditionalGruDecoder(Decoder):
    """Two GRU cells with additive attention between them, as in Nematus and Marian."""

    def __init__(self, config: ModelConfig, encoded_size: int) -> None:
        super().__init__()
        size = config.decoder_size
        self.uses = [3 * size, config.embedding_size]  # Gates, readout.
        self.memory_sizes = [config.attention_size, sum(self.uses)]  # Keys, values.
        self.initial = Linear(encoded_size, size)
        self.memory = Linear(encoded_size, sum(self.memory_sizes))
        self.feed = Linear(config.embedding_size, sum(self.uses))
        self.first = Recurrence(size, reset_after=True)
        self.query = Linear(size, config.attention_size, bias=False)
        self.score = nn.Parameter(torch.randn(config.attention_size) * config.attention_size**-0.5)
        self.second = Recurrence(size, reset_after=True)
        self.hidden = Linear(size, config.embedding_size, bias=False)

    def start(self, encoded: Tensor, lengths: Tensor) -> Encoded:
        state = self.initial(ops.mean(encoded, lengths), activation="tanh")
        return Encoded(list(ops.split(self.memory(encoded), self.memory_sizes)), [state])

    def step(
        self, fed: Tensor, states: list[Tensor], memory: list[Tensor], lengths: Tensor
    ) -> Step:
        keys, values = memory
        token_gates, token_readout = ops.split(fed, self.uses)
        state = self.first.step(token_gates, states[0])
        attention = ops.additive_attention(self.query(state), keys, lengths, self.score)
        context_gates, context_readout = ops.split(ops.weighted_sum(attention, values), self.uses)
        state = self.second.step(context_gates, state)
        return Step([state], [state, ops.add(token_readout, context_readout)], attention)

    def readout(self, features: list[Tensor]) -> Tensor:
        state, rest = features
        return self.hidden.forward(state, addend=rest, activation="tanh")


class ChoDecoder(Decoder):
    """A reset-before GRU on a fixed context, with a maxout and a factored output layer."""

    def __init__(self, config: ModelConfig, encoded_size: int) -> None:
        super().__init__()
        size = config.decoder_size
        self.uses = [3 * size, 2 * config.maxout_size]  # Gates, readout.
        self.initial = Linear(encoded_size, size)
        self.memory = Linear(encoded_size, sum(self.uses), bias=False)
        self.feed = Linear(config.embedding_size, sum(self.uses))
        self.cell = Recurrence(size, reset_after=False)
        self.hidden = Linear(size, 2 * config.maxout_size, bias=False)
        self.factor = Linear(config.maxout_size, config.embedding_size, bias=False)

    def start(self, encoded: Tensor, lengths: Tensor) -> Encoded:
        return Encoded([self.memory(encoded)], [self.initial(encoded, activation="tanh")])

    def step(
        self, fed: Tensor, states: list[Tensor], memory: list[Tensor], lengths: Tensor
    ) -> Step:
        gates, rest = ops.split(ops.add(fed, ops.broadcast(memory[0], like=fed)), self.uses)
        state = self.cell.step(gates, states[0])
        return Step([state], [state, rest], None)

    def readout(self, features: list[Tensor]) -> Tensor:
        state, rest = features
        return self.factor.forward(ops.maxout(self.hidden(state, addend=rest)))


DECODERS = {"cgru": ConditionalGruDecoder, "cho": ChoDecoder}
