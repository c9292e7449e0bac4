"""Keys and values between a decoder's steps.

A token's keys and values are written once, at any free place, and a row lists the places that it
reads. So hypotheses share their common past and their source, and reordering a beam moves nothing.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fastnmt.xlm.transformer import Config, Transformer

Integers = NDArray[np.int32]

_LEAST_PLACES = 4096  # Growing copies, and places that are never touched cost nothing.


class Lists(NamedTuple):
    """For each row, the first `lengths` of its `places`. The rest mean nothing."""

    places: Integers
    lengths: Integers

    @classmethod
    def empty(cls, rows: int, time: int) -> "Lists":
        return cls(np.zeros((rows, time), np.int32), np.zeros(rows, np.int32))

    def is_listed(self) -> NDArray[np.bool_]:
        return np.arange(self.places.shape[1]) < self.lengths[:, None]

    def of(self, rows: Integers) -> "Lists":
        lengths = self.lengths[rows]
        return Lists(self.places[rows, : lengths.max()], lengths)

    def with_room(self, rows: int, time: int) -> "Lists":
        had_rows, had_time = self.places.shape
        if rows <= had_rows and time <= had_time:
            return self
        larger = Lists.empty(max(rows, had_rows), max(time, had_time))
        larger.places[:had_rows, :had_time], larger.lengths[:had_rows] = self
        return larger


class Cache:
    """`layers` holds (places, 2 * width) for each block."""

    def __init__(self, config: Config, device: torch.device, dtype: torch.dtype) -> None:
        self.layers = [torch.empty(0, 2 * config.width, device=device, dtype=dtype)] * config.layers
        self._free = np.zeros(0, np.int32)

    def take(self, count: int, in_use: Callable[[], Iterable[Lists]]) -> Integers:
        """Free places. Those that `in_use` no longer lists count as free."""
        if count > len(self._free):
            self._collect(count, in_use())
        taken, self._free = self._free[:count], self._free[count:]
        return taken

    def _collect(self, count: int, in_use: Iterable[Lists]) -> None:
        size = len(self.layers[0])
        is_free = np.ones(size, np.bool_)
        for lists in in_use:
            is_free[lists.places[lists.is_listed()]] = False
        needed = size - int(is_free.sum()) + count
        if 5 * needed > 4 * size:  # Otherwise the next collection would come too soon.
            grown = max(2 * needed, _LEAST_PLACES)
            for i, old in enumerate(self.layers):
                self.layers[i] = old.new_empty(grown, old.shape[1])
                self.layers[i][:size] = old
            is_free = np.append(is_free, np.ones(grown - size, np.bool_))
        self._free = is_free.nonzero()[0].astype(np.int32)


def attend(network: Transformer, rows: Tensor, cache: Tensor, lists: Lists) -> Tensor:
    """Each row's query reads its list. A row that has a key and a value stores them last in it."""
    count, width = len(rows), network.config.width
    is_listed = lists.is_listed()
    # A free place may hold NaN, which no mask hides.
    listed = np.where(is_listed, lists.places, lists.places[:, :1])
    places, mask = (torch.from_numpy(x).to(rows.device) for x in (listed, is_listed))
    if rows.shape[1] > width:
        last = lists.places[np.arange(count), lists.lengths - 1]
        cache[torch.from_numpy(last).to(rows.device)] = rows[:, width:]
    keys, values = network.heads(cache.index_select(0, places.flatten()), count)
    return network.attend(network.heads(rows, count)[0], keys, values, mask[:, None, None])
