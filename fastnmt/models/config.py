"""What a model is made of. docs/models.md explains each field."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import Literal, get_args

from fastnmt.errors import InputError

CellKind = Literal["gru", "gru_reset_before", "lstm", "tanh"]
Residual = Literal["none", "plain", "dense", "upper"]
Input = Literal["table", "characters"]

_MOST_TOKENS, _MOST_GRCONV_TOKENS, _MOST_SIZE = 1024, 256, 1 << 16  # The engine's limits.
_MAY_BE_ZERO = ("_transitions", "self_attention_layers", "highway_layers")


@dataclass(frozen=True)
class ModelConfig:
    """Stored in every model file, so a new field needs a default that keeps the old meaning."""

    source_vocab_size: int = 8000
    target_vocab_size: int = 8000
    embedding_size: int = 256
    tie_source: bool = True
    tie_output: bool = True
    dropout: float = 0.1
    layer_norm: bool = False
    length_ratio: int = 3

    source_input: Input = "table"
    target_input: Input = "table"
    word_width: int = 16
    target_alphabet_size: int = 256
    character_size: int = 25
    filters: int = 256
    filter_width: int = 6
    highway_layers: int = 2

    encoder: Literal["recurrent", "grconv", "none"] = "recurrent"
    encoder_cell: CellKind = "gru"
    encoder_size: int = 256
    encoder_layers: int = 1
    encoder_transitions: int = 0
    encoder_residual: Residual = "none"
    directions: Literal["forward", "both", "separate", "alternating", "first"] = "both"
    reverse_source: bool = False
    read_eos: bool = True
    self_attention_layers: int = 0
    encoder_projection: bool = False
    hard_gates: bool = False

    decoder: Literal["cgru", "cho", "stack"] = "cgru"
    decoder_cell: CellKind = "gru"
    decoder_size: int = 256
    decoder_layers: int = 1
    decoder_transitions: int = 0
    upper_transitions: int = 0
    decoder_residual: Residual = "none"
    start: Literal["mean", "summary", "backward", "copy", "bridge", "zeros"] = "mean"
    feeding: Literal["none", "output", "context"] = "none"
    readout: Literal["tanh", "linear", "maxout", "relu"] = "tanh"
    maxout_size: int = 256

    attention: Literal[
        "none", "summary", "dot", "general", "multiplicative", "additive", "concat", "location"
    ] = "additive"
    attention_size: int = 256
    location_size: int = 128
    window: Literal["global", "local_m", "local_p"] = "global"
    window_reach: int = 10

    def __post_init__(self) -> None:
        for field in fields(self):
            key, value, choices = field.name, getattr(self, field.name), get_args(field.type)
            if choices and value not in choices:
                raise InputError(f"{key} is {value!r}; it must be one of {', '.join(choices)}")
            if type(value) is int and key != "dropout":
                least = 0 if key.endswith(_MAY_BE_ZERO) else 1
                if value < least:
                    raise InputError(f"{key} is {value}; it must be at least {least}")
                if value > _MOST_SIZE and not key.endswith("vocab_size"):
                    raise InputError(f"{key} is {value}; it must be at most {_MOST_SIZE}")
        if not 0 <= self.dropout < 1:
            raise InputError(f"dropout is {self.dropout}; it must be at least 0 and below 1")
        for is_wrong, message in self._conflicts():
            if is_wrong:
                raise InputError(message)

    @property
    def is_language_model(self) -> bool:
        return self.encoder == "none"

    @property
    def attends(self) -> bool:
        return self.attention not in ("none", "summary")

    @property
    def most_source_tokens(self) -> int:
        """Not counting the EOS."""
        most = _MOST_GRCONV_TOKENS if self.encoder == "grconv" else _MOST_TOKENS
        return min(most, self.location_size - 1) if self.attention == "location" else most

    @property
    def source_width(self) -> int:
        """The ids that a source holds for each token."""
        return self.word_width if self.source_input == "characters" else 1

    @property
    def encoded_size(self) -> int:
        """The width of what the encoder gives the decoder."""
        is_single = (
            self.encoder != "recurrent"
            or self.encoder_projection
            or self.directions == "forward"
            or (self.directions == "first" and self.encoder_layers > 1)
        )
        return self.encoder_size * (1 if is_single else 2)

    def _conflicts(self) -> Iterator[tuple[bool, str]]:
        is_stack, is_recurrent = self.decoder == "stack", self.encoder == "recurrent"
        is_spelt = "characters" in (self.source_input, self.target_input)
        if self.is_language_model:
            yield (
                (self.decoder, self.attention, self.start) != ("stack", "none", "zeros"),
                "encoder=none needs decoder=stack, attention=none and start=zeros",
            )
        elif self.tie_source:
            yield is_spelt, "input from characters needs tie_source=false"
            yield (
                self.source_vocab_size != self.target_vocab_size,
                "tie_source needs source and target vocabularies of one size",
            )
        yield (
            is_spelt and self.filter_width > self.word_width,
            "filter_width cannot exceed word_width",
        )
        yield (
            self.encoder == "grconv" and (self.attends or self.start not in ("summary", "zeros")),
            "encoder=grconv gives only a summary: it needs attention=summary or none, "
            "and start=summary or zeros",
        )
        yield self.hard_gates and self.encoder != "grconv", "hard_gates needs encoder=grconv"
        yield self.reverse_source and not self.read_eos, "reverse_source needs read_eos"
        yield (
            self.layer_norm and "gru_reset_before" in (self.encoder_cell, self.decoder_cell),
            "layer_norm cannot go with a gru_reset_before cell",
        )
        yield (
            self.attention == "none" and not is_stack,
            f"decoder={self.decoder} needs a context; attention=summary gives a fixed one",
        )
        yield (
            self.attention == "none" and self.start == "zeros" and not self.is_language_model,
            "with attention=none and start=zeros the decoder never sees the source; "
            "choose start=summary, or attention=summary",
        )
        yield (
            self.attention == "dot" and self.encoded_size != self.decoder_size,
            f"attention=dot needs decoder_size={self.encoded_size}, the encoder's width",
        )
        yield self.window != "global" and not self.attends, "a local window needs attention"
        yield self.feeding != "none" and not is_stack, "feeding needs decoder=stack"
        yield (
            self.feeding != "none" and self.attention == "none",
            "attention=none leaves nothing to feed; it needs feeding=none",
        )
        yield (
            self.decoder == "cho" and self.decoder_layers > 1,
            "decoder=cho has one layer; decoder=stack or cgru may have more",
        )
        yield (
            self.start == "backward" and self.encoded_size != 2 * self.encoder_size,
            "start=backward needs an encoder that ends in both directions",
        )
        if self.start in ("copy", "bridge") and is_recurrent:
            yield (
                self.encoder_projection
                or self.directions == "first"
                or self.encoder_layers < self.decoder_layers
                or (self.encoded_size, self.encoder_cell == "lstm")
                != (self.decoder_size, self.decoder_cell == "lstm"),
                f"start={self.start} needs an encoder with the decoder's cells and width (both "
                "directions together), and at least its layers; start=summary fits any",
            )
            if self.attention == "none":  # Only the cells' own last states are read.
                yield (
                    self.start == "copy" and self.encoder_layers > self.decoder_layers,
                    "with attention=none and start=copy the encoder's top layer is never read; "
                    f"choose decoder_layers={self.encoder_layers}, or start=bridge",
                )
                yield (
                    self.encoder_layers == 1 and self.encoder_residual in ("plain", "dense"),
                    f"with attention=none and start={self.start} the residual of a single "
                    "encoder layer is never read; choose encoder_residual=none",
                )
