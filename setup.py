"""Builds the extensions with CMake. The rest of the packaging is in pyproject.toml."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pybind11
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError


class CMakeBuild(build_ext):
    def build_extension(self, ext: Extension) -> None:
        root, target = Path(__file__).resolve().parent, ext.name.rpartition(".")[2]
        output = Path(self.get_ext_fullpath(ext.name)).resolve().parent
        # How cibuildwheel asks for a Mac's other processor.
        processors = ";".join(re.findall(r"-arch (\S+)", os.environ.get("ARCHFLAGS", "")))
        configure = [
            *("cmake", "-S", str(root), "-B", self.build_temp, "-G", "Ninja"),
            "-DFASTNMT_PYTHON=ON",
            f"-DFASTNMT_CUDA={target == '_cuda'}",
            f"-DCMAKE_LIBRARY_OUTPUT_DIRECTORY={output}",
            f"-DPython_EXECUTABLE={sys.executable}",
            f"-Dpybind11_DIR={pybind11.get_cmake_dir()}",
            *([f"-DCMAKE_OSX_ARCHITECTURES={processors}"] if processors else []),
            *shlex.split(os.environ.get("CMAKE_ARGS", "")),
        ]
        for command in (configure, ["cmake", "--build", self.build_temp, "--target", target]):
            if subprocess.run(command).returncode:
                raise CompileError(f"CMake could not build {ext.name}")


extensions = [Extension("fastnmt._native", sources=[])]
if shutil.which("nvcc") and os.environ.get("FASTNMT_CUDA") != "0":
    # Optional, so that an nvcc that does not suit the host's compiler costs only this module.
    extensions.append(Extension("fastnmt._cuda", sources=[], optional=True))
setup(ext_modules=extensions, cmdclass={"build_ext": CMakeBuild})
