"""The C++ extension; see csrc/python."""

from collections.abc import Callable, Sequence
from enum import Enum
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float32]
type Integers = NDArray[np.int32]
type Ids = Sequence[Sequence[int]]
# Ids, log-probability, score, and attention as float32 bytes.
type Hypothesis = tuple[list[int], float, float, bytes]

FORMAT_VERSION: int

def instruction_sets() -> list[str]: ...
def usable_cores() -> int: ...
def quantize(weight: Floats) -> tuple[NDArray[np.int8], Floats]: ...

class ModelReader:
    manifest: str
    parameters: int
    precision: str
    def __init__(self, path: bytes | str) -> None: ...
    def __contains__(self, name: str) -> bool: ...
    def read_bytes(self, name: str) -> bytes: ...

class Results:
    encoded: int
    rows: int
    multiply_adds: int
    def hypotheses(self) -> list[list[Hypothesis]]: ...

class Engine:
    precision: str
    threads: int
    isa: str
    device: str
    eos: int
    source_vocabulary: int
    source_width: int
    target_vocabulary: int
    most_source_tokens: int
    most_target_tokens: int
    attended_source: int | None
    def __init__(
        self,
        file: ModelReader,
        precision: str | None = None,
        threads: int | None = None,
        isa: str = "",
        device: str = "cpu",
        cuda_library: bytes = b"",
    ) -> None: ...
    def reserve(self) -> None: ...
    @staticmethod
    def ensemble(members: Sequence[Engine], sources: Sequence[int]) -> Engine: ...
    # csrc/engine/beam.h explains the options.
    def search(
        self,
        sources: Ids,
        *,
        other_sources: Sequence[Ids] = (),
        prefixes: Ids | None = None,
        indices: Sequence[int] | None = None,
        beam_size: int = 5,
        n_best: int = 1,
        length_penalty: float = 1.0,
        gnmt: bool = False,
        min_length: int = 0,
        max_length: int = 0,
        no_repeat_ngram: int = 0,
        unsuppressed: int = -1,
        sample: bool = False,
        temperature: float = 1.0,
        top_k: int = 0,
        seed: int = 0,
        attention: bool = False,
        progress: Callable[[int], object] | None = None,
    ) -> Results: ...
    def force(
        self,
        sources: Ids,
        targets: Ids,
        progress: Callable[[int], object] | None = None,
        other_sources: Sequence[Ids] = (),
    ) -> Results: ...
    def score(
        self,
        sources: Ids,
        targets: Ids,
        progress: Callable[[int], object] | None = None,
        other_sources: Sequence[Ids] = (),
    ) -> list[float]: ...

class Activation(Enum):
    none = 0
    tanh = 1
    relu = 2
    sigmoid = 3

class Weight:
    def __init__(
        self, weight: Floats | NDArray[np.int8], bias: Floats, scales: Floats | None = None
    ) -> None: ...

class Kernels:
    isa: str
    def __init__(self, isa: str = "", threads: int = 1) -> None: ...
    def linear(
        self, x: Floats, weight: Weight, addend: Floats | None = None, activation: Activation = ...
    ) -> Floats: ...
    def gru_cell(
        self, gates: Floats, state: Floats, weight: Weight, reset_after: bool
    ) -> Floats: ...
    def gru(
        self,
        gates: Floats,
        lengths: Sequence[int],
        weight: Weight,
        reset_after: bool,
        reverse: bool,
    ) -> Floats: ...
    def grconv(self, x: Floats, lengths: Sequence[int], weight: Weight, hard: bool) -> Floats: ...
    def attention(
        self, query: Floats, keys: Floats, vector: Floats, values: Floats
    ) -> tuple[Floats, Floats]: ...
    def select(
        self, x: Floats, weight: Weight, k: int, banned: Sequence[int], forced: Sequence[int]
    ) -> list[list[tuple[int, float]]]: ...
    def peak(self, precision: str) -> float: ...

# The layers take float32 NumPy arrays or CPU tensors, and answer in kind.
TIME_FIRST: int
BATCH_FIRST: int
CELL: int
SAVE_NOTHING: int
SAVE_TOKENS: int
SAVE_PADDED: int

class Layers:
    def __init__(self, isa: str = "") -> None: ...
    def matmul(
        self, a: Any, b: Any, transpose_a: bool = False, transpose_b: bool = False, threads: int = 1
    ) -> Any: ...
    # See csrc/python/recurrent.cpp and grconv.cpp for the arguments.
    def forward(self, *arguments: Any) -> tuple[Any, Any, Any, Any]: ...
    def backward(self, *arguments: Any) -> list[Any]: ...
    def grconv(self, *arguments: Any) -> tuple[Any, Any, Any, Any]: ...
    def grconv_backward(self, *arguments: Any) -> tuple[Any, Any, Any]: ...

class Frozen:
    def __init__(
        self,
        layers: Layers,
        cell: str,
        weights: Sequence[Any],
        count: int,
        directions: int,
        form: int,
        precision: str,
        /,
    ) -> None: ...
    def forward(self, *arguments: Any) -> tuple[Any, Any, Any, Any]: ...

class Product:
    def __call__(self, x: Any, addend: Any = None, activation: Activation = ..., /) -> Any: ...

class TrainedCell:
    def forward(self, gates: Any, state: Any, /) -> tuple[Any, Any]: ...
    def backward(self, saved: Any, d_out: Any, /) -> tuple[Any, Any, Any]: ...

class Host:
    def attend(
        self, rows: Any, cache: Any, places: Integers, lengths: Integers, heads: int, /
    ) -> Any: ...

# One search's state in a network that runs in Python. csrc/engine/backend.h explains the terms.
class Session(Protocol):
    def encode(self, slots: Integers, sources: list[list[int]], /) -> None: ...
    def release(self, slots: Integers, /) -> None: ...
    # Takes each row's slot, parent and token. Returns the output layer's input, on the CPU.
    def advance(self, slots: Integers, parents: Integers, tokens: Integers, /) -> Any: ...

def host_engine(
    host: Host,
    open: Callable[[], Session],
    weight: Any,
    bias: Any,
    *,
    eos: int,
    suppressed: Sequence[int],
    positions: int,
    length_ratio: int,
    capacity: tuple[int, int, int, int],
    device: str,
    precision: str,
) -> Engine: ...

# See csrc/python/training.cpp.
class Training(Host):
    def __init__(
        self, layers: Layers, threads: int, bf16: bool, own_threads: bool = False
    ) -> None: ...
    @staticmethod
    def has_fast_bf16(layers: Layers, /) -> bool: ...
    def product(self, weight: Any, bias: Any, transposed: bool, /) -> Product: ...
    def cell(self, kind: str, weight: Any, bias: Any, /) -> TrainedCell: ...
    def gradients(self, d_y: Any, x: Any, d_weight: Any, d_bias: Any, add: bool, /) -> None: ...
    def cross_entropy(self, logits: Any, wanted: Any, smoothing: float, /) -> float: ...
    def dropout(self, x: Any, share: float, seed: int, /) -> Any: ...
    def gelu(self, x: Any, d_y: Any = None) -> Any: ...
    def scores(self, query: Any, keys: Any, lengths: Any, vector: Any, /) -> Any: ...
    def weighted_sum(self, weights: Any, values: Any, /) -> Any: ...
    def additive_backward(self, *arguments: Any) -> Any: ...

MOST_INPUTS: int
MOST_FP32_INPUTS: int

class Network:
    inputs: int
    outputs: int
    state_size: int
    isa: str
    def __init__(self, data: bytes, isa: str = "") -> None: ...
    def __call__(self, x: Floats, state: Floats | None = None) -> tuple[Floats, Floats]: ...
