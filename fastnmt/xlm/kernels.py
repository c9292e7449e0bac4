"""What runs a Transformer's operations while it decodes."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from fastnmt import _native, frozen
from fastnmt.errors import InputError
from fastnmt.ops import backends, dispatch
from fastnmt.ops.recording import KERNELS
from fastnmt.xlm.cache import Lists, attend
from fastnmt.xlm.models import EncoderDecoder
from fastnmt.xlm.transformer import Linear, Transformer

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}

Quantized = Mapping[str, tuple[NDArray[Any], NDArray[Any]]]
"""Integers and their scales, by the weight's name."""


class PlainKernels:
    """PyTorch's own, for any device. The output layer runs on the CPU all the same."""

    def __init__(self, model: EncoderDecoder, native: _native.Training, precision: str) -> None:
        self.native = native
        self.precision, self.device = precision, model.device
        self._casts = precision != "fp32"
        self.cached_type = DTYPES[precision] if self._casts else model.output_bias.dtype

    @contextmanager
    def in_force(self) -> Iterator[None]:
        kind, cast = self.device.type, nullcontext()
        if self._casts or torch.is_autocast_enabled(kind):
            cast = torch.autocast(kind, self.cached_type, self._casts)  # type: ignore[assignment]
        token = KERNELS.set(self)
        try:
            with torch.inference_mode(), cast:
                yield
        finally:
            KERNELS.reset(token)

    def packable(self, name: str, weight: Tensor, bias: Tensor) -> tuple[Any, Any]:
        """A layer as the extension takes it."""
        return weight.detach().float().cpu(), bias.detach().float().cpu()

    def attend(self, network: Transformer, cache: Tensor, lists: Lists, rows: Tensor) -> Tensor:
        return attend(network, rows, cache, lists)


class PackedKernels(PlainKernels):
    """Products with weights packed once, and attention that reads the cache in place."""

    def __init__(
        self,
        model: EncoderDecoder,
        native: _native.Training,
        precision: str,
        quantized: Quantized,
        consumes: bool,
    ) -> None:
        super().__init__(model, native, "fp32")  # Products round their own factors.
        self.precision, self._quantized = precision, dict(quantized)
        self.gelu: Callable[[Tensor], Tensor] = self.native.gelu
        self._products: dict[int, Callable[[Tensor, Tensor | None], Tensor]] = {}
        for name, layer in model.named_modules():
            if isinstance(layer, Linear):
                parts = self.packable(f"{name}.weight", layer.weight, layer.bias)
                self._products[id(layer.weight)] = self.native.product(*parts, False)
                if consumes:
                    layer.weight.data = torch.empty(0)

    def packable(self, name: str, weight: Tensor, bias: Tensor) -> tuple[Any, Any]:
        if self.precision != "int8":
            return weight, bias
        integers, scales = self._quantized.pop(name)
        return _native.Weight(integers, bias.numpy(), scales), None

    def linear(self, x: Tensor, weight: Tensor, _: Tensor, addend: Tensor | None) -> Tensor:
        return self._products[id(weight)](x, addend)

    def attend(self, network: Transformer, cache: Tensor, lists: Lists, rows: Tensor) -> Tensor:
        return self.native.attend(rows, cache, *lists, network.config.heads)  # type: ignore[no-any-return]


def choose_kernels(
    model: EncoderDecoder,
    threads: int | None,
    precision: str,
    quantized: Quantized | None = None,
    consumes: bool = False,
) -> PlainKernels:
    """With `consumes`, the model may lose the weights that they pack.

    For `threads` of None they share torch's. Otherwise they use the engine's pool, which survives
    a fork and a busy machine, and the caller should hold torch to one thread.
    """
    weight = model.output_bias
    packs = backends.choose(weight) == "cpu" and dispatch.are_plain([weight])
    count, bf16 = threads or dispatch.threads(), packs and precision == "bf16"
    native = _native.Training(frozen.KERNELS, count, bf16, own_threads=threads is not None)
    if packs:
        return PackedKernels(model, native, precision, quantized or {}, consumes)
    if precision == "int8":
        raise InputError("int8 needs the cpu backend; ask for fp32, or unset FASTNMT_BACKEND")
    return PlainKernels(model, native, precision)
