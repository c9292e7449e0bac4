"""A run's folder: whose it is, who may write to it, and its log."""

import json
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from filelock import BaseFileLock, FileLock, Timeout

from fastnmt.atomic import replacing
from fastnmt.errors import InputError
from fastnmt.stored import MODEL_NAME
from fastnmt.training.checkpoint import FORMAT_VERSION, check_version

Record = dict[str, Any]
Status = Literal["training", "diverged", "finished"]

_LOCK = ".lock"
_LIMITS = ("epochs", "updates", "minutes", "patience")  # None and 0 stand for no limit.
_REMEDIES = ("learning_rate", "clip_norm", "precision")  # For a run that diverged.


def lock_folder(file: Path, user: str) -> BaseFileLock:
    """Make the folder that `file` locks, and take it. The caller releases it."""
    file.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(file)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise InputError(f"another {user} is using {file.parent}") from None
    return lock


class RunFolder:
    """`identity` is everything that decides the run's result, as a flat dict of JSON values."""

    def __init__(self, path: Path, identity: Mapping[str, Any]) -> None:
        self.path, self.identity = path, dict(identity)
        self.model = path / MODEL_NAME
        self.checkpoint = path / "checkpoint.safetensors"
        self.curve = path / "curve.png"
        self.kept = path / "kept"  # What resuming needs besides the checkpoint.
        self.scratch = path / "scratch"  # What can be made again.
        self._run, self._log = path / "run.json", path / "log.jsonl"

    def is_finished(self) -> bool:
        """Raises if the folder holds anything but this run. Changes nothing."""
        stored = self._stored()
        if stored is None or not self._has_results():
            return False
        old, new = stored["identity"], self.identity
        differing = [key for key in new if key in old and old[key] != new[key]]
        refused = [key for key in differing if not self._may_change(key, stored)]
        if refused:
            changes = "; ".join(f"{key} was {old[key]} and is now {new[key]}" for key in refused)
            advice = "Choose another folder"
            if set(refused) <= set(_LIMITS) and old["schedule"] == "linear":
                advice = (
                    "Its learning rate was fitted to its length; to train on from it, choose "
                    f"another folder and add --init-from {self.path}"
                )
            raise InputError(f"{self.path} holds a different run: {changes}. {advice}")
        if not self.checkpoint.exists() and stored["status"] == "finished" and differing:
            raise InputError(f"{self.checkpoint} is gone, so the run cannot be extended")
        return stored["status"] == "finished" and not differing and self.model.exists()

    def _stored(self) -> Record | None:
        names = {entry.name for entry in self.path.iterdir()} if self.path.is_dir() else set()
        names = {name for name in names if name != _LOCK and not name.startswith(".run.json.")}
        if self.path.is_file() or (names and self._run.name not in names):
            raise InputError(
                f"{self.path} already exists and is not an empty folder; choose another"
            )
        if not names:
            return None
        try:
            stored: Record = json.loads(self._run.read_bytes())
            version, _, _ = stored["format_version"], stored["identity"], stored["status"]
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{self._run} is damaged, or is not fastnmt's") from None
        check_version(self._run, version)
        return stored

    def _has_results(self) -> bool:
        return self.checkpoint.exists() or self.model.exists()

    def _may_change(self, key: str, stored: Record) -> bool:
        old, new = stored["identity"][key], self.identity[key]
        if key in _LIMITS:
            is_free = key == "patience" or stored["identity"]["schedule"] != "linear"
            return is_free and (not new or (bool(old) and new > old))
        return key in _REMEDIES and stored["status"] == "diverged"

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Keep other runs out. One that fails before it has a result leaves no files."""
        lock = lock_folder(self.path / _LOCK, "run")
        try:
            self.is_finished()  # Again, now that nobody else can change it.
            try:
                self._tidy()
                self.mark("training")
                self.kept.mkdir(exist_ok=True)
                self.scratch.mkdir(exist_ok=True)
                yield
            finally:
                self._tidy()
        finally:
            lock.release()

    def _tidy(self) -> None:
        """Remove what a kill left half written, and a start that led to nothing."""
        for folder in (self.path, self.kept, self.scratch):
            for name in (*folder.glob(".*.????????.tmp"), *folder.glob(".tmp??????")):
                name.unlink()
        if self._run.exists() and not self._has_results():
            for folder in (self.kept, self.scratch):
                shutil.rmtree(folder, ignore_errors=True)
            for file in (self.curve, self._log, self._run):
                file.unlink(missing_ok=True)

    def mark(self, status: Status) -> None:
        record = {"format_version": FORMAT_VERSION, "status": status, "identity": self.identity}
        with replacing(self._run) as file:
            file.write(json.dumps(record, indent=2).encode() + b"\n")
        if status == "finished":
            shutil.rmtree(self.scratch, ignore_errors=True)

    def restart_log(self, records: Iterable[Record]) -> None:
        """Forget what was logged after the checkpoint that holds `records`."""
        with replacing(self._log) as file:
            file.writelines(map(_line, records))

    def log(self, record: Record) -> None:
        with self._log.open("ab") as file:
            file.write(_line(record))

    def read_log(self) -> list[Record]:
        if not self._log.exists():
            return []
        return [json.loads(line) for line in self._log.read_bytes().splitlines()]


def _line(record: Record) -> bytes:
    return json.dumps(record).encode() + b"\n"
