"""`pretrain`: CLM, MLM and TLM in any mix, as `fastnmt xlm pretrain` does."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from statistics import fmean
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fastnmt.errors import InputError
from fastnmt.stored import ModelPath
from fastnmt.training.batches import Batcher
from fastnmt.training.folder import Record, RunFolder
from fastnmt.training.loop import Control
from fastnmt.training.run import Result, checked, run
from fastnmt.training.task import Batch
from fastnmt.training.workers import Workers
from fastnmt.xlm.corpora import Corpora, Stores, all_batches, load_rows
from fastnmt.xlm.files import save_model
from fastnmt.xlm.initialization import start_bias, start_local
from fastnmt.xlm.mixture import Lesson, Source, mix, streams
from fastnmt.xlm.models import Pretrained
from fastnmt.xlm.names import all_languages, as_pair, is_pair
from fastnmt.xlm.objectives import count_selected, masked, next_tokens, side_by_side
from fastnmt.xlm.perplexity import Measured, measure, measure_batches
from fastnmt.xlm.sampling import draw_language, language_shares
from fastnmt.xlm.settings import DEFAULT_PRESET, PretrainingSettings, resolve_settings
from fastnmt.xlm.start import Start, Vocabulary
from fastnmt.xlm.texts import Texts
from fastnmt.xlm.transformer import Config, Text

OBJECTIVES = ("clm", "mlm", "tlm")


def pretrain(
    text: Texts,
    folder: str | os.PathLike[str],
    valid: Texts | None = None,
    *,
    vocabulary: Vocabulary = None,
    objectives: Sequence[str] = (),
    preset: str = DEFAULT_PRESET,
    settings: Mapping[str, Any] | None = None,
    init_from: ModelPath = None,
    device: str = "cpu",
    control: Control | None = None,
) -> Result:
    """Pretrain in `folder`, or go on with the same run there. The objectives take turns.

    By default they are "mlm" for the corpora in one language, and "tlm" for those in two.
    """
    control = checked(control)
    corpora = Corpora(text, valid, text)
    objectives = _check_objectives(objectives, list(corpora.text), list(corpora.valid))
    languages = all_languages(text)
    for code in all_languages(corpora.valid):
        if code not in languages and init_from is None:
            raise InputError(f"there is validation text in {code}, but no training text")
    start = Start([init_from], vocabulary, all_languages([*text, *corpora.valid]), (Pretrained,))
    config, chosen = resolve_settings(
        PretrainingSettings, preset, settings, start.config, bool(control.minutes)
    )
    if config.stream_length > config.positions:
        raise InputError(
            f"stream_length is {config.stream_length}; the model has {config.positions} positions, "
            "so set it to that or less"
        )
    identity: Record = {
        "the command": "xlm pretrain",
        "the list of objectives": " ".join(objectives),
    }
    identity |= asdict(config) | start.identity(init_from=init_from)
    job = _Job(corpora, start, config, chosen, objectives)
    return run(job, folder, chosen, identity, device, control, validate_first=bool(start.models))


def _reads(objective: str, name: str) -> bool:
    return is_pair(name) == (objective == "tlm")


def _check_objectives(given: Sequence[str], names: list[str], valid: list[str]) -> list[str]:
    given = [given] if isinstance(given, str) else given
    chosen = list(given) or [o for o in ("mlm", "tlm") if any(_reads(o, name) for name in names)]
    for objective in chosen:
        if objective not in OBJECTIVES:
            raise InputError(f"{objective!r} is no objective; choose from {', '.join(OBJECTIVES)}")
        if not any(_reads(objective, name) for name in names):
            raise InputError(f"{objective} needs {'--pairs' if objective == 'tlm' else '--text'}")
    for name in (*names, *valid):
        if not any(_reads(objective, name) for objective in chosen):
            needed = "tlm" if is_pair(name) else "clm or mlm"
            raise InputError(f"no objective reads the {name} text; add {needed}, or leave it out")
    return chosen


@dataclass
class _Job:
    corpora: Corpora
    earlier: Start
    config: Config
    settings: PretrainingSettings
    objectives: list[str]

    def survey(self) -> Mapping[str, str]:
        return self.corpora.survey()

    def prepare(self, folder: RunFolder) -> None:
        limit = self.config.positions - 2
        self.corpora.prepare(folder.scratch, self.earlier.tokenizer, self.settings, limit, True)

    def start(self, folder: RunFolder, workers: Workers) -> tuple["PretrainingTask", Record]:
        tokenizer, old = self.earlier.tokenizer, next(iter(self.earlier.models.values()), None)
        languages = old.languages if old else all_languages(self.corpora.text)
        model = Pretrained(self.config, tokenizer, languages, sorted(set(self.objectives)))
        stores = self.corpora.load(folder.scratch, tokenizer)
        if old:
            model.load_state_dict(old.state_dict())
        elif self.settings.initialization == "local":
            start_local(model.network)
            power = 1 if model.objectives == ["clm"] else 1 - self.settings.mask_alpha
            start_bias(model.output_bias, stores.counts, power)
        task = PretrainingTask(
            model.to(workers.device), stores, self.settings, self.objectives, folder, workers.count
        )
        teaches = ", ".join(map(str, task.sources))
        return task, stores.facts | {"teaches": teaches, "config": asdict(self.config)}


class PretrainingTask:
    def __init__(
        self,
        model: Pretrained,
        stores: Stores,
        settings: PretrainingSettings,
        objectives: Sequence[str],
        folder: RunFolder,
        processes: int,
    ) -> None:
        self.model, self.stores, self.settings = model, stores, settings
        self._objectives, self._folder, self._processes = objectives, folder, processes
        self._names = {o: [n for n in stores.training if _reads(o, n)] for o in objectives}
        self._shares = {
            objective: language_shares(
                [len(stores.training[n]) for n in names], settings.language_alpha
            )
            for objective, names in self._names.items()
        }
        lessons = [Lesson(o, name) for o, names in self._names.items() for name in names]
        self.sources = {
            lesson: Source(partial(self._batches, lesson), stores.training[lesson.name].tokens)
            for lesson in lessons
        }
        self._weights = torch.from_numpy(
            np.maximum(stores.counts, 1) ** -settings.mask_alpha
        ).float()

    def _batches(self, lesson: Lesson, position: Any) -> Iterator[Batch]:
        """Their examples are the tokens that will be predicted."""
        settings, store = self.settings, self.stores.training[lesson.name]
        length, rows = self.model.config.stream_length, settings.batch_sentences
        if lesson.objective == "tlm":
            batcher = Batcher(store, [1, 1], settings.pair_batch_tokens // 2, rows, settings.seed)
            batches = batcher.stream(position)
        else:
            rows = rows or max(1, settings.batch_tokens // length)
            batches = streams(store, length, rows, settings.seed, position)
        for batch in batches:
            if lesson.objective == "tlm":
                count = count_selected(int(store.sizes(batch.content).sum()), settings.mask_share)
            elif lesson.objective == "mlm":
                count = count_selected(len(batch.content) * (length - 1), settings.mask_share)
            else:
                count = batch.tokens
            yield batch._replace(examples=count, tokens=count)

    def _plan(self, update: int) -> tuple[Lesson, float]:
        objective = self._objectives[update % len(self._objectives)]
        drawn = draw_language(self._shares[objective], self.settings.seed, update)
        return Lesson(objective, self._names[objective][drawn]), 1.0

    def batches(self, position: Any) -> Iterator[Batch]:
        return mix(self.sources, self._plan, self.settings.accumulate * self._processes, position)

    def example(self, content: Any) -> tuple[Text, Tensor]:
        (objective, name), _, rows = content
        model, store = self.model, self.stores.training[name]
        if objective == "tlm":
            source, target = load_rows(store, rows)
            text = side_by_side(model, source, target, as_pair(name))
        else:
            length = model.config.stream_length + (objective == "clm")
            tokens = torch.from_numpy(store.stream(rows, length))
            if objective == "clm":
                return next_tokens(tokens, model.language(name))
            text = Text.of(tokens, model.language(name))
        return masked(model, text, self.settings.mask_share, self._weights)

    def loss(self, content: Any, bf16: bool) -> Tensor:
        return self.model.loss(*self.example(content), content[0].objective == "clm", bf16)

    def validate(self) -> dict[str, float]:
        measured = {
            Lesson(objective, name): self._measure(objective, name)
            for objective in self._names
            for name in self.stores.valid
            if _reads(objective, name)
        }
        loss = fmean(one.loss / one.tokens for one in measured.values())
        if not math.isfinite(loss):
            raise FloatingPointError
        parts = {f"perplexity/{key}": round(one.perplexity, 2) for key, one in measured.items()}
        return {"loss": round(loss, 4), "perplexity": round(fmean(parts.values()), 2), **parts}

    def _measure(self, objective: str, name: str) -> Measured:
        model, store = self.model, self.stores.valid[name]
        if objective != "tlm":
            return measure(
                model, store.stream(np.zeros(1, np.int64), store.tokens).tolist(), name, objective
            )
        generator = torch.Generator().manual_seed(0)
        pairs = all_batches(store, self.settings.pair_batch_tokens)
        texts = (side_by_side(model, source, target, as_pair(name)) for source, target in pairs)
        return measure_batches(model, (masked(model, t, generator=generator) for t in texts), False)

    def merit(self, figures: Mapping[str, Any]) -> tuple[float, ...]:
        return -figures["perplexity"], -figures["loss"]

    def keep(self) -> None:
        save_model(self.model, self._folder.model)

    def samples(self) -> list[dict[str, str]]:
        return []
