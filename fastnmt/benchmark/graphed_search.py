"""The engine's search in PyTorch on a GPU, with the encoder and the step each one CUDA graph.

A graph's shapes are fixed, so sources are padded to a multiple of 8 tokens and finished sentences
stay in the batch. Each step's bookkeeping is in its graph, and the host reads one flag after it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from fastnmt.benchmark import cuda
from fastnmt.benchmark.torch_search import Found, TorchSearch
from fastnmt.ops.functional import NO_TOKEN, pad

_PADDING = 8


@dataclass
class GraphedSearch(TorchSearch):
    """The model is on the GPU. A batch of a new shape is captured first, which takes a while."""

    _batches: dict[tuple[int, int], "_Batch"] = field(default_factory=dict)

    def __call__(self, sources: Sequence[Sequence[int]]) -> list[Found]:
        with cuda.settings(gradients=False):
            return self._in_batches(sources)

    def _batch(self, sources: Sequence[Sequence[int]]) -> list[Found]:
        width = self.model.config.source_width
        lengths = [len(ids) // width for ids in sources]
        shape = len(sources), -(-max(lengths) // _PADDING) * _PADDING
        if shape not in self._batches:
            self._batches[shape] = _Batch(self, *shape)
        return self._batches[shape].run(pad(sources), torch.tensor(lengths))


class _Batch:
    def __init__(self, search: GraphedSearch, count: int, time: int) -> None:
        self.search, self.model, self.count = search, search.model, count
        config, beam, device = self.model.config, search.beam_size, self.model.output_bias.device
        self.longest = search.steps or config.length_ratio * time
        self.source = torch.zeros(
            count, time * config.source_width, dtype=torch.long, device=device
        )
        self.lengths = torch.ones(count, dtype=torch.long, device=device)
        self.banned = torch.tensor(search.banned(), dtype=torch.long, device=device)
        self.places = torch.arange(beam, device=device)
        self.first_rows = beam * torch.arange(count, device=device)
        self.start = cuda.Graph(self._start)
        self.start()
        self.step = cuda.Graph(self._step)

    def run(self, source: Tensor, lengths: Tensor) -> list[Found]:
        self.source[:, : source.shape[1]] = source
        self.lengths.copy_(lengths)
        self.start()
        while self.step():
            pass
        found = zip(self.ids.tolist(), self.log_probs.tolist(), self.best.tolist(), strict=True)
        return [Found([i for i in ids if i != NO_TOKEN], *scores) for ids, *scores in found]

    def _start(self) -> None:
        """The tensors that it makes are the ones that every step changes in place."""
        count, beam, steps = self.count, self.search.beam_size, self.search.steps
        memory, states = self.model.encode(self.source, self.lengths)
        self.memory = [value.contiguous() for value in memory]
        self.states = [state.repeat_interleave(beam, dim=0) for state in states]
        ratio, full = self.model.config.length_ratio, self.lengths.new_full
        self.limit = full([count], steps) if steps else ratio * self.lengths
        self.width, self.length = full([count], beam), full([1], 0)
        self.tokens = full([count * beam], NO_TOKEN)
        self.history = full([count * beam, self.longest], NO_TOKEN)
        self.ids = full([count, self.longest], NO_TOKEN)
        self.best = full([count], -torch.inf, dtype=torch.float32)
        self.log_probs = self.best.clone()
        self.totals = torch.where(self.places == 0, 0, self.best[:, None])

    def _step(self) -> Tensor:
        """Whether any sentence goes on."""
        search, model = self.search, self.model
        step = model.step(model.feed(self.tokens), self.states, self.memory, self.lengths)
        log_probs = model.readout(step.features).log_softmax(-1, dtype=torch.float32)
        log_probs.index_fill_(1, self.banned, -torch.inf)
        totals, parents, tokens = search.extend(log_probs, self.totals, self.first_rows)
        totals.masked_fill_(self.places >= self.width[:, None], -torch.inf)
        torch._foreach_copy_(self.states, [state[parents.flatten()] for state in step.states])
        self.tokens.copy_(tokens.flatten())
        self.history.copy_(self.history[parents.flatten()])
        # Capturing takes steps of its own, which may pass a short limit.
        self.history.index_copy_(1, self.length.clamp(max=self.longest - 1), self.tokens[:, None])
        self.length += 1

        ended = ((tokens == search.eos) | (self.limit == self.length)[:, None]) & totals.isfinite()
        top, place = totals.masked_fill(~ended, -torch.inf).max(1)
        scores = top / self.length**search.length_penalty
        better = scores > self.best
        torch.where(better[:, None], self.history[self.first_rows + place], self.ids, out=self.ids)
        torch.where(better, top, self.log_probs, out=self.log_probs)
        torch.maximum(self.best, scores, out=self.best)
        self.width -= ended.sum(1)
        self.totals.copy_(totals.masked_fill_(ended, -torch.inf))
        longest = self.limit if search.length_penalty > 0 else self.length
        return (totals.amax(1) / longest**search.length_penalty > self.best).any()
