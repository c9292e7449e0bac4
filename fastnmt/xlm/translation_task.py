"""The task of an XLM translator: denoising, back-translation and translation itself."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from statistics import fmean
from typing import Any

import torch
from torch import Generator, Tensor

from fastnmt.errors import ModelError
from fastnmt.metrics import Bleu
from fastnmt.ops.functional import NO_TOKEN, pad
from fastnmt.training.batches import Batcher
from fastnmt.training.folder import RunFolder
from fastnmt.training.task import Batch
from fastnmt.training.translation import bleu_then_loss, spread
from fastnmt.xlm.corpora import Stores, all_batches, load_rows
from fastnmt.xlm.decoding import translate_ids
from fastnmt.xlm.files import load_model, save_model
from fastnmt.xlm.mixture import Lesson, Source, mix
from fastnmt.xlm.models import EncoderDecoder
from fastnmt.xlm.names import as_pair, is_pair, reverse
from fastnmt.xlm.objectives import corrupted
from fastnmt.xlm.perplexity import Measured
from fastnmt.xlm.settings import TranslationSettings
from fastnmt.xlm.syllabus import BACK_TRANSLATE, DENOISE, SUPERVISED, Syllabus

_GROWTH, _SLACK = 1.3, 5  # A back-translation stops this far past its batch's longest source.


@contextmanager
def _diverging() -> Iterator[None]:
    """The search refuses weights and logits that are not finite."""
    try:
        yield
    except ModelError as error:
        raise FloatingPointError from error


class TranslationTask:
    def __init__(
        self,
        model: EncoderDecoder,
        stores: Stores,
        settings: TranslationSettings,
        syllabus: Syllabus,
        folder: RunFolder,
        processes: int,
    ) -> None:
        self.model, self.stores, self.settings, self.syllabus = model, stores, settings, syllabus
        self._folder, self._processes = folder, processes
        # Each direction that has validation pairs, with their name.
        self._judged = {
            way: name
            for way in syllabus.directions
            for name in (way, reverse(way))
            if name in stores.valid
        }

    def _batches(self, lesson: Lesson, position: Any) -> Iterator[Batch]:
        settings, name = self.settings, self.syllabus.corpus(lesson)
        store = self.stores.training[name]
        # Lessons that share a corpus go through it in different orders.
        seed = settings.seed * len(self.syllabus.lessons) + self.syllabus.lessons.index(lesson)
        widths = [1] * (1 + is_pair(name))
        batcher = Batcher(store, widths, settings.batch_tokens, settings.batch_sentences, seed)
        target = 0 if name != lesson.name else -1
        for batch in batcher.stream(position):
            tokens = int(store.sizes(batch.content)[:, target].sum())
            yield batch._replace(examples=tokens, tokens=tokens)

    def batches(self, position: Any) -> Iterator[Batch]:
        sources = {
            lesson: Source(
                partial(self._batches, lesson),
                self.stores.training[self.syllabus.corpus(lesson)].tokens,
            )
            for lesson in self.syllabus.lessons
        }
        turn = partial(self.syllabus.turn, self.settings)
        return mix(sources, turn, self.settings.accumulate * self._processes, position)

    def loss(self, content: Any, bf16: bool) -> Tensor:
        lesson, weight, rows = content
        name = self.syllabus.corpus(lesson)
        sides = load_rows(self.stores.training[name], rows)
        example = self.example(lesson, sides if name == lesson.name else sides[::-1], bf16)
        return float(weight) * self.model.loss(*example, self.settings.label_smoothing, bf16)

    def example(
        self,
        lesson: Lesson,
        sides: Sequence[Tensor],
        bf16: bool = False,
        generator: Generator | None = None,
    ) -> tuple[Tensor, Tensor, tuple[str, str]]:
        """The source, the target and their languages. The target is the last of `sides`."""
        model, settings, (source, target) = self.model, self.settings, (sides[0], sides[-1])
        if lesson.objective == DENOISE:
            noise = settings.word_shuffle, settings.word_drop, settings.word_blank
            return corrupted(model, target, *noise, generator), target, (lesson.name, lesson.name)
        if lesson.objective == BACK_TRANSLATE:
            limit = min(int(_GROWTH * target.shape[1]) + _SLACK, model.config.positions - 2)
            rows = [[i for i in row if i != NO_TOKEN] for row in target.tolist()]
            way = as_pair(reverse(lesson.name))
            with _diverging():
                found = translate_ids(model, rows, way, max_length=limit, bf16=bf16)
            source = pad([ids if ids[-1] == model.eos else [*ids, model.eos] for ids in found])
        return source, target, as_pair(lesson.name)

    def validate(self) -> dict[str, float]:
        """On pairs if there are any, and otherwise on the way there and back."""
        if self._judged:
            names = {Lesson(SUPERVISED, way): name for way, name in self._judged.items()}
        else:
            lessons = self.syllabus.lessons
            names = {
                one: n for one in lessons if (n := self.syllabus.corpus(one)) in self.stores.valid
            }
        measured = {lesson: self._measure(lesson, name) for lesson, name in names.items()}
        loss = fmean(one.loss / one.tokens for one in measured.values())
        if not math.isfinite(loss):
            raise FloatingPointError
        figures = {"loss": round(loss, 4), "perplexity": round(Measured(loss, 1).perplexity, 2)}
        figures |= {f"perplexity/{key}": round(m.perplexity, 2) for key, m in measured.items()}
        if scores := {f"bleu/{way}": round(self._bleu(way), 2) for way in self._judged}:
            figures |= {"bleu": round(fmean(scores.values()), 2), **scores}
        return figures

    @torch.no_grad()
    def _measure(self, lesson: Lesson, name: str) -> Measured:
        loss, tokens, generator = 0.0, 0, Generator().manual_seed(0)
        for sides in all_batches(self.stores.valid[name], self.settings.batch_tokens):
            sides = sides if name == lesson.name else sides[::-1]
            loss += float(self.model.loss(*self.example(lesson, sides, generator=generator)))
            tokens += int((sides[-1] != NO_TOKEN).sum())
        return Measured(loss, tokens)

    def _valid_pairs(self, way: str) -> list[Sequence[str]]:
        name = self._judged[way]
        return [row if name == way else row[::-1] for row in self.stores.valid_text[name]]

    def _translate(self, model: EncoderDecoder, lines: Sequence[str], way: str) -> list[str]:
        sources = model.tokenizer.encode_many(lines)
        with _diverging():
            found = translate_ids(model, sources, as_pair(way), beam_size=self.settings.valid_beam)
        return list(map(model.tokenizer.decode, found))

    def _bleu(self, way: str) -> float:
        sources, targets = zip(*self._valid_pairs(way), strict=True)
        references = list(map(self.model.tokenizer.normalize, targets))
        return Bleu(references).score(self._translate(self.model, sources, way))

    def merit(self, figures: Mapping[str, Any]) -> tuple[float, ...]:
        if not self._judged:
            # Copying would win a round trip, so the latest is kept. It alone has no number yet.
            return (figures.get("updates", math.inf),)
        if self.syllabus.denoising:  # Its loss on true pairs rises while it still learns.
            return figures["bleu"], -figures["loss"]
        return bleu_then_loss(figures, sum(map(len, map(self._valid_pairs, self._judged))))

    def keep(self) -> None:
        save_model(self.model, self._folder.model)

    def samples(self) -> list[dict[str, str]]:
        model = load_model(self._folder.model, EncoderDecoder)
        if self._judged:
            way = next(iter(self._judged))
            rows = spread(self._valid_pairs(way))
        else:
            way = next(w for w in self.syllabus.directions if as_pair(w)[0] in self.stores.valid)
            rows = spread(self.stores.valid_text[as_pair(way)[0]])
        outputs = self._translate(model, [row[0] for row in rows], way)
        return [
            {"source": row[0], "output": output} | ({"reference": row[1]} if row[1:] else {})
            for row, output in zip(rows, outputs, strict=True)
        ]
