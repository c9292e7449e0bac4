"""One sitting of a run, whatever it trains: its processes, its folder and its last records."""

import hashlib
import math
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Protocol

import torch

from fastnmt.errors import InputError
from fastnmt.stored import ModelPath, locate
from fastnmt.training.advice import advise
from fastnmt.training.curve import draw_curve
from fastnmt.training.folder import Record, RunFolder
from fastnmt.training.loop import Control, Loop
from fastnmt.training.settings import LoopSettings
from fastnmt.training.task import Task
from fastnmt.training.workers import Workers, joined

_DRAWING_SECONDS = 600  # The least time between pictures while training.


@dataclass(frozen=True)
class Result:
    folder: Path
    log: list[Record]
    was_finished: bool = False  # Before this call, which then changed nothing.

    @property
    def is_finished(self) -> bool:
        return bool(self.log) and self.log[-1]["event"] == "end"

    @property
    def best(self) -> Record | None:
        """The validation of the model in the folder."""
        return next((record for record in reversed(self.log) if record.get("best")), None)


class Job(Protocol):
    """What a run trains on. The first process alone surveys and prepares."""

    def survey(self) -> Mapping[str, str]:
        """Read the text, and describe it well enough to tell it from any other."""

    def prepare(self, folder: RunFolder) -> None:
        """Write what `start` reads, unless an earlier sitting has."""

    def start(self, folder: RunFolder, workers: Workers) -> tuple[Task, Record]:
        """The task, on the workers' device, and facts for the log's first record.

        Torch's generator has the run's seed. A fact named `misaligned` is the run's only advice.
        """


def checked(control: Control | None) -> Control:
    """With its minutes counting from now, unless they already are."""
    control = control or Control()
    if control.minutes is not None and not 0 < control.minutes < math.inf:
        raise InputError(f"minutes is {control.minutes}; it must be above 0, and finite")
    return replace(control, started=control.clock()) if control.started is None else control


def describe_model(path: ModelPath) -> str:
    """For a run's identity."""
    with locate(path).open("rb") as file:
        return f"checksum {hashlib.file_digest(file, 'sha256').hexdigest()[:16]}"


def run(
    job: Job,
    path: str | os.PathLike[str],
    settings: LoopSettings,
    identity: Mapping[str, Any],
    device: str,
    control: Control,
    *,
    validate_first: bool = False,
    loss_tells: bool = True,
) -> Result:
    """`identity` holds whatever else decides the result, besides the settings and the text.

    Unless the validation `loss_tells` how good the model is, no advice is drawn from it.
    """
    with _explaining_full_memory(), joined(device) as workers, ExitStack() as stack:
        gpus = [workers.device] if workers.device.type == "cuda" else []
        stack.enter_context(torch.random.fork_rng(gpus))
        identity = {**identity, **asdict(settings), "minutes": control.minutes}
        identity["accumulate x processes"] = identity.pop("accumulate") * workers.count
        folder = RunFolder(Path(path), identity)

        def open_folder() -> bool:
            folder.is_finished()  # Refuses other settings without reading the text.
            with control.stage("reading the text"):
                folder.identity |= job.survey()
            if folder.is_finished():
                return True
            stack.enter_context(folder.claimed())
            with control.stage("turning the text into tokens"):
                job.prepare(folder)
            return False

        if not (was_finished := workers.from_first(open_folder)):
            torch.default_generator.manual_seed(settings.seed)
            task, facts = job.start(folder, workers)
            facts["parameters"] = sum(weight.numel() for weight in task.model.parameters())
            loop = Loop(task, settings, folder, workers, _drawing(control, folder))
            limit = loop.run(facts | {"settings": asdict(settings)}, validate_first=validate_first)
            workers.from_first(lambda: _close(loop, limit, facts.get("misaligned"), loss_tells))
        return Result(folder.path, workers.from_first(folder.read_log), was_finished)


@contextmanager
def _explaining_full_memory() -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        # On the CPU, PyTorch has no class for it.
        if isinstance(error, MemoryError | torch.OutOfMemoryError) or "CPUAllocator" in str(error):
            raise InputError(
                "training ran out of memory; choose smaller batches (batch_tokens or "
                "batch_sentences, with accumulate to make up for them) or a smaller model"
            ) from error
        raise


def _drawing(control: Control, folder: RunFolder) -> Control:
    """`control`, which now and then also draws the learning curve."""
    drawn = 0.0

    def on_event(record: Record) -> None:
        nonlocal drawn
        if record["event"] == "validation" and record["seconds"] > drawn + _DRAWING_SECONDS:
            draw_curve(folder.read_log(), folder.curve)
            drawn = record["seconds"]
        control.on_event(record)

    return replace(control, on_event=on_event)


def _close(loop: Loop, limit: str | None, misaligned: str | None, loss_tells: bool) -> None:
    state = loop.state
    draw_curve(state.log, loop.folder.curve)
    if not limit:
        loop.log("stop", updates=state.updates, epochs=round(state.epochs, 2))
        return
    checks = [record for record in state.log if record["event"] == "validation"]
    advice = advise(checks, state.log[0]) if loss_tells else {}
    loop.log(
        "end",
        limit=limit,
        updates=state.updates,
        epochs=round(state.epochs, 2),
        kept=state.best,
        samples=loop.task.samples(),
        advice={"misaligned": misaligned} if misaligned else advice,
    )
    loop.folder.mark("finished")
