"""`fastnmt perplexity` and `fastnmt sample`."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from fastnmt.cli import options
from fastnmt.cli.batches import MOST_LINES, Waiting, skipping_long
from fastnmt.cli.console import progress_bar, refuse_overwriting, report, writing
from fastnmt.language_model import MAX_LENGTH, LanguageModel, perplexity_of

Models = Annotated[
    list[Path],
    typer.Option(
        "--model", "-m", help="A language model's file or folder. Repeat it for an ensemble."
    ),
]


def perplexity(
    model: Models,
    text: Annotated[
        list[str] | None, typer.Argument(help="Lines to measure.", show_default=False)
    ] = None,
    input_path: options.Input = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Keep each line's log-probability here.")
    ] = None,
    device: options.Device = "cpu",
    precision: options.DevicePrecision = None,
    threads: options.Threads = None,
    encoding: options.Encoding = "utf-8",
    as_json: options.Json = False,
) -> None:
    """Print a language model's perplexity on TEXT, a file or standard input."""
    lines, total = options.read_text(text, input_path, encoding)
    loaded = LanguageModel(model, device, precision, threads)
    refuse_overwriting(output, *loaded.paths, None if text else input_path or 0)
    done, counted, tokens, log_prob, skipped = 0, 0, 0, 0.0, False
    with writing(output) as write, progress_bar("Scoring", total) as show:
        for batch in Waiting(lines):

            def work(kept: Sequence[int], batch: list[str] = batch) -> list[tuple[float, int]]:
                return loaded.measure([batch[i] for i in kept])

            measured = skipping_long(work, range(done + 1, done + len(batch) + 1))
            skipped |= None in measured
            for score, count in filter(None, measured):
                if count > 1:
                    counted, tokens, log_prob = counted + 1, tokens + count, log_prob + score
            if output:
                write(f"{one[0]:.6f}" if one else "" for one in measured)
            show(done := done + len(batch))
        value = perplexity_of(log_prob, tokens)
    if as_json:
        facts = {"perplexity": value, "log_prob": log_prob, "tokens": tokens, "lines": counted}
        print(json.dumps(facts, indent=2))
    else:
        print(f"perplexity {value:.2f}  tokens {tokens:,}  lines {counted:,}")
    raise typer.Exit(skipped)


def sample(
    model: Models,
    prefix: Annotated[str, typer.Option(help="Start every line with this.")] = "",
    count: Annotated[int, typer.Option("--count", "-n", min=1, help="Lines to draw.")] = 1,
    output: options.Output = None,
    temperature: options.Temperature = 1.0,
    top_k: options.TopK = 0,
    seed: options.Seed = None,
    min_length: options.MinLength = 0,
    max_length: Annotated[int, typer.Option(help="The most tokens, with the EOS.")] = MAX_LENGTH,
    no_repeat_ngram: options.NoRepeatNgram = 0,
    device: options.Device = "cpu",
    precision: options.DevicePrecision = None,
    threads: options.Threads = None,
) -> None:
    """Draw lines of text from a language model."""
    loaded = LanguageModel(model, device, precision, threads)
    refuse_overwriting(output, *loaded.paths)
    stopped = 0
    with writing(output) as write, progress_bar("Sampling", count, wanted=bool(output)) as show:
        for first in range(0, count, MOST_LINES):
            samples = loaded.sample(
                prefix,
                min(MOST_LINES, count - first),
                seed=seed,
                temperature=temperature,
                top_k=top_k,
                min_length=min_length,
                max_length=max_length,
                no_repeat_ngram=no_repeat_ngram,
                first=first,
            )
            stopped += sum(one.hit_length_limit for one in samples)
            write(one.text for one in samples)
            show(first + len(samples))
    if stopped:
        report(f"warning: {stopped:,} of {count:,} lines reached --max-length before they ended")
