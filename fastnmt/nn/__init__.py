"""Drop-in recurrent layers for PyTorch."""

import torch._dynamo.config

from fastnmt.nn.frozen import FrozenLayer
from fastnmt.nn.grconv import GrConv
from fastnmt.nn.layers import GRU, LSTM, GRUCell, LSTMCell

__all__ = ["GRU", "LSTM", "FrozenLayer", "GRUCell", "GrConv", "LSTMCell"]

# torch.compile refuses any subclass of torch's recurrent layers without this. Assigning to the
# setting would reach only this thread, so its default changes.
torch._dynamo.config._config["allow_rnn"].default = True  # type: ignore[attr-defined]
