"""`fastnmt translate`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from fastnmt.cli import options
from fastnmt.cli.console import progress_bar, refuse_overwriting, writing
from fastnmt.cli.job import Job
from fastnmt.errors import InputError


def translate(
    context: typer.Context,
    text: Annotated[
        list[str] | None, typer.Argument(help="Lines to translate.", show_default=False)
    ] = None,
    model: options.Models = None,
    input_path: options.Input = None,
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
    moses: Annotated[
        bool, typer.Option("--moses", help="List them as id ||| text ||| features ||| score.")
    ] = False,
    alignment: Annotated[
        bool, typer.Option("--alignment", help="Add word alignments, as source-target from 0.")
    ] = False,
    length_penalty: options.LengthPenalty = 1.0,
    gnmt: options.Gnmt = False,
    min_length: options.MinLength = 0,
    max_length: options.MaxLength = 0,
    no_repeat_ngram: options.NoRepeatNgram = 0,
    prefix: Annotated[str, typer.Option(help="Start every translation with this.")] = "",
    prefix_file: Annotated[Path | None, typer.Option(help="A prefix for each line.")] = None,
    replace_unk: options.ReplaceUnk = False,
    dictionary: options.Dictionary = None,
    sample: Annotated[
        bool, typer.Option("--sample", help="Draw translations at random; --n-best draws several.")
    ] = False,
    temperature: options.Temperature = 1.0,
    top_k: options.TopK = 0,
    seed: options.Seed = None,
    split: Annotated[bool, typer.Option(help="Split each line into sentences.")] = True,
    source_language: options.SourceLanguage = None,
    target_language: options.TargetLanguage = None,
    device: options.Device = "cpu",
    precision: options.DevicePrecision = None,
    threads: options.Threads = None,
    encoding: options.Encoding = "utf-8",
) -> None:
    """Translate TEXT, a file or standard input: one output line for each line."""
    if prefix and prefix_file:
        raise InputError("give either --prefix or --prefix-file, not both")
    lines, total = options.read_text(text, input_path, encoding)
    translator = options.translator(context, model)
    inputs = None if text else input_path or 0, prefix_file, dictionary
    refuse_overwriting(output, *translator.paths, *inputs)
    job = Job(
        translator,
        beam_size,
        length_penalty,
        options.decoding(context),
        split=split and not (n_best or moses or alignment or prefix or prefix_file),
        n_best=n_best or (1 if moses else None),
        moses=moses,
        alignment=alignment,
        prefix=prefix,
    )
    if prefix_file:
        prefixes, count = options.read_text(None, prefix_file, encoding)
        if None not in (total, count) and total != count:
            raise InputError(f"the input has {total:,} lines but {prefix_file} has {count:,}")
        job.prefixes = iter(prefixes)

    # On a terminal, the results show the progress themselves, and a bar would garble them.
    wants_bar = (output or not sys.stdout.isatty()) and (input_path or not sys.stdin.isatty())
    with (
        writing(output) as write,
        progress_bar("Translating", total, wanted=bool(wants_bar)) as show,
    ):
        for translated in job.run(lines, show):
            write(translated)
    raise typer.Exit(job.skipped)
