"""A stream of lines in batches, and work on them that survives an over-long line."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence

from fastnmt.cli.console import report
from fastnmt.skipping import skip_long

# Enough that the engine's batch is nearly always full, and few enough to keep memory flat.
MOST_LINES = 4096
_MOST_CHARACTERS = 1 << 19


class Waiting:
    """Iterates over batches of whatever lines have arrived. A thread reads one batch ahead."""

    def __init__(self, lines: Iterable[str], most: int = MOST_LINES) -> None:
        self._most = most
        self._changed = threading.Condition()
        self._lines: list[str] = []
        self._characters = 0
        self._end: BaseException | None = None
        threading.Thread(target=self._read, args=[lines], daemon=True).start()

    def _read(self, lines: Iterable[str]) -> None:
        end: BaseException = StopIteration()
        try:
            for line in lines:
                with self._changed:
                    while len(self._lines) >= self._most or self._characters >= _MOST_CHARACTERS:
                        self._changed.wait()
                    self._lines.append(line)
                    self._characters += len(line)
                    self._changed.notify()
        except BaseException as error:
            end = error
        with self._changed:
            self._end = end
            self._changed.notify()

    def __iter__(self) -> Iterator[list[str]]:
        return self

    def __next__(self) -> list[str]:
        with self._changed:
            while not self._lines:
                if self._end:
                    raise self._end
                self._changed.wait()
            lines, self._lines, self._characters = self._lines, [], 0
            self._changed.notify()
            return lines


def skipping_long[T](
    work: Callable[[Sequence[int]], Sequence[T]], line_numbers: Sequence[int]
) -> list[T | None]:
    """`skip_long`, with a message for each line that is skipped."""

    def on_skip(number: int, reason: str) -> None:
        report(f"error: line {number}: a sentence {reason}; the line was skipped")

    return skip_long(work, line_numbers, on_skip)
