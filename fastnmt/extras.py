"""How to get the packages that only some features need."""

import importlib.util
import re
import shlex
from pathlib import Path

from fastnmt.errors import InputError


def require(extra: str, *modules: str) -> None:
    """Refuse before any work, and without the wait for an import."""
    for module in modules:
        if not importlib.util.find_spec(module):
            raise InputError(f"this needs {module}: {install_command(extra)}")


def install_command(extra: str) -> str:
    """It never names fastnmt itself: the project is not on PyPI."""
    from importlib import metadata  # Too slow to import at every start.

    try:
        wanted = _requirements(extra, metadata.requires("fastnmt") or [])
    except metadata.PackageNotFoundError:  # Running from a checkout.
        wanted = [f"{Path(__file__).parent.parent}[{extra}]"]
    return shlex.join(["pip", "install", *wanted])


def _requirements(extra: str, declared: list[str]) -> list[str]:
    found = []
    for line in declared:
        requirement, _, marker = line.partition(";")
        if not re.search(rf"extra == .{extra}\b", marker):
            continue
        if own := re.match(r"fastnmt\[(.*)\]", requirement):
            for other in own[1].split(","):
                found += _requirements(other, declared)
        else:
            found.append(requirement.strip())
    return list(dict.fromkeys(found))
