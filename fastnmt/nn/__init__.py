"""Drop-in recurrent layers for PyTorch."""

import functools
from typing import Any

import torch._dynamo.config
from torch._dynamo.variables.builder import VariableBuilder

from fastnmt.nn.frozen import FrozenLayer
from fastnmt.nn.grconv import GrConv
from fastnmt.nn.layers import GRU, LSTM, GRUCell, LSTMCell

__all__ = ["GRU", "LSTM", "FrozenLayer", "GRUCell", "GrConv", "LSTMCell"]

_wrap_module: Any = VariableBuilder.wrap_module


@functools.wraps(_wrap_module)
def _admit_ours(builder: Any, module: Any) -> Any:
    """torch.compile refuses any subclass of torch's recurrent layers without `allow_rnn`. With it,
    torch's own LSTM fails to compile, so it is set for our layers alone."""
    if not isinstance(module, GRU | LSTM):
        return _wrap_module(builder, module)
    with torch._dynamo.config.patch(allow_rnn=True):
        return _wrap_module(builder, module)


VariableBuilder.wrap_module = _admit_ours  # type: ignore[method-assign, assignment]
