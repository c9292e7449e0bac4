"""`fastnmt score` and `fastnmt evaluate`."""

import json
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Annotated

import typer

from fastnmt.cli import options
from fastnmt.cli.batches import MOST_LINES, skipping_long
from fastnmt.cli.console import progress_bar, refuse_overwriting, report, writing
from fastnmt.cli.rating import read_test_set, search_options, translate_test_set
from fastnmt.errors import InputError


def score(
    context: typer.Context,
    source: options.Source = None,
    target: options.Target = None,
    pairs: options.Pairs = None,
    model: options.Models = None,
    output: options.Output = None,
    source_language: options.SourceLanguage = None,
    target_language: options.TargetLanguage = None,
    device: options.Device = "cpu",
    precision: options.DevicePrecision = None,
    threads: options.Threads = None,
    encoding: options.Encoding = "utf-8",
) -> None:
    """Print log p(target | source) for each line."""
    if target and not source:
        raise InputError("give either --source and --target, or --pairs")
    corpus = options.open_corpus(source, target, pairs, encoding, "--")
    total = sum(1 for _ in corpus)  # This also finds a fault in a file before any work is done.
    translator = options.translator(context, model)
    refuse_overwriting(output, *translator.paths, source, target, pairs)
    rows, skipped = iter(corpus), False
    with writing(output) as write, progress_bar("Scoring", total) as show:

        def score_batch(start: int) -> list[float | None]:
            batch = list(islice(rows, MOST_LINES))

            def work(kept: Sequence[int]) -> list[float]:
                sources, targets = ([batch[i][side] for i in kept] for side in (0, 1))
                return translator.score(sources, targets, progress=lambda done: show(start + done))

            return skipping_long(work, range(start + 1, start + 1 + len(batch)))

        for scores in map(score_batch, range(0, total, MOST_LINES)):
            skipped |= None in scores
            write("" if value is None else f"{value:.6f}" for value in scores)
    raise typer.Exit(skipped)


def evaluate(
    context: typer.Context,
    source: options.Source = None,
    reference: options.References = None,
    pairs: options.Pairs = None,
    hypothesis: Annotated[
        Path | None, typer.Option(help="Evaluate these translations, and run no model.")
    ] = None,
    model: options.Models = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Keep the translations here.")
    ] = None,
    beam_size: options.BeamSize = 5,
    length_penalty: options.LengthPenalty = 1.0,
    gnmt: options.Gnmt = False,
    min_length: options.MinLength = 0,
    max_length: options.MaxLength = 0,
    no_repeat_ngram: options.NoRepeatNgram = 0,
    replace_unk: options.ReplaceUnk = False,
    dictionary: options.Dictionary = None,
    tokenize: options.Tokenize = None,
    source_language: options.SourceLanguage = None,
    target_language: options.TargetLanguage = None,
    device: options.Device = "cpu",
    precision: options.DevicePrecision = None,
    threads: options.Threads = None,
    encoding: options.Encoding = "utf-8",
    as_json: options.Json = False,
) -> None:
    """Translate a test set, and print sacreBLEU's BLEU and chrF with their signatures."""
    from fastnmt.analysis.advice import find_mistakes
    from fastnmt.metrics import choose_tokenizer, corpus_metrics

    if (source and pairs) or not (pairs or (reference and (source or hypothesis))):
        raise InputError("give --pairs, or --reference with --source or --hypothesis")
    if hypothesis and (model or output):
        raise InputError("--hypothesis evaluates existing translations; leave out -m and -o")
    hypotheses = [hypothesis] if hypothesis else []
    sources, references, given = read_test_set(source, reference, pairs, hypotheses, encoding)
    tokenize = choose_tokenizer(references[0], tokenize)

    skipped = False
    if given:
        lines = given[0]
    else:
        translator = options.translator(context, model)
        refuse_overwriting(output, *translator.paths, dictionary, source, pairs, *(reference or []))
        with writing(output) as write:
            lines, facts = translate_test_set(translator, sources, search_options(context))
            write(lines if output else [])
        skipped = bool(facts["skipped_lines"])
    metrics = corpus_metrics(lines, references, tokenize)
    if as_json:
        print(json.dumps([metric._asdict() for metric in metrics], indent=2))
    else:
        print("\n".join(f"{name:6}{value:6.2f}  {signature}" for name, value, signature in metrics))
    if sources:
        for message in find_mistakes(sources, references, {str(hypothesis or "the model"): lines}):
            report(f"warning: {message}")
    raise typer.Exit(skipped)
