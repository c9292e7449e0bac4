"""Corpus BLEU and chrF, by sacreBLEU."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple

from sacrebleu.metrics.bleu import BLEU
from sacrebleu.metrics.chrf import CHRF

from fastnmt.errors import InputError

# The tokenizers that need no download and no further package.
TOKENIZERS = ("13a", "zh", "intl", "char", "none")
_LINES_AT_ONCE = 100
_HAN = re.compile("[\u3400-\u9fff]")


class Metric(NamedTuple):
    name: str
    score: float
    signature: str


class _SmallCHRF(CHRF):
    """Holds the n-grams of a few references at a time; they take 50 KB a sentence."""

    def _extract_corpus_statistics(self, hypotheses: Sequence[str], references: Any) -> Any:
        statistics = []
        for start in range(0, len(hypotheses), _LINES_AT_ONCE):
            ours, *theirs = (x[start : start + _LINES_AT_ONCE] for x in (hypotheses, *references))
            statistics += super()._extract_corpus_statistics(ours, theirs)
        return statistics


def corpus_metrics(
    hypotheses: Sequence[str], references: Sequence[Sequence[str]], tokenize: str | None = None
) -> list[Metric]:
    """`references` holds one or more lists, each as long as `hypotheses`. Text is put in NFC."""
    if not hypotheses:
        raise InputError("there are no lines to evaluate")
    ours, *theirs = map(composed, (hypotheses, *references))
    results = []
    for metric in (BLEU(tokenize=choose_tokenizer(theirs[0], tokenize)), _SmallCHRF()):
        score = metric.corpus_score(ours, theirs)
        results.append(Metric(score.name, score.score, str(metric.get_signature())))
    return results


class Bleu:
    """`corpus_metrics`' BLEU against one or more lists of references, which are prepared once."""

    def __init__(self, *references: Sequence[str], tokenize: str | None = None) -> None:
        lists = list(map(composed, references))
        # `force` silences a warning about output that looks tokenised.
        self._metric = BLEU(
            tokenize=choose_tokenizer(lists[0], tokenize), references=lists, force=True
        )
        self.signature = str(self._metric.get_signature())

    def score(self, hypotheses: Sequence[str]) -> float:
        return float(self._metric.corpus_score(composed(hypotheses), None).score)


def composed(lines: Sequence[str]) -> list[str]:
    return [unicodedata.normalize("NFC", line) for line in lines]


def choose_tokenizer(references: Sequence[str], wanted: str | None = None) -> str:
    """`wanted`, or else `zh` where most lines hold Chinese characters and `13a` otherwise."""
    if wanted is None:
        chinese = sum(bool(_HAN.search(line)) for line in references)
        return "zh" if 2 * chinese > len(references) else "13a"
    if wanted not in TOKENIZERS:
        raise InputError(f"tokenize is {wanted!r}; choose from {', '.join(TOKENIZERS)}")
    return wanted
