import os

import hypothesis
import pytest
import torch

import fastnmt

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30)
hypothesis.settings.load_profile("seeded")
torch.set_num_threads(1)  # The tests' tensors are tiny.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Before any test imports ONNX Runtime.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # Likewise, before Triton is imported.


@pytest.fixture(scope="session")
def translator():
    return fastnmt.Translator()
