"""The CUDA library built for the host, over the shim in tests/gpu/shim."""

import ctypes
import subprocess
from pathlib import Path

from tests.support import ROOT

SHIM, KERNELS = ROOT / "tests/gpu/shim", ROOT / "kernels/cuda"
_COMPILER = ["c++", "-std=c++20", "-fPIC", "-fno-strict-aliasing", f"-I{SHIM}", f"-I{ROOT}"]


def _compile(source, output, *options):
    command = [*_COMPILER, *options, "-x", "c++", "-", "-o", output]
    subprocess.run(command, input=source, text=True, check=True)
    return output


def joined(paths):
    """One translation unit, since most of the compiler's time goes to the standard headers."""
    return "".join(f'#include "{path}"\n' for path in sorted(paths))


def build_runtime(folder):
    return _compile(joined(SHIM.glob("*.cpp")), folder / "runtime.o", "-O2", "-c")


class Library:
    """The shim's settings and counters are attributes: `reversed` is shim_reversed."""

    def __init__(self, folder: Path, runtime, source=None):
        """All the kernels, or only this source."""
        options = "-O0" if source else "-O2", "-shared", "-Wl,-Bsymbolic"
        source = source or joined(KERNELS.glob("*.cu"))
        path = str(_compile(source, folder / "kernels.so", *options, runtime))
        vars(self).update(path=path, loaded=ctypes.CDLL(path))

        vars(self)["_settings"] = {}

    def reset(self):
        """Undoes every setting."""
        for name, value in list(self._settings.items()):
            setattr(self, name, value)

    def __getattr__(self, name):
        return ctypes.c_int.in_dll(self.loaded, f"shim_{name}").value

    def __setattr__(self, name, value):
        self._settings.setdefault(name, getattr(self, name))
        ctypes.c_int.in_dll(self.loaded, f"shim_{name}").value = value
