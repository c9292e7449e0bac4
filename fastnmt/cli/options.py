"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from fastnmt.errors import InputError
from fastnmt.text.corpus import read_aligned, read_pairs

Model = Annotated[
    Path | None,
    typer.Option(
        "--model",
        "-m",
        help="A model file or a training run's folder.",
        show_default="built-in English-French",
    ),
]
Output = Annotated[
    Path | None, typer.Option("--output", "-o", help="Write here, not to standard output.")
]
Precision = Annotated[
    str | None, typer.Option(help="fp32 or int8.", metavar="P", show_default="as stored")
]
Threads = Annotated[int | None, typer.Option(help="CPU threads.", show_default="all usable cores")]
BeamSize = Annotated[int, typer.Option(help="Hypotheses kept, up to 256. 1 is greedy search.")]
LengthPenalty = Annotated[float, typer.Option(help="Rank by log-probability / length ** this.")]
Encoding = Annotated[str, typer.Option(help="Of the input. Output is always UTF-8.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Source = Annotated[Path | None, typer.Option(help="Source sentences, one a line.")]
Target = Annotated[Path | None, typer.Option(help="Their translations, line for line.")]
Pairs = Annotated[Path | None, typer.Option(help="Both sides in one tab-separated file, instead.")]


def read_parallel(
    source: Path | None, target: Path | None, pairs: Path | None, encoding: str, prefix: str = "--"
) -> list[list[str]]:
    """The sources and the targets, from whichever options were given."""
    if source and target and not pairs:
        return read_aligned([source, target], encoding)
    if pairs and not source and not target:
        return read_pairs(pairs, encoding)
    raise InputError(f"give either {prefix}source and {prefix}target, or {prefix}pairs")
