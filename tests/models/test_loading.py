import subprocess
import sys

from tests.support import ROOT

CODE = """
import sys, torch
from fastnmt.models import PRESETS, Seq2Seq
with torch.device("meta"):
    models = [Seq2Seq(config) for config in PRESETS.values()]
print("torch._dynamo" in sys.modules)
"""


def test_an_empty_model_does_not_wait_for_the_compiler():
    assert subprocess.check_output([sys.executable, "-c", CODE], cwd=ROOT, text=True) == "False\n"
