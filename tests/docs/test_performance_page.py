"""What `make bench` writes into docs/performance.md."""

import re
import subprocess
import sys

from bench import page
from bench.page import Figure
from tests.support import ROOT

BENCHMARKS = """
import pytest

@pytest.mark.parametrize("case", ["one", "two"])
def test_good(figure, case):
    figure("speed", {"one": 3.14159, "two": 1234.5}[case], least=5)

@pytest.mark.parametrize("case", ["one", "two"])
def test_broken(figure, case):
    figure("speed", 1.0)
    assert case == "one"
"""


def test_every_benchmark_has_one_table():
    text = (ROOT / "docs/performance.md").read_text("utf-8")
    defined = {
        path.name: re.findall(r"^def (test_\w+)", path.read_text("utf-8"), re.M)
        for path in (ROOT / "bench").glob("test_*.py")
        if path.name != "test_gpu.py"
    }
    shown = [(file, x) for _, file, tests, _ in page.blocks(text) for x in tests or defined[file]]
    assert sorted(shown) == sorted((file, x) for file, tests in defined.items() for x in tests)


def test_a_shared_target_stands_once():
    figures = [Figure(row, "A", value, least=1) for row, value in (("x", 2.0), ("y", 0.5))]
    figures += [Figure("mean", "A", 1.25, least=2), Figure("x", "B", 10)]
    assert page.table(figures).splitlines() == [
        "| | A (≥ 1) | B |",
        "| --- | --- | --- |",
        "| x | 2.00 | 10 |",
        "| y | 0.500 **missed** | |",
        "| mean | 1.25 (≥ 2) **missed** | |",
    ]


def test_the_worst_case_is_the_nearest_to_its_target():
    figures = [Figure("slow", case, value, most=2) for case, value in (("a", 1.0), ("b", 1.5))]
    figures += [Figure("fast", case, value, least=2) for case, value in (("a", 1.0), ("b", 9.0))]
    assert [one[::2] for one in page.worst(figures)] == [
        ("slow (b)", 1.5, 2),
        ("fast (a)", 1.0, float("inf")),
    ]


def test_a_miss_is_written_and_an_unfinished_table_is_kept(tmp_path):
    (tmp_path / "test_toy.py").write_text(BENCHMARKS)
    kept = "Text.\n\n<!-- test_toy.py test_broken -->\nold\n<!-- end -->\n"
    path = tmp_path / "page.md"
    path.write_text(f"<!-- test_toy.py test_good -->\nold\n<!-- end -->\n{kept}")
    command = [sys.executable, "-m", "pytest", "-p", "bench.conftest", f"--page={path}", tmp_path]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 1, done.stdout
    assert "| speed (≥ 5) | 3.14 **missed** | 1,234 |\n" in path.read_text("utf-8")
    assert path.read_text("utf-8").endswith(f".*\n\n<!-- end -->\n{kept}")
