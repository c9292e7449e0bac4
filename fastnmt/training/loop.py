"""The training loop: when to update, validate, save and stop. It knows nothing about text."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import torch

from fastnmt.errors import DivergedError
from fastnmt.training.checkpoint import load_checkpoint, read_state, save_checkpoint
from fastnmt.training.folder import Record, RunFolder
from fastnmt.training.schedule import ScheduleState, learning_rate
from fastnmt.training.settings import LoopSettings
from fastnmt.training.task import Batch, Task
from fastnmt.training.update import Updater
from fastnmt.training.workers import Workers

# Without `valid_every`: this many validations in a run, and more if they would be further apart.
_VALIDATIONS, _MOST_UPDATES_APART = 10, 5000
_VALIDATION_SHARE = 0.05  # With a time limit, fewer where they would take more than this of it.
_SAVE_SECONDS = 120.0  # Between checkpoints, unless saving would then take over...
_SAVE_SHARE = 0.02  # ...this share of the time.
_CLOSING_SECONDS = 3.0  # For the samples, the picture and leaving the process.


@dataclass
class Control:
    """The caller's hold on a run. Only the first process calls back, and only its `stop` counts."""

    minutes: float | None = None  # For the whole run, however often it is resumed.
    clock: Callable[[], float] = time.monotonic
    started: float | None = None  # The `clock` from which the minutes count; by default, the call.
    on_event: Callable[[Record], None] = lambda _: None  # Gets each record of the log.
    on_progress: Callable[[float], None] = lambda _: None  # Gets the share done, at each update.
    stop: threading.Event = field(default_factory=threading.Event)  # Set it to save and return.
    # Encloses each step before the first update, and gets a phrase for it.
    stage: Callable[[str], AbstractContextManager[object]] = nullcontext


@dataclass
class State:
    """Stored in checkpoints, so a new field needs a default that suits the older ones."""

    updates: int = 0
    epochs: float = 0.0
    position: Any = None
    seconds: float = 0.0  # Since the start, over all sittings.
    clock_share: float = 0.0  # Of the time that there was for updates.
    minutes: float | None = None  # Of which that is a share.
    # Sums since the last validation.
    recent: dict[str, float] = field(default_factory=dict)
    validated: int = 0  # The update that was validated last.
    validation_seconds: float = 0.0
    best: Record | None = None
    stale: int = 0  # Validations since the best.
    snapshots: list[int] = field(default_factory=list)  # The updates whose weights are kept.
    schedule: ScheduleState = field(default_factory=ScheduleState)
    log: list[Record] = field(default_factory=list)


class Loop:
    """Trains `task`, from the folder's checkpoint if it has one. The folder must be claimed."""

    def __init__(
        self,
        task: Task,
        settings: LoopSettings,
        folder: RunFolder,
        workers: Workers,
        control: Control,
    ) -> None:
        self.task, self.settings, self.folder = task, settings, folder
        self.workers, self.control = workers, control
        self.updater = Updater(task, settings, workers)
        self.weights = {f"model/{name}": p for name, p in task.model.named_parameters()}
        self.tensors = self.weights | self.updater.optimizer.state
        self.state = State()
        if workers.from_first(folder.checkpoint.exists):
            stored = read_state(folder.checkpoint)
            self.state = State(schedule=ScheduleState(**stored.pop("schedule")), **stored)
            load_checkpoint(folder.checkpoint, self.tensors)
            if not workers.from_first(folder.model.exists):  # Someone has taken it.
                self.state.best = None
        if self.state.minutes != control.minutes:  # The run is new, or is being extended.
            self.state.clock_share = self.state.seconds / (60 * (control.minutes or math.inf))
            self.state.minutes = control.minutes
        now = control.clock()
        self._origin = (now if control.started is None else control.started) - self.state.seconds
        self._ticked, self._save_due = now, now + _SAVE_SECONDS

    def run(self, start: Record, *, validate_first: bool = False) -> str | None:
        """Gives the setting or option that ended the run, or None if it was stopped.

        `start` joins the log's first record. The model's weights are undefined afterwards.
        """
        try:
            self._begin(start, validate_first)
            limit = self._train()
            if limit and (self.state.validated != self.state.updates or not self.state.best):
                self._validate()
            self.workers.from_first(self._try_average if limit else self._save)
        except FloatingPointError:
            raise self._diverged() from None
        return limit

    def log(self, event: str, **fields: Any) -> None:
        if self.workers.is_first:
            record = {"event": event, **fields, "seconds": round(self._seconds(), 1)}
            self.state.log.append(record)
            self.folder.log(record)
            self.control.on_event(record)

    def _begin(self, start: Record, validate_first: bool) -> None:
        state, workers = self.state, self.workers
        workers.from_first(lambda: self.folder.restart_log(state.log))
        setup = {
            "device": workers.device.type,
            "precision": "bf16" if self.updater.bf16 else "fp32",
            "processes": workers.count,
            "threads": torch.get_num_threads(),
        }
        if state.log:
            self.log("resume", updates=state.updates, epochs=round(state.epochs, 2), **setup)
            return
        self.log("start", **start, **setup)
        if validate_first:
            self._validate()

    def _train(self) -> str | None:
        state = self.state
        batches = self.task.batches(state.position)
        self.task.model.train()
        self._ticked = self.control.clock()
        while not (limit := self._limit()):
            done, epochs = self._done(), state.epochs
            self._update(batches)
            if self.workers.is_first:
                self.control.on_progress(self._done())
            state.clock_share, may_validate, must_save, must_stop = self._tick()
            ends_epoch = self.settings.schedule == "plateau" and int(state.epochs) > int(epochs)
            if ends_epoch or self._is_due(done, bool(may_validate)):
                self._validate(ends_epoch)
                state.clock_share = self._tick()[0]  # It may have used the time up.
            elif must_save:
                self.workers.from_first(self._save)
            if must_stop:
                return self._limit()
        return limit

    def _done(self) -> float:
        state, settings = self.state, self.settings
        shares = state.epochs / settings.epochs, state.updates / (settings.updates or math.inf)
        return min(max(*shares, state.clock_share), 1.0)

    def _limit(self) -> str | None:
        if self.state.epochs >= self.settings.epochs:
            return "epochs"
        if 0 < self.settings.updates <= self.state.updates:
            return "updates"
        if self.state.clock_share >= 1:
            return "minutes"
        return "patience" if 0 < self.settings.patience <= self.state.stale else None

    def _seconds(self) -> float:
        return self.control.clock() - self._origin

    def _update(self, stream: Iterator[Batch]) -> None:
        state, began = self.state, self.control.clock()
        batches = list(islice(stream, self.updater.batches))
        rate = learning_rate(
            self.settings, state.schedule, state.updates, state.epochs, self._done()
        )
        loss, norm = self.updater.update(state.updates, batches, rate)
        state.updates += 1
        state.epochs, state.position = batches[-1].epochs, batches[-1].position
        tokens, seconds = sum(batch.tokens for batch in batches), self.control.clock() - began
        for key, value in {"loss": loss, "norm": norm, "tokens": tokens, "time": seconds}.items():
            state.recent[key] = state.recent.get(key, 0) + value
        state.recent["rate"] = rate

    def _tick(self) -> list[float]:
        """By the first process's clock: the share of time used; whether to validate, save, stop."""
        state, now = self.state, self.control.clock()
        share, may_validate = 0.0, True
        if self.control.minutes:
            # What is left of the run is spread over what is left of the time.
            validations = 1 + (self.settings.average > 1)
            reserve = _CLOSING_SECONDS + 1.25 * validations * state.validation_seconds
            left = self._origin + 60 * self.control.minutes - reserve - self._ticked
            passed = now - self._ticked
            share = state.clock_share + (1 - state.clock_share) * passed / max(left, 1e-9)
            share = min(share, 1.0) if left > 0 else 1.0
            may_validate = state.validation_seconds <= _VALIDATION_SHARE * state.recent.get(
                "time", 0
            )
        self._ticked = now
        values = [share, may_validate, now >= self._save_due, self.control.stop.is_set()]
        if self.workers.count == 1:
            return values
        return self.workers.total(torch.tensor(values, dtype=torch.float64) * self.workers.is_first)

    def _is_due(self, done_before: float, may_validate: bool) -> bool:
        state = self.state
        if self.settings.valid_every:
            return state.updates % self.settings.valid_every == 0
        is_next_part = int(self._done() * _VALIDATIONS) > int(done_before * _VALIDATIONS)
        is_far = state.updates - state.validated >= _MOST_UPDATES_APART
        return may_validate and (is_next_part or is_far)

    def _validate(self, ends_epoch: bool = False) -> None:
        state, began = self.state, self.control.clock()
        figures = self.workers.from_first(self._judge)
        if figures is None:
            raise FloatingPointError
        record = {"updates": state.updates, "epochs": round(state.epochs, 2), **figures}
        if recent := state.recent:
            record |= {
                "training_loss": round(recent["loss"] / recent["tokens"], 4),
                "gradient_norm": round(recent["norm"] / (state.updates - state.validated), 3),
                "learning_rate": recent["rate"],
                "tokens_per_second": round(recent["tokens"] / max(recent["time"], 1e-9)),
            }
        state.best, state.stale = (record, 0) if record["best"] else (state.best, state.stale + 1)
        state.recent, state.validated = {}, state.updates
        if ends_epoch:
            state.schedule.end_epoch(int(state.epochs), record["loss"])
        self.log("validation", **record)
        self.workers.from_first(self._save_with_snapshot)
        state.validation_seconds = self.control.clock() - began

    def _judge(self) -> Record | None:
        """Validate the present weights, and keep them if they are the best. None: not finite."""
        task, best = self.task, self.state.best
        task.model.eval()
        try:
            figures = task.validate()
        except FloatingPointError:
            return None
        finally:
            task.model.train()
        is_best = best is None or task.merit(figures) > task.merit(best)
        if is_best:
            task.keep()
        return {**figures, "best": is_best}

    def _snapshot(self, updates: int) -> Path:
        return self.folder.kept / f"weights-{updates}.safetensors"

    def _save_with_snapshot(self) -> None:
        state = self.state
        if self.settings.average > 1:
            save_checkpoint(self._snapshot(state.updates), self.weights, {})
            state.snapshots = sorted({*state.snapshots, state.updates})[-self.settings.average :]
        self._save()
        wanted = set(map(self._snapshot, state.snapshots))
        for path in set(self.folder.kept.glob("weights-*.safetensors")) - wanted:
            path.unlink()

    def _save(self) -> None:
        # An update can overflow the weights, which only the next one would notice.
        if not all(weight.detach().sum().isfinite() for weight in self.weights.values()):
            return
        began, self.state.seconds = self.control.clock(), self._seconds()
        save_checkpoint(self.folder.checkpoint, self.tensors, asdict(self.state))
        now = self.control.clock()
        self._save_due = now + max(_SAVE_SECONDS, (now - began) / _SAVE_SHARE)

    def _try_average(self) -> None:
        state = self.state
        snapshots = [updates for updates in state.snapshots if self._snapshot(updates).exists()]
        if len(snapshots) < 2:
            return
        for count, updates in enumerate(snapshots, 1):
            load_checkpoint(self._snapshot(updates), self.weights, 1 / count)
        if figures := self._judge():
            record = {"updates": state.updates, "epochs": round(state.epochs, 2), **figures}
            record["averaged"] = snapshots
            self.log("average", **record)
            if record["best"]:  # An extended run must know what it has to beat.
                state.best = record
                load_checkpoint(self._snapshot(snapshots[-1]), self.weights)
                self._save()

    def _diverged(self) -> DivergedError:
        message = f"training diverged after update {self.state.updates:,}; lower learning_rate"
        self.log("diverged", updates=self.state.updates)
        if self.workers.is_first and self.folder.checkpoint.exists():
            self.folder.mark("diverged")
            message += f" to go on from the last good checkpoint, which {self.folder.path} keeps"
        return DivergedError(message)
