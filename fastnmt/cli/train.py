"""`fastnmt train`."""

import importlib.util
import os
import shlex
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from fastnmt.cli import options
from fastnmt.cli.console import progress_bar, report
from fastnmt.errors import InputError
from fastnmt.extras import install_command
from fastnmt.text.corpus import Corpus

INTERRUPTED = 130  # As shells report Ctrl-C.


def train(
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The run's folder: new, or its own to resume.")
    ],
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
    config: Annotated[Path | None, typer.Option(help="Settings in a TOML file.")] = None,
    changes: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Change a setting. May be repeated."),
    ] = None,
    init_from: Annotated[
        Path | None,
        typer.Option(metavar="MODEL", help="Fine-tune a run, a model file, or: built-in."),
    ] = None,
    minutes: Annotated[
        float | None, typer.Option(help="End within this time, with a usable model.")
    ] = None,
    device: Annotated[str, typer.Option(help="cpu or cuda.")] = "cpu",
    threads: options.Threads = None,
    encoding: options.Encoding = "utf-8",
) -> None:
    """Learn a vocabulary and train a translator. The same command resumes a stopped run."""
    started = time.monotonic()
    for name, value in (("minutes", minutes), ("threads", threads)):
        if value is not None and not value > 0:
            raise InputError(f"--{name} is {value}; it must be above 0")

    require_training()

    from fastnmt.training import trainer, values, workers
    from fastnmt.training.settings import DEFAULT_PRESET

    workers.tune_process(threads)
    settings = (values.read_config(config) if config else {}) | values.read_changes(changes or [])
    named = str(settings.pop("preset", DEFAULT_PRESET))
    text = open_corpus(source, target, pairs, encoding, "--")
    valid = None
    if valid_source or valid_target or valid_pairs:
        valid = open_corpus(valid_source, valid_target, valid_pairs, encoding, "--valid-")

    with progress_bar("Training", 1.0) as show, _stopping_gently() as (stop, listen):

        def on_event(event: dict[str, Any]) -> None:
            listen()
            for line in _narrate(event):
                report(line)

        control = trainer.Control(
            minutes, started=started, on_event=on_event, on_progress=show, stop=stop
        )
        result = trainer.train(
            text,
            output,
            valid,
            preset=preset or named,
            settings=settings,
            init_from=init_from,
            device=device,
            control=control,
        )
    if not result.is_finished:
        raise typer.Exit(INTERRUPTED)
    if os.environ.get("RANK", "0") == "0":
        state = "this run was already finished; nothing changed" if result.was_finished else "done"
        use = (
            "Translate with: fastnmt translate"
            if source or pairs
            else "Sample with: fastnmt sample"
        )
        report(f"{state}. {use} -m {shlex.quote(str(output))}")


def require_training() -> None:
    for module in ("torch", "sacrebleu", "matplotlib", "filelock"):
        if not importlib.util.find_spec(module):
            raise InputError(f"training needs {module}: {install_command('train')}")


def open_corpus(
    source: Path | None, target: Path | None, pairs: Path | None, encoding: str, prefix: str
) -> Corpus:
    if pairs and not source and not target:
        return Corpus(pairs, tabs=True, encoding=encoding)
    if target and not pairs:
        return Corpus(*filter(None, [source, target]), encoding=encoding)
    raise InputError(f"give either {prefix}source and {prefix}target, or {prefix}pairs")


@contextmanager
def _stopping_gently() -> Iterator[tuple[threading.Event, Callable[[], None]]]:
    """Once `listen` is called, the first Ctrl-C or SIGTERM only sets the event."""
    stop = threading.Event()
    usual = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}

    def restore() -> None:
        for number, handler in usual.items():
            signal.signal(number, handler)

    def on_signal(*_: object) -> None:
        stop.set()
        restore()

    def listen() -> None:
        # torchrun signals every process at once, so they could not finish an update together.
        if not stop.is_set() and int(os.environ.get("WORLD_SIZE", 1)) == 1:
            for number in usual:
                signal.signal(number, on_signal)

    try:
        yield stop, listen
    finally:
        restore()


def _narrate(event: dict[str, Any]) -> Iterator[str]:
    match event["event"]:
        case "start":
            skipped = (f"{n:,} {why.replace('_', ' ')}" for why, n in event["skipped"].items())
            yield (
                f"{event['pairs']:,} lines (skipped: {', '.join(skipped)}), "
                f"{event['valid_pairs']:,} to validate; {event['config']['target_vocab_size']:,} "
                f"target tokens; {event['parameters']:,} parameters; {event['precision']}"
            )
            if event["misaligned"]:
                yield f"warning: {event['misaligned']}"
        case "resume":
            yield f"resuming at {_place(event)}"
        case "validation":
            speed = event.get("tokens_per_second")
            line = f"{_place(event)}: validation {_figures(event)}{' (best)' * event['best']}"
            yield f"{line}, {speed:,} tokens/s" if speed else line
        case "stop":
            yield f"stopped and saved at {_place(event)}; the same command goes on"
        case "end":
            for sample in event["samples"]:
                yield from (f"{key:>11}: {text}" for key, text in sample.items())
            kept = event["kept"]
            which = f"the model of {_place(kept)}"
            if "averaged" in kept:
                which = f"the average of the last {len(kept['averaged'])} validated models"
            yield f"ended by `{event['limit']}`; kept {which}: validation {_figures(kept)}"
            yield from event["advice"].values()


def _place(event: dict[str, Any]) -> str:
    return f"epoch {event['epochs']:.2f}, update {event['updates']:,}"


def _figures(event: dict[str, Any]) -> str:
    quality = (
        f"BLEU {event['bleu']:.2f}" if "bleu" in event else f"perplexity {event['perplexity']}"
    )
    return f"loss {event['loss']:.3f}, {quality}"
