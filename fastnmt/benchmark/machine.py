"""What a figure was measured on."""

import platform
import re
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import fastnmt
from fastnmt import _native


def cpu_name() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text() if info.exists() else ""
    facts = dict(re.findall(r"^(model name|cpu family|model)\s*: (.*\S)", lines, re.M))
    name: str = facts.get("model name") or platform.processor() or platform.machine()
    if "cpu family" in facts and not re.search(r"\d", name):  # A virtual machine hides its model.
        name += f" (family {facts['cpu family']}, model {facts['model']})"
    return name


def headline() -> str:
    cores = _native.usable_cores()
    return f"{cpu_name()}, {cores} core{'s' * (cores > 1)}, {_native.Kernels().isa}"


def describe() -> dict[str, Any]:
    versions = {"fastnmt": fastnmt.__version__}
    for package in ("torch", "triton", "onnxruntime", "openvino"):
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return {
        "cpu": cpu_name(),
        "cores": _native.usable_cores(),
        "instruction_set": _native.Kernels().isa,
        "versions": versions,
    }
