"""The papers' ways to draw a model's first weights."""

from typing import Literal

import torch
from torch import nn

from fastnmt.models.attention import Attention
from fastnmt.models.cells import GATES, Cell
from fastnmt.models.encoders import GrConvEncoder
from fastnmt.models.seq2seq import Seq2Seq

Scheme = Literal["scaled", "groundhog", "uniform", "glorot"]


@torch.no_grad()
def initialize(model: Seq2Seq, scheme: Scheme, scale: float) -> None:
    """Redraw a new model's matrices. Biases and norms stay as they were made.

    scaled:    as made: Gaussian with variance 1 / inputs, and orthogonal recurrences.
    groundhog: Gaussian with deviation `scale`, a tenth of that in additive attention, whose vector
               is zero; recurrences stay orthogonal.
    uniform:   within plus or minus `scale`.
    glorot:    uniform with variance 2 / (inputs + outputs), for each of a cell's gates.
    """
    if scheme == "scaled":
        return
    for module in model.modules():
        for weight in module.parameters(recurse=False):
            if weight.dim() < 2:
                continue
            if scheme == "uniform":
                weight.uniform_(-scale, scale)
            elif scheme == "glorot":
                for block in weight.chunk(GATES[module.kind] if isinstance(module, Cell) else 1):
                    nn.init.xavier_uniform_(block)
            elif not isinstance(module, Cell | GrConvEncoder):
                weight.normal_(0, scale)
    attention: Attention | None = model.decoder.attention
    if scheme == "groundhog" and attention and attention.kind == "additive":
        assert attention.query
        attention.query.weight.div_(10)
        attention.memory.weight[: attention.key_size] /= 10
        attention.score.zero_()
