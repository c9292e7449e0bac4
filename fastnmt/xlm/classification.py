"""`train_classifier`: fine-tune on labelled sentence pairs, as `fastnmt xlm classify` does."""

import math
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from statistics import fmean
from typing import Any

import torch
from torch import Tensor, nn

from fastnmt.errors import InputError
from fastnmt.stored import ModelPath
from fastnmt.text.tokenizer import Tokenizer
from fastnmt.training.batches import Batcher
from fastnmt.training.folder import Record, RunFolder
from fastnmt.training.loop import Control
from fastnmt.training.run import Result, checked, run
from fastnmt.training.survey import TextRow
from fastnmt.training.task import Batch
from fastnmt.training.workers import Workers
from fastnmt.xlm.corpora import Corpora, Stores, all_batches, load_rows
from fastnmt.xlm.examples import Chained, Example
from fastnmt.xlm.files import save_model
from fastnmt.xlm.initialization import start_local
from fastnmt.xlm.mixture import Lesson, Source, mix
from fastnmt.xlm.models import Classifier, Pretrained
from fastnmt.xlm.names import all_languages, is_pair
from fastnmt.xlm.prediction import Trial, joined, unknown_label
from fastnmt.xlm.sampling import draw_language, language_shares
from fastnmt.xlm.settings import DEFAULT_PRESET, ClassificationSettings, resolve_settings
from fastnmt.xlm.start import Start, Vocabulary

Labelled = Mapping[str, Iterable[TextRow]]
"""By language, (premise, hypothesis, label) rows."""

_MOST_LABELS = 256  # They are stored like tokens, of which every vocabulary has more.


def train_classifier(
    text: Labelled,
    folder: str | os.PathLike[str],
    valid: Labelled | None = None,
    *,
    init_from: ModelPath = None,
    vocabulary: Vocabulary = None,
    trials: Sequence[Trial] = (),
    preset: str = DEFAULT_PRESET,
    settings: Mapping[str, Any] | None = None,
    device: str = "cpu",
    control: Control | None = None,
) -> Result:
    """Train in `folder`, or go on with the same run there.

    `trials` are only checked, so that a fault in one does not come to light after the training.
    """
    control = checked(control)
    corpora = _Corpora(text, valid or {})
    languages = all_languages([*text, *corpora.valid])
    start = Start([init_from], vocabulary, languages, (Pretrained, Classifier))
    config, chosen = resolve_settings(
        ClassificationSettings, preset, settings, start.config, bool(control.minutes)
    )
    old = start.models.get(init_from)
    with torch.device("meta"):
        languages = old.languages if old else all_languages(text)
        outline = Classifier(config, start.tokenizer, languages, corpora.labels)
    for code in corpora.valid:
        outline.language(code)
    for trial in trials:
        trial.check(outline)
    identity = {"the command": "xlm classify", **asdict(config)}
    identity |= start.identity(init_from=init_from)
    job = _Job(corpora, outline, old.state_dict() if old else {}, chosen)
    if not (is_tuning := isinstance(old, Classifier) and old.labels == outline.labels):
        job.weights = {k: v for k, v in job.weights.items() if k.startswith("network.")}
    return run(job, folder, chosen, identity, device, control, validate_first=is_tuning)


class _Labels(Tokenizer):
    """Lets a label be one side of a stored row."""

    proto, eos, unk = b"", 0, 0

    def __init__(self, labels: Sequence[str]) -> None:
        self._ids = {label: number for number, label in enumerate(labels)}

    @property
    def pieces(self) -> list[str]:
        return list(self._ids)

    def encode(self, text: str) -> list[int]:
        return [self._ids.get(text, self.unk), self.eos]

    def decode(self, ids: Sequence[int]) -> str:
        return self.pieces[ids[0]]

    def tokens(self, text: str) -> list[str]:
        return [text, ""]

    def normalize(self, text: str) -> str:
        return text


@dataclass
class _LabelBetween:
    """Rows are measured and batched by their first and last sides, and held out by their first."""

    rows: Iterable[TextRow]

    def __iter__(self) -> Iterator[TextRow]:
        return ((premise, label, hypothesis) for premise, hypothesis, label in self.rows)


class _Corpora(Corpora):
    def __init__(self, text: Labelled, valid: Labelled) -> None:
        if not text:
            raise InputError("there are no pairs to train on; give --train")
        for name in filter(is_pair, (*text, *valid)):
            raise InputError(f"{name} is two languages; a premise and its hypothesis share one")
        if len(text) > 1 and not valid:
            raise InputError(
                "training in several languages needs --valid: the translations of pairs that "
                "were held out would be trained on"
            )
        super().__init__(text, valid, text)
        self.counts: Counter[str] = Counter()
        for name, rows in self.text.items():
            for _, label in _labels_of(rows, f"the {name} training text"):
                self.counts[label] += 1
                if len(self.counts) > _MOST_LABELS:
                    raise InputError(
                        f"there are more than {_MOST_LABELS} labels, such as {label[:60]!r}; "
                        "the label must be the third column"
                    )
        self.labels = sorted(self.counts)
        if len(self.labels) < 2:
            found = f"only {self.labels[0]!r}" if self.labels else "none"
            raise InputError(f"the training text needs two labels or more, and has {found}")
        for name, rows in self.valid.items():
            for place, label in _labels_of(rows, f"the {name} validation text"):
                if label not in self.counts:
                    raise unknown_label(place, label, self.labels)
        for rows in (*self.text.values(), *self.valid.values()):
            rows.items = _LabelBetween(rows.items)

    def sides(self, name: str) -> int:
        return 3

    def tokenizers(self, name: str, shared: Tokenizer) -> list[Tokenizer]:
        return [shared, _Labels(self.labels), shared]


def _labels_of(rows: Any, name: str) -> Iterator[tuple[str, str]]:
    """Each label, after its place."""
    for number, row in enumerate(rows, 1):
        if (example := Example(*row)).is_blank:
            continue
        place = rows.items.place if isinstance(rows.items, Chained) else f"{name}, line {number}"
        if not example.label:
            raise InputError(f"{place}: the label is empty")
        yield place, example.label


@dataclass
class _Job:
    corpora: _Corpora
    outline: Classifier  # It has no weights.
    weights: Mapping[str, Tensor]  # To start from.
    settings: ClassificationSettings

    def survey(self) -> Mapping[str, str]:
        return self.corpora.survey()

    def prepare(self, folder: RunFolder) -> None:
        limit = (self.outline.config.positions - 3) // 2
        self.corpora.prepare(folder.scratch, self.outline.tokenizer, self.settings, limit, False)

    def start(self, folder: RunFolder, workers: Workers) -> tuple["ClassificationTask", Record]:
        config, tokenizer = self.outline.config, self.outline.tokenizer
        model = Classifier(config, tokenizer, **self.outline.facts())
        if self.settings.initialization == "local":
            start_local(model.network)
            # A small model's first state hardly depends on the text yet, and dropout's noise
            # through a random last layer would drown what little does.
            for weight in model.head.parameters():
                nn.init.zeros_(weight)
        model.load_state_dict(self.weights, strict=False)
        stores = self.corpora.load(folder.scratch, tokenizer)
        task = ClassificationTask(
            model.to(workers.device), stores, self.settings, folder, workers.count
        )
        teaches = ", ".join(f"{label} ({self.corpora.counts[label]:,})" for label in model.labels)
        return task, stores.facts | {"teaches": teaches, "config": asdict(config)}


class ClassificationTask:
    """Each update is in one language, drawn by its share of the pairs."""

    def __init__(
        self,
        model: Classifier,
        stores: Stores,
        settings: ClassificationSettings,
        folder: RunFolder,
        processes: int,
    ) -> None:
        self.model, self.stores, self.settings = model, stores, settings
        self._folder, self._processes = folder, processes
        self._lessons = [Lesson("classify", language) for language in stores.training]
        self._shares = language_shares(list(map(len, stores.training.values())), 1)

    def _batches(self, lesson: Lesson, position: Any) -> Iterator[Batch]:
        settings, store = self.settings, self.stores.training[lesson.name]
        # Translations of one file go through it in different orders.
        seed = settings.seed * len(self._lessons) + self._lessons.index(lesson)
        tokens = max(1, settings.batch_tokens // 2)
        batches = Batcher(store, [1, 1, 1], tokens, settings.batch_sentences, seed).stream(position)
        return (batch._replace(tokens=batch.examples) for batch in batches)

    def _plan(self, update: int) -> tuple[Lesson, float]:
        return self._lessons[draw_language(self._shares, self.settings.seed, update)], 1.0

    def batches(self, position: Any) -> Iterator[Batch]:
        sources = {
            lesson: Source(partial(self._batches, lesson), len(self.stores.training[lesson.name]))
            for lesson in self._lessons
        }
        return mix(sources, self._plan, self.settings.accumulate * self._processes, position)

    def _judge(self, sides: Sequence[Tensor], language: str, bf16: bool) -> tuple[Tensor, Tensor]:
        """The summed loss, and the number of right answers."""
        premises, labels, hypotheses = sides
        logits = self.model.forward(self.model.opened(joined(premises, hypotheses), language), bf16)
        answers = labels[:, 0].to(logits.device)
        loss = nn.functional.cross_entropy(logits, answers, reduction="sum")
        return loss, (logits.argmax(1) == answers).sum()

    def loss(self, content: Any, bf16: bool) -> Tensor:
        (_, language), _, rows = content
        return self._judge(load_rows(self.stores.training[language], rows), language, bf16)[0]

    @torch.no_grad()
    def validate(self) -> dict[str, float]:
        losses, parts = [], {}
        for language, store in self.stores.valid.items():
            batches = all_batches(store, self.settings.batch_tokens)
            judged = [self._judge(sides, language, False) for sides in batches]
            losses.append(sum(float(loss) for loss, _ in judged) / len(store))
            parts[f"accuracy/{language}"] = 100 * sum(int(n) for _, n in judged) / len(store)
        if not math.isfinite(loss := fmean(losses)):
            raise FloatingPointError
        figures = {"accuracy": fmean(parts.values()), **parts}
        return {"loss": round(loss, 4)} | {key: round(value, 2) for key, value in figures.items()}

    def merit(self, figures: Mapping[str, Any]) -> tuple[float, ...]:
        return figures["accuracy"], -figures["loss"]

    def keep(self) -> None:
        save_model(self.model, self._folder.model)

    def samples(self) -> list[dict[str, str]]:
        return []
