"""Everything compiles for the A100 and the H100, and fits them."""

import json
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import ROOT

CAPABILITIES = [80, 90]
SHARED_MEMORY = 99 * 1024  # For a block, on any GPU from sm_80 on. The widest asks for more.


@pytest.fixture(scope="module")
def triton_kernels():
    pytest.importorskip("triton")

    def compile_for(capability):
        command = [sys.executable, "-m", "tests.gpu.compile_triton", str(capability)]
        environment = os.environ | {"TRITON_INTERPRET": "0"}
        lines = subprocess.check_output(command, cwd=ROOT, env=environment, text=True).splitlines()
        return list(map(json.loads, lines))

    with ThreadPoolExecutor() as pool:
        return dict(zip(CAPABILITIES, pool.map(compile_for, CAPABILITIES), strict=True))


@pytest.mark.parametrize("capability", CAPABILITIES)
def test_triton(triton_kernels, capability):
    kernels = triton_kernels[capability]
    written = {
        f"fastnmt.kernels.{path.stem}.{name}"
        for path in (ROOT / "fastnmt/kernels").glob("*.py")
        for name in re.findall(r"def (\w+_kernel)\(", path.read_text())
    }
    assert {kernel["kernel"] for kernel in kernels} == written
    for kernel in kernels:
        assert kernel["shared"] <= (128 * 1024 if kernel.get("UNITS") == 128 else SHARED_MEMORY)
        assert kernel["STACK"] == 0, kernel


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
@pytest.mark.parametrize("capability", CAPABILITIES)
@pytest.mark.parametrize(
    "source", sorted((ROOT / "kernels/cuda").glob("*.cu")), ids=lambda p: p.name
)
def test_cuda_spills_nothing(tmp_path, source, capability):
    options = f"-arch=sm_{capability}", "-std=c++17", "-Werror=all-warnings", "-Xptxas=-v", "-cubin"
    command = ["nvcc", *options, f"-I{ROOT}", source, "-o", tmp_path / "cubin"]
    report = subprocess.check_output(command, stderr=subprocess.STDOUT, text=True)
    assert set(re.findall(r"(\d+) bytes (?:stack frame|spill)", report)) == {"0"}, report
