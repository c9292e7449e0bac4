"""Streaming through C, against PyTorch."""

import os
import platform
import signal

import numpy as np
import pytest
import torch
from torch import nn

import fastnmt
from fastnmt.stored import BUILT_IN
from tests.capi.library import run, unsanitized
from tests.streaming.support import exactly, frames, stored
from tests.support import ISAS, ROOT

CHAINS = {
    "gru": lambda: [nn.Linear(5, 19), nn.GRU(19, 37), nn.Linear(37, 3)],
    "tiny": lambda: [nn.GRU(1, 32)],
    "wide": lambda: [nn.GRU(256, 256)],
    "everything": lambda: [
        *(nn.LayerNorm(9), nn.Linear(9, 70), nn.GELU(), nn.LSTM(70, 33, 2), nn.GRU(33, 8)),
        *(nn.Linear(8, 6), nn.Tanh(), nn.LogSoftmax(-1)),
    ],
}


def save(folder, chain, streams, precision="fp32"):
    """Returns the file, 1,000 frames, and what PyTorch makes of them in float64."""
    torch.manual_seed(0)
    modules = CHAINS[chain]()
    x = frames(1000, streams, stored(modules, folder, precision).inputs)
    return folder / "network.safetensors", x, exactly(modules, x)[0]


def test_the_example_matches_pytorch(library, tmp_path):
    path, x, expected = save(tmp_path, "gru", 1)
    command = ["sh", "-c", '"$0" "$1" > y', library.compile(ROOT / "examples/c/stream.c")]
    run(*command, path, stdin=x.tobytes(), cwd=tmp_path)
    assert np.fromfile(tmp_path / "y", np.float32) == pytest.approx(expected.ravel(), abs=1e-5)
    assert "within a frame" in run(*command, path, stdin=b"abc", cwd=tmp_path, status=1)
    assert f"cannot load {BUILT_IN}" in run(*command, BUILT_IN, cwd=tmp_path, status=1)


@pytest.mark.parametrize(
    "case", ["threads_share_a_network_from_memory", "copying_resetting_and_moving", "bad_arguments"]
)
def test_states(library, tmp_path, case):
    library.passes("streams.c", case, save(tmp_path, "gru", 1)[0])


@unsanitized
@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc and seccomp")
class TestRealTime:
    def watch(self, library, path, x, shape, sin="nothing", status=0, isa=ISAS[0]):
        x.tofile(path.with_name("x"))
        np.full(shape, np.nan, np.float32).tofile(path.with_name("y"))
        command = [library.compile("real_time.c", "-rdynamic", "-ldl"), path, x.shape[1], "x", "y"]
        run(*command, sin, status=status, cwd=path.parent, env=os.environ | {"FASTNMT_ISA": isa})
        return np.fromfile(path.with_name("y"), np.float32).reshape(shape)

    @pytest.mark.parametrize("precision", ["fp32", "int8"])
    @pytest.mark.parametrize(
        ("chain", "streams"),
        [("gru", 1), ("gru", 131), ("tiny", 1), ("wide", 1), ("everything", 3)],
    )
    def test_no_allocation_lock_or_system_call(self, library, tmp_path, chain, streams, precision):
        path, x, expected = save(tmp_path, chain, streams, precision)
        for isa in ISAS:
            y = self.watch(library, path, x, expected.shape, isa=isa)
            assert np.array_equal(y, fastnmt.Network(path.read_bytes(), isa)(x)[0])
            if precision == "fp32":
                assert abs(y - expected).max() < 1e-5

    @pytest.mark.parametrize(
        ("sin", "status"), [("allocation", 10), ("lock", 11), ("call", -signal.SIGSYS)]
    )
    def test_each_would_be_seen(self, library, tmp_path, sin, status):
        path, x, expected = save(tmp_path, "tiny", 1)
        self.watch(library, path, x, expected.shape, sin, status)
