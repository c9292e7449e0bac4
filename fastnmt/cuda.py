"""Finding the CUDA kernels, which are a separate library, and the cuBLAS that they call."""

import ctypes
import importlib.util
import os
from contextlib import suppress
from pathlib import Path

from fastnmt.errors import DeviceError


def module_path() -> str:
    spec = importlib.util.find_spec("fastnmt._cuda")
    if spec is None or spec.origin is None:
        raise DeviceError("fastnmt was built without CUDA; install it again with nvcc on the PATH")
    return spec.origin


def prepare() -> bytes:
    """The library for the engine. pip's cuBLAS is not on the loader's path, so this loads it."""
    path, nvidia = module_path(), importlib.util.find_spec("nvidia")
    for folder in (nvidia and nvidia.submodule_search_locations) or []:
        # Its own libcublasLt comes first, or a toolkit's on LD_LIBRARY_PATH would stand in for it.
        for library in sorted(Path(folder).glob("*/lib/libcublas*.so.*"), reverse=True):
            with suppress(OSError):  # The engine says so if it finds none.
                ctypes.CDLL(str(library))
    return os.fsencode(path)
