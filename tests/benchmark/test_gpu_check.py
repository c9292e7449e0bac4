"""`make gpu-check`'s orchestration, on a made-up tree with stand-ins for the GPU and CMake."""

import json
import os
import select
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest
import torch

from bench import gpu_check, jobs
from tests.support import ROOT

PROBE = """print('{"gpu": {"name": "Mock"}, "versions": {"torch": "2"}, "pybind11": "here"}')"""
CMAKE = """
import os, sys
if os.environ["BROKEN"] in sys.argv:
    sys.exit("it broke")
"""
FINE = """
import os
def test_fine():
    assert "TRITON_INTERPRET" not in os.environ
"""
FAULTY = """
import os
def test_wrong(): assert 1 + 1 == 3
def test_fault(): os.kill(os.getpid(), 9)
"""
BENCHMARK = """
def test_slow(record_property):
    record_property("figure", {"name": "speed", "value": 1.5, "target": 2, "met": False})
"""


@pytest.fixture
def check(monkeypatch, tmp_path):
    def check(broken="nothing", **tests):
        files = {f"tests/gpu/test_{name}.py": text for name, text in tests.items()}
        for name, text in (files | {"bench/test_gpu.py": BENCHMARK, "pytest.ini": ""}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        monkeypatch.setenv("BROKEN", broken)
        passed = gpu_check.check(tmp_path / "new" / "report.json")
        report = json.loads((tmp_path / "new" / "report.json").read_text())
        assert report["finished"]
        assert report["passed"] == passed
        return report

    monkeypatch.setattr(gpu_check, "ROOT", tmp_path)
    monkeypatch.setattr(gpu_check, "PROBE", PROBE)
    monkeypatch.setattr(gpu_check, "CMAKE", [sys.executable, "-c", CMAKE])
    monkeypatch.setattr(gpu_check, "BENCHMARKS", {"test_slow": 1})
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    return check


def outcomes(part):
    return {job["name"].rpartition("/")[2]: job["outcome"] for job in part}


def test_a_missed_target_is_reported_but_is_no_failure(check, capsys):
    report = check(fine=FINE)
    assert report["passed"]
    assert (report["gpu"], report["tests"][0]["counts"]) == ({"name": "Mock"}, {"passed": 1})
    assert [(f["value"], f["target"]) for f in report["figures"]] == [(1.5, 2)]
    assert "MISSED" in capsys.readouterr().out


def test_a_faulty_kernel_does_not_stop_the_others(check):
    report = check(faulty=FAULTY, fine=FINE, unreadable="import absent")
    assert not report["passed"]
    assert outcomes(report["tests"]) == {
        "test_faulty.py": "crashed",
        "test_fine.py": "passed",
        "test_unreadable.py": "failed",
    }
    faulty, _, unreadable = sorted(report["tests"], key=lambda job: job["name"])
    assert "1 + 1" in faulty["failures"][0]["message"]
    assert faulty["unfinished"].endswith("::test_fault")
    assert "absent" in unreadable["failures"][0]["message"]
    assert report["figures"]


def test_a_sanitizers_finding_is_a_failure(check, tmp_path, monkeypatch):
    tool = tmp_path / "compute-sanitizer"
    tool.write_text('#!/bin/sh\ntool=$2; shift 8; "$@" && [ $tool = memcheck ]\n')
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    report = check(engine=FINE.replace("test_fine", "test_ensemble"))
    assert not report["passed"]
    assert outcomes(report["tests"]) == {
        "compute-sanitizer memcheck": "passed",
        "compute-sanitizer racecheck": "failed",
        "test_engine.py": "passed",
    }


@pytest.mark.parametrize(
    ("broken", "expected"),
    [
        ("_cuda", ["passed", "passed", "failed"]),
        ("-DFASTNMT_CUDA=ON", ["failed", "passed", "passed"]),
        ("_native", ["passed", "failed", "passed"]),
    ],
)
def test_a_failed_build(check, broken, expected):
    report = check(broken, fine=FINE)
    assert not report["passed"]
    assert [job["outcome"] for job in report["build"]] == expected
    assert "it broke" in report["build"][expected.index("failed")]["output"]
    assert len(report["tests"]) == len(report["figures"]) == (broken != "_native")


def test_a_deadline_ends_a_job_and_what_it_started(tmp_path, monkeypatch):
    read, write = os.pipe()
    command = ["sh", "-c", "sleep 600 & echo started; wait"]
    hangs = jobs.Job("", command, tmp_path / "a", pass_fds=[write])
    absent = jobs.Job("", [str(tmp_path / "absent")], tmp_path / "b")
    late, done = jobs.Job("", ["true"], tmp_path / "c"), []
    # The clock reaches the deadline once the job has a child.
    clock = SimpleNamespace(monotonic=lambda: int("started" in hangs.output), sleep=time.sleep)
    monkeypatch.setattr(jobs, "time", clock)
    jobs.run([absent, hangs, late], 1, 1, done.append)
    assert [job.outcome for job in done] == ["failed", "timed out", "not run"]
    os.close(write)
    with open(read, "rb") as pipe:  # It ends when no process holds the other end.
        assert select.select([pipe], [], [], 120)[0]


def test_the_plan_fits_eight_minutes_and_leaves_out_no_benchmark():
    from bench import test_gpu

    assert list(gpu_check.DEADLINES.values()) == sorted(gpu_check.DEADLINES.values())
    assert max(gpu_check.DEADLINES.values()) < 8 * 60
    assert gpu_check.BENCHMARKS.keys() == {name for name in vars(test_gpu) if name[:5] == "test_"}


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_without_a_gpu_it_says_so(tmp_path):
    command = [sys.executable, "-m", "bench.gpu_check", tmp_path / "report.json"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=120)
    assert done.returncode == 1
    assert done.stderr.endswith("sees no NVIDIA GPU\n")
    assert not list(tmp_path.iterdir())
