"""An XLM translator as a back end of the engine's search."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fastnmt import _native, frozen
from fastnmt.ops import backends, dispatch
from fastnmt.ops import functional as ops
from fastnmt.ops.recording import KERNELS
from fastnmt.xlm.cache import Cache, Integers, Lists, attend
from fastnmt.xlm.models import EncoderDecoder, Pair
from fastnmt.xlm.transformer import Linear, Text, Transformer

LENGTH_RATIO = 3
# As in csrc/engine/backend.h: rows, tokens, and a group's sentences and tokens.
_CAPACITY = (256, 4096, 64, 1024)


def translate_ids(
    model: EncoderDecoder,
    sources: Sequence[Sequence[int]],
    pair: Pair,
    *,
    beam_size: int = 1,
    max_length: int = 0,
    bf16: bool = False,
) -> list[list[int]]:
    """Each source's best translation by the model's present weights, without dropout.

    Sources end with EOS, and so does a result unless it reached `max_length` (for 0, three tokens
    for each of its source's) or the model's last position.
    """
    kernels = choose_kernels(model, dispatch.threads(), bf16)
    engine = host(model, pair, kernels)
    modes = [(module, module.training) for module in model.modules()]
    try:
        for module, _ in modes:
            module.training = False
        with kernels.in_force():
            limit = min(max_length, model.config.positions)
            found = engine.search(sources, beam_size=beam_size, max_length=limit)
    finally:
        for module, mode in modes:
            module.training = mode
    return [best[0] for best, *_ in found.hypotheses()]


class PlainKernels:
    """PyTorch's own, for any device. The output layer runs on the CPU all the same."""

    def __init__(self, model: EncoderDecoder, threads: int, bf16: bool) -> None:
        self.native = _native.Training(frozen.KERNELS, threads, False)
        self.precision = "bf16" if bf16 else "fp32"
        self.cached_type = torch.bfloat16 if bf16 else model.output_bias.dtype
        self._autocast = model.device.type, torch.bfloat16, bf16

    @contextmanager
    def in_force(self) -> Iterator[None]:
        token = KERNELS.set(self)
        try:
            with torch.inference_mode(), torch.autocast(*self._autocast):
                yield
        finally:
            KERNELS.reset(token)

    def attend(self, network: Transformer, cache: Tensor, lists: Lists, rows: Tensor) -> Tensor:
        return attend(network, rows, cache, lists)


class PackedKernels(PlainKernels):
    """Products with weights packed once, and attention that reads the cache in place."""

    def __init__(self, model: EncoderDecoder, threads: int, bf16: bool) -> None:
        super().__init__(model, threads, False)  # Products round their own factors.
        self.native = _native.Training(frozen.KERNELS, threads, bf16)
        self.precision = "bf16" if bf16 else "fp32"
        self._products = {
            id(layer.weight): self.native.product(layer.weight, layer.bias, False)
            for layer in model.modules()
            if isinstance(layer, Linear)
        }

    def linear(self, x: Tensor, weight: Tensor, _: Tensor, addend: Tensor | None) -> Tensor:
        return self._products[id(weight)](x, addend)  # type: ignore[no-any-return]

    def gelu(self, x: Tensor) -> Tensor:
        return self.native.gelu(x)  # type: ignore[no-any-return]

    def attend(self, network: Transformer, cache: Tensor, lists: Lists, rows: Tensor) -> Tensor:
        return self.native.attend(rows, cache, *lists, network.config.heads)  # type: ignore[no-any-return]


def choose_kernels(model: EncoderDecoder, threads: int, bf16: bool) -> PlainKernels:
    weight = model.output_bias
    packs = backends.choose(weight) == "cpu" and dispatch.are_plain([weight])
    return (PackedKernels if packs else PlainKernels)(model, threads, bf16)


def host(model: EncoderDecoder, pair: Pair, kernels: PlainKernels) -> _native.Engine:
    """Its searches need the kernels in force, and the model in eval mode."""
    for language in pair:
        model.language(language)
    weight, bias = (x.detach().float().cpu() for x in (model.decoder.tokens, model.output_bias))
    return _native.host_engine(
        kernels.native,
        partial(Session, model, pair, kernels),
        weight,
        bias,
        eos=model.eos,
        suppressed=model.tokenizer.suppressed(),
        positions=model.config.positions,
        length_ratio=LENGTH_RATIO,
        capacity=_CAPACITY,
        device=str(model.device),
        precision=kernels.precision,
    )


class Session:
    """One search. `_native.Session` describes its methods."""

    def __init__(self, model: EncoderDecoder, pair: Pair, kernels: PlainKernels) -> None:
        self._model, self._source_language, self._kernels = model, pair[0], kernels
        self._device = model.device
        self._language = torch.tensor(model.language(pair[1]), device=self._device)
        self._cache = Cache(model.config, self._device, kernels.cached_type)
        self._sources = Lists.empty(0, 0)  # For each slot.
        self._past = Lists.empty(1, 0)  # For each row of the last step.

    def _take(self, count: int) -> Integers:
        return self._cache.take(count, lambda: (self._sources, self._past))

    def _tensor(self, numbers: NDArray[np.integer]) -> Tensor:
        return torch.from_numpy(numbers).to(self._device)

    def encode(self, slots: Integers, sources: list[list[int]]) -> None:
        model = self._model
        rows = model.encode(ops.pad(sources), self._source_language).rows
        lists = Lists.empty(len(sources), len(rows) // len(sources))
        lists.lengths[:] = [len(ids) + 1 for ids in sources]
        is_real = lists.is_listed()
        rows = rows.index_select(0, self._tensor(is_real.ravel().nonzero()[0]))
        lists.places[is_real] = places = self._take(len(rows))
        where = self._tensor(places).long()
        for block, cache in zip(model.decoder.blocks, self._cache.layers, strict=True):
            cache.index_copy_(0, where, block.memory.forward(rows))
        self._sources = self._sources.with_room(slots.max() + 1, is_real.shape[1])
        self._sources.places[slots, : is_real.shape[1]], self._sources.lengths[slots] = lists

    def release(self, slots: Integers) -> None:
        self._sources.lengths[slots] = 0

    def advance(self, slots: Integers, parents: Integers, tokens: Integers) -> Tensor:
        network, count, starts = self._model.decoder, len(slots), parents < 0
        positions = self._past.lengths[parents]
        positions[starts], tokens[starts] = 0, self._model.eos
        longest = positions.max()
        places = np.empty((count, longest + 1), np.int32)
        places[:, :longest] = self._past.places[parents, :longest]
        self._past = Lists(places, positions)  # What no row continues is free from here on.
        places[np.arange(count), positions] = self._take(count)
        self._past, sources = Lists(places, positions + 1), self._sources.of(slots)

        x = network.embed(Text(self._tensor(tokens), self._language, self._tensor(positions)))
        for block, cache in zip(network.blocks, self._cache.layers, strict=True):
            read = partial(self._kernels.attend, network, cache)
            x = block.forward(x, partial(read, self._past), partial(read, sources))
        return x.float().cpu()
