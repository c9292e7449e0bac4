"""Training one run in a process of its own, so that even a kill for memory ends only that run."""

import multiprocessing
import signal
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from fastnmt.errors import InputError
from fastnmt.training import trainer
from fastnmt.training.survey import TextRow
from fastnmt.training.workers import tune_process

# Runs fork from a server that imports these once, and has started none of PyTorch's threads. It
# searches the current folder first, so it might take fastnmt itself from an unbuilt checkout.
_PRELOADED = ["torch", "torch._dynamo", "matplotlib.figure", "sacrebleu"]


@dataclass(frozen=True)
class Order:
    text: Iterable[TextRow]
    valid: Iterable[TextRow] | None
    folder: Path
    preset: str
    settings: dict[str, Any]
    device: str
    threads: int | None


@dataclass
class Outcome:
    error: str | None = None
    cpu_seconds: float = 0.0
    is_stopped: bool = False  # By Ctrl-C or a signal, with its checkpoint saved.


def train_apart(
    order: Order, on_progress: Callable[[float], None], on_event: Callable[[dict[str, Any]], None]
) -> Outcome:
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(_PRELOADED)
    ours, theirs = context.Pipe()
    process = context.Process(target=_work, args=(order, theirs))
    process.start()
    theirs.close()
    is_stopped = False
    try:
        while True:
            try:
                message = ours.recv()
                if isinstance(message, Outcome):
                    message.is_stopped |= is_stopped
                    process.join()
                    return message
                (on_event if isinstance(message, dict) else on_progress)(message)
            except KeyboardInterrupt:
                if is_stopped:  # A second Ctrl-C does not wait for the checkpoint.
                    raise
                is_stopped = True
                process.terminate()
    except (EOFError, ConnectionError):
        process.join()
        return Outcome(_describe_death(process.exitcode or 0), is_stopped=is_stopped)
    finally:
        process.kill()
        process.join()
        ours.close()


def _describe_death(code: int) -> str:
    if code >= 0:
        return f"its process exited with status {code}"
    hint = ", perhaps for want of memory" * (-code == signal.SIGKILL)
    return f"its process was ended by signal {-code} ({signal.strsignal(-code)}){hint}"


def _work(order: Order, pipe: Connection) -> None:
    stop, outcome = threading.Event(), Outcome()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())

    def send(message: object) -> None:
        try:
            pipe.send(message)
        except OSError:  # The sweep is gone, and its next sitting will want this folder.
            stop.set()

    try:
        tune_process(order.threads)
        result = trainer.train(
            order.text,
            order.folder,
            order.valid,
            preset=order.preset,
            settings=order.settings,
            device=order.device,
            control=trainer.Control(on_event=send, on_progress=send, stop=stop),
        )
        outcome.is_stopped = stop.is_set() or not result.is_finished
    except (InputError, OSError) as error:
        outcome.error = str(error)
    except Exception as error:
        outcome.error = f"{type(error).__name__}: {error}"
    outcome.cpu_seconds = time.process_time()
    send(outcome)
