import os
import platform
import re
import shutil
import subprocess

import pytest

from fastnmt import InputError, _native
from tests.support import ISAS, run_python


@pytest.mark.parametrize("isa", ISAS)
def test_the_environment_forces_an_instruction_set(isa):
    code = "import fastnmt; print(fastnmt.Translator().engine.isa)"
    assert run_python(code, env={**os.environ, "FASTNMT_ISA": isa}).strip() == isa


def test_an_unknown_instruction_set_is_refused():
    with pytest.raises(InputError, match=r"sse9.*portable"):
        _native.Kernels("sse9")


@pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("objdump"), reason="needs x86 and objdump"
)
def test_wide_instructions_stay_in_their_own_namespace():
    """Otherwise the linker has kept a copy of a shared function that older CPUs cannot run."""
    command = ["objdump", "-d", "--no-show-raw-insn", _native.__file__]
    listing = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    functions = re.findall(r"^[0-9a-f]+ <(.*)>:\n((?:.+\n)*)", listing, re.MULTILINE)
    with_avx = [name for name, code in functions if re.search(r":\tv[a-z]", code)]
    with_avx512 = [name for name, code in functions if "%zmm" in code]
    assert with_avx512
    # Mangled names, since objdump cannot decode all of them.
    assert [name for name in with_avx if not re.search(r"3cpu\d+avx", name)] == []
    assert [name for name in with_avx512 if not re.search(r"3cpu\d+avx512", name)] == []
