"""Prepacked GRU and LSTM layers on NumPy arrays, without torch."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from fastnmt import _native
from fastnmt.errors import InputError, LayerError

Cell = Literal["gru", "gru_reset_before", "lstm"]
Form = Literal["time_first", "batch_first", "cell"]

KERNELS = _native.Layers()
CORES = _native.usable_cores()
"""More threads than this would only take turns."""

FORMS: dict[Form, int] = {
    "time_first": _native.TIME_FIRST,
    "batch_first": _native.BATCH_FIRST,
    "cell": _native.CELL,
}


def split_state(cell: Cell, hx: Any) -> tuple[Any, Any]:
    """The state and an LSTM's cell, each None where there is none."""
    if hx is None or cell != "lstm":
        return hx, None
    if not isinstance(hx, tuple | list) or len(hx) != 2:
        raise LayerError("hx must be a pair (h, c) for an LSTM")
    return hx[0], hx[1]


class Frozen:
    """An immutable layer for inference, called like torch's. Threads may share one.

    Args:
        cell: "gru", "gru_reset_before" or "lstm".
        weights: float32, in torch's order: for each layer and direction, `weight_ih`,
            `weight_hh`, and then `bias_ih` and `bias_hh` or neither.
        form: the input's axes. "cell" takes one step, like `GRUCell` and `LSTMCell`.
        precision: "fp32" or "int8".
        threads: the most that one call uses; None is every core that the process may use.
    """

    def __init__(
        self,
        cell: Cell,
        weights: Sequence[NDArray[np.float32]],
        num_layers: int = 1,
        bidirectional: bool = False,
        form: Form = "time_first",
        precision: str = "fp32",
        threads: int | None = None,
    ) -> None:
        if form not in FORMS:
            raise InputError(f"form is {form!r}; it must be one of {', '.join(FORMS)}")
        if threads is not None and (not isinstance(threads, int | np.integer) or threads < 1):
            raise InputError(f"threads is {threads!r}; it must be None or an integer above 0")
        weights = [np.array(weight) for weight in weights]
        self._arguments = cell, weights, num_layers, bidirectional, form, precision, threads
        self._forward = _native.Frozen(
            KERNELS, cell, weights, num_layers, 1 + bidirectional, FORMS[form], precision
        ).forward
        self.cell, self.form, self.precision, self.threads = cell, form, precision, threads
        self._threads = min(threads or CORES, CORES)

    def __reduce__(self) -> tuple[Any, ...]:
        return Frozen, self._arguments  # Packed weights would suit only this machine.

    def __call__(
        self, input: Any, hx: Any = None, *, lengths: Any = None, resets: Any = None
    ) -> Any:
        return self.run(input, hx, lengths, None, resets, self._threads)

    def run(
        self, input: Any, hx: Any, lengths: Any, batch_sizes: Any, resets: Any, threads: int
    ) -> Any:
        h, c = split_state(self.cell, hx)
        output, h, c, _ = self._forward(input, h, c, lengths, batch_sizes, resets, threads)
        state = h if c is None else (h, c)
        return state if output is None else (output, state)
