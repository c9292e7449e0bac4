"""`fastnmt xlm vocab`, `pretrain`, `translate-train` and `perplexity`."""

import json
import shlex
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Annotated

import typer

from fastnmt.atomic import replacing
from fastnmt.cli import options, sitting, xlm_classify, xlm_embeddings
from fastnmt.cli import xlm_options as own
from fastnmt.cli.console import progress_bar, refuse_overwriting, report, waiting
from fastnmt.errors import InputError

xlm = typer.Typer(no_args_is_help=True, help="Pretrain across languages, and fine-tune.")


@xlm.command()
def vocab(
    output: Annotated[Path, typer.Option("--output", "-o", help="The vocabulary file to write.")],
    text: own.Text = None,
    pairs: own.Pairs = None,
    size: Annotated[int, typer.Option(help="The most tokens.")] = 8000,
    alpha: Annotated[
        float, typer.Option(help="1 samples languages by their sizes, and 0 equally.")
    ] = 0.5,
    sample: Annotated[int, typer.Option(help="The most sentences to learn from.")] = 1_000_000,
    encoding: options.Encoding = "utf-8",
) -> None:
    """Learn one BPE vocabulary for all the languages."""
    from fastnmt.xlm.vocabulary import learn_vocabulary

    corpora = own.read_corpora(text, pairs, encoding)
    refuse_overwriting(output, *(path for one in corpora.values() for path in one.paths))
    with replacing(output) as file, waiting("learning the vocabulary"):
        tokenizer = learn_vocabulary(corpora, size, alpha, sample)
        file.write(tokenizer.proto)
    report(
        f"{len(tokenizer):,} tokens. "
        f"Pretrain with: fastnmt xlm pretrain --vocab {shlex.quote(str(output))}"
    )


@xlm.command()
def pretrain(
    output: sitting.Folder,
    text: own.Text = None,
    pairs: own.Pairs = None,
    vocab: own.Vocab = None,
    objective: Annotated[
        list[str] | None,
        typer.Option(
            help="clm, mlm or tlm. Several take turns.",
            show_default="mlm for --text, tlm for --pairs",
        ),
    ] = None,
    valid_text: own.ValidText = None,
    valid_pairs: own.ValidPairs = None,
    init_from: Annotated[
        Path | None, typer.Option(metavar="MODEL", help="Go on from a pretrained model.")
    ] = None,
    preset: own.Preset = None,
    config: sitting.Config = None,
    changes: sitting.Changes = None,
    minutes: sitting.Minutes = None,
    device: sitting.Device = "cpu",
    threads: options.Threads = None,
    encoding: options.Encoding = "utf-8",
) -> None:
    """Pretrain one Transformer on several languages. The same command resumes a stopped run."""
    corpora = own.read_corpora(text, pairs, encoding)
    valid = own.read_corpora(valid_text, valid_pairs, encoding, "--valid-")
    now = sitting.Sitting(minutes, threads)
    settings = now.read_settings(config, changes, preset)
    # Another preset's learning rate would not suit this model's size.
    same_preset = f" --preset {settings['preset']}" if "preset" in settings else ""

    from fastnmt.xlm import pretraining

    now.run(
        lambda control: pretraining.pretrain(
            corpora,
            output,
            valid,
            vocabulary=vocab,
            objectives=[one.lower() for one in _listed(objective)],
            init_from=init_from,
            device=device,
            control=control,
            **settings,
        ),
        f"Fine-tune with: fastnmt xlm translate-train{same_preset} "
        f"--init-from {shlex.quote(str(output))}",
    )


@xlm.command()
def translate_train(
    output: sitting.Folder,
    text: own.Text = None,
    pairs: own.Pairs = None,
    direction: Annotated[
        list[str] | None,
        typer.Option(metavar="L-L", help="Learn only this. May be repeated.", show_default="all"),
    ] = None,
    valid_text: own.ValidText = None,
    valid_pairs: own.ValidPairs = None,
    init_from: Annotated[
        Path | None,
        typer.Option(metavar="MODEL", help="Start both halves from this.", show_default="random"),
    ] = None,
    encoder_from: Annotated[
        Path | None, typer.Option(metavar="MODEL", help="Start the encoder from this instead.")
    ] = None,
    decoder_from: Annotated[
        Path | None, typer.Option(metavar="MODEL", help="Start the decoder from this instead.")
    ] = None,
    embeddings_only: Annotated[
        bool, typer.Option("--embeddings-only", help="Take only the token embeddings from those.")
    ] = False,
    vocab: own.Vocab = None,
    preset: own.Preset = None,
    config: sitting.Config = None,
    changes: sitting.Changes = None,
    minutes: sitting.Minutes = None,
    device: sitting.Device = "cpu",
    threads: options.Threads = None,
    encoding: options.Encoding = "utf-8",
) -> None:
    """Train a translator: unsupervised on --text, supervised on --pairs, or on both."""
    corpora = own.read_corpora(text, pairs, encoding)
    valid = own.read_corpora(valid_text, valid_pairs, encoding, "--valid-")
    now = sitting.Sitting(minutes, threads)

    from fastnmt.xlm.syllabus import Syllabus
    from fastnmt.xlm.translation import train_translator

    directions = _listed(direction)
    source, _, target = Syllabus(list(corpora), directions).directions[0].partition("-")
    now.run(
        lambda control: train_translator(
            corpora,
            output,
            valid,
            vocabulary=vocab,
            directions=directions,
            init_from=init_from,
            encoder_from=encoder_from,
            decoder_from=decoder_from,
            embeddings_only=embeddings_only,
            device=device,
            control=control,
            **now.read_settings(config, changes, preset),
        ),
        f"Translate with: fastnmt translate -m {shlex.quote(str(output))} "
        f"--source-language {source} --target-language {target}",
    )


@xlm.command()
def perplexity(
    model: own.Pretrained,
    text: own.Text = None,
    objective: Annotated[
        str | None, typer.Option(help="clm or mlm.", show_default="those that it was trained on")
    ] = None,
    device: sitting.Device = "cpu",
    threads: options.Threads = None,
    encoding: options.Encoding = "utf-8",
    as_json: options.Json = False,
) -> None:
    """Print a pretrained model's perplexity on each language's text."""
    from fastnmt.xlm.texts import by_language

    corpora = by_language(own.read_corpora(text, None, encoding))
    if not corpora:
        raise InputError("give the text to measure, as --text en=FILE")
    sitting.need_positive(threads=threads)

    from fastnmt.training.workers import choose_device, tune_process
    from fastnmt.xlm.files import load_model
    from fastnmt.xlm.models import Pretrained
    from fastnmt.xlm.perplexity import choose_objectives, measure_lines

    tune_process(threads)
    loaded = load_model(model, Pretrained).to(choose_device(device))
    objectives = choose_objectives(loaded, objective and objective.lower())
    for language in corpora:
        loaded.language(language)
    rows = []
    with progress_bar("Scoring", None) as show:
        for language, lines in corpora.items():
            lines = list(lines) if objectives[1:] else lines
            for name in objectives:
                found = measure_lines(loaded, _counting(lines, show), language, name)
                rows.append({"language": language, "objective": name, **found})
    if as_json:
        print(json.dumps(rows, indent=2))
        return
    for row in rows:
        bits = row.get("bits_per_character")
        print(
            f"{row['language']}  {row['objective']}  perplexity {row['perplexity']:.2f}  "
            f"tokens {row['tokens']:,}  lines {row['lines']:,}"
            + (f"  bits per character {bits:.3f}" if bits else "")
        )


xlm.command()(xlm_classify.classify)
xlm.command()(xlm_embeddings.embeddings)


def _listed(values: list[str] | None) -> list[str]:
    """From an option that is repeated, or has commas."""
    return [one.strip() for some in values or [] for one in some.split(",")]


def _counting(lines: Iterable[str], show: Callable[[float], None]) -> Iterator[str]:
    for done, line in enumerate(lines):
        show(done)
        yield line
