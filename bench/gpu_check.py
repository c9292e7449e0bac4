"""`make gpu-check`: build, run the GPU tests and benchmarks, and write one JSON report.

It runs before anything is built, so it imports only the standard library.
"""

import argparse
import json
import os
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

from bench import jobs
from bench.pytest_events import summarize

ROOT = Path(__file__).resolve().parent.parent
CMAKE = ["cmake"]
# Seconds from the start at which each part is ended. What one does not use goes to the next.
DEADLINES = {"probe": 60, "_native": 130, "_cuda": 170, "tests": 290, "benchmarks": 470}
TESTS_AT_ONCE = 8
# Each has a process, and the GPU, to itself, and this many shares of the time that is left.
BENCHMARKS = {
    "test_decoding": 4,
    "test_persistent_gru": 2,
    "test_grconv_gating": 3,
    "test_gru_with_resets": 3,
    "test_chos_gru": 3,
    "test_triton_gru": 1,
}
# compute-sanitizer's tools, where it is installed, and the engine's tests that each one runs.
SANITIZED = {
    "memcheck": "(join and (cgru or grconv or char)) or ensemble or longest or widest or 16_bits",
    "racecheck": "(decoding_options and sample) or wide_layers",
}
ENGINE_TESTS = Path("tests/gpu/test_engine.py")
PROBE = """
import json, platform, shutil, subprocess, sys
from importlib import metadata
try:
    import torch
    if not torch.cuda.is_available():
        sys.exit(f"torch {torch.__version__} sees no NVIDIA GPU")
    import pybind11
except ImportError as error:
    sys.exit(f"{sys.executable} has no {error.name}")

def says(*command):
    found = shutil.which(command[0])
    return found and subprocess.run(command, capture_output=True, text=True).stdout.strip()

card = torch.cuda.get_device_properties(0)
gpu = {"name": card.name, "capability": f"{card.major}.{card.minor}"}
gpu |= {"multiprocessors": card.multi_processor_count, "memory_bytes": card.total_memory}
versions = {
    "python": platform.python_version(),
    "torch": torch.__version__,
    "triton": next((found.version for found in metadata.distributions(name="triton")), None),
    "cuda": torch.version.cuda,
    "cudnn": torch.backends.cudnn.version(),
    "nvcc": (says("nvcc", "--version") or "").rpartition("release ")[2].partition("\\n")[0],
    "driver": says("nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"),
}
print("\\n" + json.dumps({"gpu": gpu, "versions": versions, "pybind11": pybind11.get_cmake_dir()}))
"""


class Check:
    def __init__(self, path, scratch):
        self.path, self.scratch, self.start = path, scratch, time.monotonic()
        self.report = {"passed": False, "finished": False, "gpu": None, "versions": None}
        self.report |= {"build": [], "tests": [], "benchmarks": [], "figures": []}
        # Either would put something other than the real kernels under test.
        unwanted = ("TRITON_INTERPRET", "FASTNMT_BACKEND")
        self.environment = {key: value for key, value in os.environ.items() if key not in unwanted}
        self.environment["PATH"] = os.pathsep.join([*os.get_exec_path(), f"{sys.prefix}/bin"])
        # Its pool of workers would still be starting while the first rivals are timed.
        self.environment.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")

    def run(self):
        pybind11 = self.probe()
        self.save()
        if self.build(pybind11):
            self.test()
            self.benchmark()
        parts = [self.report[part] for part in ("build", "tests", "benchmarks")]
        passed = all(parts) and all(job["outcome"] == "passed" for part in parts for job in part)
        self.report |= {"passed": passed, "finished": True}
        self.save()
        for figure in self.report["figures"]:
            if figure["target"] is not None:
                verdict = f">= {figure['target']}{'' if figure['met'] else '  MISSED'}"
                print(f"{figure['name']:88}{figure['value']:8.2f}  {verdict}")
        print(f"{'Passed' if passed else 'FAILED'}; the report is {self.path}")
        return passed

    def probe(self):
        job = self.job("probe", [sys.executable, "-c", PROBE])
        jobs.run([job], self.deadline("probe"))
        lines = job.output.strip().splitlines() or [f"looking for a GPU {job.outcome}"]
        if job.outcome != "passed":
            sys.exit(f"gpu-check needs a GPU, PyTorch for CUDA and pybind11: {lines[-1]}")
        facts = json.loads(next(line for line in lines if line.startswith('{"gpu"')))
        self.report |= {"gpu": facts["gpu"], "versions": facts["versions"]}
        print(facts["gpu"]["name"], flush=True)
        return facts["pybind11"]

    def build(self, pybind11):
        """Whether fastnmt can be imported. The Triton kernels do not need the CUDA module."""

        def cmake(name, deadline, *arguments):
            job = self.job(name, [*CMAKE, *arguments])
            jobs.run([job], self.deadline(deadline))
            self.record("build", job.facts())
            return job.outcome == "passed"

        def configure(name, cuda):
            settings = {
                "FASTNMT_PYTHON": "ON",
                "FASTNMT_CUDA": cuda,
                "CMAKE_LIBRARY_OUTPUT_DIRECTORY": ROOT / "fastnmt",
                "Python_EXECUTABLE": sys.executable,
                "pybind11_DIR": pybind11,
            }
            flags = [f"-D{key}={value}" for key, value in settings.items()]
            return cmake(name, "_native", "-S", ".", "-B", "build/gpu", "-G", "Ninja", *flags)

        def make(target):
            return cmake(target, target, "--build", "build/gpu", "--target", target)

        with_cuda = configure("configure", "ON")
        built = (with_cuda or configure("configure without CUDA", "OFF")) and make("_native")
        if with_cuda:
            make("_cuda")
        return built

    def test(self):
        """A fault poisons its process's CUDA context, so each file has a process."""
        files = sorted(path.relative_to(ROOT) for path in ROOT.glob("tests/gpu/test_*.py"))
        if not files:
            print("There are no tests in tests/gpu", flush=True)
        every = [self.pytest(str(file)) for file in files]
        if ENGINE_TESTS in files and shutil.which("compute-sanitizer"):
            every[:0] = [self.sanitized(tool, tests) for tool, tests in SANITIZED.items()]
        deadline = self.deadline("tests")
        jobs.run(every, deadline, TESTS_AT_ONCE, lambda job: self.record_pytest("tests", job))

    def benchmark(self):
        shares = sum(BENCHMARKS.values())
        for name, share in BENCHMARKS.items():
            job, now = self.pytest(f"bench/test_gpu.py::{name}"), time.monotonic()
            jobs.run([job], now + (self.deadline("benchmarks") - now) * share / shares)
            self.record_pytest("benchmarks", job)
            shares -= share

    def deadline(self, part):
        return self.start + DEADLINES[part]

    def job(self, name, command):
        log = Path(tempfile.mkdtemp(dir=self.scratch)) / "output"
        return jobs.Job(name, command, log, cwd=ROOT, env=self.environment)

    def pytest(self, target):
        options = ["-q", "--tb=short", "-p", "no:cacheprovider", "-p", "bench.pytest_events"]
        job = self.job(target, [sys.executable, "-m", "pytest", target, *options])
        job.command.append(f"--events={job.log.with_name('events')}")
        return job

    def sanitized(self, tool, tests):
        job = self.pytest(str(ENGINE_TESTS))
        job.name = f"compute-sanitizer {tool}"
        sanitizer = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1"]
        sanitizer += ["--kernel-name", "kns=fastnmt", "--report-api-errors", "no"]
        job.command = [*sanitizer, *job.command, "-k", tests]
        return job

    def record_pytest(self, part, job):
        facts = job.facts() | summarize(job.log.with_name("events"))
        self.report["figures"] += facts.pop("figures")
        if job.command[0] == "compute-sanitizer" and "Device not supported" in job.output:
            return print(f"{job.name} cannot run here: it does not support this device", flush=True)
        self.record(part, facts)

    def record(self, part, facts):
        self.report[part].append(facts)
        self.save()
        counts = ", ".join(f"{n} {outcome}" for outcome, n in facts.get("counts", {}).items())
        line = f"{facts['name']:48}{facts['outcome']:10}{facts['seconds']:6.1f} s  {counts}"
        print(line.rstrip(), flush=True)

    def save(self):
        """After every job, so that there is a report even if this process is killed."""
        self.report["seconds"] = round(time.monotonic() - self.start, 1)
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.path.write_text(json.dumps(self.report, indent=2) + "\n")
        except OSError as error:
            sys.exit(f"gpu-check cannot write {self.path}: {error.strerror}")


def check(path):
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        return Check(path, scratch).run()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("report", type=Path)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):  # Unwinding ends the jobs.
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    sys.exit(not check(parser.parse_args().report))
