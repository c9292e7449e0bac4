import pytest

from fastnmt import _native
from tests.support import ISAS


@pytest.fixture(params=ISAS)
def kernels(request):
    return _native.Kernels(request.param, threads=3)


@pytest.fixture(params=["fp32", "int8"])
def precision(request):
    return request.param
