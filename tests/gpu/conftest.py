import pytest
import torch

from fastnmt import cuda
from fastnmt.ops import backends
from tests import builds
from tests.gpu import host, interpreter
from tests.gpu.support import HAS_GPU


@pytest.fixture(autouse=True)
def _poisoned(monkeypatch):
    """Fresh tensors hold NaN, so a kernel must write whatever is read."""
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.use_deterministic_algorithms(True, warn_only=True)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.fixture
def triton(monkeypatch):
    pytest.importorskip("triton")
    if not HAS_GPU:
        interpreter.hasten(monkeypatch)
    with backends.forced("triton"):
        yield


@pytest.fixture(scope="session")
def _host_library():
    return host.Library(builds.host_library())


@pytest.fixture
def shim(_host_library):
    yield _host_library
    _host_library.reset()


@pytest.fixture
def gpu(request, monkeypatch):
    """Makes device="cuda" work. Gives the shim that stands in, or None on a GPU."""
    if HAS_GPU:
        return None
    library = request.getfixturevalue("shim")
    monkeypatch.setattr(cuda, "prepare", lambda: library.path.encode())
    return library
