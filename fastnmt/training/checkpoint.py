"""Named tensors and a JSON state in one safetensors file, which is replaced atomically."""

import errno
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from fastnmt.atomic import replacing
from fastnmt.errors import InputError

FORMAT_VERSION = 1  # Of checkpoints and of run.json. A release opens every earlier version.


def check_version(path: Path, version: int) -> None:
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, and this fastnmt reads up to "
            f"{FORMAT_VERSION}; upgrade fastnmt"
        )


def save_checkpoint(path: Path, tensors: Mapping[str, Tensor], state: Mapping[str, Any]) -> None:
    metadata = {"fastnmt.checkpoint": json.dumps({"format_version": FORMAT_VERSION, **state})}
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    with replacing(path) as file:
        # By name, since serialising to bytes first would triple the memory that training needs.
        try:
            safetensors.torch.save_file(plain, file.name, metadata)
        except SafetensorError as error:
            raise OSError(errno.EIO, str(error), str(path)) from None
        os.chmod(file.name, os.stat(file.fileno()).st_mode)  # It may be another file by now.
        with open(file.name, "rb+") as written:
            os.fsync(written.fileno())


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, dict[str, Any]]]:
    try:
        with safe_open(path, "pt") as file:
            state = json.loads((file.metadata() or {})["fastnmt.checkpoint"])
            check_version(path, state.pop("format_version"))
            yield file, state
    except (SafetensorError, KeyError, json.JSONDecodeError) as error:
        raise InputError(f"{path} is damaged, or is not this run's checkpoint: {error}") from None


def read_state(path: Path) -> dict[str, Any]:
    with _opened(path) as (_, state):
        return state


@torch.no_grad()
def load_checkpoint(path: Path, tensors: Mapping[str, Tensor], weight: float = 1.0) -> None:
    """Move each of `tensors` this share of the way to its stored value."""
    with _opened(path) as (file, _):
        for name, tensor in tensors.items():
            stored = file.get_tensor(name).to(tensor.device)
            if stored.shape != tensor.shape:
                raise KeyError(f"{name} has shape {tuple(stored.shape)}")
            if weight == 1:
                tensor.copy_(stored)
            else:
                tensor.lerp_(stored, weight)
