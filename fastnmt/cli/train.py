"""`fastnmt train`."""

import math
import shlex
import time
from pathlib import Path
from typing import Annotated, Any

import typer

from fastnmt import _native
from fastnmt.cli import options
from fastnmt.cli.console import progress_bar, report
from fastnmt.errors import InputError


def train(
    output: Annotated[Path, typer.Option("--output", "-o", help="A new folder for the run.")],
    source: options.Source = None,
    target: options.Target = None,
    pairs: options.Pairs = None,
    valid_source: Annotated[
        Path | None, typer.Option(help="Validation sources.", show_default="held out")
    ] = None,
    valid_target: options.Target = None,
    valid_pairs: options.Pairs = None,
    preset: Annotated[str, typer.Option(help="cgru, rnnenc or grconv.")] = "cgru",
    changes: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Change a setting. May be repeated."),
    ] = None,
    minutes: Annotated[
        float | None, typer.Option(help="End within this time, with a usable model.")
    ] = None,
    threads: options.Threads = None,
    encoding: options.Encoding = "utf-8",
) -> None:
    """Learn a vocabulary and train a translator, keeping the best model."""
    for name, value in (("minutes", minutes), ("threads", threads)):
        if value is not None and not value > 0:
            raise InputError(f"--{name} is {value}; it must be above 0")
    deadline = time.monotonic() + 60 * (minutes or math.inf)

    import torch

    from fastnmt.training.settings import resolve_settings
    from fastnmt.training.trainer import Trainer, check_folder

    config, settings = resolve_settings(preset, changes or [])
    check_folder(output)
    training = list(zip(*options.read_parallel(source, target, pairs, encoding), strict=True))
    validation = None
    if valid_source or valid_target or valid_pairs:
        sides = options.read_parallel(valid_source, valid_target, valid_pairs, encoding, "--valid-")
        validation = list(zip(*sides, strict=True))

    torch.set_flush_denormal(True)  # Before torch starts its threads, which inherit it.
    torch.set_num_threads(min(threads or _native.usable_cores(), _native.usable_cores()))
    with progress_bar("Training", 1.0) as show:
        Trainer(training, validation, config, settings, output, deadline, _narrate, show).run()
    report(f"done. Translate with: fastnmt translate -m {shlex.quote(str(output))}")


def _narrate(event: dict[str, Any]) -> None:
    if event["event"] == "start":
        skipped = ", ".join(f"{n:,} {why.replace('_', ' ')}" for why, n in event["skipped"].items())
        report(
            f"{event['pairs']:,} pairs (skipped: {skipped}), {event['valid_pairs']:,} to validate; "
            f"{event['config']['target_vocab_size']:,} pieces; {event['parameters']:,} parameters"
        )
    else:
        report(
            f"epoch {event['epochs']:.2f}, update {event['updates']:,}: validation loss "
            f"{event['loss']:.3f}{' (best)' * event['best']}, "
            f"{event['tokens_per_second']:,} tokens/s"
        )
