"""Fuzz the loaders, or run the engine's tests under sanitizers. Both need clang and its runtimes.

python -m tests.fuzz.run fuzz [libFuzzer's options]
python -m tests.fuzz.run sanitize [address | thread] [pytest's options]
"""

import os
import platform
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pybind11

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build" / "sanitized"
SUPPRESSIONS = ROOT / "tests/fuzz/thread.supp"
SANITIZERS = {"address": "address,undefined", "thread": "thread"}
# In one corpus, the translators' many inputs would crowd out the networks'.
FUZZING_SECONDS = {"programs": 450, "networks": 150}
C_TESTS = [f"tests/capi/test_{name}.py" for name in ("host", "streaming", "text", "translate")]
PYTHON_TESTS = ["tests/engine", "tests/models/test_engine.py", "tests/streaming"]
# Beside `portable`, which no masked load hides from the sanitizers.
FAST_SET = "avx2" if platform.machine() == "x86_64" else "portable"


def run(*command, **options):
    if subprocess.run(list(map(str, command)), **options).returncode:
        sys.exit(f"failed: {shlex.join(map(str, command))}")


def build(folder, target, **settings):
    if not shutil.which("clang++"):
        sys.exit("clang++ is missing; on Debian, install clang and libclang-rt-dev")
    settings |= {"CMAKE_C_COMPILER": "clang", "CMAKE_CXX_COMPILER": "clang++"}
    if shutil.which("ccache"):
        settings["CMAKE_CXX_COMPILER_LAUNCHER"] = "ccache"
    # The environment's own CMake and Ninja, even if it is not activated.
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    defines = [f"-D{key}={value}" for key, value in settings.items()]
    run("cmake", "-S", ROOT / "tests/fuzz", "-B", folder, "-GNinja", *defines)
    run("cmake", "--build", folder, "--target", target)


def fuzz(options):
    from tests.fuzz.seeds import write_seeds

    folder = BUILD / "fuzz"
    build(folder, "fuzz_model", FUZZER="ON", SANITIZED_SETS="portable")
    write_seeds(folder / "seeds")
    limits = ["-max_len=32768", "-timeout=30", "-malloc_limit_mb=128", "-rss_limit_mb=2048"]
    # The entropic schedule would take a third of the time.
    options = ["-entropic=0", *limits, f"-artifact_prefix={folder}/", *options]
    for kind, seconds in FUZZING_SECONDS.items():
        (corpus := folder / "corpus" / kind).mkdir(parents=True, exist_ok=True)
        seeds = folder / "seeds" / kind
        run(folder / "fuzz_model", f"-max_total_time={seconds}", *options, corpus, seeds)


def shared_runtime(kind):
    """For Python, which is not built with the sanitizer. clang 14's for threads cannot start."""
    names = {
        "address": [f"libclang_rt.asan-{platform.machine()}.so", "libclang_rt.asan.so"],
        "thread": ["libtsan.so"],  # GCC's has the same interface.
    }[kind]
    for name in names:
        found = subprocess.check_output(["clang++", f"-print-file-name={name}"], text=True).strip()
        if Path(found).is_absolute():
            return found
    sys.exit(f"{names[0]} is missing; on Debian, install g++ and libclang-rt-dev")


def run_tests(tests, options, folder, **variables):
    """Those of `tests` that the options name, or all if they name none."""
    named = [option for option in options if option.startswith("tests/")]
    chosen = [name for name in named if name.startswith(tuple(tests))] if named else tests
    if not chosen:
        return
    variables |= {
        "FASTNMT_ISA": FAST_SET,
        "FASTNMT_TEST_ISAS": " ".join(dict.fromkeys([FAST_SET, "portable"])),
        "UBSAN_OPTIONS": "print_stacktrace=1",
        # By default it refuses to start a thread in the child of a fork.
        "TSAN_OPTIONS": f"halt_on_error=1:die_after_fork=0:suppressions='{SUPPRESSIONS}'",
    }
    # With Python's capture only, a report still shows when it ends the process.
    pytest = [sys.executable, "-m", "pytest", "--capture=sys", "-p", "no:benchmark"]
    options = [option for option in options if option not in named]
    run(*pytest, *chosen, *options, cwd=folder, env=os.environ | variables)


def sanitize(kind, options):
    folder, sanitizers = BUILD / kind, SANITIZERS[kind]
    settings = {"SANITIZERS": sanitizers, "SANITIZED_SETS": f"portable;{FAST_SET}"}
    python = {"Python_EXECUTABLE": sys.executable, "pybind11_DIR": pybind11.get_cmake_dir()}
    build(folder, "fastnmt", FASTNMT_PYTHON="OFF", CMAKE_INSTALL_LIBDIR="lib", **settings)
    home, tree = folder / "home", folder / "tree"
    for old in home, tree:
        shutil.rmtree(old, ignore_errors=True)
    run("cmake", "--install", folder / "fastnmt", "--prefix", home / ".local")
    build(folder, "_native", FASTNMT_PYTHON="ON", **settings, **python)

    # A copy of the package, so that the ordinary build stays as it is.
    for part in ("fastnmt", "tests", "docs"):
        shutil.copytree(ROOT / part, tree / part, ignore=shutil.ignore_patterns("*.so"))
    shutil.copy(ROOT / "pyproject.toml", tree)
    shutil.copy(next((folder / "fastnmt").glob("_native*.so")), tree / "fastnmt")
    run_tests(
        PYTHON_TESTS,
        options,
        tree,
        # The sanitizer looks for C++'s `throw` only at the start.
        LD_PRELOAD=f"{shared_runtime(kind)} libstdc++.so.6",
        PYTHONPATH=str(tree),
        OMP_NUM_THREADS="1",  # TSan cannot see how torch's OpenMP synchronises.
        # Python and torch leave much allocated at exit. The fuzzer and the C tests look for leaks.
        ASAN_OPTIONS="detect_leaks=0",
    )

    flags = f"-g -fsanitize={sanitizers} -fno-sanitize-recover=all"
    run_tests(
        C_TESTS,
        options,
        ROOT,
        FASTNMT_TEST_HOME=str(home),
        CC="clang",
        CXX="clang++",
        CFLAGS=flags,
        CXXFLAGS=flags,
        LDFLAGS="-fsanitize-link-c++-runtime -lstdc++",
    )


def main(arguments):
    match arguments:
        case ["fuzz", *options]:
            fuzz(options)
        case ["sanitize", kind, *options] if kind in SANITIZERS:
            sanitize(kind, options)
        case ["sanitize", *options]:
            for kind in SANITIZERS:
                sanitize(kind, options)
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main(sys.argv[1:])
