"""The three kinds of XLM model: a Transformer or two, with a vocabulary and languages."""

from collections.abc import Sequence
from itertools import chain
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from fastnmt.errors import InputError
from fastnmt.ops import functional as ops
from fastnmt.ops.training import training_kernels
from fastnmt.text.tokenizer import Tokenizer
from fastnmt.xlm.transformer import Config, Memory, Text, Transformer

Pair = tuple[str, str]  # Of languages.


class Model(nn.Module):
    KIND: ClassVar[str] = ""  # In the model file.

    def __init__(self, config: Config, tokenizer: Tokenizer, languages: Sequence[str]) -> None:
        super().__init__()
        self.config, self.tokenizer, self.languages = config, tokenizer, list(languages)
        # The vocabulary spells what it does not know in bytes, so no text holds its UNK.
        self.eos, self.mask = tokenizer.eos, tokenizer.unk

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def facts(self) -> dict[str, Any]:
        """The constructor's arguments after the tokenizer, as JSON values."""
        return {"languages": self.languages}

    def language(self, code: str) -> int:
        if code not in self.languages:
            known = ", ".join(self.languages)
            raise InputError(f"the model does not know the language {code!r}; it knows {known}")
        return self.languages.index(code)

    def opened(self, sentences: Tensor, language: str) -> Text:
        """Padded sentences, which end with EOS as a tokenizer gives them, with one in front too."""
        tokens = nn.functional.pad(sentences, (1, 0), value=self.eos)
        return Text.of(tokens, self.language(language))

    def _transformer(self, reads_memory: bool = False) -> Transformer:
        return Transformer(self.config, len(self.tokenizer), len(self.languages), reads_memory)


def _wanted(answers: Tensor) -> tuple[Tensor, Tensor]:
    """The places that have an answer, and those answers."""
    flat = answers.flatten()
    places = (flat != ops.NO_TOKEN).nonzero()[:, 0]
    return places, flat[places]


class Pretrained(Model):
    KIND = "pretrained"

    def __init__(
        self,
        config: Config,
        tokenizer: Tokenizer,
        languages: Sequence[str],
        objectives: Sequence[str],
    ) -> None:
        super().__init__(config, tokenizer, languages)
        self.objectives = list(objectives)
        self.network = self._transformer()
        self.output_bias = nn.Parameter(torch.zeros(len(tokenizer)))

    def facts(self) -> dict[str, Any]:
        return super().facts() | {"objectives": self.objectives}

    def forward(self, text: Text, causal: bool = False) -> Tensor:
        """Logits (sentences, time, vocabulary), in plain PyTorch."""
        rows = self.network.forward(text.to(self.device), causal)
        logits = ops.linear(rows, self.network.tokens, self.output_bias)
        return logits.unflatten(0, text.tokens.shape)  # type: ignore[no-any-return,no-untyped-call]

    def loss(self, text: Text, answers: Tensor, causal: bool, bf16: bool = False) -> Tensor:
        """The summed cross-entropy wherever `answers` (sentences, time) is not NO_TOKEN."""
        places, answers = (part.to(self.device) for part in _wanted(answers))
        wanted = None if len(places) == text.tokens.numel() else places
        with training_kernels(self.output_bias, bf16):
            rows = self.network.forward(text.to(self.device), causal, wanted=wanted)
            return ops.cross_entropy(rows, self.network.tokens, self.output_bias, answers, 0.0)


class Classifier(Model):
    KIND = "classifier"

    def __init__(
        self, config: Config, tokenizer: Tokenizer, languages: Sequence[str], labels: Sequence[str]
    ) -> None:
        super().__init__(config, tokenizer, languages)
        self.labels = list(labels)
        self.network = self._transformer()
        self.head = nn.Linear(config.width, len(labels))

    def facts(self) -> dict[str, Any]:
        return super().facts() | {"labels": self.labels}

    def forward(self, text: Text, bf16: bool = False) -> Tensor:
        """Logits (sentences, labels), from each sentence's first state."""
        sentences, time = text.tokens.shape
        firsts = time * torch.arange(sentences, device=self.device)
        with training_kernels(self.head.weight, bf16):
            rows = self.network.forward(text.to(self.device), wanted=firsts)
        return self.head.forward(nn.functional.dropout(rows, self.config.dropout, self.training))


class EncoderDecoder(Model):
    """Both halves serve every language; the decoder's language embedding chooses the output's."""

    KIND = "translator"

    def __init__(
        self,
        config: Config,
        tokenizer: Tokenizer,
        languages: Sequence[str],
        directions: Sequence[Sequence[str]],
    ) -> None:
        super().__init__(config, tokenizer, languages)
        self.directions: list[Pair] = [(source, target) for source, target in directions]
        if not self.directions or not set(chain(*self.directions)) <= set(languages):
            raise InputError("a translator needs directions between its languages")
        self.encoder, self.decoder = self._transformer(), self._transformer(reads_memory=True)
        self.output_bias = nn.Parameter(torch.zeros(len(tokenizer)))

    def facts(self) -> dict[str, Any]:
        return super().facts() | {"directions": self.directions}

    def encode(self, source: Tensor, language: str) -> Memory:
        """A row for each token of `opened(source)`."""
        text = self.opened(source, language).to(self.device)
        return Memory(self.encoder.forward(text), text.visible())

    def _teacher_force(self, source: Tensor, target: Tensor, pair: Pair) -> tuple[Tensor, Tensor]:
        places, answers = (part.to(self.device) for part in _wanted(target))
        text = self.opened(target[:, :-1], pair[1]).to(self.device)
        return self.decoder.forward(text, True, self.encode(source, pair[0]), places), answers

    def forward(self, source: Tensor, target: Tensor, pair: Pair) -> Tensor:
        """Logits (tokens, vocabulary) for `target[target != NO_TOKEN]`, in plain PyTorch.

        `source` and `target` are (sentences, time), end with EOS and are padded with NO_TOKEN.
        """
        rows, _ = self._teacher_force(source, target, pair)
        return ops.linear(rows, self.decoder.tokens, self.output_bias)

    def loss(
        self, source: Tensor, target: Tensor, pair: Pair, smoothing: float = 0.0, bf16: bool = False
    ) -> Tensor:
        """The summed cross-entropy of `forward`, on the device's kernels."""
        with training_kernels(self.output_bias, bf16):
            rows, answers = self._teacher_force(source, target, pair)
            table = self.decoder.tokens
            return ops.cross_entropy(rows, table, self.output_bias, answers, smoothing)
