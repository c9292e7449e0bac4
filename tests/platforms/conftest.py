"""The engine, cross-compiled for 64-bit Arm and run under qemu-user."""

import io
import os
import shlex
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from tests.support import ROOT

# Each set runs on the oldest processor that has it, so a newer instruction would be a crash.
PROCESSORS = {"neon": "cortex-a53", "neondot": "cortex-a76"}


def _as_bytes(value):
    if isinstance(value, str | Path):
        return os.fsencode(value)
    array = np.asarray(value.detach() if hasattr(value, "detach") else value)
    if array.dtype != np.int8:
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int32)
    return array.tobytes()


@dataclass
class Driver:
    """driver.cpp says what each operation takes and gives."""

    program: Path
    processor: str
    isa: str = ""

    def raw(self, operation, *arguments):
        message = b"".join(len(x).to_bytes(8, "little") + x for x in map(_as_bytes, arguments))
        done = subprocess.run(
            ["qemu-aarch64", "-cpu", self.processor, self.program, operation],
            input=message,
            capture_output=True,
            timeout=120,
            cwd=self.program.parent,  # Where qemu leaves the core of a crash.
            env={**os.environ, "FASTNMT_ISA": self.isa},
        )
        assert done.returncode == 0, done.stderr.decode()
        stream, results = io.BytesIO(done.stdout), []
        while size := stream.read(8):
            results.append(stream.read(int.from_bytes(size, "little")))
        return results

    def __call__(self, operation, *arguments):
        return [np.frombuffer(x, np.float32).copy() for x in self.raw(operation, *arguments)]


@pytest.fixture(scope="session")
def emulate():
    """emulate(processor) is a Driver. The build is kept, so only the first takes long."""
    for tool in ("aarch64-linux-gnu-g++", "qemu-aarch64", "cmake"):
        if not shutil.which(tool):
            pytest.skip(f"needs {tool} (Debian's g++-aarch64-linux-gnu, qemu-user and cmake)")
    folder = ROOT / "build" / "arm-driver"
    configure = [
        *("cmake", "-S", Path(__file__).parent, "-B", folder),
        f"-DCMAKE_TOOLCHAIN_FILE={ROOT / 'cmake' / 'aarch64-linux.cmake'}",
        *shlex.split(os.environ.get("CMAKE_ARGS", "")),
    ]
    for command in (configure, ["cmake", "--build", folder, "--parallel", "2"]):
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
    return lambda *settings: Driver(folder / "driver", *settings)


@pytest.fixture(params=PROCESSORS)
def arm(request, emulate):
    return emulate(PROCESSORS[request.param], request.param)
