"""Checks the fastnmt that is installed, in an environment that has nothing else."""

import importlib.util
import os
import subprocess
import sys
import sysconfig
from importlib import resources
from pathlib import Path

import fastnmt
from fastnmt import _native

assert Path(fastnmt.__file__).is_relative_to(sysconfig.get_path("platlib")), fastnmt.__file__
assert importlib.util.find_spec("torch") is None
for name in ("py.typed", "_native.pyi", "models/presets.toml", "data/NOTICE.md"):
    assert resources.files("fastnmt").joinpath(name).is_file(), name

assert fastnmt.Translator().translate("Where is the station?").text == "Où est la gare ?"
command = [Path(sysconfig.get_path("scripts"), "fastnmt"), "translate", "Where is the station?"]
for isa in _native.instruction_sets():
    text = subprocess.check_output(command, env={**os.environ, "FASTNMT_ISA": isa}).decode()
    assert text == "Où est la gare ?\n", (isa, text)
print(f"{sys.prefix} translates on", *_native.instruction_sets())
