"""What `evaluate` and `analyze quality` share: reading a test set, and translating it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import typer

from fastnmt.cli import options
from fastnmt.cli.batches import skipping_long
from fastnmt.cli.console import progress_bar, report
from fastnmt.decoding import STOPPED_EARLY
from fastnmt.text.corpus import align, read_lines, read_pairs
from fastnmt.translation import Translation
from fastnmt.translator import Translator

_LINES_NAMED = 5


def read_test_set(
    source: Path | None,
    references: list[Path] | None,
    pairs: Path | None,
    hypotheses: list[Path],
    encoding: str,
) -> tuple[list[str], list[list[str]], list[list[str]]]:
    """The sources, if any, and the lines of each reference and of each hypothesis."""
    paths = dict.fromkeys(filter(None, [source, *(references or []), *hypotheses]))
    files = {path: list(read_lines(path, encoding)) for path in paths}
    sides = read_pairs(pairs, encoding) if pairs else [files[source] if source else []]
    align([*((pairs, side) for side in sides if pairs), *files.items()], pairs)
    wanted = [*sides[1:], *(files[path] for path in references or [])]
    for path in hypotheses:
        if _tokenized_share(files[path]) > _tokenized_share(wanted[0]) + 0.05:
            report(f"warning: {path} looks tokenised or escaped, which lowers its BLEU; undo that")
    return sides[0], wanted, [files[path] for path in hypotheses]


def _tokenized_share(lines: list[str]) -> float:
    """Of the lines, those that look as Moses writes them."""
    count = sum(line.endswith(" .") or "&apos;" in line or "&quot;" in line for line in lines)
    return count / max(len(lines), 1)


def search_options(context: typer.Context) -> dict[str, Any]:
    """The command's keywords for `Translator.translate`."""
    search = {key: context.params[key] for key in ("beam_size", "length_penalty")}
    search |= options.decoding(context)
    search.pop("seed", None)  # It is not the search's.
    return search


def translate_test_set(
    translator: Translator, sources: list[str], search: dict[str, Any]
) -> tuple[list[str], dict[str, Any]]:
    """The translations, and the numbers of the lines that were too long to read or to finish."""
    numbers = range(1, len(sources) + 1)
    with progress_bar("Translating", len(sources)) as show:

        def work(kept: Sequence[int]) -> list[Translation]:
            lines = [sources[i] for i in kept]
            return translator.translate(lines, attention=False, progress=show, **search)

        results = dict(zip(numbers, skipping_long(work, numbers), strict=True))
    if unfinished := [n for n, one in results.items() if one and one.hit_length_limit]:
        named = ", ".join(map(str, unfinished[:_LINES_NAMED]))
        named += ", ..." * (len(unfinished) > _LINES_NAMED)
        count = f"{len(unfinished):,} of {len(sources):,} lines"
        report(f"warning: in {count} ({named}), {STOPPED_EARLY}")
    return [one.text if one else "" for one in results.values()], {
        "skipped_lines": [n for n, one in results.items() if one is None],
        "unfinished_lines": unfinished,
    }
