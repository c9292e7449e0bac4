"""Finding and opening a stored model."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fastnmt import _native
from fastnmt.errors import ModelError
from fastnmt.xlm.description import describe

MODEL_NAME = "model.safetensors"  # Within a training run's folder.
BUILT_IN = Path(__file__).parent / "data" / "en-fr.safetensors"
BUILT_IN_NAME = "built-in"

ModelPath = str | os.PathLike[str] | None
"""A model file or a training run's folder. None is the built-in model, as is "built-in" unless a
file or folder has that name."""


def locate(model: ModelPath) -> Path:
    if model is None or (os.fspath(model) == BUILT_IN_NAME and not os.path.lexists(model)):
        return BUILT_IN
    path = Path(model)
    return path / MODEL_NAME if path.is_dir() else path


@contextmanager
def open_model(model: ModelPath) -> Iterator[_native.ModelReader]:
    """Verify the file and give its reader. A ModelError within the block gets the file's name."""
    path = locate(model)
    try:
        file = _native.ModelReader(os.fsencode(path))
        _check_manifest(file)
        yield file
    except ModelError as error:
        raise ModelError(f"cannot load {path}: {error}") from None


def refuse_xlm(file: _native.ModelReader, wanted: str = "a recurrent model") -> None:
    if xlm := describe(file):
        raise xlm.refusal(wanted)


def require_recurrent(model: ModelPath) -> None:
    """For what loads a `Translator`, but cannot use an XLM one."""
    with open_model(model) as file:
        refuse_xlm(file)


def _check_manifest(file: _native.ModelReader) -> None:
    """The parts that the engine does not read."""
    manifest = json.loads(file.manifest)
    for key in ("config", "about"):
        if not isinstance(manifest.get(key, {}), dict):
            raise ModelError(f"its {key} is not a JSON object")
    language = manifest.get("about", {}).get("source_language", "")
    if not isinstance(language, str) or not language.isprintable():
        raise ModelError("its source_language is not a language's code")
