"""Results go to standard output or a file; messages and progress go to standard error."""

import gzip
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from fastnmt.atomic import replacing
from fastnmt.errors import InputError
from fastnmt.text.lines import is_gzip

if TYPE_CHECKING:
    from rich.progress import Progress


_PATIENCE = 0.5  # Seconds of work before a progress bar appears.
_FIRST_REMINDER = 5.0


def report(message: str) -> None:
    print(f"fastnmt: {message}", file=sys.stderr)


def refuse_overwriting(output: Path | None, *inputs: Path | int | None, option: str = "-o") -> None:
    """An input may also be a file descriptor."""
    if output is None or not output.is_file():
        return
    if any(path is not None and os.path.samestat(output.stat(), os.stat(path)) for path in inputs):
        raise InputError(f"{output} is also an input; choose another name for {option}")


@contextmanager
def writing(path: Path | None) -> Iterator[Callable[[Iterable[str]], None]]:
    """Give a function that writes lines as UTF-8. A file appears only if the block succeeds."""
    with ExitStack() as stack:
        raw = stack.enter_context(replacing(path)) if path else sys.stdout.buffer
        file = stack.enter_context(gzip.GzipFile("", "wb", 6, raw)) if is_gzip(path) else raw

        def write(lines: Iterable[str]) -> None:
            file.write("".join(f"{line}\n" for line in lines).encode())
            file.flush()

        yield write


@contextmanager
def waiting(activity: str) -> Iterator[None]:
    """For work that cannot tell how far it is: say what it is, at ever longer intervals."""
    is_done = threading.Event()

    def remind() -> None:
        passed, due = 0.0, _FIRST_REMINDER
        while not is_done.wait(due - passed):
            report(f"{activity}; {due:,.0f} s so far")
            passed, due = due, 3 * due

    (thread := threading.Thread(target=remind)).start()
    try:
        yield
    finally:
        is_done.set()
        thread.join()


@contextmanager
def progress_bar(
    label: str, total: float | None, *, wanted: bool = True
) -> Iterator[Callable[[float], None]]:
    """Give a function that takes the amount done. Only long work on a terminal shows a bar."""
    due = time.monotonic() + _PATIENCE if wanted and sys.stderr.isatty() else float("inf")
    bar: Progress | None = None

    def show(done: float) -> None:
        nonlocal bar
        if time.monotonic() < due:
            return
        bar = bar or _start_bar(label, total)
        bar.update(bar.task_ids[0], completed=done)

    try:
        yield show
    finally:
        if bar:
            bar.stop()


def counted[T](items: Iterable[T], show: Callable[[float], None]) -> Iterator[T]:
    """The items. Now and then, `show` is told how many have passed."""
    for done, item in enumerate(items):
        if not done % 1000:
            show(done)
        yield item


def _start_bar(label: str, total: float | None) -> "Progress":
    from rich.console import Console
    from rich.progress import Progress

    count = ["{task.completed:,.0f} lines"] if total is None else []
    bar = Progress(
        *Progress.get_default_columns(),
        *count,
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        refresh_per_second=4,
    )
    bar.add_task(label, total=total)
    bar.start()
    return bar
