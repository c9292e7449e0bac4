"""A classifier's predictions, and its accuracy on a test set."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import batched
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fastnmt.errors import InputError, TooLongError
from fastnmt.ops.functional import pad
from fastnmt.training.batches import group_by_length
from fastnmt.training.survey import TextRow
from fastnmt.xlm.examples import Example
from fastnmt.xlm.models import Classifier
from fastnmt.xlm.objectives import real_first

Z_95 = 1.96

_LINES_AT_ONCE, _TOKENS_AT_ONCE = 2048, 4096


class Prediction(NamedTuple):
    label: str
    probability: float
    answer: str  # The test set's label, if it has one.


@dataclass(frozen=True)
class Trial:
    """A test set: (premise, hypothesis) rows that can be read twice, with or without labels."""

    rows: Iterable[TextRow]
    language: str  # In which the classifier reads them, after any translation.
    name: str = "the test set"
    translate: Callable[[list[str]], list[str]] | None = None

    def check(self, model: Classifier) -> int:
        """Refuse it if `model` could not be tested on it. Gives the number of lines."""
        try:
            model.language(self.language)
        except InputError as error:
            raise InputError(f"{self.name}: {error}") from None
        lines = pairs = 0
        for lines, row in enumerate(self.rows, 1):
            if (example := Example(*row)).is_blank:
                continue
            pairs += 1
            if example.label and example.label not in model.labels:
                raise unknown_label(f"{self.name}, line {lines}", example.label, model.labels)
            if not self.translate:
                self._encode(model, lines, example)
        if not pairs:
            raise InputError(f"{self.name} is empty")
        return lines

    @torch.no_grad()
    def predict(self, model: Classifier) -> Iterator[Prediction | None]:
        """One for each row, with None for a blank one. The model must be in eval mode."""
        for chunk in batched(enumerate(self.rows, 1), _LINES_AT_ONCE):
            examples = {n: one for n, row in chunk if not (one := Example(*row)).is_blank}
            rows = [self._encode(model, *item) for item in self._translated(examples).items()]
            found = dict(zip(examples, _likeliest(model, rows, self.language), strict=True))
            for number, _ in chunk:
                yield (
                    Prediction(*found[number], examples[number].label) if number in found else None
                )

    def _translated(self, examples: dict[int, Example]) -> dict[int, Example]:
        if not self.translate:
            return examples
        lines = {text: n for n, example in examples.items() for text in example[:2]}
        try:
            new = dict(zip(lines, self.translate(list(lines)), strict=True))
        except TooLongError as error:
            number = list(lines.values())[error.indices[0]]
            raise InputError(f"{self.name}, line {number}: a sentence {error.reason}") from None
        return {n: Example(new[one.premise], new[one.hypothesis]) for n, one in examples.items()}

    def _encode(self, model: Classifier, number: int, example: Example) -> list[int]:
        most = model.config.positions - 3
        first, second = (model.tokenizer.encode_within(text, most) for text in example[:2])
        if not first or not second or len(first) + len(second) - 2 > most:
            raise InputError(
                f"{self.name}, line {number}: the pair has more than the {most:,} tokens that "
                f"the model can read{', once it is translated' * bool(self.translate)}"
            )
        return first + second


def unknown_label(place: str, label: str, labels: Sequence[str]) -> InputError:
    return InputError(f"{place}: the label {label[:60]!r} is not one of {', '.join(labels)}")


def joined(premises: Tensor, hypotheses: Tensor) -> Tensor:
    """Padded sentences, end to end in each row."""
    tokens = torch.cat([premises, hypotheses], 1)
    return tokens.gather(1, real_first(tokens))


def _likeliest(model: Classifier, rows: list[list[int]], language: str) -> list[tuple[str, float]]:
    found = [("", 0.0)] * len(rows)
    lengths = np.array([len(row) for row in rows], np.int64)[:, None]
    for group in group_by_length(lengths, _TOKENS_AT_ONCE, 0, np.random.default_rng(0)):
        logits = model.forward(model.opened(pad([rows[i] for i in group]), language))
        chances, choices = (part.tolist() for part in logits.softmax(1).max(1))
        for index, chance, choice in zip(group, chances, choices, strict=True):
            found[index] = model.labels[choice], chance
    return found


@dataclass
class Tally:
    """Of the predictions that have an answer."""

    right: int = 0
    answers: Counter[str] = field(default_factory=Counter)

    def add(self, prediction: Prediction | None) -> None:
        if prediction and prediction.answer:
            self.right += prediction.label == prediction.answer
            self.answers[prediction.answer] += 1

    def figures(self) -> dict[str, float]:
        """In percent: the accuracy, Wilson's 95% interval, and the commonest label's share."""
        count, square = self.answers.total(), Z_95**2
        middle = (self.right + square / 2) / (count + square)
        half = Z_95 * math.sqrt(self.right * (1 - self.right / count) + square / 4)
        return {
            "accuracy": 100 * self.right / count,
            "low": 100 * max(0.0, middle - half / (count + square)),
            "high": 100 * min(1.0, middle + half / (count + square)),
            "majority": 100 * max(self.answers.values()) / count,
            "pairs": count,
        }
