"""A finished study's numbers, as report.json holds them. Accuracies are percentages of words."""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

import fastnmt
from fastnmt.analysis.probing.frequency import BUCKETS, bucket_of
from fastnmt.analysis.probing.labels import Labels, words_of
from fastnmt.analysis.probing.study import Study, Subject
from fastnmt.text.normalization import normalize

Record = dict[str, Any]

_RESAMPLES = 1000
_MOST_BLOCKS = 4000  # Beyond this, neighbouring sentences are drawn together, to bound memory.


class Bootstrap:
    """95% intervals from resampling whole sentences, since their words are not independent."""

    def __init__(self, sentences: NDArray[np.int64], frequencies: NDArray[np.int64]) -> None:
        """Each word's sentence, by any number, and its frequency."""
        distinct, numbers = np.unique(sentences, return_inverse=True)
        blocks = min(len(distinct), _MOST_BLOCKS)
        self._cells = numbers * blocks // len(distinct) * len(BUCKETS) + bucket_of(frequencies)
        draws = np.random.default_rng(0).multinomial(blocks, [1 / blocks] * blocks, _RESAMPLES)
        self._weights = np.vstack([np.ones(blocks), draws])  # The first row is the data itself.
        self._words = self._totals(np.ones(len(sentences)))

    def _totals(self, values: NDArray[Any]) -> NDArray[np.float64]:
        """For each row of weights: over all words, and then in each bucket."""
        sums = np.bincount(self._cells, values, self._weights.shape[1] * len(BUCKETS))
        totals = self._weights @ sums.reshape(-1, len(BUCKETS))
        return np.column_stack([totals.sum(axis=1), totals])

    def mean(self, values: NDArray[Any]) -> Record:
        """Of each word's being right, or of the difference between two probes in that."""
        overall, *buckets = map(_estimate, self._totals(values).T, self._words.T)
        return overall | {"by_frequency": dict(zip(BUCKETS, buckets, strict=True))}


def _estimate(totals: NDArray[np.float64], words: NDArray[np.float64]) -> Record:
    if not words[0]:
        return {"words": 0, "value": None, "interval": None}
    value, *resampled = 100 * totals[words > 0] / words[words > 0]
    interval = np.percentile(resampled, [2.5, 97.5]).round(3).tolist()
    return {"words": int(words[0]), "value": round(float(value), 3), "interval": interval}


def summarize(study: Study) -> Record:
    parts = {name: getattr(study.parts, name) for name in ("train", "dev", "test")}
    data = {
        name: {"file": str(part[0].path), "sentences": len(part), "words": len(words_of(part))}
        for name, part in parts.items()
    }
    return {
        "version": fastnmt.__version__,
        "settings": {
            **study.view._asdict(),
            **study.recipe._asdict(),
            "shuffled_labels": study.is_shuffled,
            "frequency_in": "corpus" if study.has_corpus else "train",
        },
        "data": data,
        "notes": _notes(study),
        "models": [_model(subject, len(parts["test"])) for subject in study.subjects],
        "tasks": {labels.task: _task(study, labels) for labels in study.labels},
    }


def _notes(study: Study) -> list[str]:
    notes = [note for subject in study.subjects for note in subject.notes]
    if study.is_shuffled:
        notes.append("The training labels were shuffled, so every probe here is a control.")
    train = {normalize(one.text) for one in study.parts.train}
    test = study.parts.test
    repeated = sum(len(one.words) for one in test if normalize(one.text) in train)
    if (share := repeated / len(words_of(test))) > 0.05:  # Treebanks repeat a few short ones.
        notes.append(
            f"{share:.0%} of the test words are in sentences that the probes trained on, so the "
            "accuracies are too high."
        )
    has_features = any(word.features != "_" for word in words_of(study.parts.train))
    if not has_features and any(labels.task == "morphology" for labels in study.labels):
        notes.append("The treebank has no FEATS, so its morphology is only the part of speech.")
    return notes


def _model(subject: Subject, test_sentences: int) -> Record:
    tokenizer = subject.words.tokenizer
    tested = [one.words for one in subject.inputs[-test_sentences:]]
    sizes = np.concatenate([words.sizes for words in tested])
    rows = np.concatenate([words.ids.reshape(-1, tokenizer.width)[:-1] for words in tested])
    is_unknown = np.logical_or.reduceat((rows == tokenizer.unk).any(axis=1), sizes.cumsum() - sizes)
    return {
        "name": subject.name,
        "file": str(subject.path),
        "layers": subject.layers,
        "tokens_per_word": round(float(sizes.mean()), 3),
        "unknown_words": round(100 * float(is_unknown.mean()), 3),
    }


def _task(study: Study, labels: Labels) -> Record:
    lengths = [len(sentence.words) for sentence in study.parts.test]
    sentences = np.repeat(np.arange(len(lengths)), lengths)[labels.tested]
    bootstrap = Bootstrap(sentences, study.frequencies[labels.tested])
    gold, names = labels.gold, labels.names
    in_test = np.bincount(gold, minlength=len(names))

    probes, right = [], {}
    for subject in study.subjects:
        for is_trained, found in (True, subject.trained), (False, subject.untrained):
            for layer in subject.layers:
                probe = found[labels.task, layer]
                right[subject.name, layer, is_trained] = hits = 1.0 * (probe.predicted == gold)
                by_tag = 100 * np.bincount(gold, hits, len(names)) / np.maximum(in_test, 1)
                confusion: dict[str, dict[str, int]] = {}
                pairs = Counter(zip(gold.tolist(), probe.predicted.tolist(), strict=True))
                for (wanted, given), count in sorted(pairs.items()):
                    confusion.setdefault(names[wanted], {})[names[given]] = count
                probes.append(
                    _named((subject.name, layer, is_trained))
                    | {"width": probe.width, "epoch": probe.epoch, "accuracy": bootstrap.mean(hits)}
                    | {"by_tag": {names[i]: round(by_tag[i], 3) for i in np.flatnonzero(in_test)}}
                    | {"confusion": confusion}
                )
    return {
        "words": len(gold),
        "words_with_new_tags": int(in_test[labels.known :].sum()),
        "tags": {
            name: {"train": labels.counts[name], "test": int(count)}
            for name, count in zip(names, in_test, strict=True)
        },
        "most_frequent_tag": {"tag": names[0], "accuracy": bootstrap.mean(gold == 0)},
        "most_frequent_tag_of_word": {"accuracy": bootstrap.mean(gold == labels.remembered)},
        "probes": probes,
        "differences": [
            {"kind": kind, "of": _named(a), "minus": _named(b)}
            | {"points": bootstrap.mean(right[a] - right[b])}
            for kind, a, b in _comparisons(study.subjects)
        ],
    }


_Key = tuple[str, str, bool]


def _named(key: _Key) -> Record:
    return dict(zip(("model", "layer", "trained"), key, strict=True))


def _comparisons(subjects: list[Subject]) -> Iterator[tuple[str, _Key, _Key]]:
    first = subjects[0]
    for subject in subjects:
        name = subject.name
        for layer in subject.layers:
            yield "training", (name, layer, True), (name, layer, False)
            if subject is not first and layer in first.layers:
                yield "model", (name, layer, True), (first.name, layer, True)
        for below, layer in pairwise(subject.layers):
            yield "layer", (name, layer, True), (name, below, True)
