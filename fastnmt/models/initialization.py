"""The papers' ways to draw a model's first weights."""

from typing import Literal

import torch
from torch import nn

from fastnmt.models.attention import Attention
from fastnmt.models.cells import GATES, Cell
from fastnmt.models.characters import CharacterCnn
from fastnmt.models.encoders import GrConvEncoder, Tower
from fastnmt.models.seq2seq import Seq2Seq

Scheme = Literal["scaled", "groundhog", "uniform", "glorot"]

# A table starts small, to serve as an output layer too, and so does an LSTM's output. Without
# these gains the source barely reaches the decoder of a deep model.
_TABLE_GAIN, _LSTM_GAIN = 5.0, 3.0
_TYPICAL_MAXIMUM = 0.7  # Of a character filter over a word, with that gain.


@torch.no_grad()
def initialize(model: Seq2Seq, scheme: Scheme, scale: float) -> None:
    """Redraw a new model's matrices. Biases and norms stay as they were made.

    scaled:    Gaussian with variance 1 / inputs, more for small inputs; orthogonal recurrences.
    groundhog: Gaussian with deviation `scale`, a tenth of that in additive attention, whose vector
               is zero; recurrences stay orthogonal.
    uniform:   within plus or minus `scale`.
    glorot:    uniform with variance 2 / (inputs + outputs), for each of a cell's gates.
    """
    if scheme == "scaled":
        return _amplify(model)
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


def _amplify(model: Seq2Seq) -> None:
    config, decoder = model.config, model.decoder
    decoder.feed.weight.mul_(_TABLE_GAIN)
    if config.decoder_cell == "lstm":
        for gates in decoder.upper_gates:
            gates.weight.mul_(_LSTM_GAIN)
    for module in model.modules():
        if isinstance(module, CharacterCnn):
            module.filters.weight.mul_(_TABLE_GAIN)
            assert module.filters.bias is not None
            module.filters.bias.fill_(-_TYPICAL_MAXIMUM)  # Or all words would look alike.
        elif isinstance(module, GrConvEncoder):
            module.leaves.weight.mul_(2 * _TABLE_GAIN)  # Each level's averaging shrinks it.
        elif isinstance(module, Tower):
            first, *upper = module.layers
            first.gates.weight.mul_(_TABLE_GAIN)
            for layer in upper if config.encoder_cell == "lstm" else []:
                layer.gates.weight.mul_(_LSTM_GAIN)
    if decoder.attention and config.encoder_cell == "lstm":
        decoder.attention.memory.weight.mul_(_LSTM_GAIN)
