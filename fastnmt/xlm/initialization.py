"""First weights with which a Transformer learns in minutes.

From the paper's random weights, a masked model first spends thousands of updates on word
frequencies alone, until attention finds a token's neighbours. Here it starts out with them. The
network is the same, and every weight is still trained.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fastnmt.xlm.transformer import Transformer

_MOST_WAVES = 8
_FASTEST, _SLOWING = 2.4, 0.62  # Radians a token, and the ratio from one wave to the next.
_PEAK = 8.0  # About a head's score for its neighbour. Others score around 0.
_LANGUAGE_SCALE = 0.3
_BRANCH_SCALE = 0.2  # With larger branches, post-norm blocks collapse at a high learning rate.


@torch.no_grad()
def start_local(network: Transformer) -> None:
    """Keep a few columns for positions, as waves, and aim heads at the offsets -1, 1, -2, 2, ...

    All heads of the first layer are aimed, and half of those in later ones.
    """
    width, heads = network.config.width, network.config.heads
    size = width // heads
    waves = min(_MOST_WAVES, size // 2, width // 8)
    if not waves:
        return
    own, rates = slice(2 * waves), _FASTEST * _SLOWING ** torch.arange(waves)
    angles = torch.arange(len(network.positions))[:, None] * rates
    network.positions.zero_()[:, own] = torch.cat([angles.cos(), angles.sin()], 1) / waves**0.5
    network.tokens[:, own] = 0
    network.languages.mul_(_LANGUAGE_SCALE)[:, own] = 0
    # After the layer norm, those columns hold half of a row's squared length, which is the width.
    gain = (_PEAK * size**0.5 / (width / 2)) ** 0.5
    for depth, block in enumerate(network.blocks):
        queries, keys, _ = block.attention.first.weight.view(3, heads, size, width)
        for head in range(heads // 2 if depth else heads):
            offset = (head // 2 + 1) * (1 if head % 2 else -1)
            queries[head, own] = keys[head, own] = 0
            queries[head, own, own] = gain * _turning(offset * rates)
            keys[head, own, own] = gain * torch.eye(2 * waves)
        for sublayer in (block.attention, block.feed_forward):
            sublayer.second.weight.mul_(_BRANCH_SCALE)


def _turning(angles: Tensor) -> Tensor:
    """The matrix that moves each wave on by its angle."""
    cos, sin = angles.cos().diag(), angles.sin().diag()
    return torch.cat([torch.cat([cos, -sin], 1), torch.cat([sin, cos], 1)])


@torch.no_grad()
def start_bias(bias: Tensor, counts: NDArray[np.int64], power: float = 1.0) -> None:
    """Predict each token in proportion to this power of its count."""
    logs = power * torch.from_numpy(np.log(np.maximum(counts, 1)))
    bias.copy_(logs - logs.mean())
