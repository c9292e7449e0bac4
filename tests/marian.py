"""Drives the real Marian, in the Python that `make marian` sets up for it."""

import json
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

FOLDER = Path(__file__).parent.parent / "build" / "marian"
_TRANSLATE = """
import json, sys, pymarian
translator = pymarian.Translator(sys.argv[1])
for line in sys.stdin:
    print(json.dumps(translator.translate(json.loads(line))), flush=True)
"""


def python():
    if not (FOLDER / "installed").exists():
        pytest.skip("needs Marian: run `make marian`")
    return FOLDER / "bin" / "python"


def command(name):
    return [python(), "-m", "pymarian", name]


@contextmanager
def translating(options):
    """A function of a list of lines. The model stays loaded between calls."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([python(), "-c", _TRANSLATE, options], **pipes) as process:

        def translate(lines):
            print(json.dumps(lines), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield translate
