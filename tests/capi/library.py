"""Building the C library by its guide's commands, and programs against what they install.

CC, CXX, CFLAGS, CXXFLAGS and LDFLAGS apply to both, and CMAKE_ARGS to the library.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import zlib
from dataclasses import dataclass
from pathlib import Path

import pytest
from filelock import FileLock

from tests.support import ROOT

HERE = Path(__file__).parent
STRICT = ["-pedantic", "-Wall", "-Wextra", "-Werror"]
_SETTINGS = [os.environ.get(name, "") for name in ("CC", "CXX", "CFLAGS", "CXXFLAGS", "LDFLAGS")]
SANITIZED = "-fsanitize" in "".join(_SETTINGS)

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
unsanitized = pytest.mark.skipif(SANITIZED, reason="a sanitizer's runtime would be in the way")


def need(*tools):
    for tool in tools:
        if not shutil.which(tool):
            pytest.skip(f"needs {tool}")


def need_sentencepiece():
    if subprocess.run(["pkg-config", "--exists", "sentencepiece"]).returncode:
        pytest.skip("needs SentencePiece's headers (libsentencepiece-dev)")


def run(*command, stdin="", status=0, timeout=120, **options):
    """A process's output, or its messages if `status` is a failure."""
    data = stdin.encode() if isinstance(stdin, str) else stdin
    command = list(map(str, command))
    done = subprocess.run(command, input=data, capture_output=True, timeout=timeout, **options)
    output, messages = done.stdout.decode(), done.stderr.decode()
    assert done.returncode == status, output[-2000:] + messages
    return messages if status else output


def guide_blocks():
    """(language, text) for each code block of docs/embedding.md. The first builds the library."""
    guide = (ROOT / "docs/embedding.md").read_text()
    return re.findall(r"^```(\w+)\n(.*?)^```$", guide, re.MULTILINE | re.DOTALL)


def compiler(language):
    name, flags, default = ("CC", "CFLAGS", "cc") if language == "c" else ("CXX", "CXXFLAGS", "c++")
    words = [os.environ.get(name) or default, os.environ.get(flags, "")]
    return shlex.split(" ".join(words))


@dataclass
class Library:
    home: Path  # It is installed under .local here.

    @classmethod
    def install(cls, folder):
        """The build folder is shared by the workers, and kept for the next run."""
        need("cmake", "pkg-config")
        settings = repr([*_SETTINGS, os.environ.get("CMAKE_ARGS")])
        build = f"build/c-tests-{zlib.crc32(settings.encode()):08x}"
        script = re.sub(r"(?<= )build\b", build, guide_blocks()[0][1])
        script = script.replace("cmake -S .", "cmake $CMAKE_ARGS -S .")
        (ROOT / "build").mkdir(exist_ok=True)
        (first := folder / "first").mkdir()
        with FileLock(ROOT / f"{build}.lock"):
            run("bash", "-ec", script, cwd=ROOT, env=os.environ | {"HOME": str(first)}, timeout=900)
        # Moved, so that every test also shows that the installed files are relocatable.
        return cls(first.rename(folder / "home"))

    @property
    def prefix(self):
        return self.home / ".local"

    @property
    def path(self):
        return self.prefix / "lib" / f"libfastnmt.{'dylib' if sys.platform == 'darwin' else 'so'}"

    def pkg_config(self, *arguments):
        folders = [str(self.prefix / "lib/pkgconfig"), os.environ.get("PKG_CONFIG_PATH", "")]
        environment = os.environ | {"PKG_CONFIG_PATH": os.pathsep.join(folders)}
        return shlex.split(run("pkg-config", *arguments, env=environment))

    def compile(self, source, *extra, packages=("fastnmt",), link=True):
        """A program, built once, from a file in this folder or from a path."""
        source = HERE / source
        program = self.home / source.stem
        if not program.exists():
            language = source.suffix[1:]
            run(
                *compiler(language),
                *("-std=c99" if language == "c" else "-std=c++17", *STRICT, "-pthread"),
                *(source, "-o", program, f"-Wl,-rpath,{self.path.parent}"),
                *self.pkg_config("--cflags", *["--libs"] * link, *packages),
                *(*extra, "-lm", *shlex.split(os.environ.get("LDFLAGS", ""))),
            )
        return program

    def passes(self, source, case, model, *before):
        """Run one case of a program that uses check.h."""
        assert run(*before, self.compile(source), case, model) == "passed\n"
