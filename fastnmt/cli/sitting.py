"""What the commands that train share: their options, their messages, and stopping on Ctrl-C."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fastnmt.cli.console import progress_bar, report, waiting
from fastnmt.errors import InputError
from fastnmt.extras import require

if TYPE_CHECKING:
    from fastnmt.training.loop import Control
    from fastnmt.training.run import Result

INTERRUPTED = 130  # As shells report Ctrl-C.
_MANY_REPEATED = 0.2  # Of the lines. Most corpora repeat a few.

Folder = Annotated[
    Path, typer.Option("--output", "-o", help="The run's folder: new, or its own to resume.")
]
Config = Annotated[Path | None, typer.Option(help="Settings in a TOML file.")]
Changes = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a setting. May be repeated."),
]
Minutes = Annotated[float | None, typer.Option(help="End within this time, with a usable model.")]
Device = Annotated[str, typer.Option(help="cpu or cuda.")]


class Sitting:
    """Sets the process up for training, and starts the clock."""

    def __init__(self, minutes: float | None, threads: int | None) -> None:
        self._minutes, self._started = minutes, time.monotonic()
        need_positive(minutes=minutes, threads=threads)
        require_training()

        from fastnmt.training.workers import tune_process

        tune_process(threads)

    def read_settings(
        self, config: Path | None, changes: list[str] | None, preset: str | None
    ) -> dict[str, Any]:
        """The keywords `settings` and, if one is named anywhere, `preset`."""
        from fastnmt.training import values

        settings = values.read_config(config) if config else {}
        settings |= values.read_changes(changes or [])
        named = settings.pop("preset", None)
        preset = preset or (None if named is None else str(named))
        return {"settings": settings} | ({} if preset is None else {"preset": preset})

    def run(self, train: Callable[["Control"], "Result"], next_step: str) -> "Result":
        """Narrate `train`, and exit if it is stopped before its end."""
        from fastnmt.training.loop import Control

        with progress_bar("Training", 1.0) as show, _stopping_gently() as (stop, listen):

            def on_event(event: dict[str, Any]) -> None:
                listen()
                for line in _narrate(event):
                    report(line)

            result = train(
                Control(
                    self._minutes,
                    started=self._started,
                    on_event=on_event,
                    on_progress=show,
                    stop=stop,
                    stage=waiting,
                )
            )
        if not result.is_finished:
            raise typer.Exit(INTERRUPTED)
        if is_first_process():
            state = (
                "this run was already finished; nothing changed" if result.was_finished else "done"
            )
            report(f"{state}. {next_step}")
        return result


def need_positive(**options: float | None) -> None:
    for name, value in options.items():
        if value is not None and not value > 0:
            raise InputError(f"--{name} is {value}; it must be above 0")


def is_first_process() -> bool:
    return os.environ.get("RANK", "0") == "0"


def require_training() -> None:
    require("train", "torch", "sacrebleu", "matplotlib", "filelock")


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
    from fastnmt.training.translation import FEWEST_TELLING_ROWS

    match event["event"]:
        case "start":
            size = f"{event['parameters']:,} parameters; {event['precision']}"
            if "corpora" in event:
                yield from (f"{name}: {_lines(own)}" for name, own in event["corpora"].items())
                yield f"{event['teaches']}; {event['vocabulary']:,} tokens; {size}"
            else:
                tokens = event["config"]["target_vocab_size"]
                yield f"{_lines(event)}; {tokens:,} target tokens; {size}"
                if event["valid_pairs"] < FEWEST_TELLING_ROWS:
                    yield "with so few lines to validate, the loss alone chooses the best model"
            if (share := event.get("repeated", 0)) >= _MANY_REPEATED:
                yield f"warning: {share:.0%} of the training lines repeat another; all are kept"
            if event["misaligned"]:
                yield f"warning: {event['misaligned']}"
        case "resume":
            yield f"resuming at {_place(event)}"
        case "validation":
            speed = event.get("tokens_per_second")
            line = f"{_place(event)}: validation {_figures(event)}{' (best)' * event['best']}"
            unit = "pairs" if "accuracy" in event else "tokens"
            yield f"{line}, {speed:,} {unit}/s" if speed else line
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


def _lines(counts: dict[str, Any]) -> str:
    from fastnmt.training.encoding import spell_counts

    parts = []
    if "pairs" in counts:
        parts.append(f"{counts['pairs']:,} lines (skipped: {spell_counts(counts['skipped'])})")
    if counts.get("held_out", 0) not in (0, counts.get("valid_pairs")):
        parts.append(f"{counts['held_out']:,} held out")
    if counts.get("also_valid"):
        parts.append(f"of which {counts['also_valid']:,} are in the validation text too")
    if "valid_pairs" in counts:
        skipped = {why: count for why, count in counts["valid_skipped"].items() if count}
        note = f" (skipped: {spell_counts(skipped)})" if skipped else ""
        parts.append(f"{counts['valid_pairs']:,} to validate{note}")
    return ", ".join(parts)


def _figures(event: dict[str, Any]) -> str:
    """With its parts, such as "bleu/en-fr", where there are several."""
    key = next(key for key in ("bleu", "accuracy", "perplexity") if key in event)
    line = f"loss {event['loss']:.3f}, {'BLEU' if key == 'bleu' else key} {event[key]:.2f}"
    parts = [
        f"{name.removeprefix(f'{key}/')} {value:.2f}"
        for name, value in event.items()
        if name.startswith(f"{key}/")
    ]
    return f"{line} ({', '.join(parts)})" if parts[1:] else line
