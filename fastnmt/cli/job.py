"""Translating a stream of lines, and the forms of the output."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice, repeat
from typing import Any

from fastnmt.cli.batches import MOST_LINES, Waiting, skipping_long
from fastnmt.cli.console import report
from fastnmt.decoding import STOPPED_EARLY, Options
from fastnmt.errors import InputError
from fastnmt.rescoring.moses import escape
from fastnmt.text.sentences import Layout
from fastnmt.translation import Translation
from fastnmt.translator import Translator


@dataclass
class Job:
    """Translates a stream of lines, reporting by number those that it has to skip."""

    translator: Translator
    beam_size: int
    length_penalty: float
    options: Options
    split: bool = False
    n_best: int | None = None  # If set, the output is an n-best list.
    moses: bool = False  # That list's format.
    alignment: bool = False
    prefix: str = ""
    prefixes: Iterator[str] | None = None  # One for each line, instead.
    skipped: bool = field(default=False, init=False)
    _lines_done: int = field(default=0, init=False)
    _sentences_done: int = field(default=0, init=False)

    def run(self, lines: Iterable[str], show: Callable[[float], None]) -> Iterator[list[str]]:
        """Yield the output for each batch of lines."""
        if self.alignment:
            self.translator.require_attention("--alignment")
        self._translate([""], prefix=self.prefix)  # Refuses bad options before any input arrives.
        for batch in Waiting(lines, MOST_LINES // max(1, (self.n_best or 1) // 4)):
            yield self._batch(batch, show)
            show(self._lines_done)
        if self.prefixes and next(self.prefixes, None) is not None:
            raise InputError(f"--prefix-file has more lines than the input's {self._lines_done:,}")

    def _translate(self, sentences: list[str], **arguments: Any) -> list[Translation]:
        return self.translator.translate(
            sentences,
            self.beam_size,
            self.n_best or 1,
            self.length_penalty,
            attention=self.alignment,
            **self.options,
            **arguments,
        )

    def _batch(self, lines: list[str], show: Callable[[float], None]) -> list[str]:
        layout = self.translator.split(lines) if self.split else Layout(lines, lambda line: [line])
        numbers = [self._lines_done + 1 + index for index in layout.line_of]
        prefixes = list(islice(self.prefixes or repeat(self.prefix), len(lines)))
        if len(prefixes) < len(lines):
            count = self._lines_done + len(prefixes)
            raise InputError(f"--prefix-file has {count:,} lines, and the input has more")

        def work(kept: Sequence[int]) -> list[Translation]:
            return self._translate(
                [layout.sentences[i] for i in kept],
                prefix=[prefixes[i] for i in kept] if any(prefixes) else "",
                indices=[self._sentences_done + i for i in kept],
                progress=lambda done: show(self._lines_done + len(lines) * done / len(kept)),
            )

        results = skipping_long(work, numbers)
        self._lines_done += len(lines)
        self._sentences_done += len(results)
        for number, result in zip(numbers, results, strict=True):
            if result is None:
                self.skipped = True
            elif result.hit_length_limit:
                report(f"warning: line {number}: {STOPPED_EARLY}")
        if self.n_best is None:
            texts = layout.join(result.text if result else "" for result in results)
            if not self.alignment:
                return texts
            return [f"{text}\t{_links(one)}" for text, one in zip(texts, results, strict=True)]
        return [
            self._entry(number, one)
            for number, result in zip(numbers, results, strict=True)
            if result
            for one in (result, *result.alternatives)
        ]

    def _entry(self, number: int, one: Translation) -> str:
        """A line of an n-best list."""
        log_prob, score = f"{one.log_prob:.6f}", f"{one.score:.6f}"
        links = [_links(one)] if self.alignment else []
        if not self.moses:
            return "\t".join([str(number), log_prob, score, one.text, *links])
        text = escape(one.text)
        features = f"LogProb= {log_prob} Length= {len(one.tokens)}"
        return " ||| ".join([str(number - 1), text, features, score, *links])


def _links(result: Translation | None) -> str:
    return " ".join(f"{i}-{j}" for i, j in result.alignment or []) if result else ""
