"""The CUDA library built for the host, over the shim in tests/gpu/shim."""

import ctypes
import subprocess

from tests import builds


def compile_alone(source, folder):
    """A library of only these kernels."""
    options = "-O0", "-shared", "-Wl,-Bsymbolic", builds.shim_runtime(), "-xc++", "-"
    command = [*builds.HOST_COMPILER, *options, "-o", folder / "kernels.so"]
    subprocess.run(command, input=source, text=True, check=True)
    return folder / "kernels.so"


class Library:
    """The shim's settings and counters are attributes: `reversed` is shim_reversed."""

    def __init__(self, path):
        vars(self).update(path=str(path), loaded=ctypes.CDLL(path), _settings={})

    def reset(self):
        """Undoes every setting."""
        for name, value in list(self._settings.items()):
            setattr(self, name, value)

    def __getattr__(self, name):
        return ctypes.c_int.in_dll(self.loaded, f"shim_{name}").value

    def __setattr__(self, name, value):
        self._settings.setdefault(name, getattr(self, name))
        ctypes.c_int.in_dll(self.loaded, f"shim_{name}").value = value
