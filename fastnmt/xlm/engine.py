"""A stored XLM translator as an engine, for `fastnmt.Translator`."""

import operator
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from fastnmt import _native, frozen
from fastnmt.errors import DeviceError, InputError
from fastnmt.export.model_file import ModelFile
from fastnmt.text.tokenizer import Tokenizer
from fastnmt.xlm.decoding import host
from fastnmt.xlm.files import build_model
from fastnmt.xlm.kernels import DTYPES, choose_kernels
from fastnmt.xlm.models import EncoderDecoder, Pair

_MOST_THREADS = 1024  # As the engine's.


def load_engine(
    path: Path, pair: Pair, device: str, precision: str, threads: int | None
) -> tuple[_native.Engine, Tokenizer]:
    if threads is not None and not 1 <= operator.index(threads) <= _MOST_THREADS:
        raise InputError(f"threads is {threads}; it must be from 1 to {_MOST_THREADS}")
    allowed = ["fp32", "int8"] if device == "cpu" else _gpu_precisions(device)
    if precision not in allowed:
        raise InputError(
            f"precision is {precision!r}; on {device} it must be {' or '.join(allowed)}"
        )
    file = ModelFile.load(path).with_precision("int8" if precision == "int8" else "fp32")
    model = build_model(file.with_precision("fp32"), EncoderDecoder, path).requires_grad_(False)
    integers = {
        name: (tensor, file.tensors[f"{name}.scale"])
        for name, tensor in file.tensors.items()
        if f"{name}.scale" in file.tensors
    }
    del file  # So that a weight is freed once it is packed.
    threads = threads or min(frozen.CORES, _MOST_THREADS)
    kernels = choose_kernels(model.to(device), threads, precision, integers, consumes=True)
    return host(model, pair, kernels), model.tokenizer


def _gpu_precisions(device: str) -> list[str]:
    if not (named := re.fullmatch(r"cuda(?::([0-9]+))?", device)):
        raise InputError(f"device is {device!r}; it must be cpu, cuda or cuda:N")
    if int(named[1] or 0) >= torch.cuda.device_count():
        raise DeviceError(f"an XLM model runs in PyTorch, which finds no {device}")
    return list(DTYPES)


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    if count != before:
        torch.set_num_threads(count)
    try:
        yield
    finally:
        if count != before:
            torch.set_num_threads(before)
