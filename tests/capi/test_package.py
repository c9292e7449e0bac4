"""What is installed, and what it needs."""

import re
import shutil

import pytest

import fastnmt
from tests.capi.library import STRICT, compiler, linux_only, need, run, unsanitized


@linux_only
def test_exactly_the_headers_functions_are_exported(library):
    need("nm")
    header = (library.prefix / "include/fastnmt.h").read_text()
    lines = run("nm", "--dynamic", "--defined-only", library.path).splitlines()
    exported = {line.split()[-1].partition("@")[0] for line in lines} - {"FASTNMT_0"}
    assert exported == set(re.findall(r"\b(fastnmt_\w+)\(", header))


@linux_only
@unsanitized
def test_it_is_small_and_needs_only_the_runtimes(library, tmp_path):
    need("strip", "readelf")
    run("strip", copy := shutil.copy(library.path, tmp_path))
    assert (tmp_path / copy).stat().st_size <= 2_000_000
    dynamic = run("readelf", "--dynamic", library.path)
    needed = set(re.findall(r"NEEDED.*\[(?!ld-)lib(.+?)\.so", dynamic))
    # Before glibc 2.34, dl and pthread were files of their own.
    assert {"c"} <= needed <= {"c", "m", "dl", "pthread", "gcc_s", "stdc++", "c++", "c++abi"}
    assert re.search(r"SONAME.*\[libfastnmt\.so\.0\]", dynamic)
    assert "PATH" not in dynamic


@pytest.mark.parametrize("standard", ["c99", "c17", "c++11", "c++20"])
def test_the_header_is_clean(library, standard):
    language = standard.rstrip("0123456789")
    flags = [f"-std={standard}", *STRICT, "-Wconversion", "-Wshadow", "-fsyntax-only"]
    flags += ["-Wstrict-prototypes"] * (language == "c")
    flags += library.pkg_config("--cflags", "fastnmt")
    run(*compiler(language), *flags, "-x", language, "-", stdin="#include <fastnmt.h>\n")


def test_the_built_in_model_comes_with_its_notice(library):
    names = {path.name for path in (library.prefix / "share/fastnmt").iterdir()}
    assert names == {"en-fr.safetensors", "NOTICE.md"}


def test_pkg_config_has_the_packages_version(library):
    assert library.pkg_config("--modversion", "fastnmt") == [fastnmt.__version__]


def test_the_cmake_package_serves_c_without_sentencepiece(library, tmp_path):
    (tmp_path / "main.c").write_text(
        "#include <fastnmt.h>\n#include <stdio.h>\nint main(void) { puts(fastnmt_version()); }\n"
    )
    (tmp_path / "CMakeLists.txt").write_text("""
        cmake_minimum_required(VERSION 3.20)
        project(main LANGUAGES C)
        find_package(fastnmt REQUIRED ${COMPONENTS})
        add_executable(main main.c)
        target_link_libraries(main PRIVATE fastnmt::fastnmt)
    """)
    configure = ["cmake", "-S", tmp_path, "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={library.prefix}"]
    configure.append("-DSENTENCEPIECE_LIBRARY=OFF")
    run(*configure)
    run("cmake", "--build", tmp_path)
    assert run(tmp_path / "main") == f"{fastnmt.__version__}\n"
    assert "SentencePiece" in run(*configure, "-DCOMPONENTS=text", status=1)
