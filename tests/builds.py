"""What the tests compile. It is kept under build/, for the other workers and for the next run.

Run as a script, it makes it all ahead of the tests, and needs only the standard library.
"""

import fcntl
import hashlib
import os
import shlex
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).parent.parent
SHIM, KERNELS = ROOT / "tests/gpu/shim", ROOT / "kernels/cuda"
HOST_COMPILER = ["c++", "-std=c++20", "-fPIC", "-fno-strict-aliasing", f"-I{SHIM}", f"-I{ROOT}"]
CAPABILITIES = [80, 90]
ARM_TOOLS = "aarch64-linux-gnu-g++", "qemu-aarch64", "cmake"


def _run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


@contextmanager
def _locked(name):
    folder = ROOT / "build" / name
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield folder


def _compile(name, command, sources, *rest):
    """The product and the compiler's messages. Any change to the native code makes them anew."""
    # One translation unit, since most of the compiler's time goes to the standard headers.
    text = "".join(f'#include "{path}"\n' for path in sorted(sources))
    digest = hashlib.sha256(repr([command, rest, text, _run(command[0], "--version")]).encode())
    for path in sorted(
        p for top in (ROOT / "kernels", ROOT / "csrc", SHIM) for p in top.rglob("*")
    ):
        digest.update(path.read_bytes() if path.is_file() else b"")
    with _locked("gpu-tests") as folder:
        product, report = folder / name, folder / f"{name}.{digest.hexdigest()[:16]}.txt"
        if not (product.exists() and report.exists()):
            for stale in folder.glob(f"{name}*"):
                stale.unlink()
            (source := folder / f"{name}.source").write_text(text)
            report.write_text(_run(*command, source, *rest, "-o", product))
        return product, report.read_text()


def shim_runtime():
    return _compile("runtime.o", [*HOST_COMPILER, "-O2", "-c", "-xc++"], SHIM.glob("*.cpp"))[0]


def host_library():
    """The CUDA kernels, built for the host over the shim."""
    command = [*HOST_COMPILER, "-O2", "-shared", "-Wl,-Bsymbolic", "-xc++"]
    return _compile("host.so", command, KERNELS.glob("*.cu"), "-xnone", shim_runtime())[0]


def cuda_module():
    """The real library, and what the assembler says of its kernels."""
    targets = [f"-gencode=arch=compute_{n},code=sm_{n}" for n in CAPABILITIES]
    options = "-std=c++17", "-Werror=all-warnings", "-Xptxas=-v", "-shared", "-Xcompiler=-fPIC"
    command = ["nvcc", *targets, *options, f"-I{ROOT}", "-x=cu"]
    return _compile("module.so", command, KERNELS.glob("*.cu"))


def arm_driver():
    toolchain = f"-DCMAKE_TOOLCHAIN_FILE={ROOT / 'cmake/aarch64-linux.cmake'}"
    options = shlex.split(os.environ.get("CMAKE_ARGS", ""))
    with _locked("arm-driver") as folder:
        _run("cmake", "-S", ROOT / "tests/platforms", "-B", folder, toolchain, *options)
        _run("cmake", "--build", folder, "--parallel", "2")
        return folder / "driver"


if __name__ == "__main__":
    for build, tools in {
        host_library: ["c++"],
        cuda_module: ["nvcc"],
        arm_driver: ARM_TOOLS,
    }.items():
        if all(map(shutil.which, tools)):
            build()
