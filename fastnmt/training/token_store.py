"""Rows of token ids on disk, read through a memory map."""

import mmap
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastnmt.atomic import replacing
from fastnmt.ops.functional import NO_TOKEN

Row = Sequence[Sequence[int]]  # The ids of each side.

_MOST_RESIDENT = 2**24  # Bytes. A larger map gives its pages back after each read.
_IDS_AT_ONCE = 2**20


def _id_type(vocabulary: int) -> str:
    return "<u2" if vocabulary <= 2**16 else "<u4"


def _index_type(sides: int) -> np.dtype[Any]:
    return np.dtype([("start", "<i8"), ("sizes", "<i4", (sides,))])


def write_store(path: Path, chunks: Iterable[Sequence[Row]], sides: int, vocabulary: int) -> None:
    written = 0
    with replacing(path.with_suffix(".index")) as index_file, replacing(path) as file:
        for rows in chunks:
            parts = list(chain.from_iterable(rows))
            index = np.zeros(len(rows), _index_type(sides))
            index["sizes"] = np.fromiter(map(len, parts), np.int32).reshape(-1, sides)
            sizes = index["sizes"].sum(1)
            index["start"] = written + sizes.cumsum() - sizes
            written += int(sizes.sum())
            index_file.write(index.tobytes())
            file.write(np.fromiter(chain.from_iterable(parts), _id_type(vocabulary)).tobytes())


class _Mapped:
    def __init__(self, path: Path, dtype: Any) -> None:
        with path.open("rb") as file:
            self._map = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self.array = np.frombuffer(self._map, dtype)

    def take(self, indices: NDArray[np.int64]) -> NDArray[Any]:
        values = self.array.take(indices, mode="clip")
        if len(self._map) > _MOST_RESIDENT and hasattr(mmap, "MADV_DONTNEED"):
            self._map.madvise(mmap.MADV_DONTNEED)  # They stay in the system's cache.
        return values


class TokenStore:
    def __init__(self, path: Path, sides: int, vocabulary: int) -> None:
        self._ids = _Mapped(path, _id_type(vocabulary))
        self._index = _Mapped(path.with_suffix(".index"), _index_type(sides))

    def __len__(self) -> int:
        return len(self._index.array)

    @property
    def tokens(self) -> int:
        return len(self._ids.array)

    def stream(self, starts: NDArray[np.int64], length: int) -> NDArray[np.int64]:
        """(starts, length), from all the ids end to end. After the last comes the first."""
        return self._ids.take((starts[:, None] + np.arange(length)) % self.tokens).astype(np.int64)

    def count_ids(self, vocabulary: int) -> NDArray[np.int64]:
        counts = np.zeros(vocabulary, np.int64)
        for start in range(0, self.tokens, _IDS_AT_ONCE):
            places = np.arange(start, min(start + _IDS_AT_ONCE, self.tokens))
            counts += np.bincount(self._ids.take(places), minlength=vocabulary)
        return counts

    def sizes(self, rows: NDArray[np.int64]) -> NDArray[np.int32]:
        """(rows, sides): the number of ids."""
        return self._index.take(rows)["sizes"]

    def padded(self, rows: NDArray[np.int64]) -> list[NDArray[np.int64]]:
        """For each side, (rows, most ids), padded with NO_TOKEN."""
        index = self._index.take(rows)
        starts, sides = index["start"][:, None], []
        for sizes in index["sizes"].T[:, :, None]:
            columns = np.arange(sizes.max())
            ids = self._ids.take(starts + columns).astype(np.int64)
            sides.append(np.where(columns < sizes, ids, NO_TOKEN))
            starts = starts + sizes
        return sides
