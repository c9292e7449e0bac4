"""Work on many sentences that goes on without those that are too long."""

from collections.abc import Callable, Sequence

from fastnmt.errors import TooLongError


def skip_long[T](
    work: Callable[[Sequence[int]], Sequence[T]],
    lines: Sequence[int],
    on_skip: Callable[[int, str], None],
) -> list[T | None]:
    """Call `work` on the indices of sentences. All of a line's get None if one is too long.

    `lines` numbers each sentence's line. `on_skip` gets such a number, and the reason.
    """
    kept: Sequence[int] = range(len(lines))
    while True:
        try:
            results = dict(zip(kept, work(kept), strict=True))
            return [results.get(index) for index in range(len(lines))]
        except TooLongError as error:
            refused = {lines[kept[i]] for i in error.indices}
            for line in sorted(refused):
                on_skip(line, error.reason)
            kept = [index for index in kept if lines[index] not in refused]
