import pytest
import torch

from fastnmt.ops import backends


@pytest.fixture(autouse=True)
def _poisoned(monkeypatch):
    """Fresh tensors hold NaN, so a kernel must write whatever is read."""
    torch.manual_seed(0)
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.use_deterministic_algorithms(True, warn_only=True)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.fixture
def triton():
    pytest.importorskip("triton")
    with backends.forced("triton"):
        yield
