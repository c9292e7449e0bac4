"""docs/embedding.md, as a newcomer would follow it. The fixture has run its first block."""

import os
import re
import shlex
import sys

from tests.capi.library import compiler, guide_blocks, need_sentencepiece, run
from tests.support import ROOT


def test_its_commands_print_what_it_says(library, translator):
    need_sentencepiece()
    script = [
        f'python() {{ {shlex.quote(sys.executable)} "$@"; }}',
        f'cc() {{ command {shlex.join(compiler("c"))} "$@" $LDFLAGS; }}',
    ]
    expected = ""
    for language, text in guide_blocks()[1:]:
        if language == "sh":
            script.append(text)
        elif language == "text":
            expected += text
        else:
            name = re.match(r"(?:#|//) (\S+)\n", text)[1]
            script.append(f"printf %s {shlex.quote(text)} > {name}")
    environment = os.environ | {"HOME": str(library.home), "OMP_NUM_THREADS": "1"}
    output = run("bash", "-eo", "pipefail", "-c", "\n".join(script), cwd=ROOT, env=environment)
    assert output == expected
    assert expected.count("\n") == 4

    # The C++ example that it built through the CMake package.
    lines = ["Where is the station?", "", "I don\u2019t like the cafe\u0301."]
    folder = library.home / "fastnmt-demo"
    output = run("cpp/out/translate", "en-fr.safetensors", stdin="\n".join(lines), cwd=folder)
    assert output.splitlines() == [result.text for result in translator.translate(lines)]
