"""`fastnmt translate`."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from fastnmt.cli import options
from fastnmt.cli.batches import MOST_LINES, Waiting, skipping_long
from fastnmt.cli.console import progress_bar, refuse_overwriting, report, writing
from fastnmt.errors import InputError
from fastnmt.text.corpus import read_lines
from fastnmt.text.sentences import Layout
from fastnmt.translator import STOPPED_EARLY, Translation, Translator


@dataclass
class Job:
    """Translates a stream of lines, reporting by number those that it has to skip."""

    translator: Translator
    beam_size: int
    length_penalty: float
    split: bool = False
    n_best: int | None = None  # If set, the output is an n-best list.
    lines_done: int = 0
    skipped: bool = False

    def run(self, lines: Iterable[str], show: Callable[[float], None]) -> Iterator[list[str]]:
        """Yield the output for each batch of lines."""
        self._translate([], lambda _: None)  # Refuses bad options before any input arrives.
        for batch in Waiting(lines, MOST_LINES // max(1, (self.n_best or 1) // 4)):
            yield self._batch(batch, show)
            self.lines_done += len(batch)
            show(self.lines_done)

    def _translate(
        self, sentences: list[str], progress: Callable[[int], None]
    ) -> list[Translation]:
        return self.translator.translate(
            sentences,
            self.beam_size,
            self.n_best or 1,
            self.length_penalty,
            attention=False,
            progress=progress,
        )

    def _batch(self, lines: list[str], show: Callable[[float], None]) -> list[str]:
        layout = self.translator.split(lines) if self.split else Layout(lines, lambda line: [line])
        numbers = [self.lines_done + 1 + index for index in layout.line_of]

        def work(kept: Sequence[int]) -> list[Translation]:
            return self._translate(
                [layout.sentences[i] for i in kept],
                lambda done: show(self.lines_done + len(lines) * done / len(kept)),
            )

        results = skipping_long(work, numbers)
        for number, result in zip(numbers, results, strict=True):
            if result is None:
                self.skipped = True
            elif result.hit_length_limit:
                report(f"warning: line {number}: {STOPPED_EARLY}")
        if self.n_best is None:
            return layout.join(result.text if result else "" for result in results)
        return [
            f"{number}\t{one.log_prob:.6f}\t{one.score:.6f}\t{one.text}"
            for number, result in zip(numbers, results, strict=True)
            if result
            for one in (result, *result.alternatives)
        ]


def translate(
    text: Annotated[
        list[str] | None, typer.Argument(help="Lines to translate.", show_default=False)
    ] = None,
    model: options.Model = None,
    input_path: Annotated[
        Path | None, typer.Option("--input", "-i", help="Read this file (plain or .gz).")
    ] = None,
    output: options.Output = None,
    beam_size: options.BeamSize = 5,
    n_best: Annotated[
        int | None,
        typer.Option(
            min=1,
            help="List this many translations of each line, unsplit: "
            "line number, log-probability, score and text, between tabs.",
        ),
    ] = None,
    length_penalty: options.LengthPenalty = 1.0,
    split: Annotated[bool, typer.Option(help="Split each line into sentences.")] = True,
    precision: options.Precision = None,
    threads: options.Threads = None,
    encoding: options.Encoding = "utf-8",
) -> None:
    """Translate TEXT, a file or standard input: one output line for each line."""
    if text and input_path:
        raise InputError("give either TEXT or --input, not both")
    translator = Translator(model, precision=precision, threads=threads)
    refuse_overwriting(output, translator.path, None if text else input_path or 0)
    lines: Iterable[str]
    total = None
    if text:
        lines = [line for argument in text for line in argument.split("\n")]
    else:
        lines = read_lines(input_path, encoding)
        if input_path and input_path.is_file():  # Also finds a bad byte before any work is done.
            total = sum(1 for _ in read_lines(input_path, encoding))

    # On a terminal, the results show the progress themselves, and a bar would garble them.
    wants_bar = (output or not sys.stdout.isatty()) and (input_path or not sys.stdin.isatty())
    job = Job(translator, beam_size, length_penalty, split and n_best is None, n_best)
    with (
        writing(output) as write,
        progress_bar("Translating", total, wanted=bool(wants_bar)) as show,
    ):
        for translated in job.run(lines, show):
            write(translated)
    raise typer.Exit(job.skipped)
