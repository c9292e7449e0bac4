"""`fastnmt train`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from fastnmt.cli import options, sitting


def train(
    output: sitting.Folder,
    source: options.Source = None,
    target: options.Target = None,
    pairs: options.Pairs = None,
    valid_source: Annotated[
        Path | None, typer.Option(help="Validation sources.", show_default="held out")
    ] = None,
    valid_target: options.Target = None,
    valid_pairs: options.Pairs = None,
    preset: Annotated[
        str | None,
        typer.Option(help="A model and its settings, such as luong or lm.", show_default="cgru"),
    ] = None,
    config: sitting.Config = None,
    changes: sitting.Changes = None,
    init_from: Annotated[
        Path | None,
        typer.Option(metavar="MODEL", help="Fine-tune a run, a model file, or: built-in."),
    ] = None,
    minutes: sitting.Minutes = None,
    device: sitting.Device = "cpu",
    threads: options.Threads = None,
    encoding: options.Encoding = "utf-8",
) -> None:
    """Learn a vocabulary and train a translator. The same command resumes a stopped run."""
    now = sitting.Sitting(minutes, threads)

    from fastnmt.training import trainer

    chosen = now.read_settings(config, changes, preset)
    text = options.open_corpus(source, target, pairs, encoding, "--")
    valid = None
    if valid_source or valid_target or valid_pairs:
        valid = options.open_corpus(valid_source, valid_target, valid_pairs, encoding, "--valid-")
    use = "Translate with: fastnmt translate" if source or pairs else "Sample with: fastnmt sample"
    now.run(
        lambda control: trainer.train(
            text, output, valid, init_from=init_from, device=device, control=control, **chosen
        ),
        f"{use} -m {shlex.quote(str(output))}",
    )
