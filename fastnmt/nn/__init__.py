"""Drop-in recurrent layers for PyTorch."""

import functools
from typing import Any

from fastnmt.nn.frozen import FrozenLayer
from fastnmt.nn.grconv import GrConv
from fastnmt.nn.layers import GRU, LSTM, GRUCell, LSTMCell
from fastnmt.ops import dynamo

__all__ = ["GRU", "LSTM", "FrozenLayer", "GRUCell", "GrConv", "LSTMCell"]


def _admit_ours() -> None:
    """torch.compile refuses any subclass of torch's recurrent layers without `allow_rnn`. With it,
    torch's own LSTM fails to compile, so it is set for our layers alone."""
    import torch._dynamo.config
    from torch._dynamo.variables.builder import VariableBuilder

    original: Any = VariableBuilder.wrap_module

    @functools.wraps(original)
    def wrap_module(builder: Any, module: Any) -> Any:
        if not isinstance(module, GRU | LSTM):
            return original(builder, module)
        with torch._dynamo.config.patch(allow_rnn=True):
            return original(builder, module)

    VariableBuilder.wrap_module = wrap_module  # type: ignore[method-assign, assignment]


dynamo.when_imported(_admit_ours)
