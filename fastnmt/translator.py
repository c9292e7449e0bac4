"""Text in, text out, over the native engine."""

import json
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, overload

from fastnmt import _native
from fastnmt.errors import InputError, ModelError, TooLongError
from fastnmt.stored import ModelPath, locate, open_model
from fastnmt.text.sentences import Layout, split_sentences
from fastnmt.text.tokenizer import Tokenizer

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

Progress = Callable[[int], object]
"""Gets the number of sentences finished, about 20 times a second. Raising cancels the call."""


@dataclass(slots=True)
class Translation:
    text: str
    tokens: list[str]  # Subword pieces, with the EOS unless it `hit_length_limit`.
    log_prob: float
    score: float  # log_prob / len(tokens) ** length_penalty
    hit_length_limit: bool = False
    alternatives: list["Translation"] = field(default_factory=list)  # The next best, in order.
    source_tokens: list[str] = field(default_factory=list, repr=False)  # With the EOS.
    _attention: bytes = field(default=b"", repr=False)

    @property
    def attention(self) -> "NDArray[np.float32] | None":
        """Weights, (tokens, source_tokens). None if the model has none or none were kept."""
        import numpy as np  # Here, because it would double the time to a first translation.

        if not self._attention:
            return None
        return np.frombuffer(self._attention, np.float32).reshape(len(self.tokens), -1).copy()

    def __str__(self) -> str:
        return self.text


class Translator:
    """A loaded model. Threads may share one, and it keeps working after a fork.

    Args:
        model: a model file or a training run's folder; None is the built-in English-French model.
        device: "cpu".
        precision: "fp32" or "int8"; None is as stored.
        threads: the most that one call uses; None is every core that the process may use.
    """

    def __init__(
        self,
        model: ModelPath = None,
        device: str = "cpu",
        precision: str | None = None,
        threads: int | None = None,
    ) -> None:
        if str(device) != "cpu":
            raise InputError(f"device is {device!r}; the engine runs only on 'cpu'")
        self.path = locate(model)
        with open_model(model) as file:
            self.engine = _native.Engine(file, precision, threads)
            self.about: dict[str, Any] = json.loads(file.manifest).get("about", {})
            if "tokenizer.source" not in file:
                raise ModelError("it has no tokenizer")
            self.source_tokenizer = Tokenizer(file.read_bytes("tokenizer.source"))
            self.target_tokenizer = self.source_tokenizer
            if "tokenizer.target" in file:
                self.target_tokenizer = Tokenizer(file.read_bytes("tokenizer.target"))
            sizes = len(self.source_tokenizer), len(self.target_tokenizer)
            if sizes != (self.engine.source_vocabulary, self.engine.target_vocabulary):
                raise ModelError("its tokenizers and its embeddings differ in size")

    def __repr__(self) -> str:
        precision, threads = self.engine.precision, self.engine.threads
        return f"Translator({str(self.path)!r}, {precision=}, {threads=})"

    @overload
    def translate(  # type: ignore[overload-overlap]
        self,
        text: str,
        beam_size: int = ...,
        n_best: int = ...,
        length_penalty: float = ...,
        *,
        attention: bool = ...,
        progress: Progress | None = ...,
    ) -> Translation: ...

    @overload
    def translate(
        self,
        text: Iterable[str],
        beam_size: int = ...,
        n_best: int = ...,
        length_penalty: float = ...,
        *,
        attention: bool = ...,
        progress: Progress | None = ...,
    ) -> list[Translation]: ...

    def translate(
        self,
        text: str | Iterable[str],
        beam_size: int = 5,
        n_best: int = 1,
        length_penalty: float = 1.0,
        *,
        attention: bool = True,
        progress: Progress | None = None,
    ) -> Translation | list[Translation]:
        """Translate a sentence, or each of many. For paragraphs, use `translate_text`.

        A `beam_size` of 1 is greedy search. `attention=False` saves the memory of the weights.
        """
        sources = _encode(text, "sentence", self.source_tokenizer, self.engine.most_source_tokens)
        found = self.engine.search(
            [ids for ids in sources if len(ids) > 1],
            beam_size=beam_size,
            n_best=n_best,
            length_penalty=length_penalty,
            attention=attention,
            progress=progress,
        )
        lists = iter(found.hypotheses())
        results = [
            self._result(ids, next(lists)) if len(ids) > 1 else Translation("", [], 0.0, 0.0)
            for ids in sources
        ]
        return results[0] if isinstance(text, str) else results

    def _result(self, source: list[int], hypotheses: "list[_native.Hypothesis]") -> Translation:
        target = self.target_tokenizer
        source_pieces, pieces = self.source_tokenizer.pieces, target.pieces
        source_tokens = [source_pieces[i] for i in source]
        best, *others = (
            Translation(
                target.decode(ids),
                [pieces[i] for i in ids],
                log_prob,
                score,
                ids[-1] != target.eos,
                [],
                source_tokens,
                weights,
            )
            for ids, log_prob, score, weights in hypotheses
        )
        best.alternatives = others
        return best

    @overload
    def score(  # type: ignore[overload-overlap]
        self, sources: str, targets: str, *, progress: Progress | None = ...
    ) -> float: ...

    @overload
    def score(
        self, sources: Iterable[str], targets: Iterable[str], *, progress: Progress | None = ...
    ) -> list[float]: ...

    def score(
        self,
        sources: str | Iterable[str],
        targets: str | Iterable[str],
        *,
        progress: Progress | None = None,
    ) -> float | list[float]:
        """log p(target | source) for each pair, EOS included."""
        scores = self.engine.score(
            _encode(sources, "source", self.source_tokenizer, self.engine.most_source_tokens),
            _encode(targets, "target", self.target_tokenizer, self.engine.most_target_tokens),
            progress,
        )
        return scores[0] if isinstance(sources, str) else scores

    def split(self, lines: Sequence[str]) -> Layout:
        """Find the sentences in `lines`, by the rules of the model's source language."""
        language = self.about.get("source_language", "en")
        # The splitter should see a no-break space or a curly quote as the model will.
        normalize = self.source_tokenizer.normalize
        return Layout(lines, lambda line: split_sentences(normalize(line), language))

    def translate_text(self, document: str, beam_size: int = 5, length_penalty: float = 1.0) -> str:
        """Translate sentence by sentence, keeping lines, line endings and indentation."""
        if not isinstance(document, str):
            raise TypeError(f"document is a {type(document).__name__}; expected a str")
        lines = document.removeprefix("\ufeff").split("\n")
        layout = self.split(lines)
        try:
            results = self.translate(
                layout.sentences, beam_size, 1, length_penalty, attention=False
            )
        except TooLongError as error:
            indices = tuple(dict.fromkeys(layout.line_of[i] for i in error.indices))
            message = f"a sentence in line {indices[0] + 1} {error.reason}"
            raise TooLongError(message, indices, error.reason) from None
        for result, index in zip(results, layout.line_of, strict=True):
            if result.hit_length_limit:
                warnings.warn(f"line {index + 1}: {STOPPED_EARLY}", stacklevel=2)
        translated = layout.join(result.text for result in results)
        return "\n".join(
            new + "\r" * old.endswith("\r") for old, new in zip(lines, translated, strict=True)
        )


STOPPED_EARLY = "the translation reached the length limit before it ended"


def _encode(
    text: str | Iterable[str], noun: str, tokenizer: Tokenizer, limit: int
) -> list[list[int]]:
    if isinstance(text, bytes) or not isinstance(text, Iterable):
        raise TypeError(f"expected a str or a list of them, not {type(text).__name__}")
    encoded, too_long = [], []
    for index, sentence in enumerate([text] if isinstance(text, str) else text):
        if not isinstance(sentence, str):
            raise TypeError(f"the {noun} at index {index} is {sentence!r:.60}; expected a str")
        if ids := tokenizer.encode_within(sentence, limit):
            encoded.append(ids)
        else:
            too_long.append(index)
    if too_long:
        reason = f"is longer than the limit of {limit:,} tokens"
        raise TooLongError(f"the {noun} at index {too_long[0]} {reason}", tuple(too_long), reason)
    return encoded
