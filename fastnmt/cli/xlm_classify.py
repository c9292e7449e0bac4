"""`fastnmt xlm classify`."""

import errno
import json
import os
import shlex
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fastnmt.cli import options, sitting
from fastnmt.cli import xlm_options as own
from fastnmt.cli.console import progress_bar, refuse_overwriting, writing
from fastnmt.errors import InputError, TooLongError
from fastnmt.stored import BUILT_IN, locate, open_model
from fastnmt.xlm.description import describe
from fastnmt.xlm.examples import Chained, Examples
from fastnmt.xlm.names import as_pair, languages_of

if TYPE_CHECKING:
    from fastnmt.xlm.models import Classifier
    from fastnmt.xlm.prediction import Trial

Translate = Callable[[list[str]], list[str]]


def classify(
    train: Annotated[
        list[str] | None,
        own.named_files("L=FILE", "Premises, hypotheses and labels between tabs: en=train.tsv."),
    ] = None,
    valid: Annotated[
        list[str] | None, own.named_files("L=FILE", "Validation pairs.", show_default="held out")
    ] = None,
    test: Annotated[
        list[str] | None, own.named_files("L=FILE", "Pairs to test on, or to label.")
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="The run's folder: new, or its own to resume."),
    ] = None,
    init_from: Annotated[
        Path | None,
        typer.Option(metavar="MODEL", help="Fine-tune this model.", show_default="random"),
    ] = None,
    model: Annotated[
        Path | None, typer.Option("--model", "-m", help="Test this classifier, and train nothing.")
    ] = None,
    translator: Annotated[
        list[str] | None,
        own.named_files("L-L=MODEL", "Translate a language's test pairs first, as fr-en=MODEL."),
    ] = None,
    predictions: Annotated[
        Path | None, typer.Option(help="Write each test line's label and its probability here.")
    ] = None,
    vocab: own.Vocab = None,
    preset: own.Preset = None,
    config: sitting.Config = None,
    changes: sitting.Changes = None,
    minutes: sitting.Minutes = None,
    device: sitting.Device = "cpu",
    threads: options.Threads = None,
    encoding: options.Encoding = "utf-8",
    as_json: options.Json = False,
) -> None:
    """Fine-tune on labelled sentence pairs in some languages, and test on others."""
    for_training: dict[str, object] = {
        "--train": train,
        "--valid": valid,
        "-o": output,
        "--set": changes,
    }
    for_training |= {"--vocab": vocab, "--preset": preset, "--config": config}
    for_training |= {"--init-from": init_from, "--minutes": minutes}
    if model and (given := [option for option, value in for_training.items() if value]):
        raise InputError(f"-m trains nothing, so it takes no {given[0]}; --init-from trains on")
    if not (folder := model or output) or not (test if model else train):
        raise InputError("give --train and -o to train a classifier, or -m and --test to use one")
    if predictions and not test:
        raise InputError("--predictions needs --test")
    text, valid_text = _read("--train", train, encoding), _read("--valid", valid, encoding)
    tests = [own.split_named("--test", value) for value in test or []]
    files = [(code, Examples(paths[0], encoding, not predictions)) for code, paths in tests]
    ways = _read_ways(translator or [], [code for code, _ in tests])
    if predictions:
        read = [f for chain in (*text.values(), *valid_text.values()) for f in chain.files]
        inputs = [vocab, config, *(file.path for file in (*read, *(file for _, file in files)))]
        models = [init_from, folder, *(path for _, path in ways.values())]
        _check_writable(predictions, folder, inputs, [locate(path) for path in models if path])
    now = sitting.Sitting(minutes, threads)

    from fastnmt.training.workers import choose_device
    from fastnmt.xlm.classification import train_classifier
    from fastnmt.xlm.files import load_model
    from fastnmt.xlm.models import Classifier
    from fastnmt.xlm.prediction import Trial

    into = {code: (to, _translate(path, code, to, threads)) for code, (to, path) in ways.items()}
    trials = []
    for code, file in files:
        language, translate = into.get(code, (code, None))
        trials.append(Trial(file, language, str(file.path), translate))
    if output:
        now.run(
            lambda control: train_classifier(
                text,
                output,
                valid_text,
                init_from=init_from,
                vocabulary=vocab,
                trials=trials,
                device=device,
                control=control,
                **now.read_settings(config, changes, preset),
            ),
            f"Test with: fastnmt xlm classify -m {shlex.quote(str(output))} --test L=FILE",
        )
    if trials and sitting.is_first_process():
        loaded = load_model(folder, Classifier).to(choose_device(device))
        _print(_test(loaded, [code for code, _ in files], trials, predictions), as_json)


def _read(option: str, values: list[str] | None, encoding: str) -> dict[str, Chained]:
    found: dict[str, Chained] = {}
    for value in values or []:
        code, (path,) = own.split_named(option, value)
        found.setdefault(code, Chained()).files.append(Examples(path, encoding))
    return found


def _read_ways(values: list[str], tested: list[str]) -> dict[str, tuple[str, Path]]:
    """By source language, the target language and the model."""
    ways = {}
    for value in values:
        name, _, path = value.partition("=")
        if not path or len(languages_of(name)) != 2:
            raise InputError(f"--translator {value}: expected the form fr-en=MODEL")
        source, target = as_pair(name)
        if source not in tested or source in ways:
            fault = "two translators from" if source in ways else "no --test in"
            raise InputError(f"--translator {value}: that leaves {fault} {source}")
        ways[source] = target, Path(os.path.expanduser(path))
    return ways


def _translate(path: Path, source: str, target: str, threads: int | None) -> Translate:
    from fastnmt.translator import Translator

    with open_model(path) as file:  # A recurrent model's file may not name its languages.
        way = {"source_language": source, "target_language": target} if describe(file) else {}
    translator = Translator(path, threads=threads, **way)
    if translator.path == BUILT_IN and (source, target) != ("en", "fr"):
        raise InputError(f"the built-in model translates en-fr, and not {source}-{target}")

    def translate(lines: list[str]) -> list[str]:
        layout = translator.split(lines)
        try:
            results = translator.translate(layout.sentences, attention=False)
        except TooLongError as error:
            error.indices = tuple(layout.line_of[index] for index in error.indices)
            raise
        return layout.join(result.text for result in results)

    return translate


def _check_writable(
    path: Path, run: Path, inputs: Sequence[Path | None], models: Sequence[Path]
) -> None:
    if not path.parent.is_dir() or path.is_dir():
        code = errno.EISDIR if path.is_dir() else errno.ENOENT
        raise OSError(code, os.strerror(code), str(path))
    if run.resolve() in (path.resolve(), path.resolve().parent):
        raise InputError(f"--predictions {path}: choose a place outside the classifier's own files")
    present = (one for one in (*inputs, *models) if one and one.exists())
    refuse_overwriting(path, *present, option="--predictions")


def _test(
    model: "Classifier", languages: list[str], trials: list["Trial"], predictions: Path | None
) -> list[dict[str, Any]]:
    """A row for each test file that has labels."""
    from fastnmt.xlm.prediction import Tally

    total, done, rows = sum(trial.check(model) for trial in trials), 0, []
    with ExitStack() as stack:
        write = stack.enter_context(writing(predictions)) if predictions else lambda _: None
        show = stack.enter_context(progress_bar("Testing", total))
        for language, trial in zip(languages, trials, strict=True):
            tally, lines = Tally(), []
            for one in trial.predict(model):
                tally.add(one)
                lines.append(f"{one.label}\t{one.probability:.4f}" if one else "")
                show(done := done + 1)
            write(lines)
            if tally.answers:
                row = {"language": language, "read_in": trial.language, "file": trial.name}
                rows.append(row | tally.figures())
    return rows


def _print(rows: list[dict[str, Any]], as_json: bool) -> None:
    mean = fmean(row["accuracy"] for row in rows) if rows else None
    if as_json:
        print(json.dumps({"tests": rows, "mean_accuracy": mean}, indent=2))
        return
    for row in rows:
        language = " into ".join(dict.fromkeys([row["language"], row["read_in"]]))
        print(
            f"{language}  accuracy {row['accuracy']:.1f} ({row['low']:.1f} to {row['high']:.1f})  "
            f"majority {row['majority']:.1f}  pairs {row['pairs']:,}  {row['file']}"
        )
    if rows[1:]:
        print(f"mean  accuracy {mean:.1f}")
