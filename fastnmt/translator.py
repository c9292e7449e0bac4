"""Text in, text out, over the native engine."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Unpack, overload

from fastnmt import _native
from fastnmt.alignment import as_rows, stand_in, write
from fastnmt.decoding import STOPPED_EARLY, Options, Progress, engine_options
from fastnmt.errors import InputError, TooLongError
from fastnmt.loaded import Loaded, Models, as_list, encode
from fastnmt.text.sentences import Layout, split_sentences
from fastnmt.text.tokenizer import Tokenizer
from fastnmt.translation import Translation, Untokenized


class Translator(Loaded):
    """A loaded model. Threads may share one, and on the CPU it keeps working after a fork.

    Args:
        model: a model file or a training run's folder; None or "built-in" is the built-in
            English-French model. A list of them is an ensemble.
        device: "cpu", "cuda" or "cuda:N".
        precision: "fp32" or "int8", where None is as stored; on a GPU, "fp32" (for None too),
            "fp16" or "bf16".
        threads: the most that one call uses; None is every core that the process may use.
        source_language, target_language: an XLM translator's direction. Either may be left out
            if its directions then leave one choice.
    """

    _READS_SOURCE = True
    _NOUN = "a translator"
    _WRONG_KIND = (
        "it is a language model, not a translator; "
        "use fastnmt.LanguageModel, `fastnmt perplexity` or `fastnmt sample`"
    )

    def __init__(
        self,
        model: Models = None,
        device: str = "cpu",
        precision: str | None = None,
        threads: int | None = None,
        *,
        source_language: str | None = None,
        target_language: str | None = None,
    ) -> None:
        super().__init__(model, device, precision, threads, (source_language, target_language))

    @property
    def _attended(self) -> Tokenizer:
        return self._sources[self.engine.attended_source or 0].tokenizer

    def require_attention(self, purpose: str) -> None:
        if self.engine.attended_source is None:
            lack = "is an XLM model, which reports none" if self._uses_torch else "has none"
            raise InputError(f"{purpose} needs attention, and {self.path} {lack}")

    @overload
    def translate(  # type: ignore[overload-overlap]
        self,
        text: str,
        beam_size: int = ...,
        n_best: int = ...,
        length_penalty: float = ...,
        *,
        prefix: str | Iterable[str] = ...,
        indices: Sequence[int] | None = ...,
        attention: bool = ...,
        progress: Progress | None = ...,
        **options: Unpack[Options],
    ) -> Translation: ...

    @overload
    def translate(
        self,
        text: Iterable[str],
        beam_size: int = ...,
        n_best: int = ...,
        length_penalty: float = ...,
        *,
        prefix: str | Iterable[str] = ...,
        indices: Sequence[int] | None = ...,
        attention: bool = ...,
        progress: Progress | None = ...,
        **options: Unpack[Options],
    ) -> list[Translation]: ...

    def translate(
        self,
        text: str | Iterable[str],
        beam_size: int = 5,
        n_best: int = 1,
        length_penalty: float = 1.0,
        *,
        prefix: str | Iterable[str] = "",
        indices: Sequence[int] | None = None,
        attention: bool = True,
        progress: Progress | None = None,
        **options: Unpack[Options],
    ) -> Translation | list[Translation]:
        """Translate a sentence, or each of many. For paragraphs, use `translate_text`.

        Args:
            beam_size: 1 is greedy search.
            prefix: how every translation starts, or a list with a start for each.
            indices: the sentences' places in a longer stream. With the seed, they fix the samples.
            attention: False saves the memory of the weights, and leaves no alignment.
            options: see `fastnmt.decoding.Options`.
        """
        keywords, dictionary = engine_options(options), options.get("dictionary")
        if dictionary is not None and not isinstance(dictionary, Mapping):
            raise TypeError(f"dictionary is a {type(dictionary).__name__}; expected a dict")
        if dictionary is not None or options.get("replace_unk"):
            self.require_attention("replacing unknown words")
            keywords["unsuppressed"], dictionary = self.target_tokenizer.unk, dictionary or {}

        sentences = as_list(text)
        prefixes = [prefix] * len(sentences) if isinstance(prefix, str) else as_list(prefix)
        indices = range(len(sentences)) if indices is None else indices
        for name, count in ("prefixes", len(prefixes)), ("indices", len(indices)):
            if count != len(sentences):
                raise InputError(f"there are {len(sentences)} sentences but {count} {name}")
        encoded = encode(sentences, "sentence", *self._sources)
        kept: Sequence[int] = range(len(sentences))  # Those that hold more than an EOS.
        for ids, (tokenizer, _) in zip(encoded, self._sources, strict=True):
            kept = [i for i in kept if len(ids[i]) > tokenizer.width]
        sources, *others = ([ids[i] for i in kept] for ids in encoded)
        if prefix != "":
            starts = self._encode_prefixes(prefixes, options.get("max_length", 0))
            keywords["prefixes"] = [starts[i] for i in kept]

        with self._on_threads():
            found = self.engine.search(
                sources,
                other_sources=others,
                indices=[indices[i] for i in kept],
                beam_size=beam_size,
                n_best=n_best,
                length_penalty=length_penalty,
                attention=attention or dictionary is not None,
                progress=progress,
                **keywords,
            )
        results = {}
        for i, hypotheses in zip(kept, found.hypotheses(), strict=True):
            source = Untokenized(sentences[i], self._attended)
            best, *rest = (
                self._result(one, source, prefixes[i], dictionary, attention) for one in hypotheses
            )
            results[i], best.alternatives = best, rest
        ordered = [results.get(i) or Translation("", [], 0.0, 0.0) for i in range(len(sentences))]
        return ordered[0] if isinstance(text, str) else ordered

    def _result(
        self,
        hypothesis: "_native.Hypothesis",
        source: Untokenized,
        prefix: str,
        dictionary: Mapping[str, str] | None,
        keep_attention: bool,
    ) -> Translation:
        """UNK is replaced unless `dictionary` is None."""
        ids, log_prob, score, weights = hypothesis
        target, tokens = self.target_tokenizer, self._spell(ids, prefix)
        if dictionary is not None and target.unk in ids:
            words, rows = source.tokens()[:-1], as_rows(weights, len(ids))
            for i in range(len(target.encode(prefix)) - 1, len(ids)):
                if ids[i] == target.unk:
                    tokens[i] = stand_in(words, rows[i], tokens[i - 1] if i else "", dictionary)
        text = write(target, ids, tokens) if target.unk in ids else target.decode(ids)
        weights = weights if keep_attention else b""
        return Translation(
            text, tokens, log_prob, score, ids[-1] != target.eos, [], source, weights
        )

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
        first, *others = encode(as_list(sources), "source", *self._sources)
        [target_ids] = encode(as_list(targets), "target", self._target)
        with self._on_threads():
            scores = self.engine.score(first, target_ids, progress, others)
        return scores[0] if isinstance(sources, str) else scores

    def split(self, lines: Sequence[str]) -> Layout:
        """Find the sentences in `lines`, by the rules of the model's source language."""
        language = self.about.get("source_language", "en").partition("_")[0]
        # The splitter should see a no-break space or a curly quote as the model will.
        normalize = self.source_tokenizer.normalize
        return Layout(lines, lambda line: split_sentences(normalize(line), language))

    def translate_text(
        self,
        document: str,
        beam_size: int = 5,
        length_penalty: float = 1.0,
        **options: Unpack[Options],
    ) -> str:
        """Translate sentence by sentence, keeping lines, line endings and indentation."""
        if not isinstance(document, str):
            raise TypeError(f"document is a {type(document).__name__}; expected a str")
        lines = document.removeprefix("\ufeff").split("\n")
        layout = self.split(lines)
        try:
            results = self.translate(
                layout.sentences, beam_size, 1, length_penalty, attention=False, **options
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
