"""Everything compiles for the A100 and the H100, and fits them."""

import json
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import fastnmt
from fastnmt import cuda
from tests import builds
from tests.builds import CAPABILITIES
from tests.gpu.support import HAS_GPU
from tests.support import ROOT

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


@pytest.fixture(scope="module")
def cuda_module():
    if not shutil.which("nvcc"):
        pytest.skip("needs nvcc")
    return builds.cuda_module()


def test_cuda_spills_nothing(cuda_module):
    _, report = cuda_module
    assert set(re.findall(r"for 'sm_(\d+)'", report)) == set(map(str, CAPABILITIES))
    assert set(re.findall(r"(\d+) bytes (?:stack frame|spill)", report)) == {"0"}, report


@pytest.mark.skipif(HAS_GPU, reason="there is a GPU")
def test_the_real_module_says_that_there_is_no_gpu(cuda_module, monkeypatch):
    monkeypatch.setattr(cuda, "module_path", lambda: str(cuda_module[0]))
    with pytest.raises(fastnmt.DeviceError, match=r"opening the GPU failed on cuda:0: .*CUDA"):
        fastnmt.Translator(device="cuda")


DECLARATIONS = """
#include <cublas_v2.h>
#include <type_traits>
#include "kernels/cuda/cublas.h"
using namespace fastnmt::cuda::blas;

template <class T>
using Plain = std::conditional_t<std::is_enum_v<T> && sizeof(T) == sizeof(int), int, T>;
template <class Result, class... Arguments>
auto plain(Result (*)(Arguments...)) -> Plain<Result> (*)(Plain<Arguments>...);
#define SAME(ours, theirs) static_assert(std::is_same_v<ours*, decltype(plain(theirs))>)
SAME(Create, cublasCreate_v2);
SAME(Destroy, cublasDestroy_v2);
SAME(SetStream, cublasSetStream_v2);
SAME(SetWorkspace, cublasSetWorkspace_v2);
SAME(GetStatusString, cublasGetStatusString);

// C++ callers get a second cublasGemmEx, so its last two types pick the exported one.
using Type = cudaDataType;
using Exported = cublasStatus_t (*)(Handle, cublasOperation_t, cublasOperation_t, int, int, int,
    const void*, const void*, Type, int, const void*, Type, int, const void*, void*, Type, int,
    cublasComputeType_t, cublasGemmAlgo_t);
SAME(GemmEx, static_cast<Exported>(cublasGemmEx));
static_assert(kAsItIs == CUBLAS_OP_N && kTransposed == CUBLAS_OP_T);
static_assert(kSumInFp32 == CUBLAS_COMPUTE_32F && kDefaultAlgorithm == CUBLAS_GEMM_DEFAULT);
"""


def test_our_cublas_declarations_are_nvidias(tmp_path):
    folders = [Path(folder, "nvidia") for folder in sys.path] + [Path("/usr/local")]
    headers = [path for folder in folders for path in folder.glob("*/include/cublas_v2.h")]
    if not headers or not shutil.which("nvcc"):
        pytest.skip("needs nvcc, and cuBLAS's headers (pip install nvidia-cublas)")
    (tmp_path / "check.cpp").write_text(DECLARATIONS)
    options = "-std=c++17", "-c", f"-I{ROOT}", f"-I{headers[0].parent}"
    done = subprocess.run(["nvcc", *options, "check.cpp"], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
