"""The engine's search in plain PyTorch: a peer for the benchmarks and a reference for the tests.

It sorts by length, shares each sentence's memory between its rows, runs the first step on one row,
drops finished sentences from the batch, and stops as early as the engine does.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from fastnmt.models import Seq2Seq
from fastnmt.ops.functional import NO_TOKEN, pad


class Found(NamedTuple):
    ids: list[int]
    log_prob: float
    score: float


@dataclass
class TorchSearch:
    model: Seq2Seq
    beam_size: int = 5
    length_penalty: float = 1.0
    batch_size: int = 64
    eos: int = 0
    suppressed: Sequence[int] = ()
    steps: int = 0  # If not 0, every hypothesis gets exactly this many tokens.

    def __call__(self, sources: Sequence[Sequence[int]]) -> list[Found]:
        """The best hypothesis for each source."""
        with torch.inference_mode():
            return self._in_batches(sources)

    def banned(self) -> list[int]:
        return [*self.suppressed, *[self.eos] * bool(self.steps)]

    def _in_batches(self, sources: Sequence[Sequence[int]]) -> list[Found]:
        order = sorted(range(len(sources)), key=lambda i: len(sources[i]))
        found: dict[int, Found] = {}
        for start in range(0, len(order), self.batch_size):
            batch = order[start : start + self.batch_size]
            found.update(zip(batch, self._batch([sources[i] for i in batch]), strict=True))
        return [found[i] for i in range(len(sources))]

    def _batch(self, sources: Sequence[Sequence[int]]) -> list[Found]:
        count = len(sources)
        lengths = torch.tensor([len(ids) // self.model.config.source_width for ids in sources])
        memory, states = self.model.encode(pad(sources), lengths)
        memory = [value.contiguous() for value in memory]
        banned = torch.tensor(self.banned(), dtype=torch.long)
        found = [Found([], 0.0, 0.0)] * count

        # For each sentence still in the batch:
        sentence = torch.arange(count)
        limit = (
            torch.full([count], self.steps)
            if self.steps
            else self.model.config.length_ratio * lengths
        )
        width = torch.full([count], self.beam_size)
        totals = states[0].new_zeros(count, 1)  # (sentences, beam); -inf where a row is not live
        best = states[0].new_full([count], -torch.inf)
        history = torch.full([count, 1], NO_TOKEN)  # (rows, tokens)
        while len(sentence):
            step = self.model.step(self.model.feed(history[:, -1]), states, memory, lengths)
            log_probs = self.model.readout(step.features).log_softmax(-1)
            totals, parents, tokens = self.extend(
                log_probs.index_fill_(1, banned, -torch.inf),
                totals,
                totals.shape[1] * torch.arange(len(totals)),
            )
            totals.masked_fill_(torch.arange(totals.shape[1]) >= width[:, None], -torch.inf)
            length = history.shape[1]

            ended = ((tokens == self.eos) | (limit == length)[:, None]) & totals.isfinite()
            top, place = totals.masked_fill(~ended, -torch.inf).max(1)
            scores = top / length**self.length_penalty
            for i in (scores > best).nonzero()[:, 0].tolist():
                ids = [*history[parents[i, place[i]], 1:].tolist(), int(tokens[i, place[i]])]
                found[sentence[i]] = Found(ids, float(top[i]), float(scores[i]))
            best, width = best.maximum(scores), width - ended.sum(1)
            totals.masked_fill_(ended, -torch.inf)

            longest = limit if self.length_penalty > 0 else length
            keep = totals.amax(1) / longest**self.length_penalty > best
            if not keep.all():
                memory = [value[keep] for value in memory]
                sentence, limit, width, best, lengths, totals, parents, tokens = (
                    x[keep]
                    for x in (sentence, limit, width, best, lengths, totals, parents, tokens)
                )
            states = [state[parents.flatten()] for state in step.states]
            history = torch.cat([history[parents.flatten()], tokens.view(-1, 1)], dim=1)
        return found

    def extend(
        self, log_probs: Tensor, totals: Tensor, first_rows: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Each sentence's best totals, with the rows they come from and their tokens."""
        sentences = len(totals)
        values, tokens = log_probs.topk(min(self.beam_size, log_probs.shape[1]))
        candidates = (values + totals.view(-1, 1)).view(sentences, -1)
        totals, places = candidates.topk(min(self.beam_size, candidates.shape[1]))
        parents = places // values.shape[1] + first_rows[:, None]
        return totals, parents, tokens.view(sentences, -1).gather(1, places)
