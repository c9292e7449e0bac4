"""Decoders, in their fast form: whatever depends only on the source is computed once, in `start`.

The previous token and the context each go through one product that serves all their uses.
"""

from typing import NamedTuple

from torch import Tensor

from fastnmt.models.attention import Attention
from fastnmt.models.cells import Cell
from fastnmt.models.config import ModelConfig
from fastnmt.models.encoders import Source
from fastnmt.models.parts import Dense, Linear, Part, Parts, joined, skip
from fastnmt.ops import functional as ops


class Encoded(NamedTuple):
    memory: list[Tensor]  # Per token or per sentence; read at every step.
    states: list[Tensor]  # Per sentence: the states before the first step.


class Step(NamedTuple):
    states: list[Tensor]
    features: list[Tensor]  # What `readout` needs.
    attention: Tensor | None


class Readout(Dense):
    """The layer between the top state, with the rest as its addend, and the output layer."""

    def __init__(self, config: ModelConfig, size: int) -> None:
        is_maxout = config.readout == "maxout"
        size = config.maxout_size if is_maxout else size
        super().__init__(config, config.decoder_size, size * (1 + is_maxout), bias=False)
        self.size, self.width = size, size * (1 + is_maxout)

    def read(self, state: Tensor, rest: Tensor) -> Tensor:
        kind = self.config.readout
        if kind == "tanh" or kind == "relu":
            return self.forward(state, kind, rest)
        sums = self.forward(state, "none", rest)
        return ops.maxout(sums) if kind == "maxout" else sums


class Decoder(Part):
    """A first layer that each kind runs in its own way, and plain layers above it."""

    feed: Linear  # From the previous token's embedding to the `fed` argument of `step`.
    attention: Attention | None
    hidden: Readout
    size: int  # Of `readout`.

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        kind, size, upper = config.decoder_cell, config.decoder_size, config.decoder_layers - 1
        self.cell = Cell(config, kind, size, config.decoder_transitions)
        self.upper = Parts(Cell(config, kind, size, config.upper_transitions) for _ in range(upper))
        self.upper_gates = Parts(Linear(size, self.cell.width) for _ in range(upper))
        if config.start == "bridge":
            whole = self.cell.state_size
            self.bridge = Linear(config.encoder_layers * whole, config.decoder_layers * whole)
        elif config.start not in ("copy", "zeros"):
            inputs = config.encoder_size if config.start == "backward" else config.encoded_size
            self.initial = Dense(config, inputs, size)
        # The first layer's input is never whole, so a residual adds a projection of it.
        is_skipped = config.decoder_residual in ("plain", "dense")
        self.entry = self.cell.width + size * is_skipped

    def start(self, source: Source) -> Encoded:
        memory, own = self.attention.start(source) if self.attention else ([], [])
        return Encoded(memory, [*self._initial_states(source), *own])

    def step(
        self, fed: Tensor, states: list[Tensor], memory: list[Tensor], lengths: Tensor
    ) -> Step:
        raise NotImplementedError

    def readout(self, features: list[Tensor]) -> Tensor:
        return self.hidden.read(*features)

    def _initial_states(self, source: Source) -> list[Tensor]:
        config, is_lstm = self.config, self.cell.kind == "lstm"
        if config.start == "copy":
            return [source.final_state(i, is_lstm) for i in range(config.decoder_layers)]
        if config.start == "bridge":
            ends = joined([source.final_state(i, is_lstm) for i in range(config.encoder_layers)])
            sizes = [self.cell.state_size] * config.decoder_layers
            return list(ops.split(self.bridge(ends, activation="relu"), sizes))
        if config.start == "zeros":
            return [self._zeros(source, self.cell.state_size)] * config.decoder_layers
        if config.start == "mean":
            seen = ops.mean(source.tokens, source.lengths)
        elif config.start == "backward":
            seen = ops.columns(source.summary, source.size, source.size)
        else:
            seen = source.summary
        state = self.initial(seen, "tanh")
        return [ops.concat(state, state) if is_lstm else state] * config.decoder_layers

    def _zeros(self, source: Source, size: int) -> Tensor:
        return ops.zeros(source.lengths, size, self.cell.weight.dtype)

    def _climb(
        self, entry: Tensor, state: Tensor, states: list[Tensor]
    ) -> tuple[Tensor, list[Tensor]]:
        """Run `cell` on `state`, then the layers above: the top's output, and every new state."""
        below: list[Tensor] = []
        if self.entry > self.cell.width:
            entry, *below = ops.split(entry, [self.cell.width, self.cell.size])
        residual = self.config.decoder_residual
        following = [self.cell.step(entry, state)]
        x = skip(residual, self.cell.output(following[0]), below)
        for cell, gates, state in zip(self.upper, self.upper_gates, states[1:], strict=False):
            below.append(x)
            following.append(cell.step(gates.forward(self.drop(x)), state))
            x = skip(residual, cell.output(following[-1]), below)
        return x, following


class ConditionalDecoder(Decoder):
    """A cell for the token, attention, and a cell for the context, as in Nematus and Marian."""

    attention: Attention

    def __init__(self, config: ModelConfig, inputs: int) -> None:
        super().__init__(config)
        self.hidden = Readout(config, config.embedding_size)
        self.size, rest = self.hidden.size, self.hidden.width
        self.first = Cell(config, config.decoder_cell, config.decoder_size)
        self.token_uses, self.context_uses = [self.first.width, rest], [self.entry, rest]
        self.feed = Linear(inputs, sum(self.token_uses))
        self.attention = Attention(config, sum(self.context_uses))
        self.normalize_token, self.normalize_context = self.norm(rest), self.norm(rest)

    def step(
        self, fed: Tensor, states: list[Tensor], memory: list[Tensor], lengths: Tensor
    ) -> Step:
        gates, token = ops.split(fed, self.token_uses)
        state = self.first.step(gates, states[0])
        reading = self.attention.read(self.first.output(state), states, memory, lengths)
        entry, context = ops.split(reading.context, self.context_uses)
        top, following = self._climb(entry, state, states)
        return Step([*following, *reading.states], [top, token, context], reading.weights)

    def readout(self, features: list[Tensor]) -> Tensor:
        top, token, context = features
        rest = ops.add(self.normalize_token(token), self.normalize_context(context))
        return self.hidden.read(top, rest)


class ChoDecoder(Decoder):
    """One cell on the token and on a context that the previous state chooses (Cho, Bahdanau).

    The token reaches a maxout readout directly too, as in their papers.
    """

    attention: Attention

    def __init__(self, config: ModelConfig, inputs: int) -> None:
        super().__init__(config)
        self.hidden = Readout(config, config.decoder_size)
        self.size, self.uses = self.hidden.size, [self.entry, self.hidden.width]
        self.reads_token = config.readout == "maxout"
        self.feed = Linear(inputs, sum(self.uses) if self.reads_token else self.entry)
        self.attention = Attention(config, sum(self.uses))

    def step(
        self, fed: Tensor, states: list[Tensor], memory: list[Tensor], lengths: Tensor
    ) -> Step:
        reading = self.attention.read(self.cell.output(states[0]), states, memory, lengths)
        if self.reads_token:
            entry, rest = ops.split(ops.add(fed, reading.context), self.uses)
        else:
            entry, rest = ops.split(reading.context, self.uses)
            entry = ops.add(fed, entry)
        top, following = self._climb(entry, states[0], states)
        return Step([*following, *reading.states], [top, rest], reading.weights)


class StackDecoder(Decoder):
    """Layers of cells, then attention from the top one (Sutskever, Luong, Britz).

    What is fed back to the first layer is the state after the layers' own.
    """

    def __init__(self, config: ModelConfig, inputs: int) -> None:
        super().__init__(config)
        self.size, self.attention = config.decoder_size, None
        self.feed = Linear(inputs, self.entry)
        if config.attention == "none":
            return
        self.hidden = Readout(config, config.decoder_size)
        self.size = self.hidden.size
        self.uses = [self.hidden.width, self.entry * (config.feeding == "context")]
        self.attention = Attention(config, sum(self.uses))
        if config.feeding == "output":
            self.feedback = Linear(self.size, self.entry, bias=False)

    def _initial_states(self, source: Source) -> list[Tensor]:
        states = super()._initial_states(source)
        if self.config.feeding != "none":
            size = self.size if self.config.feeding == "output" else self.entry
            states.append(self._zeros(source, size))
        return states

    def step(
        self, fed: Tensor, states: list[Tensor], memory: list[Tensor], lengths: Tensor
    ) -> Step:
        feeding, layers = self.config.feeding, self.config.decoder_layers
        if feeding == "output":
            fed = self.feedback.forward(states[layers], addend=fed)
        elif feeding == "context":
            fed = ops.add(fed, states[layers])
        top, following = self._climb(fed, states[0], states)
        if not self.attention:
            return Step(following, [top], None)
        rest, weights, own = self.attention.read(top, states, memory, lengths)
        if feeding == "output":
            output = self.hidden.read(top, rest)
            return Step([*following, self.drop(output), *own], [output], weights)
        if feeding == "context":
            rest, fed_back = ops.split(rest, self.uses)
            following.append(fed_back)
        return Step([*following, *own], [top, rest], weights)

    def readout(self, features: list[Tensor]) -> Tensor:
        return features[0] if len(features) == 1 else super().readout(features)


DECODERS = {"cgru": ConditionalDecoder, "cho": ChoDecoder, "stack": StackDecoder}
