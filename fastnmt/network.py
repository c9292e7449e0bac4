"""Streaming networks on NumPy arrays, without torch."""

import os
from typing import Any

from fastnmt import _native
from fastnmt.stored import locate, open_model


class Network(_native.Network):
    """An immutable chain of layers, from a model file's bytes. Threads may share one.

    `y, state = network(x, state)` runs on the caller's thread, and changes neither argument.

    - `x` is float32, (frames, streams, inputs), and `y` is (frames, streams, outputs). One frame
      of one stream may also be (inputs,).
    - `state` is float32, (streams, state_size), or None for zeros. A stream's row holds each
      recurrent layer's h, and then an LSTM's c. So `state[i] = 0` starts stream i afresh.
    """

    def __init__(self, data: bytes, isa: str = "") -> None:
        super().__init__(data, isa)
        self._data = data

    def __reduce__(self) -> tuple[Any, ...]:
        return Network, (self._data,)  # Packed weights would suit only this machine.

    def __repr__(self) -> str:
        return (
            f"Network(inputs={self.inputs}, outputs={self.outputs}, state_size={self.state_size})"
        )


def load_layers(path: str | os.PathLike[str]) -> Network:
    """The network that `save_layers` stored."""
    with open_model(path):  # It refuses what is no model before all of it is in memory.
        return Network(locate(path).read_bytes())
