"""The task of a translator, and of a language model, which is one without a source."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fastnmt.export.pytorch import export_model
from fastnmt.language_model import LanguageModel
from fastnmt.metrics import Bleu
from fastnmt.models import Seq2Seq
from fastnmt.training.batches import Batcher, group_by_length
from fastnmt.training.folder import RunFolder
from fastnmt.training.prepare import Prepared, count_sides
from fastnmt.training.settings import TrainingSettings
from fastnmt.training.survey import TextRow
from fastnmt.training.task import Batch
from fastnmt.training.token_store import TokenStore
from fastnmt.translator import Translator

# Below this score, or on fewer sentences, BLEU is mostly chance, and the loss decides.
_LEAST_TELLING_BLEU, FEWEST_TELLING_ROWS = 5.0, 100
_SAMPLES = 3


def bleu_then_loss(figures: Mapping[str, Any], sentences: int) -> tuple[float, float]:
    """A translator's merit."""
    bleu = figures.get("bleu", 0) if sentences >= FEWEST_TELLING_ROWS else 0
    return max(bleu, _LEAST_TELLING_BLEU), -figures["loss"]


def spread(rows: Sequence[TextRow]) -> Sequence[TextRow]:
    """A few, to show as samples."""
    return rows[:: max(1, len(rows) // _SAMPLES)][:_SAMPLES]


class TranslationTask:
    def __init__(
        self,
        model: Seq2Seq,
        data: Prepared,
        settings: TrainingSettings,
        folder: RunFolder,
        about: Mapping[str, Any],
    ) -> None:
        self.model, self.data, self.settings, self.folder = model, data, settings, folder
        self._about = about
        self._candidate = folder.scratch / "candidate.safetensors"
        self._widths = [t.width for t in data.tokenizers[-count_sides(model.config) :]]
        self._batcher = Batcher(
            data.store, self._widths, settings.batch_tokens, settings.batch_sentences, settings.seed
        )
        self._bleu: Bleu | None = None

    def batches(self, position: Any) -> Iterator[Batch]:
        return self._batcher.stream(position)

    def loss(self, content: Any, bf16: bool) -> Tensor:
        tensors = self._load(self.data.store, content)
        return self.model.loss(*tensors, self.settings.label_smoothing, bf16)

    def _load(self, store: TokenStore, rows: NDArray[np.int64]) -> tuple[Tensor, Tensor, Tensor]:
        *sources, target = store.padded(rows)
        if sources:
            source, lengths = sources[0], store.sizes(rows)[:, 0] // self._widths[0]
        else:
            source = np.full((len(rows), 1), self.data.tokenizers[0].eos)
            lengths = np.ones(len(rows), np.int32)
        device = self.model.output_bias.device
        x, n, y = (torch.from_numpy(a).to(device, torch.int64) for a in (source, lengths, target))
        return x, n, y

    def validate(self) -> dict[str, float]:
        loss = self._validation_loss()
        if not math.isfinite(loss):
            raise FloatingPointError
        figures = {"loss": round(loss, 4), "perplexity": round(math.exp(min(loss, 700)), 2)}
        export_model(self.model, self.data.tokenizers, self._about).save(self._candidate)
        if not self.model.config.is_language_model:
            sources, targets = zip(*self.data.valid_text, strict=True)
            self._bleu = self._bleu or Bleu(list(map(self.data.tokenizers[1].normalize, targets)))
            translator = Translator(self._candidate, threads=torch.get_num_threads())
            results = translator.translate(sources, self.settings.valid_beam, attention=False)
            figures["bleu"] = round(self._bleu.score([result.text for result in results]), 2)
        return figures

    @torch.no_grad()
    def _validation_loss(self) -> float:
        store, settings = self.data.valid_store, self.settings
        lengths = store.sizes(np.arange(len(store))) // np.array(self._widths)
        rng = np.random.default_rng(0)
        groups = group_by_length(lengths, settings.batch_tokens, settings.batch_sentences, rng)
        total = sum(float(self.model.loss(*self._load(store, rows))) for rows in groups)
        return total / int(lengths[:, -1].sum())

    def merit(self, figures: Mapping[str, Any]) -> tuple[float, ...]:
        is_judged = self.settings.valid_metric == "bleu"
        return bleu_then_loss(figures, len(self.data.valid_text) if is_judged else 0)

    def keep(self) -> None:
        self._candidate.replace(self.folder.model)

    def samples(self) -> list[dict[str, str]]:
        """From the run's result."""
        if self.model.config.is_language_model:
            model = LanguageModel(self.folder.model, threads=torch.get_num_threads())
            drawn = model.sample(count=_SAMPLES, seed=self.settings.seed)
            return [{"sample": sample.text} for sample in drawn]
        translator = Translator(self.folder.model, threads=torch.get_num_threads())
        return [
            {"source": source, "output": translator.translate(source).text, "reference": target}
            for source, target in spread(self.data.valid_text)
        ]
