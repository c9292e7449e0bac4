import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from fastnmt import InputError, _native
from tests.support import ISAS, run_python


@pytest.mark.parametrize("isa", ISAS)
def test_the_environment_forces_an_instruction_set(isa):
    code = "import fastnmt; print(fastnmt.Translator().engine.isa)"
    assert run_python(code, env={**os.environ, "FASTNMT_ISA": isa}).strip() == isa


def test_an_unknown_instruction_set_is_refused():
    with pytest.raises(InputError, match=r"^isa is 'sse9.*portable"):
        _native.Kernels("sse9")


@pytest.mark.skipif(not Path("/proc/cpuinfo").exists(), reason="needs Linux")
def test_the_sets_are_those_that_linux_reports():
    flags = set(Path("/proc/cpuinfo").read_text().split())
    avx512 = "avx2 fma avx512f avx512bw avx512dq avx512vl"
    needs = {
        "avx512vnni": f"{avx512} avx512_vnni",
        "avx512": avx512,
        "avxvnni": "avx2 fma avx_vnni",
        "avx2": "avx2 fma",
        "neondot": "asimd asimddp",
        "neon": "asimd",
        "portable": "",
    }
    assert [name for name in needs if flags.issuperset(needs[name].split())] == ISAS


@pytest.fixture(scope="module")
def functions():
    """Each function's instructions, by its mangled name, since objdump cannot decode them all."""
    if (sys.platform, platform.machine()) != ("linux", "x86_64") or not shutil.which("objdump"):
        pytest.skip("needs x86 Linux and objdump")
    command = ["objdump", "-d", "--insn-width=15", _native.__file__]
    listing = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return re.findall(r"^[0-9a-f]+ <(.*)>:\n((?:.+\n)*)", listing, re.MULTILINE)


@pytest.mark.parametrize(
    ("instruction", "namespace"),
    [
        pytest.param(r"\tv[a-z]", "avx", id="avx"),
        pytest.param(r":\t62 |\tk[a-z]", "avx512", id="avx512"),  # EVEX, or a mask register.
        pytest.param(r":\tc4 .*vpdpbusd", "avxvnni", id="vnni as VEX"),
        pytest.param(r":\t62 .*vpdpbusd", "avx512vnni", id="vnni as EVEX"),
    ],
)
def test_instructions_stay_in_their_own_namespace(functions, instruction, namespace):
    """Otherwise the linker has kept a copy of a shared function that older CPUs cannot run."""
    users = [name for name, code in functions if re.search(instruction, code)]
    assert users
    assert [name for name in users if not re.search(rf"3cpu\d+{namespace}", name)] == []
