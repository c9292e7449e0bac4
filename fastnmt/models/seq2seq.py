"""An encoder and a decoder between the embeddings and the output layer."""

import torch
from torch import Tensor, nn

from fastnmt.models.characters import CharacterCnn
from fastnmt.models.config import ModelConfig
from fastnmt.models.decoders import DECODERS, Decoder, Encoded, Step
from fastnmt.models.encoders import ENCODERS, Source
from fastnmt.models.parts import Linear, Part, gaussian
from fastnmt.ops import functional as ops
from fastnmt.ops.training import training_kernels


def _table(rows: int, columns: int) -> nn.Parameter:
    return nn.Parameter(gaussian(0.1, rows, columns))


class Seq2Seq(Part):
    """`encode`, `feed`, `step` and `readout` use only `ops`, so export can record them."""

    spellings: Tensor | None

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        words, is_spelt = config.target_vocab_size, config.target_input == "characters"
        self.target_embedding, self.target_cnn, size = self._input(
            config.target_alphabet_size if is_spelt else words, is_spelt
        )
        spellings = torch.zeros(words, config.word_width, dtype=torch.int32) if is_spelt else None
        self.register_buffer("spellings", spellings)
        self.decoder: Decoder = DECODERS[config.decoder](config, size)
        self.decoder.feed.bias = self.first_bias(len(self.decoder.feed.weight))

        if not config.is_language_model:
            self.source_embedding, self.source_cnn = self.target_embedding, None
            if not config.tie_source:
                self.source_embedding, self.source_cnn, size = self._input(
                    config.source_vocab_size, config.source_input == "characters"
                )
            self.encoder = ENCODERS[config.encoder](config, size)

        is_tied = config.tie_output and not is_spelt
        is_maxout = config.readout == "maxout"
        size = config.embedding_size if is_tied or is_maxout else self.decoder.size
        is_factored = is_maxout or size != self.decoder.size
        self.factor = Linear(self.decoder.size, size, bias=False) if is_factored else None
        self.output_weight = self.target_embedding if is_tied else _table(words, size)
        self.output_bias = nn.Parameter(torch.zeros(words))

    def _input(self, rows: int, is_spelt: bool) -> tuple[nn.Parameter, CharacterCnn | None, int]:
        """A side's table, what follows it, and the width that they give."""
        config = self.config
        if is_spelt:
            return _table(rows, config.character_size), CharacterCnn(config), config.filters
        return _table(rows, config.embedding_size), None, config.embedding_size

    def spell_targets(self, ids: Tensor) -> None:
        """Give each target token its characters: (vocabulary, word_width)."""
        assert self.spellings is not None, "the model's target_input is not characters"
        self.spellings.copy_(torch.as_tensor(ids))

    def _embed(
        self, ids: Tensor, table: Tensor, cnn: CharacterCnn | None, spellings: Tensor | None = None
    ) -> Tensor:
        x = ops.embed(ids, table, spellings, width=self.config.word_width if cnn else 1)
        return self.drop(cnn(x) if cnn else x)

    def _read(self, lengths: Tensor) -> Tensor:
        return lengths if self.config.read_eos else ops.without_eos(lengths)

    def embed_source(self, source: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """The encoder's arguments: the tokens in the order it reads them, and how many it reads."""
        x = self._embed(source, self.source_embedding, self.source_cnn)
        return ops.reverse(x, lengths) if self.config.reverse_source else x, self._read(lengths)

    def embed_target(self, tokens: Tensor) -> Tensor:
        return self._embed(tokens, self.target_embedding, self.target_cnn, self.spellings)

    def encode(self, source: Tensor, lengths: Tensor) -> Encoded:
        if self.config.is_language_model:
            return self.decoder.start(Source(lengths, source))
        return self.decoder.start(self.encoder(*self.embed_source(source, lengths)))

    def feed(self, tokens: Tensor) -> Tensor:
        """The part of a step that needs only the previous token, so training does it at once."""
        return self.decoder.feed.forward(self.embed_target(tokens))

    def step(
        self, fed: Tensor, states: list[Tensor], memory: list[Tensor], lengths: Tensor
    ) -> Step:
        return self.decoder.step(fed, states, memory, self._read(lengths))

    def attention(self, step: Step, lengths: Tensor) -> Tensor | None:
        """A step's weights over the source as it was written."""
        if step.attention is not None and self.config.reverse_source:
            return ops.reverse(step.attention, lengths)
        return step.attention

    def _hidden(self, features: list[Tensor]) -> Tensor:
        x = self.decoder.readout(features)
        return self.drop(self.factor(x) if self.factor else x)

    def readout(self, features: list[Tensor]) -> Tensor:
        """Logits."""
        return ops.linear(self._hidden(features), self.output_weight, self.output_bias)

    def _teacher_force(self, source: Tensor, lengths: Tensor, target: Tensor) -> list[Tensor]:
        """The features of each real target token."""
        memory, states = self.encode(source, lengths)
        previous = nn.functional.pad(target[:, :-1], (1, 0), value=ops.NO_TOKEN)
        features = []
        for fed in self.feed(previous).unbind(1):
            states, step_features, _ = self.step(fed, states, memory, lengths)
            features.append(step_features)
        stacked = [torch.stack(f, dim=1).flatten(0, 1) for f in zip(*features, strict=True)]
        real = (target != ops.NO_TOKEN).flatten().nonzero()[:, 0]
        return [f if len(f) == len(real) else f.index_select(0, real) for f in stacked]

    def forward(self, source: Tensor, lengths: Tensor, target: Tensor) -> Tensor:
        """Logits (tokens, vocabulary) for `target[target != NO_TOKEN]`, in plain PyTorch.

        `source` and `target` are (sentences, time), end with EOS and are padded with NO_TOKEN.
        """
        return self.readout(self._teacher_force(source, lengths, target))

    def loss(
        self,
        source: Tensor,
        lengths: Tensor,
        target: Tensor,
        smoothing: float = 0.0,
        bf16: bool = False,
    ) -> Tensor:
        """The summed cross-entropy of `forward`, on the device's kernels.

        With `bf16`, products round their factors to 16 bits.
        """
        with training_kernels(self.output_weight, bf16):
            x = self._hidden(self._teacher_force(source, lengths, target))
            wanted = target[target != ops.NO_TOKEN]
            return ops.cross_entropy(x, self.output_weight, self.output_bias, wanted, smoothing)
