"""`train`: from text to a run's folder, as `fastnmt train` does."""

import hashlib
import math
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fastnmt.errors import InputError
from fastnmt.export.pytorch import load_model
from fastnmt.language_model import LanguageModel
from fastnmt.models import ModelConfig, Seq2Seq, initialize
from fastnmt.stored import locate
from fastnmt.text.spelling import spell_vocabulary
from fastnmt.training.advice import advise
from fastnmt.training.alignment import find_misalignment
from fastnmt.training.curve import draw_curve
from fastnmt.training.folder import Record, RunFolder
from fastnmt.training.loop import Control, Loop
from fastnmt.training.prepare import Prepared, count_sides, load_prepared, prepare
from fastnmt.training.settings import DEFAULT_PRESET, TrainingSettings, resolve_settings
from fastnmt.training.survey import Survey, TextRow, survey_text
from fastnmt.training.translation import TranslationTask
from fastnmt.training.vocabulary import Tokenizers, fit_config
from fastnmt.training.workers import Workers, joined
from fastnmt.translator import Translator

__all__ = ["Control", "Result", "train"]

_DRAWING_SECONDS = 600  # The least time between pictures while training.


@dataclass(frozen=True)
class Result:
    folder: Path
    log: list[Record]
    was_finished: bool = False  # Before this call, which then changed nothing.

    @property
    def is_finished(self) -> bool:
        return bool(self.log) and self.log[-1]["event"] == "end"

    @property
    def best(self) -> Record | None:
        """The validation of the model in the folder."""
        return next((record for record in reversed(self.log) if record.get("best")), None)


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
        with locate(path).open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()[:16]
        return cls(model, tokenizers, loaded.about, f"checksum {digest}")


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
    control = control or Control()
    if control.started is None:
        control = replace(control, started=control.clock())
    if control.minutes is not None and not 0 < control.minutes < math.inf:
        raise InputError(f"minutes is {control.minutes}; it must be above 0, and finite")
    start = None if init_from is None else _Start.load(init_from)
    changes = dict(settings or {})
    if start and "source_language" in start.about:
        changes.setdefault("source_language", start.about["source_language"])
    config, chosen = resolve_settings(
        preset, changes, start.model.config if start else None, is_timed=bool(control.minutes)
    )

    with _explaining_full_memory(), joined(device) as workers, ExitStack() as stack:
        gpus = [workers.device] if workers.device.type == "cuda" else []
        stack.enter_context(torch.random.fork_rng(gpus))
        identity = asdict(config) | asdict(chosen)
        identity["accumulate x processes"] = identity.pop("accumulate") * workers.count
        identity |= {"minutes": control.minutes, "init_from": start.digest if start else None}
        run = _Run(config, chosen, RunFolder(Path(folder), identity), start, workers, control)
        was_finished = workers.from_first(lambda: run.open(text, valid, stack))
        if not was_finished:
            run.train()
        return Result(Path(folder), workers.from_first(run.folder.read_log), was_finished)


@contextmanager
def _explaining_full_memory() -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        # On the CPU, PyTorch has no class for it.
        if isinstance(error, MemoryError | torch.OutOfMemoryError) or "CPUAllocator" in str(error):
            raise InputError(
                "training ran out of memory; choose smaller batches (batch_tokens or "
                "batch_sentences, with accumulate to make up for them) or a smaller model"
            ) from error
        raise


def _length_ratio(data: Prepared) -> int:
    """Twice the usual, which is large where targets are characters and sources are not."""
    store = data.valid_store
    totals = store.sizes(np.arange(len(store))).sum(0)
    return math.ceil(2 * int(totals[-1]) * data.tokenizers[0].width / int(totals[0]))


@dataclass
class _Run:
    config: ModelConfig
    settings: TrainingSettings
    folder: RunFolder
    start: _Start | None
    workers: Workers
    control: Control
    misaligned: str | None = None
    drawn: float = 0.0

    def open(
        self, text: Iterable[TextRow], valid: Iterable[TextRow] | None, stack: ExitStack
    ) -> bool:
        """Claim the folder until `stack` closes, and prepare the text. True: already finished."""
        self.folder.is_finished()  # Refuses other settings without reading the text.
        text = list(text) if isinstance(text, Iterator) else text
        valid = None if valid is None else list(valid)
        sides = count_sides(self.config)
        surveys = {"training": survey_text(text, sides, self.settings.vocab_sample)}
        if valid is not None:
            surveys["validation"] = survey_text(valid, sides, 0)
        self.folder.identity["the training text"] = str(surveys["training"])
        self.folder.identity["the validation text"] = str(surveys.get("validation", "held out"))
        if self.folder.is_finished():
            return True
        stack.enter_context(self.folder.claimed())
        if sides == 2:
            self._check_alignment(surveys)
        tokenizers = self.start.tokenizers if self.start else None
        prepare(
            text, surveys["training"], valid, self.config, self.settings, self.folder, tokenizers
        )
        return False

    def _check_alignment(self, surveys: Mapping[str, Survey]) -> None:
        for use, survey in surveys.items():
            if found := find_misalignment(survey.blocks):
                self.misaligned = f"the {use} text is probably misaligned: {found}"
                return

    def train(self) -> None:
        data = load_prepared(self.folder, self.config)
        model = self._build_model(data).to(self.workers.device)
        about = {"source_language": self.settings.source_language}
        if self.start and "note" in self.start.about:  # It may hold a licence's credit.
            about["note"] = f"Fine-tuned from a model whose note was: {self.start.about['note']}"
        task = TranslationTask(model, data, self.settings, self.folder, about)
        control = replace(self.control, on_event=self._on_event)
        loop = Loop(task, self.settings, self.folder, self.workers, control)
        start = {
            **data.counts,
            "misaligned": self.misaligned,
            "parameters": sum(p.numel() for p in model.parameters()),
            "config": asdict(model.config),
            "settings": asdict(self.settings),
        }
        limit = loop.run(start, validate_first=self.start is not None)
        self.workers.from_first(lambda: self._close(loop, task, limit))

    def _on_event(self, record: Record) -> None:
        if record["event"] == "validation" and record["seconds"] > self.drawn + _DRAWING_SECONDS:
            draw_curve(self.folder.read_log(), self.folder.curve)
            self.drawn = record["seconds"]
        self.control.on_event(record)

    def _build_model(self, data: Prepared) -> Seq2Seq:
        tokenizers = data.tokenizers
        torch.default_generator.manual_seed(self.settings.seed)
        if self.start:
            model = Seq2Seq(self.config)  # Its dropout may differ.
            model.load_state_dict(self.start.model.state_dict())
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

    def _close(self, loop: Loop, task: TranslationTask, limit: str | None) -> None:
        state = loop.state
        draw_curve(state.log, self.folder.curve)
        if not limit:
            loop.log("stop", updates=state.updates, epochs=round(state.epochs, 2))
            return
        advice = advise([record for record in state.log if record["event"] == "validation"])
        loop.log(
            "end",
            limit=limit,
            updates=state.updates,
            epochs=round(state.epochs, 2),
            kept=state.best,
            samples=task.samples(),
            advice={"misaligned": self.misaligned} if self.misaligned else advice,
        )
        self.folder.mark("finished")
