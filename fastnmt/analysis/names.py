"""What a report calls each of the models and files that it compares."""

import os
from collections.abc import Sequence
from pathlib import Path

from fastnmt.stored import BUILT_IN, BUILT_IN_NAME, MODEL_NAME


def name_paths(paths: Sequence[Path]) -> list[str]:
    """The least of each path that tells it from the others. Those that are alike get numbers."""
    parts = [_parts(path) for path in paths]
    names = []
    for mine in parts:
        others = [other for other in parts if other != mine]
        ends = (mine[-count:] for count in range(1, len(mine) + 1))
        end = next((e for e in ends if all(o[-len(e) :] != e for o in others)), mine)
        names.append(str(Path(*end)))
    return [n if names.count(n) == 1 else f"{n} ({i})" for i, n in enumerate(names, 1)]


def _parts(path: Path) -> tuple[str, ...]:
    if path == BUILT_IN:
        return (BUILT_IN_NAME,)
    *folders, name = Path(os.path.abspath(path)).parts
    return tuple(folders) if name == MODEL_NAME else (*folders, name.removesuffix(".safetensors"))
