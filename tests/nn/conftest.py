import pytest

from fastnmt import _native, frozen
from fastnmt.ops import dispatch
from tests.support import ISAS


@pytest.fixture(params=ISAS)
def isa(request, monkeypatch):
    monkeypatch.setattr(frozen, "KERNELS", _native.Layers(request.param))


@pytest.fixture
def threads(monkeypatch):
    """threads(n) cuts work for n threads, however many cores there are."""
    return lambda count: monkeypatch.setattr(dispatch, "threads", lambda: count)
