"""An encoder and a decoder between the embeddings and the output layer."""

import torch
from torch import Tensor, nn

from fastnmt.models.config import ModelConfig
from fastnmt.models.decoders import DECODERS, Decoder, Encoded, Step
from fastnmt.models.encoders import ENCODERS, Encoder
from fastnmt.ops import functional as ops


class Seq2Seq(nn.Module):
    """`encode`, `feed`, `step` and `readout` use only `ops`, so export can record them."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config

        def table(size: int) -> nn.Parameter:
            return nn.Parameter(0.1 * torch.randn(size, config.embedding_size))

        self.target_embedding = shared = table(config.target_vocab_size)
        self.source_embedding = shared if config.tie_source else table(config.source_vocab_size)
        self.output_weight = shared if config.tie_output else table(config.target_vocab_size)
        self.output_bias = nn.Parameter(torch.zeros(config.target_vocab_size))
        self.encoder: Encoder = ENCODERS[config.encoder](config)
        self.decoder: Decoder = DECODERS[config.decoder](config, self.encoder.size)

    def _drop(self, x: Tensor) -> Tensor:
        return nn.functional.dropout(x, self.config.dropout) if self.training else x

    def encode(self, source: Tensor, lengths: Tensor) -> Encoded:
        encoded = self.encoder(self._drop(ops.embed(source, self.source_embedding)), lengths)
        return self.decoder.start(self._drop(encoded), lengths)

    def feed(self, tokens: Tensor) -> Tensor:
        """The part of a step that needs only the previous token, so training does it at once."""
        return self.decoder.feed.forward(self._drop(ops.embed(tokens, self.target_embedding)))

    def step(
        self, fed: Tensor, states: list[Tensor], memory: list[Tensor], lengths: Tensor
    ) -> Step:
        return self.decoder.step(fed, states, memory, lengths)

    def readout(self, features: list[Tensor]) -> Tensor:
        """Logits."""
        hidden = self._drop(self.decoder.readout(features))
        return ops.linear(hidden, self.output_weight, self.output_bias)

    def forward(self, source: Tensor, lengths: Tensor, target: Tensor) -> Tensor:
        """Teacher forcing: logits (tokens, vocabulary) for `target[target != NO_TOKEN]`.

        `source` and `target` are (sentences, time), end with EOS and are padded with NO_TOKEN.
        """
        memory, states = self.encode(source, lengths)
        memory = [value.contiguous() for value in memory]
        previous = nn.functional.pad(target[:, :-1], (1, 0), value=ops.NO_TOKEN)
        features = []
        for fed in self.feed(previous).unbind(1):
            states, step_features, _ = self.step(fed, states, memory, lengths)
            features.append(step_features)
        is_real = target != ops.NO_TOKEN
        return self.readout([torch.stack(f, dim=1)[is_real] for f in zip(*features, strict=True)])
