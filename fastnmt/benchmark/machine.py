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
    found = re.search(r"^model name\s*: (.+)", info.read_text(), re.M) if info.exists() else None
    return found[1].strip() if found else platform.processor() or platform.machine()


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
