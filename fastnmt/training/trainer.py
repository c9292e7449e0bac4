"""The training loop, and the run folder that it leaves."""

import json
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fastnmt.errors import InputError
from fastnmt.export.pytorch import export_model
from fastnmt.models import ModelConfig, Seq2Seq
from fastnmt.ops.functional import NO_TOKEN
from fastnmt.stored import MODEL_NAME
from fastnmt.text.tokenizer import learn_tokenizer
from fastnmt.training import data
from fastnmt.training.settings import TrainingSettings

_WARM_UP = 0.03  # The share of training over which the rate rises. It then falls linearly to zero.
_FEWEST_BATCHES = 20  # In an epoch, so that a small corpus still gets enough updates.

Event = dict[str, Any]


def check_folder(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} already exists and is not an empty folder; choose another")


class Trainer:
    """Learns the vocabulary and builds the model; `run` trains it.

    `deadline` is a `time.monotonic()` by which `run` returns. `on_event` gets each record of the
    log, and `on_progress` the share of training that is done.
    """

    def __init__(
        self,
        pairs: Sequence[data.TextPair],
        valid_pairs: Sequence[data.TextPair] | None,
        config: ModelConfig,
        settings: TrainingSettings,
        folder: Path,
        deadline: float = math.inf,
        on_event: Callable[[Event], None] = lambda _: None,
        on_progress: Callable[[float], None] = lambda _: None,
    ) -> None:
        check_folder(folder)
        self.settings, self.folder, self.deadline = settings, folder, deadline
        self.on_event, self.on_progress = on_event, on_progress
        self.rng = np.random.default_rng(settings.seed)
        torch.manual_seed(settings.seed)

        if valid_pairs is None:
            pairs, valid_pairs = data.hold_out(pairs, settings.seed)
        if not any(source.strip() and target.strip() for source, target in pairs):
            raise InputError("no sentence pairs are left to train on; give it more text")
        self.tokenizer = learn_tokenizer(chain.from_iterable(pairs), settings.vocab_size)
        self.pairs, skipped = data.encode_pairs(pairs, self.tokenizer, settings)
        self.valid_pairs, valid_skipped = data.encode_pairs(valid_pairs, self.tokenizer, settings)
        for use, kept, counts in (
            ("training", self.pairs, skipped),
            ("validation", self.valid_pairs, valid_skipped),
        ):
            if not kept:
                raise InputError(f"no {use} pair is usable; skipped: {counts}")

        size = len(self.tokenizer)
        self.model = Seq2Seq(replace(config, source_vocab_size=size, target_vocab_size=size))
        self.optimizer = torch.optim.Adam(self.model.parameters(), betas=(0.9, 0.98), fused=True)
        self.updates = 0
        self.best_loss = math.inf

        check_folder(folder)
        folder.mkdir(parents=True, exist_ok=True)
        self._log(
            "start",
            pairs=len(self.pairs),
            skipped=skipped,
            valid_pairs=len(self.valid_pairs),
            valid_skipped=valid_skipped,
            parameters=sum(p.numel() for p in self.model.parameters()),
            config=asdict(self.model.config),
            settings=asdict(settings),
        )

    def run(self) -> None:
        """Train until the epochs or the time run out. The folder keeps the best model."""
        started = time.monotonic()
        valid_tokens = sum(len(target) for _, target in self.valid_pairs)
        tokens, busy, validated = 0, 0.0, 0
        for epochs, batch in self._batches():
            now = time.monotonic()
            # Leave time for the last validation, which is faster than training on as many tokens.
            reserve = 1.0 + (valid_tokens * busy / tokens if tokens else 0.0)
            clock = (now - started) / max(self.deadline - reserve - started, 1e-9)
            done = max(epochs / self.settings.epochs, clock)
            if done >= 1 and self.updates:
                break
            self.on_progress(done)
            share = max(min(done / _WARM_UP, (1 - done) / (1 - _WARM_UP)), 0.01)
            tokens += self._update(batch, self.settings.learning_rate * share)
            busy += time.monotonic() - now
            if self.updates % self.settings.valid_every == 0:
                self._validate(epochs, tokens / busy)
                validated = self.updates
        if validated != self.updates:
            self._validate(epochs, tokens / busy)
        self.on_progress(1.0)

    def _batches(self) -> Iterator[tuple[float, data.Batch]]:
        """Each batch, with the number of epochs before it."""
        corpus_tokens = sum(len(target) for _, target in self.pairs)
        size = min(self.settings.batch_tokens, corpus_tokens // _FEWEST_BATCHES)
        for epoch in range(self.settings.epochs):
            batches = data.plan_batches(self.pairs, size, self.rng)
            for index, pairs in enumerate(batches):
                yield epoch + index / len(batches), data.collate(pairs)

    def _loss(self, batch: data.Batch, smoothing: float) -> tuple[torch.Tensor, int]:
        """The summed loss, and the number of target tokens."""
        wanted = batch.target[batch.target != NO_TOKEN]
        loss = torch.nn.functional.cross_entropy(
            self.model(*batch), wanted, reduction="sum", label_smoothing=smoothing
        )
        return loss, len(wanted)

    def _update(self, batch: data.Batch, rate: float) -> int:
        self.model.train()
        self.optimizer.zero_grad()
        loss, tokens = self._loss(batch, self.settings.label_smoothing)
        torch.autograd.backward(loss / len(batch.source))
        norm = torch.nn.utils.clip_grad_norm_(self.model.parameters(), self.settings.clip_norm)
        self._check_finite(float(norm))
        self.optimizer.param_groups[0]["lr"] = rate
        self.optimizer.step()
        self.updates += 1
        return tokens

    @torch.no_grad()
    def _validate(self, epochs: float, speed: float) -> None:
        self.model.eval()
        batches = data.plan_batches(
            self.valid_pairs, self.settings.batch_tokens, np.random.default_rng(0)
        )
        losses, counts = zip(*(self._loss(data.collate(b), 0.0) for b in batches), strict=True)
        loss = float(sum(losses)) / sum(counts)
        self._check_finite(loss)
        is_best = loss < self.best_loss
        if is_best:
            self.best_loss = loss
            about = {"source_language": self.settings.source_language}
            tokenizers = self.tokenizer, self.tokenizer
            export_model(self.model, tokenizers, about).save(self.folder / MODEL_NAME)
        self._log(
            "validation",
            updates=self.updates,
            epochs=round(epochs, 2),
            loss=round(loss, 4),
            best=is_best,
            tokens_per_second=round(speed),
        )

    def _check_finite(self, value: float) -> None:
        if not math.isfinite(value):
            kept = f"{self.folder} keeps the best model so far"
            raise InputError(
                f"training diverged at update {self.updates + 1}; lower learning_rate"
                + (f". {kept}" if math.isfinite(self.best_loss) else "")
            )

    def _log(self, event: str, **fields: Any) -> None:
        record = {"event": event, **fields}
        with (self.folder / "log.jsonl").open("a", encoding="utf-8") as file:
            file.write(json.dumps(record) + "\n")
        self.on_event(record)
