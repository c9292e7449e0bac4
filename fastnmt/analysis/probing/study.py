"""Probing models: every layer of each, trained and untrained, on every task."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from fastnmt import _native
from fastnmt.analysis.names import name_paths
from fastnmt.analysis.probing import frequency
from fastnmt.analysis.probing.classifier import Recipe, fit, standardize
from fastnmt.analysis.probing.labels import Labels, Parts, words_of
from fastnmt.analysis.probing.states import (
    EMBEDDING,
    Input,
    Moment,
    Pool,
    Side,
    View,
    control_config,
    layer_names,
    untrained,
    word_states,
)
from fastnmt.analysis.probing.tokens import Aligner
from fastnmt.analysis.probing.treebank import Sentence
from fastnmt.errors import InputError
from fastnmt.export.pytorch import load_model
from fastnmt.loaded import Reader
from fastnmt.models import Seq2Seq
from fastnmt.stored import BUILT_IN, BUILT_IN_NAME, ModelPath, locate, open_model
from fastnmt.text.tokenizer import read_tokenizers

__all__ = ["Probe", "Recipe", "Study", "Subject", "View"]

_STATE_BYTES = 1 << 28  # Layers beyond this take another pass of the model, which is cheap.
_MOST_HIDDEN = 1 << 14


class Probe(NamedTuple):
    predicted: NDArray[np.int64]  # For each of `Labels.gold`.
    epoch: int  # With the lowest development loss.
    width: int  # Of the states.


Probes = dict[tuple[str, str], Probe]
"""By task and layer."""


@dataclass
class Subject:
    """A model under study. Its weights are held only while it is probed."""

    name: str
    path: Path
    layers: list[str]
    words: Reader  # Of the side that is probed.
    source: Reader | None  # For a translator's decoder.
    control: object  # Equal for models whose untrained twins give equal states.
    notes: list[str]
    inputs: list[Input] = field(default_factory=list)
    trained: Probes = field(default_factory=dict)
    untrained: Probes = field(default_factory=dict)


class Study:
    """Making one checks everything. `run` then does the long work.

    `corpus` is the lines of the models' training text, in the treebank's language. Without it, a
    word's frequency is its count in `train`. No `layers` means all.
    """

    def __init__(
        self,
        models: Sequence[ModelPath],
        train: Sequence[Sentence],
        test: Sequence[Sentence],
        dev: Sequence[Sentence] | None = None,
        *,
        tasks: Sequence[str] = ("pos", "morphology"),
        layers: Sequence[str] = (),
        view: View = View(),  # noqa: B008
        recipe: Recipe = Recipe(),  # noqa: B008
        corpus: Iterable[str] | None = None,
        shuffle_labels: bool = False,
    ) -> None:
        _check(view, recipe)
        if not models or not tasks:
            raise InputError("a study needs at least one model and one task")
        self.view, self.recipe, self.is_shuffled = view, recipe, shuffle_labels
        self.parts = parts = Parts.of(train, test, dev)
        seed = recipe.seed if shuffle_labels else None
        self.labels = [Labels(task, parts, seed) for task in dict.fromkeys(tasks)]
        self.subjects = [
            _subject(name, model, view, list(map(str, layers)))
            for name, model in zip(_names(models), models, strict=True)
        ]
        read: dict[object, list[Input]] = {}
        for subject in self.subjects:
            readers = filter(None, (subject.words, subject.source))
            key = tuple((reader.tokenizer.proto, reader.limit) for reader in readers)
            subject.inputs = read[key] = read.get(key) or list(_inputs(subject, parts))

        forms = [word.form for word in words_of(test)]
        self.has_corpus = corpus is not None
        self.frequencies = (
            frequency.count_in_words(forms, (word.form for word in words_of(parts.train)))
            if corpus is None
            else frequency.count_in_text(forms, corpus)
        )

    @property
    def size(self) -> int:
        """The classifiers that `run` trains."""
        trained = sum(len(subject.layers) for subject in self.subjects)
        controls = {subject.control: len(subject.layers) for subject in self.subjects}
        return (trained + sum(controls.values())) * len(self.labels)

    def run(self, progress: Callable[[int], None] = lambda done: None) -> "Study":
        controls: dict[object, Probes] = {}
        done = 0

        def probe(model: Seq2Seq, subject: Subject) -> Probes:
            nonlocal done
            found = {}
            for layer, states in self._states(model, subject):
                for labels in self.labels:
                    fitted, epoch = fit(states, labels.train, labels.dev, labels.known, self.recipe)
                    predicted = fitted.predict(states, labels.test.rows).numpy()
                    found[labels.task, layer] = Probe(predicted, epoch, states.shape[1])
                    progress(done := done + 1)
                del states  # Before the next are made.
            return found

        for subject in self.subjects:
            model = load_model(subject.path)
            subject.trained = probe(model, subject)
            if subject.control not in controls:
                model = untrained(model, self.view.side, self.recipe.seed)
                controls[subject.control] = probe(model, subject)
            subject.untrained = controls[subject.control]
        return self

    def _states(self, model: Seq2Seq, subject: Subject) -> Iterator[tuple[str, Tensor]]:
        words = sum(len(sentence.words) for sentence in self.parts)
        training_words = len(words_of(self.parts.train))
        sample = word_states(model, subject.inputs[:1], self.view, subject.layers)
        at_once = max(1, _STATE_BYTES // (words * max(x[0].nbytes for x in sample.values())))
        for start in range(0, len(subject.layers), at_once):
            layers = subject.layers[start : start + at_once]
            found = word_states(model, subject.inputs, self.view, layers)
            for layer in layers:
                standardize(found[layer], training_words)
                if not found[layer].sum().isfinite():
                    raise InputError(f"{subject.path}: layer {layer}'s states are not finite")
                yield layer, found.pop(layer)


def _check(view: View, recipe: Recipe) -> None:
    kinds: tuple[Any, ...] = Side, Moment, Pool
    for key, value, kind in zip(view._fields, view, kinds, strict=True):
        if value not in get_args(kind):
            raise InputError(f"--{key} is {value!r}; it must be {' or '.join(get_args(kind))}")
    if view.state == "before" and view.side != "decoder":
        raise InputError("--state before needs --side decoder: an encoder predicts no words")
    if view.state == "before" and view.pool != View().pool:
        raise InputError("--state before takes the state before a word's first token; omit --pool")
    ranges = (0, _MOST_HIDDEN), (1, 1 << 20), (1, 1 << 20), (0, 2**63 - 1)
    for key, number, (least, most) in zip(recipe._fields, recipe, ranges, strict=True):
        if not least <= number <= most:
            raise InputError(f"--{key.replace('_', '-')} is {number}; choose {least} to {most:,}")


def _names(models: Sequence[ModelPath]) -> list[str]:
    paths = [Path(os.path.abspath(locate(model))) for model in models]
    if twice := next((path for i, path in enumerate(paths) if path in paths[:i]), None):
        raise InputError(f"{BUILT_IN_NAME if twice == BUILT_IN else twice} is given twice")
    return name_paths(paths)


def _subject(name: str, model: ModelPath, view: View, wanted: Sequence[str]) -> Subject:
    path, config = locate(model), load_model(model).config
    with open_model(model) as file:
        engine = _native.Engine(file, threads=1)
        source, target = read_tokenizers(file, engine)
    layers, notes = layer_names(config, view.side), []
    if not layers:
        raise InputError(f"{path} is a language model, which has no encoder; add --side decoder")
    if view.side == "encoder" and config.encoder == "grconv":
        notes.append(
            f"{name} is a grConv, which has states for spans and none for a word in its context, "
            f"so it has only layer {EMBEDDING}."
        )
    if missing := [layer for layer in wanted if layer not in layers]:
        has = f"{path} has no {view.side} layer {missing[0]!r}; it has {', '.join(layers)}."
        raise InputError(" ".join([has, *notes]))
    layers = [layer for layer in layers if layer in (wanted or layers)]

    reads = None if config.is_language_model else Reader(source, config.most_source_tokens)
    if reads and view.side == "encoder":
        control = control_config(config, view.side), source.proto
        return Subject(name, path, layers, reads, None, control, notes)
    writes = Reader(target, engine.most_target_tokens)
    return Subject(name, path, layers, writes, reads, (config, source.proto, target.proto), notes)


def _inputs(subject: Subject, parts: Parts) -> Iterator[Input]:
    def too_long(sentence: Sentence, what: str, limit: int) -> InputError:
        return InputError(
            f"{sentence.where}: {what} is longer than {subject.name}'s limit of {limit:,} tokens"
        )

    (tokenizer, limit), aligner = subject.words, Aligner(subject.words.tokenizer)
    for sentence in parts:
        fits = len(sentence.words) <= limit and tokenizer.encode_within(sentence.text, limit)
        if not fits or (words := aligner.align(sentence.words)).sizes.sum() > limit:
            raise too_long(sentence, "the sentence", limit)
        if not (reader := subject.source):
            yield Input(words)
        elif sentence.source is None:
            raise InputError(
                f"{subject.name}'s decoder needs the source of each sentence in {sentence.path}; "
                "give --train-source and --test-source (and --dev-source with --dev), or "
                "--source-comment"
            )
        elif ids := reader.tokenizer.encode_within(sentence.source, reader.limit):
            yield Input(words, np.array(ids, np.int32))
        else:
            raise too_long(sentence, "the sentence's source", reader.limit)
