"""What a model is made of. A preset is one such config."""

from dataclasses import dataclass, replace
from typing import Literal

from fastnmt.errors import InputError


@dataclass(frozen=True)
class ModelConfig:
    """Stored in every model file, so a new field needs a default that keeps the old meaning."""

    encoder: Literal["bigru", "gru", "grconv"] = "bigru"
    decoder: Literal["cgru", "cho"] = "cgru"
    source_vocab_size: int = 8000
    target_vocab_size: int = 8000
    embedding_size: int = 256
    encoder_size: int = 256  # Per direction.
    decoder_size: int = 256
    attention_size: int = 256  # cgru decoder only.
    maxout_size: int = 256  # cho decoder only.
    hard_gates: bool = False  # grconv encoder only: 1-of-K gates.
    tie_source: bool = True  # The source shares the target's embeddings.
    tie_output: bool = True  # The output layer shares the target's embeddings.
    dropout: float = 0.1

    def __post_init__(self) -> None:
        for key, value in vars(self).items():
            if key.endswith("_size") and value < 1:
                raise InputError(f"{key} is {value}; it must be at least 1")
        if not 0 <= self.dropout < 1:
            raise InputError(f"dropout is {self.dropout}; it must be at least 0 and below 1")
        if (self.encoder == "bigru") != (self.decoder == "cgru"):
            raise InputError(
                f"the {self.decoder} decoder cannot read the {self.encoder} encoder: "
                "cgru needs bigru, and cho needs gru or grconv"
            )
        if self.tie_source and self.source_vocab_size != self.target_vocab_size:
            raise InputError("tie_source needs source and target vocabularies of one size")


_RNNENC = ModelConfig(encoder="gru", decoder="cho", encoder_size=384, decoder_size=384)

PRESETS = {
    "cgru": ModelConfig(),
    "rnnenc": _RNNENC,
    "grconv": replace(_RNNENC, encoder="grconv", encoder_size=256),
}
