"""Finding and opening a stored model."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fastnmt import _native
from fastnmt.errors import ModelError

MODEL_NAME = "model.safetensors"  # Within a training run's folder.
BUILT_IN = Path(__file__).parent / "data" / "en-fr.safetensors"

ModelPath = str | os.PathLike[str] | None
"""A model file or a training run's folder. None is the built-in model."""


def locate(model: ModelPath) -> Path:
    path = BUILT_IN if model is None else Path(model)
    return path / MODEL_NAME if path.is_dir() else path


@contextmanager
def open_model(model: ModelPath) -> Iterator[_native.ModelReader]:
    """Verify the file and give its reader. A ModelError within the block gets the file's name."""
    path = locate(model)
    try:
        yield _native.ModelReader(os.fsencode(path))
    except ModelError as error:
        raise ModelError(f"cannot load {path}: {error}") from None
