"""Options that several commands share."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, cast

import typer

from fastnmt.decoding import Options
from fastnmt.errors import InputError
from fastnmt.text.corpus import Corpus, read_lines
from fastnmt.text.dictionary import read_word_pairs
from fastnmt.text.normalization import normalize
from fastnmt.translator import Translator

Model = Annotated[
    Path | None,
    typer.Option(
        "--model",
        "-m",
        help="A model file, a training run's folder, or: built-in.",
        show_default="built-in English-French",
    ),
]
Models = Annotated[
    list[Path] | None,
    typer.Option(
        "--model",
        "-m",
        help="A model file, a training run's folder, or: built-in. Repeat it for an ensemble.",
        show_default="built-in English-French",
    ),
]
Input = Annotated[Path | None, typer.Option("--input", "-i", help="Read this file (plain or .gz).")]
Output = Annotated[
    Path | None, typer.Option("--output", "-o", help="Write here, not to standard output.")
]
Precision = Annotated[
    str | None, typer.Option(help="fp32 or int8.", metavar="P", show_default="as stored")
]
DevicePrecision = Annotated[
    str | None,
    typer.Option(
        help="fp32 or int8; on cuda, fp32, fp16 or bf16.",
        metavar="P",
        show_default="as stored; on cuda, fp32",
    ),
]
Device = Annotated[str, typer.Option(help="cpu, cuda or cuda:N.")]
Threads = Annotated[int | None, typer.Option(help="CPU threads.", show_default="all usable cores")]
SourceLanguage = Annotated[
    str | None, typer.Option(help="For an XLM translator that reads several.", metavar="CODE")
]
TargetLanguage = Annotated[
    str | None, typer.Option(help="For an XLM translator that writes several.", metavar="CODE")
]
Encoding = Annotated[str, typer.Option(help="Of the input. Output is always UTF-8.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Source = Annotated[Path | None, typer.Option(help="Source sentences, one a line.")]
Target = Annotated[Path | None, typer.Option(help="Their translations, line for line.")]
Pairs = Annotated[Path | None, typer.Option(help="Both sides in one tab-separated file, instead.")]
References = Annotated[
    list[Path] | None,
    typer.Option("--reference", "--target", "-r", help="Right translations. May be repeated."),
]
Tokenize = Annotated[
    str | None,
    typer.Option(help="BLEU's: 13a, zh, intl, char or none.", show_default="13a; zh for Chinese"),
]

BeamSize = Annotated[int, typer.Option(help="Hypotheses kept, up to 256. 1 is greedy search.")]
LengthPenalty = Annotated[float, typer.Option(help="Rank by log-probability / length ** this.")]
Gnmt = Annotated[
    bool, typer.Option("--gnmt", help="GNMT's length penalty, with --length-penalty as its alpha.")
]
MinLength = Annotated[int, typer.Option(help="The fewest tokens before the end.")]
MaxLength = Annotated[
    int, typer.Option(help="The most tokens, with the EOS.", show_default="3 for each source token")
]
NoRepeatNgram = Annotated[
    int, typer.Option(help="Let no run of N tokens occur twice.", metavar="N", show_default=False)
]
ReplaceUnk = Annotated[
    bool, typer.Option("--replace-unk", help="Allow UNK, and copy the most-attended source word.")
]
Dictionary = Annotated[
    Path | None,
    typer.Option(help="Like --replace-unk, but look the word up here: a pair on each line."),
]
Temperature = Annotated[float, typer.Option(help="Below 1 is safer sampling, above 1 wilder.")]
TopK = Annotated[
    int, typer.Option(help="Sample from this many likeliest tokens.", show_default="all")
]
Seed = Annotated[int | None, typer.Option(help="Fixes the samples.", show_default="random")]


def translator(context: typer.Context, models: Path | list[Path] | None) -> Translator:
    """On the command's device, with its precision, threads and languages."""
    keys = "device", "precision", "threads", "source_language", "target_language"
    return Translator(models or None, **{key: context.params[key] for key in keys})


def decoding(context: typer.Context) -> Options:
    """Those of the command's parameters that are decoding options."""
    given = {key: value for key, value in context.params.items() if key in Options.__annotations__}
    if path := given.get("dictionary"):
        given["dictionary"] = _read_dictionary(Path(path), context.params["encoding"])
    return cast(Options, given)


def _read_dictionary(path: Path, encoding: str) -> dict[str, str]:
    """A word's first entry wins. It is also listed as our tokenizers spell it."""
    entries: dict[str, str] = {}
    for word, translation in read_word_pairs(path, encoding):
        entries.setdefault(word, translation)
        entries.setdefault(normalize(word), translation)
    return entries


def read_text(
    text: list[str] | None, path: Path | None, encoding: str
) -> tuple[Iterable[str], int | None]:
    """The lines of the arguments, a file or standard input, and their number if it is known."""
    if text and path:
        raise InputError("give either TEXT or --input, not both")
    if text:
        lines = [line for argument in text for line in argument.split("\n")]
        return lines, len(lines)
    # Counting also finds a bad byte before any work is done.
    total = sum(1 for _ in read_lines(path, encoding)) if path and path.is_file() else None
    return read_lines(path, encoding), total


def open_corpus(
    source: Path | None, target: Path | None, pairs: Path | None, encoding: str, prefix: str
) -> Corpus:
    if pairs and not source and not target:
        return Corpus(pairs, tabs=True, encoding=encoding)
    if target and not pairs:
        return Corpus(*filter(None, [source, target]), encoding=encoding)
    raise InputError(f"give either {prefix}source and {prefix}target, or {prefix}pairs")
