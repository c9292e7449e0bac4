import json

import safetensors.torch

from fastnmt.training import trainer
from fastnmt.training.values import read_changes
from tests.support import TOY_SIZES, toy_pairs

# Words, because learning subwords takes a second.
TOY = read_changes(TOY_SIZES) | {
    "source_vocabulary": "word",
    "target_vocabulary": "word",
    "learning_rate": 0.01,
    "dropout": 0.1,
    "weight_decay": 0,
    "precision": "fp32",
}
SHORT = {"epochs": 1, "valid_every": 5}
VALID = toy_pairs(10, seed=3)


def train(folder, pairs=None, valid=VALID, preset="cgru", control=None, **settings):
    options = {key: settings.pop(key) for key in ("init_from", "device") if key in settings}
    base = {"precision": "fp32"} if "init_from" in options else TOY
    return trainer.train(
        toy_pairs(100) if pairs is None else pairs,
        folder,
        valid,
        preset=preset,
        settings=base | SHORT | settings,
        control=control,
        **options,
    )


class Killed(BaseException):
    pass


def at_update(count, action, **options):
    """A Control that calls `action(control)` after this many of its own updates."""
    updates = 0

    def on_progress(_):
        nonlocal updates
        updates += 1
        if updates == count:
            action(control)

    control = trainer.Control(on_progress=on_progress, **options)
    return control


def kill(_):
    raise Killed


def stop(control):
    control.stop.set()


def tensors(folder):
    return safetensors.torch.load_file(folder / "checkpoint.safetensors")


def read_log(folder):
    return [json.loads(line) for line in (folder / "log.jsonl").read_text().splitlines()]


def validations(folder):
    """Without what depends on the clock."""
    return [
        {key: value for key, value in record.items() if "second" not in key}
        for record in read_log(folder)
        if record["event"] in ("validation", "average")
    ]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def write_pairs(path, pairs):
    path.write_text("".join(f"{source}\t{target}\n" for source, target in pairs), "utf-8")
    return path


def as_options(settings):
    return [f"--set={key}={value}" for key, value in settings.items()]
