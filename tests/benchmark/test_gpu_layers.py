"""The GPU benchmarks' own logic, on a mock GPU."""

import pytest
import torch

from fastnmt import InputError
from fastnmt.benchmark import cuda, timing
from fastnmt.benchmark.gating import Gating
from fastnmt.benchmark.gpu_layers import GpuContest
from fastnmt.benchmark.problem import Problem
from fastnmt.benchmark.rivals import gpu_ours
from fastnmt.benchmark.shapes import Shape
from tests.benchmark import mock_gpu

ALWAYS = {"fastnmt Triton", "fastnmt Triton graphed", "torch"}
WITH_LOOPS = ALWAYS | {"torch graphed", "torch.compile", "torch.compile graphed"}


@pytest.fixture(autouse=True)
def gpu(monkeypatch):
    return mock_gpu.install(monkeypatch)


@pytest.mark.parametrize("precision", list(cuda.DTYPES))
@pytest.mark.parametrize(
    ("cell", "form", "names"),
    [
        ("gru", "", ALWAYS | {"torch graphed"}),
        ("gru", "ragged", ALWAYS | {"torch graphed"}),
        ("lstm", "bidirectional ragged", ALWAYS),
        ("gru", "resets", WITH_LOOPS),
        ("lstm", "resets", WITH_LOOPS),
        ("gru", "reset_before bidirectional ragged", WITH_LOOPS),
        ("grconv", "", WITH_LOOPS),
        ("grconv", "ragged", WITH_LOOPS),
    ],
)
def test_every_rival_agrees(cell, form, names, precision):
    shape = Shape(cell, 7, 6, 5, 8, **dict.fromkeys(form.split(), True))
    assert not shape.resets or Problem(shape).extras["resets"].any()
    backward = precision != "fp16"
    results = GpuContest(cell, precision, backward, rounds=1).compare(shape).results
    persistent = {gpu_ours.PERSISTENT} if cell == "gru" and not backward else set()
    assert results.keys() == names | persistent
    for name, result in results.items():
        assert result.agrees, result
        assert (result.error > 1e-5) == (precision != "fp32")
        assert result.is_peer == name.startswith("torch")


@pytest.mark.parametrize("precision", list(cuda.DTYPES))
def test_the_wrong_form_of_gru_is_caught(monkeypatch, precision):
    def build(problem, build=gpu_ours.build):
        layer = build(problem)
        layer.reset_after = False
        return layer

    monkeypatch.setattr(gpu_ours, "build", build)
    contest = GpuContest("gru", precision, backward=True, only=["triton"], rounds=1)
    assert not any(r.agrees for r in contest.compare(Shape("gru", 7, 6, 5, 8)).results.values())


def test_a_failure_to_compile_leaves_only_that_peer_out(monkeypatch):
    from torch._dynamo.exc import TorchDynamoException

    def fails(*arguments):
        raise TorchDynamoException("no compiler\nand much more")

    monkeypatch.setattr(torch, "compile", lambda function, **_: fails)
    comparison = GpuContest("grconv", rounds=1).compare(Shape("grconv", 2, 3, 4, 5))
    assert comparison.left_out == {"torch.compile": "no compiler"}
    assert "torch graphed" in comparison.results


def test_the_time_is_the_devices_and_not_the_launchs(gpu, monkeypatch):
    for name in ("_WARM_UP", "_TURN", "_DEVICE_SAMPLE"):
        monkeypatch.setattr(timing, name, 0.005)
    watch = timing.Stopwatch(lambda: gpu.launch(20e-6), device_clock=cuda.EventClock())
    timing.race([watch], 2)
    assert watch.median == pytest.approx(20e-6, rel=0.01)


def test_tf32_is_off_only_while_timing():
    with cuda.settings(False):
        assert not torch.backends.cudnn.allow_tf32
    assert torch.backends.cudnn.allow_tf32


def test_other_errors_are_not_blamed_on_memory():
    with pytest.raises(RuntimeError, match="illegal"), cuda.enough_memory("this"):
        raise RuntimeError("an illegal memory access was encountered")
    with pytest.raises(InputError, match="too little free memory"), cuda.enough_memory("this"):
        raise RuntimeError("CUBLAS_STATUS_ALLOC_FAILED")


@pytest.mark.parametrize(("backward", "values"), [(False, 40 + 14), (True, 3 * 40 + 14 + 8)])
def test_gating(monkeypatch, backward, values):
    kernels = pytest.importorskip("fastnmt.ops.triton_grconv")

    def gate(parts, nodes, hard):
        parents, gates = kernels.gate_reference(parts, nodes, hard)
        return torch.cat([parents[:-1], -parents[-1:]]), gates

    monkeypatch.setattr(kernels, "gate", gate)
    gating = Gating(40, 3, 4, "bf16", backward)
    assert gating.bytes_moved == 40 * 2 * values
    results = gating.compare(rounds=1).results
    assert results.keys() == WITH_LOOPS
    assert all(result.agrees == result.is_peer for result in results.values())
