"""A finished study's folder: the page, its figures, report.json and every word's predictions."""

from collections.abc import Iterable, Iterator
from itertools import accumulate
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fastnmt.analysis.page import NUMBERS, PAGE, Cell, Page, check_folder
from fastnmt.analysis.probing import charts
from fastnmt.analysis.probing.frequency import BUCKETS
from fastnmt.analysis.probing.labels import Labels
from fastnmt.analysis.probing.scores import Record, summarize
from fastnmt.analysis.probing.study import Study, Subject
from fastnmt.analysis.probing.treebank import TASKS
from fastnmt.atomic import replacing

PREDICTIONS = "predictions.tsv"
FILES = (PAGE, NUMBERS, PREDICTIONS)

_EXAMPLE_LENGTHS = (3, 15, 40)
_MOST_TAG_ROWS = 200
_STATES = {
    ("encoder", "after"): "the encoder's state at the word",
    ("decoder", "after"): "the decoder's state after it has read the word",
    ("decoder", "before"): "the decoder's state as it predicts the word",
}
_POOLS = {
    "last": "the one that is read last stands for it",
    "first": "the one that is read first stands for it",
    "mean": "their states are averaged",
}


def write_report(study: Study, folder: Path, inputs: Iterable[Path] = ()) -> Record:
    """Gives what report.json holds."""
    inputs, numbers = list(inputs), {"kind": "probe", **summarize(study)}
    page = Page(f"Probing the {study.view.side}")
    _introduce(page, study, numbers)
    for number, labels in enumerate(study.labels, 1):
        name = labels.task if labels.task in TASKS else f"feature{number}"
        _Section(page, study, labels, numbers["tasks"][labels.task], name).write()
    check_folder(folder, inputs, FILES)
    page.save(folder, numbers, inputs)
    with replacing(folder / PREDICTIONS) as file:
        file.writelines(("\t".join(row) + "\n").encode(errors="replace") for row in _rows(study))
    return numbers


def _introduce(page: Page, study: Study, numbers: Record) -> None:
    view, hidden = study.view, study.recipe.hidden
    kind = f"classifier with {hidden} hidden units" if hidden else "linear classifier"
    pool = "" if view.state == "before" else f" Of a word's several tokens, {_POOLS[view.pool]}."
    page.text(
        f"For each layer of a frozen model, a {kind} learns a word's tag from "
        f"{_STATES[view.side, view.state]}.{pool} Layer 0 is the embedding. Accuracies are "
        "percentages of the test words. Their 95% intervals come from resampling the test "
        "sentences, and leave out what another seed of the model or the classifier would change."
    )
    for note in numbers["notes"]:
        page.text(f"Note: {note}")
    page.table(
        ["Part", "Sentences", "Words"],
        [[(name, x["file"]), x["sentences"], x["words"]] for name, x in numbers["data"].items()],
    )
    page.table(
        ["Model", "Tokens a word", "Words with an unknown token (%)"],
        [
            [(x["name"], x["file"]), f"{x['tokens_per_word']:.2f}", x["unknown_words"]]
            for x in numbers["models"]
        ],
    )


def _cell(estimate: Record | None, sign: str = "") -> Cell:
    if not estimate or not estimate["words"]:
        return None
    low, high = estimate["interval"]
    mark = " *" if sign and low * high > 0 else ""
    return f"{estimate['value']:{sign}.1f}{mark}", f"{low:{sign}.1f} to {high:{sign}.1f}"


def _shown_layer(subject: Subject) -> str:
    """The top recurrent layer, as in the paper. Choosing the best would flatter the model."""
    return [*subject.layers, *filter(str.isdecimal, subject.layers)][-1]


class _Section:
    """One task's part of the page."""

    def __init__(self, page: Page, study: Study, labels: Labels, task: Record, name: str) -> None:
        self.page, self.study, self.labels, self.task, self.name = page, study, labels, task, name
        self.probes = {(p["model"], p["layer"], p["trained"]): p for p in task["probes"]}
        self.shown = {
            f"{one.name}, layer {_shown_layer(one)}": self.probes[one.name, _shown_layer(one), True]
            for one in study.subjects
        }
        self.base_name, self.base = next(iter(self.shown.items()))
        if len(self.shown) == 1:
            self.base_name = "untrained"
            self.base = self.probes[self.base["model"], self.base["layer"], False]
            self.shown[self.base_name] = self.base

    def write(self) -> None:
        task, title = self.task, TASKS.get(self.labels.task, self.labels.task)
        self.page.heading(title[0].upper() + title[1:])
        self.page.text(
            f"{task['words']:,} test words, and {self.labels.known:,} tags in training. "
            f"{task['words_with_new_tags']:,} test words have another tag, and count as wrong."
        )
        self._layers()
        self._frequency()
        self._tags()
        self._examples()

    def _layers(self) -> None:
        page, task = self.page, self.task
        models = [subject.name for subject in self.study.subjects]
        layers = sorted({layer for _, layer, _ in self.probes}, key=charts.layer_order)
        heads = [f"Layer {layer}" for layer in layers]
        page.heading("By layer", 3)
        caption = "Accuracy by layer. Dashed lines are the same architectures, untrained."
        page.figure(charts.by_layer(task, models), f"{self.name}-layers", caption)
        rows: list[list[Cell]] = [
            [
                _row_name(model, is_trained),
                *(
                    _cell(self.probes.get((model, x, is_trained), {}).get("accuracy"))
                    for x in layers
                ),
            ]
            for model in models
            for is_trained in (True, False)
        ]
        page.table(["Model", *heads], rows)
        page.table(["Control", "Accuracy"], [[n, _cell(x)] for n, x in self._controls().items()])

        page.text("Differences in points, on the same words. * marks an interval without 0.")
        found: dict[tuple[str, str], dict[str, Record]] = {}
        for one in task["differences"]:
            other = {"training": "itself, untrained", "layer": "its layer below"}
            key = one["of"]["model"], f"minus {other.get(one['kind'], models[0])}"
            found.setdefault(key, {})[one["of"]["layer"]] = one["points"]
        rows = [[key, *(_cell(own.get(x), "+") for x in layers)] for key, own in found.items()]
        page.table(["Difference", *heads], rows)

    def _controls(self) -> dict[str, Record]:
        commonest = self.task["most_frequent_tag"]
        return {
            f"The most frequent tag, {commonest['tag']}": commonest["accuracy"],
            "Each word's most frequent tag": self.task["most_frequent_tag_of_word"]["accuracy"],
        }

    def _frequency(self) -> None:
        def table(named: dict[str, Record], sign: str = "", folded: str = "") -> None:
            rows: list[list[Cell]] = [
                [name, *(_cell(one, sign) for one in estimate["by_frequency"].values())]
                for name, estimate in named.items()
            ]
            self.page.table(["Count", *heads], rows, folded=folded)

        counts = self.base["accuracy"]["by_frequency"]
        heads = [(name, f"{counts[name]['words']:,} words") for name in BUCKETS]
        where = "the model's training text" if self.study.has_corpus else "the probe's training"
        self.page.heading("By word frequency", 3)
        caption = f"Accuracy against the word's count in {where}."
        if not self.study.has_corpus:
            caption += " --corpus counts in the model's own training text instead."
        figure = charts.by_frequency(self.task, self.shown, where)
        self.page.figure(figure, f"{self.name}-frequency", caption)
        table({name: probe["accuracy"] for name, probe in self.shown.items()} | self._controls())
        every = {
            f"{_row_name(model, is_trained)}, layer {layer}": probe["accuracy"]
            for (model, layer, is_trained), probe in self.probes.items()
        }
        table(every, folded="Every layer")
        differences = {
            f"{one['of']['model']}, layer {one['of']['layer']}": one["points"]
            for one in self.task["differences"]
            if one["kind"] == "model"
        }
        if differences:
            table(differences, "+", f"Differences from {self.study.subjects[0].name}")

    def _tags(self) -> None:
        page, task, tags = self.page, self.task, charts.commonest_tags(self.task)
        which = f"the {charts.MOST_TAGS} commonest tags" if tags[charts.MOST_TAGS :] else "each tag"
        page.heading("By tag", 3)
        page.figure(charts.by_tag(task, self.shown), f"{self.name}-tags", f"Accuracy on {which}.")
        others = {name: probe for name, probe in self.shown.items() if probe is not self.base}
        caption = f"Each tag's gain over {self.base_name}. A larger mark has more test words."
        page.figure(charts.gains(task, others, self.base), f"{self.name}-gains", caption)
        rows: list[list[Cell]] = [
            [tag, *task["tags"][tag].values(), *(p["by_tag"][tag] for p in self.shown.values())]
            for tag in tags[:_MOST_TAG_ROWS]
        ]
        folded = f"The {len(rows)} commonest tags" if tags[_MOST_TAG_ROWS:] else "Every tag"
        page.table(["Tag", "In training", "In the test", *self.shown], rows, folded=folded)
        page.heading("Confusion", 3)
        for number, (name, probe) in enumerate(self.shown.items(), 1):
            if probe["trained"]:
                caption = f"{name}: what was predicted for {which}, in percent of its words."
                page.figure(
                    charts.confusion(task, probe), f"{self.name}-confusion{number}", caption
                )

    def _examples(self) -> None:
        study, labels, test = self.study, self.labels, self.study.parts.test
        columns = [_column(study, labels, labels.gold)] + [
            _column(study, labels, one.trained[labels.task, _shown_layer(one)].predicted)
            for one in study.subjects
        ]
        starts = list(accumulate((len(sentence.words) for sentence in test), initial=0))
        lengths = np.diff(starts)
        self.page.heading("Examples", 3)
        self.page.text("Test sentences, chosen only by length. ✓ is the treebank's tag.")
        for index in dict.fromkeys(int(abs(lengths - n).argmin()) for n in _EXAMPLE_LENGTHS):
            rows: list[list[Cell]] = []
            for place, word in enumerate(test[index].words, starts[index]):
                gold, *given = (column[place] or None for column in columns)
                rows.append([word.form, gold, *("✓" if x and x == gold else x for x in given)])
            heads = ["Word", "Treebank", *self.shown][: len(columns) + 1]
            self.page.table(heads, rows, prose=True, folded=test[index].text)


def _row_name(model: str, is_trained: bool) -> str:
    return model if is_trained else f"{model}, untrained"


def _column(study: Study, labels: Labels, tags: NDArray[np.int64]) -> NDArray[np.object_]:
    """For every test word. Empty where the treebank has no tag."""
    column = np.full(len(study.frequencies), "", object)
    column[labels.tested] = np.array(labels.names, object)[tags]
    return column


def _rows(study: Study) -> Iterator[list[str]]:
    heads, columns = ["sentence", "word", "form", "frequency"], []
    for labels in study.labels:
        heads.append(labels.task)
        columns.append(_column(study, labels, labels.gold))
        for subject in study.subjects:
            for layer in subject.layers:
                heads.append(" ".join(f"{labels.task}:{subject.name}:{layer}".split()))
                columns.append(
                    _column(study, labels, subject.trained[labels.task, layer].predicted)
                )
    yield heads
    tags = zip(study.frequencies, *columns, strict=True)
    for number, sentence in enumerate(study.parts.test, 1):
        for place, word in enumerate(sentence.words, 1):
            yield [str(number), str(place), word.form, *map(str, next(tags))]
