import pytest
import torch

from fastnmt import _native
from tests.support import ISAS


@pytest.fixture(params=ISAS)
def kernels(request):
    torch.manual_seed(0)
    return _native.Kernels(request.param, threads=3)


@pytest.fixture(params=["fp32", "int8"])
def precision(request):
    return request.param
