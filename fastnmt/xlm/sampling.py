"""How often each language is drawn."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray


def language_shares(sentences: Sequence[int], alpha: float) -> NDArray[np.float64]:
    """An `alpha` of 1 follows the languages' sizes, and 0 makes them equal."""
    weights = (np.array(sentences, np.float64) / max(sentences)) ** alpha
    return weights / weights.sum()


def draw_language(shares: NDArray[np.float64], seed: int, update: int) -> int:
    return int(np.random.default_rng([seed, update, 2]).choice(len(shares), p=shares))
