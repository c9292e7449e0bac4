"""`fastnmt probe`."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

import typer

from fastnmt.cli import options
from fastnmt.cli.console import counted, progress_bar, report
from fastnmt.cli.sitting import need_positive
from fastnmt.errors import InputError
from fastnmt.extras import require
from fastnmt.stored import locate
from fastnmt.text.corpus import read_lines

if TYPE_CHECKING:
    from fastnmt.analysis.probing.treebank import Sentence

_DECODER, _CLASSIFIER = "The decoder", "The classifier"


def _sources_of(part: str) -> Any:
    text = f"What {part} translates: a sentence a line, or a parallel *.conllu."
    return typer.Option(help=text, rich_help_panel=_DECODER)


def probe(
    train: Annotated[Path, typer.Option(help="The CoNLL-U treebank that the probes learn from.")],
    test: Annotated[Path, typer.Option(help="The one that they are tested on.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The report's folder.")],
    model: Annotated[
        list[Path] | None,
        typer.Option(
            "--model",
            "-m",
            help="A model file or a training run's folder. Repeat it to compare models.",
            show_default="built-in English-French",
        ),
    ] = None,
    dev: Annotated[
        Path | None, typer.Option(help="For stopping early.", show_default="a tenth of --train")
    ] = None,
    task: Annotated[
        list[str] | None,
        typer.Option(
            help="pos, morphology, xpos, or one feature, such as Case. May be repeated.",
            show_default="pos and morphology",
        ),
    ] = None,
    side: Annotated[str, typer.Option(help="encoder or decoder.")] = "encoder",
    layer: Annotated[
        list[str] | None,
        typer.Option(help="0 is the embedding. May be repeated.", show_default="all"),
    ] = None,
    pool: Annotated[str, typer.Option(help="Of a word's tokens: last, first or mean.")] = "last",
    corpus: Annotated[
        Path | None,
        typer.Option(
            help="The models' training text in the treebank's language, for word frequencies.",
            show_default="count in --train",
        ),
    ] = None,
    train_source: Annotated[Path | None, _sources_of("--train")] = None,
    test_source: Annotated[Path | None, _sources_of("--test")] = None,
    dev_source: Annotated[Path | None, _sources_of("--dev")] = None,
    source_comment: Annotated[
        str | None,
        typer.Option(help="Or the comment that has it, such as text_en.", rich_help_panel=_DECODER),
    ] = None,
    state: Annotated[
        str,
        typer.Option(help="after reading the word, or before.", rich_help_panel=_DECODER),
    ] = "after",
    hidden: Annotated[
        int, typer.Option(help="Units. 0 is a linear classifier.", rich_help_panel=_CLASSIFIER)
    ] = 500,
    batch_size: Annotated[
        int, typer.Option(help="Words. The paper has 16.", rich_help_panel=_CLASSIFIER)
    ] = 256,
    epochs: Annotated[int, typer.Option(help="At most.", rich_help_panel=_CLASSIFIER)] = 30,
    seed: Annotated[
        int, typer.Option(help="Also of the untrained model.", rich_help_panel=_CLASSIFIER)
    ] = 1,
    shuffle_labels: Annotated[
        bool,
        typer.Option("--shuffle-labels", help="A further control.", rich_help_panel=_CLASSIFIER),
    ] = False,
    threads: options.Threads = None,
    encoding: options.Encoding = "utf-8",
) -> None:
    """Measure what each layer of a frozen model knows of parts of speech and morphology."""
    require("analysis", "conllu", "torch", "matplotlib")
    from fastnmt.analysis.probing.treebank import read_treebank, with_sources

    sources = [path for path in (train_source, test_source, dev_source) if path]
    if (sources or source_comment) and side != "decoder":
        raise InputError("only a decoder needs the sentences' sources; add --side decoder")
    if sources and source_comment:
        raise InputError("give either files of sources or --source-comment, not both")
    if dev_source and not dev:
        raise InputError("--dev-source needs --dev")
    need_positive(threads=threads)

    def read(path: Path, source: Path | None) -> "list[Sentence]":
        sentences = read_treebank(path, encoding, source_comment)
        return with_sources(sentences, source, encoding) if source else sentences

    parts = read(train, train_source), read(test, test_source)
    held_out = read(dev, dev_source) if dev else None

    # Only now, so that a bad treebank is reported without the wait for PyTorch.
    import torch

    from fastnmt import _native
    from fastnmt.analysis.page import PAGE, check_folder, refuse_others_files
    from fastnmt.analysis.probing.report import FILES, write_report
    from fastnmt.analysis.probing.study import Recipe, Study, View

    models: list[Path | None] = [*model] if model else [None]
    inputs = [*map(locate, models), *filter(None, (train, test, dev, corpus)), *sources]
    check_folder(output, inputs, FILES)
    refuse_others_files(output, "probe", FILES)
    torch.set_flush_denormal(True)  # Adam's moments of idle units decay into them.
    torch.set_num_threads(min(threads or sys.maxsize, _native.usable_cores()))
    study = Study(
        models,
        *parts,
        held_out,
        tasks=task or ("pos", "morphology"),
        layers=layer or (),
        view=View(*cast(Any, (side, state, pool))),
        recipe=Recipe(hidden, batch_size, epochs, seed),
        corpus=_counted_lines(corpus, encoding) if corpus else None,
        shuffle_labels=shuffle_labels,
    )
    report(f"training {study.size} classifiers")
    with progress_bar("Probing", study.size) as show:
        study.run(show)
    numbers = write_report(study, output, inputs)
    _print_summary(numbers)
    for note in numbers["notes"]:
        report(f"note: {note}")
    report(f"wrote {output / PAGE}")


def _counted_lines(path: Path, encoding: str) -> Iterator[str]:
    with progress_bar("Counting words", None) as show:
        yield from counted(read_lines(path, encoding), show)


def _print_summary(numbers: dict[str, Any]) -> None:
    width = max(len("model"), *(len(one["name"]) for one in numbers["models"]))
    for name, task in numbers["tasks"].items():
        overall, of_word = (
            task[key]["accuracy"]["value"]
            for key in ("most_frequent_tag", "most_frequent_tag_of_word")
        )
        print(f"{name}: the most frequent tag gives {overall:.1f}%, and each word's {of_word:.1f}%")
        print(f"  {'model':{width}}  {'layer':>14}  accuracy  95% interval  untrained")
        found = {(p["model"], p["layer"], p["trained"]): p["accuracy"] for p in task["probes"]}
        for (model, layer, is_trained), one in found.items():
            if is_trained:
                interval = "{:.1f} to {:.1f}".format(*one["interval"])
                control = found[model, layer, False]["value"]
                figures = f"{one['value']:8.1f}  {interval:>12}  {control:9.1f}"
                print(f"  {model:{width}}  {layer:>14}  {figures}")
