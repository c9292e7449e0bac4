"""The probe itself: Linear, dropout, ReLU, Linear, trained until its development loss stalls."""

import math
from copy import deepcopy
from typing import NamedTuple

import torch
from torch import Tensor, nn

from fastnmt.models.parts import Linear
from fastnmt.ops import functional as ops
from fastnmt.ops.training import has_fast_bf16, training_kernels
from fastnmt.training.optimizer import Optimizer
from fastnmt.training.settings import LoopSettings

_DROPOUT, _PATIENCE = 0.5, 5
# The paper has Adam's default rate on batches of 16. It grows with the root of a larger batch.
_RATE, _PAPER_BATCH = 1e-3, 16
_FEWEST_UPDATES = 20  # In an epoch, so that a small treebank still gets enough.
_ROWS_AT_ONCE = 2048
_CLEARLY = 2  # Standard errors.
_FAINT = 0.01  # Of the typical deviation. A unit that barely moves is not blown up into noise.


class Recipe(NamedTuple):
    hidden: int = 500  # 0 is a linear classifier.
    batch_size: int = 256
    epochs: int = 30
    seed: int = 1


class Examples(NamedTuple):
    rows: Tensor  # Of the states.
    tags: Tensor


class Classifier(nn.Module):
    def __init__(self, inputs: int, hidden: int, tags: int) -> None:
        super().__init__()
        self.hidden = Linear(inputs, hidden) if hidden else None
        self.output = nn.Linear(hidden or inputs, tags)

    def _features(self, x: Tensor) -> Tensor:
        if not self.hidden:
            return x
        x = self.hidden.forward(x, activation="relu")  # It commutes with dropout.
        return ops.dropout(x, _DROPOUT) if self.training else x

    def loss(self, x: Tensor, tags: Tensor) -> Tensor:
        weight, bias = self.output.weight, self.output.bias
        with training_kernels(weight, has_fast_bf16("cpu")):
            return ops.cross_entropy(self._features(x), weight, bias, tags, 0.0)

    @torch.no_grad()
    def logits(self, states: Tensor, rows: Tensor) -> Tensor:
        return ops.linear(self._features(states[rows]), self.output.weight, self.output.bias)

    def predict(self, states: Tensor, rows: Tensor) -> Tensor:
        chunks = torch.split(rows, _ROWS_AT_ONCE)
        return torch.cat([self.logits(states, some).argmax(dim=1) for some in chunks])


def standardize(states: Tensor, training_rows: int) -> None:
    """In place, by the first rows. Layers differ in scale, which must not decide between them."""
    deviation, mean = torch.std_mean(states[:training_rows], dim=0, correction=0)
    floor = _FAINT * float(deviation.mean()) or 1.0
    states.sub_(mean).div_(deviation.clamp(min=floor))


def fit(
    states: Tensor, train: Examples, dev: Examples, tags: int, recipe: Recipe
) -> tuple[Classifier, int]:
    """The classifier with the lowest development loss, and the epoch that gave it.

    Epoch 0 answers with the tags' frequencies. It is kept unless another is clearly better: states
    cluster by tag, so a classifier that has fitted noise can get a whole cluster right by luck.
    """
    size = max(1, min(recipe.batch_size, len(train.rows) // _FEWEST_UPDATES))
    with torch.random.fork_rng([]):
        torch.manual_seed(recipe.seed)
        model = Classifier(states.shape[1], recipe.hidden, tags)
        model.output.weight.data.zero_()
        model.output.bias.data.copy_(torch.bincount(train.tags, minlength=tags).log())
        # torch.optim's classes import Dynamo, which takes longer than a small probe.
        optimizer = Optimizer(dict(model.named_parameters()), LoopSettings(beta2=0.999))
        first = best = _validate(deepcopy(model), 0, states, dev)
        for epoch in range(1, recipe.epochs + 1):
            latest = _validate(_epoch(model, optimizer, states, train, size), epoch, states, dev)
            if latest.losses.sum() < best.losses.sum():
                best = latest
            elif epoch - best.epoch >= _PATIENCE:
                break
    gains = first.losses - best.losses
    if gains.mean() <= _CLEARLY * gains.std(correction=0) / math.sqrt(len(gains)):
        best = first
    return best.model, best.epoch


def _epoch(
    model: Classifier, optimizer: Optimizer, states: Tensor, train: Examples, size: int
) -> Classifier:
    """Gives the mean of the epoch's weights. The last ones vary by two points with the seed."""
    rate = _RATE * math.sqrt(max(1, size / _PAPER_BATCH))
    mean = deepcopy(model).requires_grad_(False)
    pairs = list(zip(mean.parameters(), model.parameters(), strict=True))
    for count, batch in enumerate(torch.split(torch.randperm(len(train.rows)), size), 1):
        x = states.index_select(0, train.rows[batch])
        torch.autograd.backward(model.loss(x, train.tags[batch]))
        optimizer.step(rate, norm=0)
        optimizer.clear_gradients()
        for total, weight in pairs:
            total.lerp_(weight.detach(), 1 / count)
    return mean


class _Validation(NamedTuple):
    model: Classifier
    epoch: int
    losses: Tensor  # Each word's.


def _validate(model: Classifier, epoch: int, states: Tensor, dev: Examples) -> _Validation:
    losses = [
        nn.functional.cross_entropy(model.eval().logits(states, rows), tags, reduction="none")
        for rows, tags in zip(*(torch.split(x, _ROWS_AT_ONCE) for x in dev), strict=True)
    ]
    return _Validation(model, epoch, torch.cat(losses))
