"""The sizes that layers are measured at."""

import math
import random
import re
from dataclasses import dataclass, replace

from fastnmt.errors import InputError

CELLS = ("gru", "lstm", "grconv")
_FORMS = ("bidirectional", "ragged", "resets")
_MOST_RANDOM_WORK = 2e9  # Multiply-adds, which keeps a random shape to a few seconds.


def check_cell(cell: str) -> None:
    if cell not in CELLS:
        raise InputError(f"cell is {cell!r}; expected one of {', '.join(CELLS)}")


@dataclass(frozen=True)
class Shape:
    cell: str
    batch: int
    time: int
    input: int
    hidden: int
    bidirectional: bool = False
    ragged: bool = False
    resets: bool = False
    reset_before: bool = False  # Cho's GRU.

    def __post_init__(self) -> None:
        check_cell(self.cell)
        for name in ("batch", "time", "input", "hidden"):
            if getattr(self, name) < 1:
                raise InputError(f"{name} is {getattr(self, name)}; it must be at least 1")
        if self.cell == "grconv" and (self.bidirectional or self.resets):
            raise InputError("grconv has no state, so it is never bidirectional and has no resets")
        if self.resets and (self.bidirectional or self.ragged):
            raise InputError("resets are measured only in one direction, and without ragged rows")
        if self.reset_before and self.cell != "gru":
            raise InputError(f"--reset-before is a form of the GRU, and cell is {self.cell!r}")

    def __str__(self) -> str:
        extras = [name for name in _FORMS if getattr(self, name)]
        extras += ["reset-before"] * self.reset_before
        return " ".join([f"{self.batch},{self.time},{self.input},{self.hidden}", *extras])

    @property
    def directions(self) -> int:
        return 1 + self.bidirectional

    def multiply_adds(self, lengths: list[int] | None = None) -> int:
        """What the forward equations' products need, for the real tokens."""
        lengths = lengths or [self.time] * self.batch
        if self.cell == "grconv":
            nodes = sum(length * (length - 1) // 2 for length in lengths)
            return self.hidden * (sum(lengths) * self.input + nodes * 2 * (self.hidden + 3))
        gates = 3 if self.cell == "gru" else 4
        return sum(lengths) * self.directions * gates * self.hidden * (self.input + self.hidden)


def parse(cell: str, label: str) -> Shape:
    """From a label as the tables show it, such as `8,50,128,128 ragged`."""
    words = re.findall(r"[^\s,]+", label)
    sizes, forms = words[:4], words[4:]
    if sum(map(str.isdecimal, sizes)) < 4 or not set(forms) <= set(_FORMS):
        raise InputError(f"--shape is {label!r}; expected B,T,I,H, then any of {', '.join(_FORMS)}")
    batch, time, inputs, hidden = map(int, sizes)
    return Shape(cell, batch, time, inputs, hidden, **dict.fromkeys(forms, True))


def suite(cell: str) -> list[Shape]:
    """Shapes from the layers' real uses."""
    if cell == "grconv":
        return [
            Shape(cell, batch, words, width, width, ragged=True)
            for width in (256, 1000)
            for batch in (1, 32)
            for words in (10, 30)
        ]
    return [
        # Live speech enhancement
        Shape(cell, 1, 1, 256, 256),
        Shape(cell, 1, 1, 384, 384),
        Shape(cell, 33, 1, 8, 8),
        Shape(cell, 1, 33, 8, 4, bidirectional=True),
        # Audio effects, time series
        Shape(cell, 1, 512, 1, 32),
        Shape(cell, 1, 100, 64, 64),
        Shape(cell, 8, 50, 128, 128),
        # Tagging, genomics
        Shape(cell, 1, 128, 384, 256, bidirectional=True),
        Shape(cell, 16, 1000, 10, 128, bidirectional=True),
        # Reinforcement learning
        Shape(cell, 2, 128, 512, 128, resets=True),
        Shape(cell, 128, 128, 256, 256, resets=True),
        # Translation
        Shape(cell, 1, 30, 512, 512),
        Shape(cell, 1, 30, 620, 1000),
        Shape(cell, 12, 1, 512, 1024),
        Shape(cell, 64, 30, 500, 500, ragged=True),
    ]


def random_shapes(cell: str, count: int, seed: int) -> list[Shape]:
    """Sizes drawn evenly on a log scale, so that few are multiples of a vector."""
    rng = random.Random(seed)
    shapes: list[Shape] = []
    while len(shapes) < count:
        limits = [(1, 128), (1, 64 if cell == "grconv" else 512), (1, 768), (3, 1024)]
        batch, time, inputs, hidden = (
            int(low * math.exp(rng.random() * math.log(high / low))) for low, high in limits
        )
        shape = Shape(cell, batch, time, inputs, hidden, ragged=rng.random() < 0.25)
        if cell != "grconv":
            shape = replace(shape, bidirectional=rng.random() < 0.25)
            if not (shape.ragged or shape.bidirectional):
                shape = replace(shape, resets=rng.random() < 0.2)
        if shape.multiply_adds() <= _MOST_RANDOM_WORK:
            shapes.append(shape)
    return shapes
