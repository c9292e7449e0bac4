"""One update from several batches, which one process or several compute."""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from fastnmt.ops import has_fast_bf16
from fastnmt.training.optimizer import Optimizer
from fastnmt.training.settings import LoopSettings
from fastnmt.training.task import Batch, Task
from fastnmt.training.workers import Workers


class _Loss(nn.Module):
    """DistributedDataParallel follows only `forward`."""

    def __init__(self, task: Task, bf16: bool) -> None:
        super().__init__()
        self.model, self.task, self.bf16 = task.model, task, bf16

    def forward(self, content: Any) -> Tensor:
        return self.task.loss(content, self.bf16)


class Updater:
    def __init__(self, task: Task, settings: LoopSettings, workers: Workers) -> None:
        self.settings, self.workers = settings, workers
        self.batches = settings.accumulate * workers.count  # In each update.
        self.bf16 = settings.precision == "bf16" or (
            settings.precision == "auto" and has_fast_bf16(workers.device)
        )
        self.optimizer = Optimizer(dict(task.model.named_parameters()), settings)
        self._loss: nn.Module = _Loss(task, self.bf16)
        self._is_settled = workers.count == 1
        if workers.count > 1:
            self._loss = DistributedDataParallel(self._loss, gradient_as_bucket_view=True)

    def update(self, number: int, batches: Sequence[Batch], rate: float) -> tuple[float, float]:
        """The summed loss and the gradient's norm. If either is not finite, nothing changes."""
        if not self._is_settled:
            # DistributedDataParallel regroups its sums after its first pass. Spending that pass
            # here makes a resumed run round like an unbroken one.
            self._differentiate(number, batches)
            self._is_settled = True
        own_loss = self._differentiate(number, batches)
        own_norm = self.optimizer.gradient_norm() * self.workers.is_first
        loss, norm = self.workers.total(torch.stack([own_loss, own_norm]))
        if not math.isfinite(loss + norm):
            raise FloatingPointError
        self.optimizer.step(rate, norm)
        return loss, norm

    def _differentiate(self, number: int, batches: Sequence[Batch]) -> Tensor:
        workers = self.workers
        self.optimizer.clear_gradients()
        # DistributedDataParallel averages over the processes.
        scale = workers.count / sum(batch.examples for batch in batches)
        own = range(workers.rank, len(batches), workers.count)
        total = torch.zeros((), device=workers.device)
        for index in own:
            self._seed(number, index)
            waits = index != own[-1] and isinstance(self._loss, DistributedDataParallel)
            with self._loss.no_sync() if waits else nullcontext():  # type: ignore[operator]
                loss = self._loss(batches[index].content)
                torch.autograd.backward(loss * scale)
            total += loss.detach()
        return total

    def _seed(self, number: int, index: int) -> None:
        """Dropout depends only on the batch: not on the process, nor on where the run resumed."""
        seed = int(np.random.SeedSequence([self.settings.seed, number, index]).generate_state(1)[0])
        torch.default_generator.manual_seed(seed)
        if self.workers.device.type == "cuda":
            torch.cuda.manual_seed(seed)
