"""`fastnmt analyze`."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from fastnmt.analysis.names import name_paths
from fastnmt.cli import options
from fastnmt.cli.console import counted, progress_bar, refuse_overwriting, report, writing
from fastnmt.cli.rating import read_test_set, search_options, translate_test_set
from fastnmt.decoding import STOPPED_EARLY
from fastnmt.errors import InputError, TooLongError
from fastnmt.extras import require
from fastnmt.stored import BUILT_IN, locate, require_recurrent
from fastnmt.text.corpus import Corpus
from fastnmt.translator import Translator

Sentence = Annotated[str, typer.Argument(metavar="TEXT", help="One sentence.")]
Picture = Annotated[Path, typer.Option("--output", "-o", help="An .svg, .png or .pdf file.")]

analyze = typer.Typer(no_args_is_help=True, help="Show where a translator fails, and how it works.")


@analyze.command()
def quality(
    context: typer.Context,
    output: Annotated[Path, typer.Option("--output", "-o", help="The report's folder.")],
    source: options.Source = None,
    reference: options.References = None,
    pairs: options.Pairs = None,
    model: Annotated[
        list[Path] | None,
        typer.Option(
            "--model",
            "-m",
            help="A model file, a run's folder, or: built-in. Repeat it to compare models.",
            show_default="built-in, unless there is a --hypothesis",
        ),
    ] = None,
    hypothesis: Annotated[
        list[Path] | None, typer.Option(help="Another system's translations. May be repeated.")
    ] = None,
    name: Annotated[
        list[str] | None,
        typer.Option(help="One for each model, then each hypothesis.", show_default="the files'"),
    ] = None,
    train_source: Annotated[
        Path | None, typer.Option(help="Training text. Source words not in it are unknown.")
    ] = None,
    train_target: Annotated[Path | None, typer.Option(help="Likewise for the reference.")] = None,
    train_pairs: options.Pairs = None,
    examples: Annotated[int, typer.Option(min=0, help="Long sentences to show, and short.")] = 5,
    seed: Annotated[int, typer.Option(min=0, help="Of the resamples and the examples.")] = 0,
    tokenize: options.Tokenize = None,
    beam_size: options.BeamSize = 5,
    length_penalty: options.LengthPenalty = 1.0,
    gnmt: options.Gnmt = False,
    min_length: options.MinLength = 0,
    max_length: options.MaxLength = 0,
    no_repeat_ngram: options.NoRepeatNgram = 0,
    replace_unk: options.ReplaceUnk = False,
    dictionary: options.Dictionary = None,
    source_language: options.SourceLanguage = None,
    target_language: options.TargetLanguage = None,
    device: options.Device = "cpu",
    precision: options.DevicePrecision = None,
    threads: options.Threads = None,
    encoding: options.Encoding = "utf-8",
) -> None:
    """Write a page of BLEU against length and unknown words, with examples."""
    require("analysis", "matplotlib", "sacrebleu")
    from fastnmt.analysis.page import NUMBERS, PAGE, check_folder, refuse_others_files
    from fastnmt.analysis.quality import Benchmark, System
    from fastnmt.analysis.quality_page import FIGURES, explain_unknown, quality_page

    hypothesis = hypothesis or []
    models = [locate(path) for path in model or ([] if hypothesis else [BUILT_IN])]
    names = _name_systems([*models, *hypothesis], name)
    kept = [f"translations-{i}-{_as_file_name(n)}.txt" for i, n in enumerate(names, 1)]
    texts = [source, pairs, *(reference or []), train_source, train_target, train_pairs, dictionary]
    inputs = [*models, *hypothesis, *filter(None, texts)]
    files = [PAGE, NUMBERS, *(f"{one}.svg" for one in FIGURES)]
    check_folder(output, inputs, [*files, *kept[: len(models)]])
    refuse_others_files(output, "quality", files)
    if (source and pairs) or not (pairs or (source and reference)):
        raise InputError("give either --source and --reference, or --pairs")
    sources, references, others = read_test_set(source, reference, pairs, hypothesis, encoding)
    training = _training_text(train_source, train_target, train_pairs, encoding)

    search = search_options(context)
    translators = {
        one: options.translator(context, path) for one, path in zip(names, models, strict=False)
    }
    for translator in translators.values():
        translate_test_set(translator, [""], search)  # A refused option stops all of them now.
    benchmark = Benchmark(sources, references, translators, training, tokenize)

    systems = []
    for (one, translator), file in zip(translators.items(), kept, strict=False):
        report(f"translating with {one}")
        lines, facts = translate_test_set(translator, sources, search)
        output.mkdir(parents=True, exist_ok=True)
        with writing(output / file) as write:
            write(lines)
        facts |= {"beam_size": beam_size, "translations": file}
        facts |= {"file": str(translator.path)} if translator.path != BUILT_IN else {}
        systems.append(System(one, lines, translator, facts))
    for one, path, lines in zip(names[len(models) :], hypothesis, others, strict=True):
        systems.append(System(one, lines, facts={"file": str(path)}))

    numbers = benchmark.analyze(systems, examples, seed)
    page = quality_page(numbers).save(output, {"kind": "quality", **numbers}, inputs)
    if not numbers["unknown"]:
        (output / "unknown.svg").unlink(missing_ok=True)  # An earlier report's would mislead.
    _print(_summarize(numbers["subsets"][0]["systems"]))
    for sentence in explain_unknown(numbers["unknown_words"]):
        report(sentence)
    for message in numbers["advice"]:
        report(f"warning: {message}")
    report(f"wrote {page}")
    raise typer.Exit(any(system.facts.get("skipped_lines") for system in systems))


@analyze.command()
def tree(
    text: Sentence,
    output: Picture,
    model: options.Model = None,
    threshold: Annotated[
        float, typer.Option(min=0, max=1, help="Draw the gates that weigh more.")
    ] = 0.1,
    discrete: Annotated[
        bool, typer.Option("--discrete", help="Draw only the largest gates, from the root down.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Draw the structure that a grConv finds in a sentence, and print its phrases."""
    path = _check_picture(output, model)
    from fastnmt.analysis.figures import save
    from fastnmt.analysis.tree import Parser, draw_structure

    with _one_sentence():
        structure = Parser(path).parse(text)
    save(draw_structure(structure, threshold, discrete), output)
    _print(structure.record() if as_json else map(structure.spell, structure.phrases))
    report(f"wrote {output}")


@analyze.command()
def attention(
    text: Sentence,
    output: Picture,
    model: options.Model = None,
    beam_size: options.BeamSize = 5,
    length_penalty: options.LengthPenalty = 1.0,
    prefix: Annotated[
        str, typer.Option(help="How the translation starts, or all of it.", show_default=False)
    ] = "",
    precision: options.Precision = None,
    as_json: options.Json = False,
) -> None:
    """Translate a sentence, and draw where the model looks for each token."""
    path = _check_picture(output, model)
    from fastnmt.analysis.attention import draw_attention, find_attention
    from fastnmt.analysis.figures import save

    require_recurrent(path)
    translator = Translator(path, precision=precision)
    with _one_sentence():
        found = find_attention(
            translator, text, beam_size=beam_size, length_penalty=length_penalty, prefix=prefix
        )
    save(draw_attention(found), output)
    _print(found.record() if as_json else [found.translation])
    if found.hit_length_limit:
        report(f"warning: {STOPPED_EARLY}")
    report(f"wrote {output}")


def _check_picture(output: Path, model: Path | None) -> Path:
    """The model's file."""
    require("analysis", "matplotlib")
    from fastnmt.analysis.figures import image_format

    image_format(output)
    refuse_overwriting(output, path := locate(model))
    return path


@contextmanager
def _one_sentence() -> Iterator[None]:
    try:
        yield
    except TooLongError as error:
        raise InputError(f"the sentence {error.reason}") from None


def _print(result: dict[str, Any] | Iterable[str]) -> None:
    with writing(None) as write:
        write([json.dumps(result, ensure_ascii=False)] if isinstance(result, dict) else result)


def _training_text(
    source: Path | None, target: Path | None, pairs: Path | None, encoding: str
) -> list[Iterable[str] | None]:
    if pairs and (source or target):
        raise InputError("give either --train-source and --train-target, or --train-pairs")

    def read(corpus: Corpus, column: int) -> Iterator[str]:
        with progress_bar("Reading the training text", None) as show:
            yield from (row[column] for row in counted(corpus, show))

    if pairs:
        corpus = Corpus(pairs, tabs=True, encoding=encoding)
        return [read(corpus, 0), read(corpus, 1)]
    return [read(Corpus(path, encoding=encoding), 0) if path else None for path in (source, target)]


def _name_systems(paths: Sequence[Path], given: list[str] | None) -> list[str]:
    if given and (len(given) != len(paths) or len(set(given)) < len(given)):
        raise InputError(f"give --name once for each of the {len(paths)} systems, all different")
    return [name.encode(errors="replace").decode() for name in given or name_paths(paths)]


def _as_file_name(name: str) -> str:
    return re.sub(r"[^\w.-]+", "-", name).strip("-")[:40]


def _summarize(systems: dict[str, Any]) -> Iterator[str]:
    width = max(map(len, systems))
    for name, rated in systems.items():
        value, low, high = rated["bleu"].values()
        yield f"{name:{width}}  BLEU {value:5.2f}  (95%: {low:.2f} to {high:.2f})"
