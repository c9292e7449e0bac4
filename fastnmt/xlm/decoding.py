"""An XLM translator as a back end of the engine's search."""

from collections.abc import Sequence
from functools import partial
from itertools import chain, groupby

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fastnmt import _native
from fastnmt.xlm.cache import Cache, Integers, Lists
from fastnmt.xlm.kernels import PlainKernels, choose_kernels
from fastnmt.xlm.models import EncoderDecoder, Pair
from fastnmt.xlm.transformer import Text

_LENGTH_RATIO = 3
# As in csrc/engine/backend.h: rows, tokens, and a group's sentences and tokens.
_CAPACITY = (256, 4096, 64, 512)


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
    engine = host(model, pair, choose_kernels(model, None, "bf16" if bf16 else "fp32"))
    limit = min(max_length, model.config.positions)
    training = [module for module in model.modules() if module.training]
    try:
        for module in training:
            module.training = False
        found = engine.search(sources, beam_size=beam_size, max_length=limit)
    finally:
        for module in training:
            module.training = True
    return [best[0] for best, *_ in found.hypotheses()]


def host(model: EncoderDecoder, pair: Pair, kernels: PlainKernels) -> _native.Engine:
    """Its searches need the model in eval mode."""
    source, target = (torch.tensor(model.language(code), device=kernels.device) for code in pair)
    return _native.host_engine(
        kernels.native,
        partial(Session, model, source, target, kernels),
        *kernels.packable("decoder.tokens", model.decoder.tokens, model.output_bias),
        eos=model.eos,
        suppressed=model.tokenizer.suppressed(),
        positions=model.config.positions,
        length_ratio=_LENGTH_RATIO,
        capacity=_CAPACITY,
        device=str(kernels.device),
        precision=kernels.precision,
    )


class Session:
    """One search. `_native.Session` describes its methods."""

    def __init__(
        self, model: EncoderDecoder, source: Tensor, target: Tensor, kernels: PlainKernels
    ) -> None:
        self._model, self._kernels = model, kernels
        self._source_language, self._target_language = source, target
        self._cache = Cache(model.config, kernels.device, kernels.cached_type)
        self._sources = Lists.empty(0, 0)  # For each slot.
        self._past = Lists.empty(1, 0)  # For each row of the last step.

    def _take(self, count: int) -> Integers:
        return self._cache.take(count, lambda: (self._sources, self._past))

    def _tensor(self, numbers: NDArray[np.integer]) -> Tensor:
        return torch.from_numpy(numbers).to(self._kernels.device)

    def encode(self, slots: Integers, sources: list[list[int]]) -> None:
        opened = [[self._model.eos, *ids] for ids in sources]
        time = max(map(len, opened))
        lists = Lists.empty(len(opened), time)
        lists.lengths[:] = [len(ids) for ids in opened]
        is_real = lists.is_listed()
        with self._kernels.in_force():
            rows = self._run_encoder(opened, is_real.nonzero()[1])
            lists.places[is_real] = places = self._take(len(rows))
            where = self._tensor(places).long()
            for block, cache in zip(self._model.decoder.blocks, self._cache.layers, strict=True):
                cache.index_copy_(0, where, block.memory.forward(rows))
        self._sources = self._sources.with_room(int(slots.max()) + 1, time)
        self._sources.places[slots, :time], self._sources.lengths[slots] = lists

    def _run_encoder(self, opened: list[list[int]], positions: NDArray[np.integer]) -> Tensor:
        """Without padding: the search sorts by length, and equal lengths attend together."""
        network = self._model.encoder
        runs = [(len(list(run)), length) for length, run in groupby(map(len, opened))]
        sizes = [count * length for count, length in runs]

        def attend(rows: Tensor) -> Tensor:
            parts = []
            for part, (count, _) in zip(rows.split_with_sizes(sizes), runs, strict=True):
                query, keys, values = network.heads(part, count)
                parts.append(network.attend(query, keys, values, None))
            return torch.cat(parts) if parts[1:] else parts[0]

        tokens = self._tensor(np.fromiter(chain(*opened), np.int32))
        x = network.embed(Text(tokens, self._source_language, self._tensor(positions)))
        for block in network.blocks:
            x = block.forward(x, attend, None)
        return x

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
        with self._kernels.in_force():
            places[np.arange(count), positions] = self._take(count)
            self._past, sources = Lists(places, positions + 1), self._sources.of(slots)
            text = Text(self._tensor(tokens), self._target_language, self._tensor(positions))
            x = network.embed(text)
            for block, cache in zip(network.blocks, self._cache.layers, strict=True):
                read = partial(self._kernels.attend, network, cache)
                x = block.forward(x, partial(read, self._past), partial(read, sources))
            return x.float().cpu()
