import gc
import os

import hypothesis
import pytest
import torch

import fastnmt

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=30,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("seeded")
torch.set_num_threads(1)  # The tests' tensors are tiny.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Before any test imports ONNX Runtime.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # Likewise, before Triton is imported.


gc.set_threshold(100_000)  # The compilers make millions of objects, and little garbage.


def pytest_collection_finish():
    gc.freeze()  # Nor need a full collection walk every imported module.


@pytest.fixture(autouse=True)
def _seeded():
    """So that no test's numbers depend on which tests its process ran before."""
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def translator():
    return fastnmt.Translator()
