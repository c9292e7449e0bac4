"""Stand-ins that let the GPU benchmarks run on CPU tensors."""

from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import fastnmt.nn
from fastnmt.benchmark import cuda, timing


class Runtime:
    """torch.cuda. Its clock moves by what `launch` queued, and by 1 us for each event."""

    def __init__(self):
        self.milliseconds = 0.0
        self.Stream = self.synchronize = lambda: None
        self.Event = lambda enable_timing: _Event(self)
        self.CUDAGraph = _Graph
        self.stream = nullcontext

    def launch(self, seconds):
        self.milliseconds += 1e3 * seconds

    def is_available(self):
        return True

    def get_device_properties(self, device):
        sizes = {"multi_processor_count": 2, "total_memory": 2**30, "L2_cache_size": 2**20}
        return SimpleNamespace(name="Mock GPU", major=9, minor=0, **sizes)

    @contextmanager
    def graph(self, graph, stream):
        with graph:
            yield


class _Event:
    def __init__(self, runtime):
        self.runtime, self.done = runtime, False

    def record(self):
        self.runtime.launch(1e-6)
        self.at = self.runtime.milliseconds

    def synchronize(self):
        self.done = True

    def elapsed_time(self, later):
        assert later.done
        return later.at - self.at


class _Graph(TorchDispatchMode):
    """Refuses to read a value on the host while it captures, as CUDA does. Replays nothing."""

    strict = True

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        waits = (torch.ops.aten._local_scalar_dense.default, torch.ops.aten.nonzero.default)
        assert not (self.strict and function in waits), f"{function} cannot be captured"
        return function(*args, **kwargs or {})

    def replay(self):
        pass


class ReplayedGraph(_Graph):
    """Runs the captured operations again, on the same memory and without their Python."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = super().__torch_dispatch__(function, types, args, kwargs)
        assert function != torch.ops.aten.lift_fresh.default, "a copy from the host"
        if not function.is_view:
            self.calls.append((function, args, kwargs or {}, result))
        return result

    def replay(self):
        for function, args, kwargs, result in self.calls:
            again = function(*args, **kwargs)
            for old, new in zip(tree_leaves(result), tree_leaves(again), strict=True):
                if old is not new:
                    old.copy_(new)


def install(monkeypatch):
    """The GPU is the CPU, its kernels are the CPU's, and torch.compile changes nothing."""

    @contextmanager
    def forced(backend):
        _Graph.strict = False  # The CPU's path reads its lengths.
        yield
        _Graph.strict = True

    def freeze(layer, precision, backend):
        if layer.hidden_size > 8:
            raise fastnmt.InputError("the layer does not fit")
        return layer

    runtime = Runtime()
    stand_ins = {"_RUNTIME": runtime, "DEVICE": "cpu", "_PRODUCT_SIZE": 8, "_COPY_BYTES": 64}
    for name, value in (stand_ins | {"_side_stream": lambda: None}).items():
        monkeypatch.setattr(cuda, name, value)
    for name in ("_WARM_UP", "_TURN", "_DEVICE_SAMPLE", "_MOST_NAPS"):
        monkeypatch.setattr(timing, name, 0)
    monkeypatch.setattr("fastnmt.benchmark.rivals.gpu_ours.forced", forced)
    monkeypatch.setattr(fastnmt.nn.GRU, "freeze", freeze)
    monkeypatch.setattr(torch, "compile", lambda function, **_: function)
    monkeypatch.setattr(torch.compiler, "reset", lambda: None)
    return runtime
