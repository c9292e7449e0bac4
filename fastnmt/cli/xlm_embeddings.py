"""`fastnmt xlm embeddings`."""

import json
from collections.abc import Iterator
from itertools import batched
from pathlib import Path
from typing import Annotated, Any

import typer

from fastnmt.cli import options
from fastnmt.cli.console import refuse_overwriting, report, writing
from fastnmt.errors import InputError
from fastnmt.stored import locate
from fastnmt.text.dictionary import read_word_pairs

_RUN_FILES = "checkpoint.safetensors", "run.json", "log.jsonl", "kept/*"
_MEASURES = {"cosine": "cosine", "l2": "L2", "pearson": "Pearson"}


def embeddings(
    model: Annotated[Path, typer.Option("--model", "-m", help="An XLM model's file or folder.")],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="Write its vectors here, as word2vec text."),
    ] = None,
    dictionary: Annotated[
        Path | None, typer.Option(help="Measure cosine and L2 on these words and translations.")
    ] = None,
    similarity: Annotated[
        Path | None, typer.Option(help="Correlate cosines with these word pairs' scores.")
    ] = None,
    align: Annotated[
        Path | None, typer.Option(help="Also measure after a rotation fitted to this dictionary.")
    ] = None,
    target_model: Annotated[
        Path | None, typer.Option(help="Take each pair's second word from this model instead.")
    ] = None,
    encoding: options.Encoding = "utf-8",
    as_json: options.Json = False,
) -> None:
    """Export word vectors, and measure how close they bring translations."""
    if not (dictionary or similarity) and (align or target_model or not output):
        asked = "--align needs" if align else "--target-model needs" if target_model else "give -o,"
        raise InputError(f"{asked} --dictionary or --similarity")
    models = [locate(path) for path in (model, target_model) if path]
    of_runs = (one for path in models for name in _RUN_FILES for one in path.parent.glob(name))
    refuse_overwriting(output, *models, *of_runs, dictionary, similarity, align)
    pairs, fitting = (list(read_word_pairs(p, encoding)) if p else [] for p in (dictionary, align))

    from fastnmt.xlm.embeddings import Spaces, WordVectors, read_similarities

    judged = read_similarities(similarity, encoding) if similarity else []
    spaces = Spaces(*map(WordVectors.load, models))

    def measure(rotation: Any) -> dict[str, Any]:
        found = {}
        if dictionary:
            found["dictionary"] = spaces.distances(pairs, rotation, str(dictionary))
        if similarity:
            found["similarity"] = spaces.correlation(judged, rotation, str(similarity))
        return found

    results = measure(None)
    if align:
        measured = [*pairs, *(row[:2] for row in judged)]
        rotation, counts = spaces.procrustes(fitting, measured, str(align))
        results["procrustes"] = counts | measure(rotation)
        if counts["used"] < len(rotation):
            report(f"warning: {counts['used']} pairs cannot fix {len(rotation)} dimensions")
    if output:
        with writing(output) as write:
            for lines in batched(spaces.source.word2vec_lines(), 1000):
                write(lines)
        report(f"wrote {len(spaces.source.ids):,} words to {output}")
    for line in [json.dumps(results, indent=2)] if as_json else _describe(results):
        print(line)


def _describe(results: dict[str, Any]) -> Iterator[str]:
    aligned = results.get("procrustes", {})
    for kind in filter(results.get, ("dictionary", "similarity")):
        found = results[kind]
        yield (
            f"{kind}: {found['used']:,} of {found['pairs'] - found['identical']:,} pairs "
            f"({found['coverage']:.1%}), without {found['identical']:,} of identical words"
        )
        for space, figures in (("as trained", found), ("Procrustes", aligned.get(kind, {}))):
            for key in filter(figures.get, _MEASURES):
                numbers = "{value:.3f} ({low:.3f} to {high:.3f})  random pairs {random:.3f}"
                yield f"  {space}  {_MEASURES[key]:<7} {numbers.format(**figures[key])}"
    if aligned:
        yield (
            f"Procrustes: fitted to {aligned['used']:,} of {aligned['pairs']:,} pairs, "
            f"without {aligned['overlapping']:,} that share a word with those measured"
        )
