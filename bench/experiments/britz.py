"""Britz et al.'s cell, attention, beam width and length penalty, through `fastnmt sweep`."""

import json
import subprocess
from pathlib import Path

from bench.experiments.runs import command_line
from fastnmt.analysis.figures import save
from fastnmt.sweep.picture import sweep_figure
from tests.support import COMMAND, data_file

PARTS = {"": "train", "valid-": "val", "test-": "test2016"}


def swept(folder, threads):
    """The summary of the finished sweep in `folder / "britz"`."""
    command = ["sweep", Path(__file__).with_suffix(".toml"), "-o", folder / "britz"]
    for use, part in PARTS.items():
        for side, language in ("source", "en"), ("target", "fr"):
            command += [f"--{use}{side}", data_file(f"data/multi30k/{part}.{language}.gz")]
    subprocess.run([*COMMAND, *command, f"--threads={threads}"], check=True)
    return json.loads((folder / "britz" / "sweep.json").read_bytes())


def main():
    options = command_line(__doc__).parse_args()
    summary = swept(options.folder, options.threads)
    options.pictures.mkdir(parents=True, exist_ok=True)
    save(sweep_figure(summary), options.pictures / "britz.png")
    runs = (run for axis in summary["axes"].values() for one in axis for run in one["runs"])
    seconds = {run["run"]: run["training_cpu_seconds"] for run in runs}
    print(f"{len(seconds)} models took {sum(seconds.values()) / 60:.0f} CPU minutes to train")


if __name__ == "__main__":
    main()
