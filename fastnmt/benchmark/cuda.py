"""What timing on a GPU needs: its clock, CUDA graphs, and its measured limits."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import torch

from fastnmt.benchmark.timing import Stopwatch, no_collection, race
from fastnmt.errors import InputError

DEVICE = "cuda"
DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
_RUNTIME: Any = torch.cuda
_PRODUCT_SIZE = 4096
_COPY_BYTES = 2**29  # Ten times an H100's L2.
_OUT_OF_MEMORY = ("out of memory", "ALLOC_FAILED", "ALLOCATION_FAILED")


def require() -> None:
    if not _RUNTIME.is_available():
        why = "sees none" if torch.version.cuda else "was built without CUDA"
        raise InputError(f"--device cuda needs an NVIDIA GPU, and torch {torch.__version__} {why}")


def describe() -> dict[str, Any]:
    card = _RUNTIME.get_device_properties(DEVICE)
    cudnn: Any = torch.backends.cudnn
    return {
        "name": card.name,
        "capability": f"{card.major}.{card.minor}",
        "multiprocessors": card.multi_processor_count,
        "memory_bytes": card.total_memory,
        "l2_bytes": card.L2_cache_size,
        "cuda": torch.version.cuda,
        "cudnn": cudnn.version(),
    }


@contextmanager
def enough_memory(purpose: str) -> Iterator[None]:
    """torch, cuBLAS and cuDNN each have their own way to say that there is not."""
    try:
        yield
    except RuntimeError as error:
        if not any(sign in str(error) for sign in _OUT_OF_MEMORY):
            raise
        raise InputError(f"the GPU has too little free memory to measure {purpose}") from None


@contextmanager
def settings(gradients: bool) -> Iterator[None]:
    """No TF32. Nor inference mode, after a capture in which torch can capture in no other."""
    libraries: list[Any] = [torch.backends.cudnn, torch.backends.cuda.matmul]
    allowed = [library for library in libraries if library.allow_tf32]
    for library in allowed:
        library.allow_tf32 = False
    try:
        with torch.set_grad_enabled(gradients):
            yield
    finally:
        for library in allowed:
            library.allow_tf32 = True


class EventClock:
    """Seconds on the GPU's own clock, once it has done all that the current stream holds."""

    def __init__(self) -> None:
        self._seconds = 0.0
        self._last: Any = None

    def __call__(self) -> float:
        event = _RUNTIME.Event(enable_timing=True)
        event.record()
        event.synchronize()
        if self._last is not None:  # In steps, since an interval has only float32's digits.
            self._seconds += self._last.elapsed_time(event) / 1e3
        self._last = event
        return self._seconds


class Graph:
    """`run`, captured once. A call replays it, and returns the same tensors filled anew."""

    def __init__(self, run: Callable[[], Any]) -> None:
        self._run = run  # It owns the tensors whose addresses the graph holds.
        self._graph = _RUNTIME.CUDAGraph()
        _RUNTIME.synchronize()
        with _RUNTIME.stream(_side_stream()):
            for _ in range(2):  # Compiling, tuning and making workspaces cannot be captured.
                run()
        _RUNTIME.synchronize()
        # Collecting an older graph during the capture would spoil it.
        with no_collection(), _RUNTIME.graph(self._graph, stream=_side_stream()):
            self._returned = run()

    def __call__(self) -> Any:
        self._graph.replay()
        return self._returned


@cache
def _side_stream() -> Any:
    """Only one, because cuBLAS keeps a workspace for each."""
    return _RUNTIME.Stream()


def measure_peak(precision: str) -> float:
    """Multiply-adds a second, in a large product of random matrices."""
    with enough_memory("its peak"):
        size = _PRODUCT_SIZE
        a, b, product = torch.randn(3, size, size, device=DEVICE, dtype=DTYPES[precision])
        return size**3 / _least_seconds(partial(torch.mm, a, b, out=product))


def measure_bandwidth() -> float:
    """Bytes read and written a second, in a large copy."""
    with enough_memory("its bandwidth"):
        source, target = torch.rand(2, _COPY_BYTES // 4, device=DEVICE)
        return 2 * _COPY_BYTES / _least_seconds(partial(target.copy_, source))


def _least_seconds(run: Callable[[], object]) -> float:
    watch = Stopwatch(run, partial(settings, False), device_clock=EventClock())
    race([watch], 3)
    return min(watch.samples)
