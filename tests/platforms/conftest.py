"""The engine, cross-compiled for 64-bit Arm and run under qemu-user."""

import io
import os
import shutil
import subprocess
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from tests import builds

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
    """emulate(processor) is a Driver."""
    for tool in builds.ARM_TOOLS:
        if not shutil.which(tool):
            pytest.skip(f"needs {tool} (Debian's g++-aarch64-linux-gnu, qemu-user and cmake)")
    return partial(Driver, builds.arm_driver())


@pytest.fixture(params=PROCESSORS)
def arm(request, emulate):
    return emulate(PROCESSORS[request.param], request.param)
