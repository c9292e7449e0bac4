"""CI does not fuzz, but it keeps the target compiling and its seeds reaching every operation."""

import json
import re
import shutil
import subprocess

import pytest

from tests.fuzz.seeds import write_seeds
from tests.support import ROOT


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
def test_the_target_compiles():
    """Its other sources use almost nothing of the engine's."""
    source = ROOT / "tests/fuzz/fuzz_model.cpp"
    subprocess.run(["c++", "-std=c++20", "-fsyntax-only", "-I", ROOT, source], check=True)


def test_the_seeds_hold_every_operation_of_a_program(tmp_path):
    write_seeds(tmp_path)
    seeds = "".join(json.dumps(json.loads(path.read_text())) for path in tmp_path.glob("*/*.json"))
    known = re.findall(r'\{"(\w+)", Op::', (ROOT / "csrc/engine/program.cpp").read_text())
    assert known
    assert set(known) <= set(re.findall(r'"op": "(\w+)"', seeds))
