"""Cho et al.'s analysis of translations: BLEU against length and against unknown words."""

import random
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastnmt.analysis.advice import find_mistakes, judge_unknown
from fastnmt.analysis.bootstrap import RESAMPLES, Bootstrap, Scorer, bleu, estimate
from fastnmt.analysis.unknown import Unknown, find_unknown, words_of
from fastnmt.errors import InputError
from fastnmt.stored import open_model
from fastnmt.text.base import Tokenizer
from fastnmt.translator import Translator

Record = dict[str, Any]
Mask = NDArray[np.bool_]
Numbers = NDArray[np.int64]

SIDES = ("source", "reference")
WINDOW = 10  # The point at L holds lengths from L - 5 to L + 4.
MOST_UNKNOWN = 10
SHORT, MEDIUM, LONG = 10, 20, 30  # Words.
_COMMONEST = 20


@dataclass
class System:
    """A test set's translations, and the model that made them, if it is at hand."""

    name: str
    lines: Sequence[str]
    translator: Translator | None = None
    facts: Record = field(default_factory=dict)  # Reported as they are.


class Benchmark:
    """A test set with its unknown words. It reads the training text, so make it before decoding.

    Args:
        references: one or more lists. The first gives the lengths and the unknown words.
        translators: by name, the models whose vocabularies say what is unknown.
        training: the source and the target lines of the training text, or None for either.
    """

    def __init__(
        self,
        sources: Sequence[str],
        references: Sequence[Sequence[str]],
        translators: Mapping[str, Translator] | None = None,
        training: Sequence[Iterable[str] | None] = (None, None),
        tokenize: str | None = None,
    ) -> None:
        if not sources or not references:
            raise InputError("there are no lines to analyze")
        self.sources, self.references = sources, references
        for lines in references:
            self._check_count("a reference", lines)
        self.scorer = Scorer(references, tokenize)
        self.lengths: dict[str, Numbers] = {}
        self.unknown: dict[str, Unknown] = {}
        for side, lines, text in zip(SIDES, (sources, references[0]), training, strict=True):
            self.lengths[side] = np.array([len(words_of(line)) for line in lines])
            readers = {name: _tokenizer(one, side) for name, one in (translators or {}).items()}
            if found := find_unknown(lines, readers, text):
                self.unknown[side] = found
        self._unknown_counts = {
            side: np.array(list(map(len, found.words))) for side, found in self.unknown.items()
        }

    def _check_count(self, name: str, lines: Sequence[str]) -> None:
        if len(lines) != len(self.sources):
            raise InputError(
                f"the source has {len(self.sources):,} lines but {name} has {len(lines):,}; "
                "they must match line for line"
            )

    def analyze(self, systems: Sequence[System], examples: int = 5, seed: int = 0) -> Record:
        """What report.json holds. docs/analysis.md describes it."""
        names = [system.name for system in systems]
        if not names or len(set(names)) < len(names):
            raise InputError("there must be at least one system, and each needs a name of its own")
        for system in systems:
            self._check_count(system.name, system.lines)
        bootstrap = Bootstrap(np.stack([self.scorer.counts(s.lines) for s in systems], 1), seed)

        def points(key: str, buckets: Mapping[Any, Mask]) -> list[Record]:
            return [{key: x, **_rate(bootstrap, names, chosen)} for x, chosen in buckets.items()]

        return {
            "sentences": len(self.sources),
            "signature": self.scorer.signature,
            "resamples": RESAMPLES,
            "seed": seed,
            "systems": [{"name": s.name, **_size(s.translator), **s.facts} for s in systems],
            "advice": self._advise(systems),
            "unknown_words": {side: self._describe_unknown(side) for side in self.unknown},
            "subsets": points("name", self._subsets()),
            "length": {
                selection: points("length", _windows(lengths))
                for selection, lengths in _selections(self.lengths).items()
            },
            "unknown": {
                selection: points("most", {u: counts.max(0) <= u for u in range(MOST_UNKNOWN + 1)})
                for selection, counts in _selections(self._unknown_counts).items()
            },
            "examples": {
                kind: [self._example(i, systems) for i in self._choose(kind, examples, seed)]
                for kind in ("long", "short")
            },
        }

    def count_unknown(self) -> Numbers:
        """For each sentence, on both sides."""
        return sum(self._unknown_counts.values(), np.zeros(len(self.sources), np.int64))

    def _advise(self, systems: Sequence[System]) -> list[str]:
        advice = [*find_mistakes(self.sources, self.references, {s.name: s.lines for s in systems})]
        if "source" in self.unknown and self.unknown["source"].is_exact:
            found = self._describe_unknown("source")
            advice += judge_unknown(found["count"], found["words"])
        return advice

    def _subsets(self) -> dict[str, Mask]:
        """Table 1's four, and the one that the paper's text adds."""
        source, reference = ((n >= SHORT) & (n <= MEDIUM) for n in self.lengths.values())
        every, known = np.ones_like(source), self.count_unknown() == 0
        if not self.unknown:
            return {"all": every, "10-20": source}
        return {
            "all": every,
            "known": known,
            "10-20": source,
            "10-20 known": source & known,
            "both 10-20 known": source & reference & known,
        }

    def _describe_unknown(self, side: str) -> Record:
        found = self.unknown[side]
        counts = Counter(chain.from_iterable(found.words))
        return {
            "basis": found.basis,
            "exact": found.is_exact,
            "count": counts.total(),
            "words": int(self.lengths[side].sum()),
            "commonest": dict(counts.most_common(_COMMONEST)),
        }

    def _choose(self, kind: str, count: int, seed: int) -> list[int]:
        """At random among those that the paper would show; too few, and the nearest follow."""
        lengths, unknown = self.lengths["source"], self.count_unknown()
        shortfall = np.maximum(0, LONG + 1 - lengths if kind == "long" else lengths + 1 - SHORT)
        lines = np.flatnonzero(lengths).tolist()
        random.Random(seed).shuffle(lines)
        lines.sort(key=lambda i: (shortfall[i], unknown[i]))
        return sorted(lines[:count])

    def _example(self, i: int, systems: Sequence[System]) -> Record:
        return {
            "line": i + 1,
            "words": int(self.lengths["source"][i]),
            "unknown": [word for found in self.unknown.values() for word in found.words[i]],
            "source": self.sources[i],
            "references": [lines[i] for lines in self.references],
            "translations": {system.name: system.lines[i] for system in systems},
        }


def _tokenizer(translator: Translator, side: str) -> Tokenizer:
    return translator.source_tokenizer if side == "source" else translator.target_tokenizer


def _selections(sides: Mapping[str, Numbers]) -> dict[str, Numbers]:
    """(sides, sentences), of which every row must meet a bucket's condition."""
    selections = {side: values[None] for side, values in sides.items()}
    return selections | ({"both": np.stack(list(sides.values()))} if len(sides) > 1 else {})


def _windows(lengths: Numbers) -> dict[int, Mask]:
    """Those that hold a sentence, from the least length to the greatest."""
    least, most, reach = lengths.min(0), lengths.max(0), WINDOW // 2
    near = {int(n) + step for n in np.unique(least) for step in range(1 - reach, 1 + reach)}
    centres = sorted(n for n in near if least.min() <= n <= most.max())
    windows = {n: (least >= n - reach) & (most < n + reach) for n in centres}
    return {n: chosen for n, chosen in windows.items() if chosen.any()}


def _rate(bootstrap: Bootstrap, names: Sequence[str], chosen: Mask) -> Record:
    rated: Record = {}
    if chosen.any():
        sums = bootstrap.sums(chosen)
        scores, ratios = bleu(sums), sums[..., 0] / np.maximum(sums[..., 1], 1)
        for i, name in enumerate(names):
            rated[name] = {"bleu": estimate(scores[:, i]), "length_ratio": estimate(ratios[:, i])}
            if i:
                rated[name]["difference"] = estimate(scores[:, i] - scores[:, 0])
    return {"sentences": int(chosen.sum()), "systems": rated}


def _size(translator: Translator | None) -> Record:
    if translator is None:
        return {}
    parameters = 0
    for path in translator.paths:
        with open_model(path) as file:
            parameters += file.parameters
    return {
        "parameters": parameters,
        "bytes": sum(path.stat().st_size for path in translator.paths),
        "precision": translator.engine.precision,
        "source_vocabulary": len(translator.source_tokenizer),
        "target_vocabulary": len(translator.target_tokenizer),
    }
