"""A network as an object in someone else's program."""

import copy
import ctypes
import ctypes.util
import pickle
import platform
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn

import fastnmt
from fastnmt import LayerError
from tests.streaming.support import frames, stored
from tests.support import run_python

X, STATE = frames(4, 3, 40), frames(1, 3, 50)[0]


@pytest.fixture
def network(tmp_path):
    return stored([nn.GRU(40, 50, bias=False), nn.Linear(50, 2, bias=False)], tmp_path)


def assert_same(first, second):
    for a, b in zip(first, second, strict=True):
        np.testing.assert_array_equal(a, b, strict=True)


@pytest.mark.parametrize(
    ("x", "state", "message"),
    [
        (X.astype(np.float64), None, "x is float64; expected float32"),
        (X.astype(">f4"), None, "x is >f4; expected float32"),
        (X.tolist(), None, "x is a list; expected a NumPy array"),
        (torch.from_numpy(X), None, "x is a Tensor"),
        (X[..., 1:], None, r"\(4, 3, 39\); expected \(frames, streams, 40\)"),
        (X[0], None, r"x\[:, None\] is one stream, and x\[None\] one frame"),
        (X[0, 0, 0, ...], None, r"x has the shape \(\)"),
        (np.empty((0, 2**31, 40), np.float32), None, "the limit of an axis"),
        (X, STATE[:2], r"state has the shape \(2, 50\); expected \(3, 50\)"),
        (X, STATE[None], "state has the shape"),
        (X, (STATE, STATE), "state is a tuple"),
        (X, STATE.astype(np.float16), "state is float16"),
    ],
)
def test_a_wrong_argument_is_named(network, x, state, message):
    with pytest.raises(LayerError, match=message):
        network(x, state)


def test_any_layout_serves_and_no_argument_changes(network):
    x, state = X.copy(), STATE.copy()
    expected = network(x, state)
    assert_same((x, state), (X, STATE))
    unaligned = np.frombuffer(b"\0" + X.tobytes(), np.float32, offset=1).reshape(X.shape)
    for other in (np.asfortranarray(X), X[::-1].copy()[::-1], X.repeat(2, 2)[..., ::2], unaligned):
        assert_same(network(other, state=np.asfortranarray(STATE)), expected)


def test_one_frame_and_nothing(network):
    y, state = network(X[0, 0], STATE[:1])
    assert_same((y[None, None], state), network(X[:1, :1], STATE[:1]))
    assert_same(network(X[:0], STATE), (np.empty((0, 3, 2), np.float32), STATE))
    assert [x.shape for x in network(X[:, :0])] == [(4, 0, 2), (0, 50)]


def test_a_call_keeps_no_reference(network):
    before = [sys.getrefcount(each) for each in (X, STATE, X.dtype, network)]
    y, state = network(X, STATE)
    unshared = np.empty(1)
    assert sys.getrefcount(y) == sys.getrefcount(state) == sys.getrefcount(unshared)
    del y, state
    assert [sys.getrefcount(each) for each in (X, STATE, X.dtype, network)] == before


def test_an_object_that_was_never_initialised_raises():
    with pytest.raises(TypeError, match="not initialised"):
        fastnmt.Network.__new__(fastnmt.Network)(X)


def test_copies_need_no_file(network, tmp_path):
    (tmp_path / "network.safetensors").unlink()
    for other in (pickle.loads(pickle.dumps(network)), copy.deepcopy(network)):
        assert_same(other(X, STATE), network(X, STATE))


def test_it_runs_without_torch(network, tmp_path):
    code = """
import sys, numpy, fastnmt
y, _ = fastnmt.load_layers(sys.argv[1])(numpy.ones(40, "float32"))
print(y.tolist(), "torch" in sys.modules)
"""
    y, _ = network(np.ones(40, np.float32))
    assert run_python(code, tmp_path / "network.safetensors") == f"{y.tolist()} False\n"


def test_threads_share_a_network(network):
    inputs = [frames(300, 1 + seed % 5, 40, seed) for seed in range(32)]
    with ThreadPoolExecutor(8) as pool:
        for x, result in zip(inputs, pool.map(network, inputs), strict=True):
            assert_same(result, network(x))


def test_a_fading_state_skips_the_denormals(network):
    state, tiny = STATE, np.finfo(np.float32).tiny
    for _ in range(30):
        _, state = network(np.zeros((10, 3, 40), np.float32), state)
        assert not ((state != 0) & (np.abs(state) < tiny)).any()
    assert not state.any()
    assert tiny / 2 > 0  # This thread has its denormals back.


def test_the_callers_rounding_is_kept_and_ignored(network):
    upward = {"x86_64": 0x800, "aarch64": 0x400000, "arm64": 0x400000}.get(platform.machine())
    if upward is None:
        pytest.skip("needs this processor's FE_UPWARD")
    libm, expected, small = ctypes.CDLL(ctypes.util.find_library("m")), network(X), 1e-30
    assert libm.fesetround(upward) == 0
    try:
        result, rounded = network(X), 1.0 + small
    finally:
        libm.fesetround(0)
    assert rounded > 1
    assert_same(result, expected)
