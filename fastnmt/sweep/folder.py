"""A sweep's folder: whose it is, and where each run and result lies."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fastnmt.atomic import replacing
from fastnmt.errors import InputError
from fastnmt.training.folder import Record, RunFolder, lock_folder

FORMAT_VERSION = 1
_LOCK, _IDENTITY = ".lock", "identity.json"


class SweepFolder:
    """`identity` is what all its runs share: the baseline's settings and the text's checksums."""

    def __init__(self, path: Path, identity: Record) -> None:
        self.path, self._identity = path, identity
        self.summary, self.picture = path / "sweep.json", path / "sweep.svg"

    def run(self, model: str, seed: int) -> RunFolder:
        """Its `is_finished` raises if it was trained on other text, changed since the start."""
        texts = {key: value for key, value in self._identity.items() if key.endswith(" text")}
        return RunFolder(self.path / "runs" / model / f"seed-{seed}", texts)

    def result(self, model: str, seed: int, name: str) -> Path:
        return self.path / "results" / model / f"seed-{seed}" / name

    def check(self) -> None:
        """Raises if the folder holds anything but this sweep. Changes nothing."""
        names = {entry.name for entry in self.path.iterdir()} if self.path.is_dir() else set()
        names = {name for name in names if not name.startswith((_LOCK, f".{_IDENTITY}."))}
        if self.path.is_file() or (names and _IDENTITY not in names):
            raise InputError(
                f"{self.path} already exists and is not an empty folder; choose another"
            )
        if not names:
            return
        stored = read_record(self.path / _IDENTITY)
        if stored.get("format_version") != FORMAT_VERSION:
            raise InputError(f"{self.path / _IDENTITY} is damaged, or is another version's")
        if not any(self.path.glob("runs/*/*/*.safetensors")):
            return  # Nothing has been trained, so the settings may still be put right.
        changes = [
            f"{key} was {stored[key]} and is now {value}"
            for key, value in self._identity.items()
            if stored.get(key, value) != value
        ]
        if changes:
            raise InputError(
                f"{self.path} holds a different sweep: {'; '.join(changes)}. Choose another folder"
            )

    @contextmanager
    def claimed(self) -> Iterator[None]:
        self.check()
        lock = lock_folder(self.path / _LOCK, "sweep")
        try:
            self.check()  # Again, now that nobody else can change it.
            write_record(self.path / _IDENTITY, {"format_version": FORMAT_VERSION} | self._identity)
            yield
        finally:
            lock.release()


def read_record(path: Path) -> Record:
    """Empty if the file is missing or damaged."""
    try:
        record = json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return {}
    return record if isinstance(record, dict) else {}


def write_record(path: Path, record: dict[str, Any]) -> None:
    write_text(path, json.dumps(record, indent=2, ensure_ascii=False) + "\n")


def write_text(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:
        file.write(text.encode())
