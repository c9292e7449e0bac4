"""`fastnmt rescore`."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from fastnmt.cli import options
from fastnmt.cli.console import counted, progress_bar, refuse_overwriting, report, writing
from fastnmt.errors import InputError
from fastnmt.rescoring import moses, reranking
from fastnmt.rescoring.scoring import Rescorer
from fastnmt.text.corpus import read_aligned, read_lines

rescore = typer.Typer(
    no_args_is_help=True, help="Score a Moses n-best list or phrase table; rerank; tune the weight."
)

Name = Annotated[str, typer.Option(help="Of the model's feature in the list.")]
Unescape = Annotated[
    bool, typer.Option(help="Read Moses's escapes, such as &apos;, as what they stand for.")
]
PerWord = Annotated[float, typer.Option(help="Divide the feature by (words + 1) ** this.")]


@rescore.command("n-best")
def n_best(
    context: typer.Context,
    source: Annotated[Path, typer.Option(help="The source sentences: id 0 is the first line.")],
    model: options.Models = None,
    input_path: options.Input = None,
    output: options.Output = None,
    name: Name = moses.FEATURE,
    unescape: Unescape = True,
    source_language: options.SourceLanguage = None,
    target_language: options.TargetLanguage = None,
    device: options.Device = "cpu",
    precision: options.DevicePrecision = None,
    threads: options.Threads = None,
    encoding: options.Encoding = "utf-8",
) -> None:
    """Add log p(text | source) to the features of `id ||| text ||| features ||| total`."""
    translator = options.translator(context, model)
    refuse_overwriting(output, *translator.paths, source, input_path or 0)
    entries = _read(moses.parse_n_best, input_path, encoding)
    with _bar("Scoring", output) as show:
        rescorer = Rescorer(translator, unescape, report, show)
        _write(rescorer.n_best(entries, read_lines(source, encoding), name), output)
    raise typer.Exit(bool(rescorer.too_long))


@rescore.command()
def phrases(
    context: typer.Context,
    model: options.Models = None,
    input_path: options.Input = None,
    output: options.Output = None,
    log: Annotated[
        bool, typer.Option("--log", help="Add the natural logarithm, not what Moses expects.")
    ] = False,
    unescape: Unescape = True,
    source_language: options.SourceLanguage = None,
    target_language: options.TargetLanguage = None,
    device: options.Device = "cpu",
    precision: options.DevicePrecision = None,
    threads: options.Threads = None,
    encoding: options.Encoding = "utf-8",
) -> None:
    """Add p(target | source) to the scores of `source ||| target ||| scores`."""
    translator = options.translator(context, model)
    refuse_overwriting(output, *translator.paths, input_path or 0)
    with _bar("Scoring", output) as show:
        rescorer = Rescorer(translator, unescape, report, show)
        _write(rescorer.phrases(_read(moses.parse_phrases, input_path, encoding), log), output)
    raise typer.Exit(bool(rescorer.too_long))


@rescore.command()
def rerank(
    input_path: options.Input = None,
    output: options.Output = None,
    weight: Annotated[float, typer.Option(help="The feature's share, from 0 to 1.")] = 0.5,
    best: Annotated[
        bool, typer.Option("--best", help="Write only the best text: one line for each id.")
    ] = False,
    name: Name = moses.FEATURE,
    length_penalty: PerWord = 0.0,
    unescape: Unescape = True,
    encoding: options.Encoding = "utf-8",
) -> None:
    """Sort a scored list by (1 - weight) * total + weight * feature, which becomes its total."""
    refuse_overwriting(output, input_path or 0)
    plain = moses.unescape if unescape else str

    def lines(ranked: list[reranking.Candidate]) -> list[str]:
        if best:
            return [plain(ranked[0].entry.text) if ranked else ""]
        return [one.entry.with_total(one.mixed(weight)) for one in ranked]

    with _bar("Reranking", output) as show:
        entries = counted(_read(moses.parse_n_best, input_path, encoding), show)
        sentences = reranking.Feature(name, length_penalty).sentences(entries)
        _write(map(lines, reranking.rerank(sentences, weight)), output)


@rescore.command()
def tune(
    reference: Annotated[
        list[Path], typer.Option("--reference", "-r", help="A line for each id. May be repeated.")
    ],
    input_path: options.Input = None,
    name: Name = moses.FEATURE,
    length_penalty: PerWord = 0.0,
    tokenize: options.Tokenize = None,
    unescape: Unescape = True,
    encoding: options.Encoding = "utf-8",
    as_json: options.Json = False,
) -> None:
    """Print the weight at which `rerank` gives a scored development list its highest BLEU."""
    from fastnmt.rescoring import tuning

    references = read_aligned(reference, encoding)
    with progress_bar("Tuning", None) as show:
        entries = counted(_read(moses.parse_n_best, input_path, encoding), show)
        sentences = reranking.Feature(name, length_penalty).sentences(entries)
        tuned = tuning.tune(sentences, references, tokenize, moses.unescape if unescape else str)
    report(
        f"BLEU {tuned.bleu:.2f} at weight {tuned.weight}; {tuned.bleu_of_total:.2f} by the list's "
        f"total alone, {tuned.bleu_of_feature:.2f} by {name} alone ({tuned.signature})"
    )
    print(json.dumps(asdict(tuned)) if as_json else tuned.weight)


def _read(
    parse: Callable[[Iterable[str], object], Iterator[moses.Entry]],
    path: Path | None,
    encoding: str,
) -> Iterator[moses.Entry]:
    """An empty list is refused: it comes from a failed command, and would wipe the output."""
    name = path or "standard input"
    entries = parse(read_lines(path, encoding, inner_marks=True), name)
    if (first := next(entries, None)) is None:
        raise InputError(f"{name} holds no entries")
    yield first
    yield from entries


def _bar(label: str, output: Path | None) -> AbstractContextManager[Callable[[float], None]]:
    """On a terminal, a bar would garble the results."""
    return progress_bar(label, None, wanted=bool(output) or not sys.stdout.isatty())


def _write(batches: Iterable[list[str]], output: Path | None) -> None:
    with writing(output) as write:
        for batch in batches:
            write(batch)
