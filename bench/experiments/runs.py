"""Named training runs that the experiments share: trained once, resumed, or reused."""

import argparse
import sys
import time
from pathlib import Path

from bench.presets import read_part
from fastnmt.cli.console import writing
from fastnmt.training.trainer import Control, train
from fastnmt.training.workers import tune_process
from tests.support import ROOT

PICTURES = ROOT / "docs" / "experiments"
_CPU_SECONDS = "cpu-seconds.txt"


def command_line(doc):
    """A parser with the options that every experiment takes."""
    parser = argparse.ArgumentParser(description=doc.splitlines()[0])
    parser.add_argument("folder", type=Path, nargs="?", default=ROOT / "build" / "experiments")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--pictures", type=Path, default=PICTURES, help="where the docs' go")
    return parser


def read_rows(part, source="en", target="fr"):
    """Multi30k's "train", "valid" or "test", as (source, target) rows."""
    return list(zip(*read_part(part, (source, target)), strict=True))


def write_lines(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    with writing(path) as write:
        write(lines)
    return path


def is_stale(path, *inputs):
    """Whether it is missing, or older than a file that it is made from."""
    return not path.exists() or any(path.stat().st_mtime < x.stat().st_mtime for x in inputs)


def trained(folder, name, text, valid, preset, threads=1, init_from=None, **settings):
    options = {"preset": preset, "settings": settings, "init_from": init_from}
    return finished(train, folder / name, text, valid, threads, **options)


def finished(trainer, run, text, valid, threads=1, **options):
    """The folder `run`, once `trainer` is done with it. One that holds another run is refused."""

    def narrate(event):
        if event["event"] == "validation":
            keys = "epochs", "loss", "bleu", "accuracy"
            figures = (f"{key} {event[key]}" for key in keys if key in event)
            print(f"{run.name}: {', '.join(figures)}", file=sys.stderr, flush=True)

    tune_process(threads)
    before, started, result = cpu_seconds(run), time.process_time(), None
    try:
        result = trainer(text, run, valid, control=Control(on_event=narrate), **options)
    finally:
        if (run / "checkpoint.safetensors").exists() and not (result and result.was_finished):
            write_lines(run / _CPU_SECONDS, [f"{before + time.process_time() - started:.0f}"])
    return run


def cpu_seconds(run):
    """What `finished` has spent on it, over all sittings that were not killed."""
    path = run / _CPU_SECONDS
    return float(path.read_text()) if path.exists() else 0.0
