"""Streaming networks on NumPy arrays, without torch."""

import json
import os
from typing import TYPE_CHECKING, Any

from fastnmt import _native
from fastnmt.errors import LayerError
from fastnmt.stored import locate, open_model, refuse_xlm

if TYPE_CHECKING:
    from fastnmt._native import Floats


class Network(_native.Network):
    """An immutable chain of layers, from a model file's bytes. Threads may share one.

    `y, state = network(x, state)` runs on the caller's thread, and changes neither argument.

    - `x` is float32, (frames, streams, inputs), and `y` is (frames, streams, outputs). One frame
      of one stream may also be (inputs,).
      With `batch_first`, from layers that had it, streams come before frames.
    - `state` is float32, (streams, state_size), or None for zeros. A stream's row holds each
      recurrent layer's h, and then an LSTM's c. So `state[i] = 0` starts stream i afresh.
    """

    batch_first = False

    def __init__(self, data: bytes, isa: str = "") -> None:
        super().__init__(data, isa)
        self._data = data

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._data,)  # Packed weights would suit only this machine.

    def __repr__(self) -> str:
        return (
            f"Network(inputs={self.inputs}, outputs={self.outputs}, state_size={self.state_size})"
        )


class _BatchFirst(Network):
    """Takes and gives (streams, frames, width), as the layers that were saved did."""

    batch_first = True

    def __call__(self, x: "Floats", state: "Floats | None" = None) -> "tuple[Floats, Floats]":
        shape = getattr(x, "shape", ())
        if len(shape) <= 1:
            return super().__call__(x, state)
        if shape[2:] != (self.inputs,):
            raise LayerError(f"x has the shape {shape}; expected (streams, frames, {self.inputs})")
        y, state = super().__call__(x.swapaxes(0, 1), state)
        return y.swapaxes(0, 1), state


def load_layers(path: str | os.PathLike[str]) -> Network:
    """The network that `save_layers` stored."""
    # The reader refuses what is no model before all of it is in memory.
    with open_model(os.fspath(path)) as file:
        refuse_xlm(file, "a network from `save_layers`")
        kind = _BatchFirst if json.loads(file.manifest).get("batch_first") else Network
        return kind(locate(path).read_bytes())
