"""`train`: from text to a run's folder, as `fastnmt train` does."""

import math
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
import torch

from fastnmt.export.pytorch import load_model
from fastnmt.language_model import LanguageModel
from fastnmt.models import ModelConfig, Seq2Seq, initialize
from fastnmt.text.spelling import spell_vocabulary
from fastnmt.training.alignment import describe_misalignment
from fastnmt.training.folder import Record, RunFolder
from fastnmt.training.loop import Control
from fastnmt.training.prepare import Prepared, count_sides, load_prepared, prepare
from fastnmt.training.run import Result, checked, describe_model, run
from fastnmt.training.settings import DEFAULT_PRESET, TrainingSettings, resolve_settings
from fastnmt.training.survey import Survey, TextRow, survey_text
from fastnmt.training.translation import TranslationTask
from fastnmt.training.vocabulary import Tokenizers, fit_config
from fastnmt.training.workers import Workers
from fastnmt.translator import Translator

__all__ = ["Control", "Result", "train"]


@dataclass
class _Start:
    """A model to fine-tune."""

    model: Seq2Seq
    tokenizers: Tokenizers
    about: Record
    digest: str

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "_Start":
        model = load_model(path)
        loaded = (LanguageModel if model.config.is_language_model else Translator)(path, threads=1)
        tokenizers = loaded.source_tokenizer, loaded.target_tokenizer
        return cls(model, tokenizers, loaded.about, describe_model(path))


def train(
    text: Iterable[TextRow],
    folder: str | os.PathLike[str],
    valid: Iterable[TextRow] | None = None,
    *,
    preset: str = DEFAULT_PRESET,
    settings: Mapping[str, Any] | None = None,
    init_from: str | os.PathLike[str] | None = None,
    device: str = "cpu",
    control: Control | None = None,
) -> Result:
    """Train in `folder`, or go on with the same run there. Under torchrun, every process calls it.

    `text` holds (source, target) rows, or (target,) for a language model, and is read twice: a
    list, or a `fastnmt.text.corpus.Corpus`. Without `valid`, some rows are held out.
    """
    control = checked(control)
    start = None if init_from is None else _Start.load(init_from)
    changes = dict(settings or {})
    if start and "source_language" in start.about:
        changes.setdefault("source_language", start.about["source_language"])
    config, chosen = resolve_settings(
        preset, changes, start.model.config if start else None, is_timed=bool(control.minutes)
    )
    identity = asdict(config) | {"init_from": start.digest if start else None}
    job = _Job(text, valid, config, chosen, start)
    return run(job, folder, chosen, identity, device, control, validate_first=start is not None)


def _length_ratio(data: Prepared) -> int:
    """Twice the usual, which is large where targets are characters and sources are not."""
    store = data.valid_store
    totals = store.sizes(np.arange(len(store))).sum(0)
    return math.ceil(2 * int(totals[-1]) * data.tokenizers[0].width / int(totals[0]))


@dataclass
class _Job:
    text: Iterable[TextRow]
    valid: Iterable[TextRow] | None
    config: ModelConfig
    settings: TrainingSettings
    earlier: _Start | None
    surveys: dict[str, Survey] = field(default_factory=dict)
    misaligned: str | None = None
    repeated: float = 0.0

    def survey(self) -> dict[str, str]:
        self.text = list(self.text) if isinstance(self.text, Iterator) else self.text
        sides = count_sides(self.config)
        self.surveys["training"] = survey_text(self.text, sides, self.settings.vocab_sample)
        if self.valid is not None:
            self.valid = list(self.valid)
            self.surveys["validation"] = survey_text(self.valid, sides, 0)
        uses = "training", "validation"
        return {f"the {use} text": str(self.surveys.get(use, "held out")) for use in uses}

    def prepare(self, folder: RunFolder) -> None:
        if count_sides(self.config) == 2:
            self.misaligned = describe_misalignment(self.surveys)
        tokenizers = self.earlier.tokenizers if self.earlier else None
        valid, survey = None if self.valid is None else list(self.valid), self.surveys["training"]
        self.repeated = round(survey.repeated, 4)
        prepare(self.text, survey, valid, self.config, self.settings, folder, tokenizers)

    def start(self, folder: RunFolder, workers: Workers) -> tuple[TranslationTask, Record]:
        data = load_prepared(folder, self.config)
        model = self._build_model(data).to(workers.device)
        about = {"source_language": self.settings.source_language}
        if self.earlier and (note := self.earlier.about.get("note")):  # It may hold a credit.
            about["note"] = f"Fine-tuned from a model whose note was: {note}"
        facts = {**data.counts, "repeated": self.repeated, "misaligned": self.misaligned}
        facts["config"] = asdict(model.config)
        return TranslationTask(model, data, self.settings, folder, about), facts

    def _build_model(self, data: Prepared) -> Seq2Seq:
        tokenizers = data.tokenizers
        if self.earlier:
            model = Seq2Seq(self.config)  # Its dropout may differ.
            model.load_state_dict(self.earlier.model.state_dict())
            return model
        config, spellings = fit_config(self.config, tokenizers), None
        config = replace(config, length_ratio=max(config.length_ratio, _length_ratio(data)))
        if config.target_input == "characters":
            spellings, alphabet = spell_vocabulary(tokenizers[1], config.word_width)
            config = replace(config, target_alphabet_size=alphabet)
        model = Seq2Seq(config)
        initialize(model, self.settings.initialization, self.settings.init_scale)
        if spellings is not None:
            model.spell_targets(torch.tensor(spellings))
        return model
