"""Probes, their controls, their reports and their command."""

import json
import sys
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest
import torch

from fastnmt import cli
from fastnmt.analysis.probing import study as study_module
from fastnmt.analysis.probing.classifier import Examples, fit, standardize
from fastnmt.analysis.probing.scores import Bootstrap, summarize
from fastnmt.analysis.probing.study import Recipe, Study, View
from fastnmt.analysis.probing.treebank import read_treebank
from fastnmt.errors import InputError
from tests.analysis.treebanks import TAGS, line, toy, write
from tests.support import data_file, run_python
from tests.text_models import save_text_model

QUICK = Recipe(hidden=32, epochs=8)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("probe")
    save_text_model(folder / "word.safetensors", "belinkov")
    save_text_model(folder / "char.safetensors", "belinkov", "spelling")
    for preset in "grconv", "lm":
        save_text_model(folder / f"{preset}.safetensors", preset)
    return folder


@pytest.fixture(scope="module")
def banks(folder):
    return toy(folder / "train.conllu", 200), toy(folder / "test.conllu", 60, seed=1)


def accuracies(task, trained=True):
    return {p["layer"]: p["accuracy"]["value"] for p in task["probes"] if p["trained"] == trained}


def test_a_probe_finds_only_what_a_layer_holds(folder, banks, monkeypatch):
    def run():
        options = {"tasks": ["pos", "Case"], "layers": ["0", "1"], "recipe": Recipe(64, epochs=15)}
        return summarize(Study([folder / "word.safetensors"], *banks, **options).run())

    numbers = run()
    pos, case = numbers["tasks"].values()
    assert accuracies(pos)["0"] == pos["most_frequent_tag_of_word"]["accuracy"]["value"] == 100
    assert accuracies(case)["0"] < 60  # An embedding cannot know the word before.
    assert accuracies(case)["1"] > 90
    nouns = [word.upos == "NOUN" for sentence in banks[1] for word in sentence.words]
    assert pos["most_frequent_tag"]["accuracy"]["value"] == round(100 * np.mean(nouns), 3)
    monkeypatch.setattr(study_module, "_STATE_BYTES", 1)  # A layer at a time.
    assert run() == numbers


def test_shuffled_labels_do_no_better_than_the_most_frequent(folder, banks):
    models = [folder / "word.safetensors"]
    study = Study(models, *banks, tasks=["pos"], recipe=QUICK, shuffle_labels=True)
    task = summarize(study.run())["tasks"]["pos"]
    assert max(accuracies(task).values()) <= task["most_frequent_tag"]["accuracy"]["value"] < 70


def test_the_same_on_a_real_treebank_and_model():
    sentences = read_treebank(data_file("data/ud/en_ewt-ud-dev.conllu.gz"))
    found = []
    for is_shuffled in False, True:
        options = {"tasks": ["pos"], "layers": ["1"], "shuffle_labels": is_shuffled}
        study = Study([None], sentences[:120], sentences[120:200], recipe=QUICK, **options)
        found.append(summarize(study.run())["tasks"]["pos"])
    real, shuffled = found
    chance = real["most_frequent_tag"]["accuracy"]
    assert accuracies(shuffled)["1"] <= chance["value"]
    assert accuracies(real)["1"] > accuracies(real, False)["1"] + 3 > chance["value"] + 30


def test_scale_and_constant_units_do_not_matter():
    torch.manual_seed(0)
    states = torch.cat([torch.randn(600, 2), torch.ones(600, 1)], dim=1)
    tags = (states[:, 0] * states[:, 1] > 0).long()
    states = 1e-3 * states + 1
    standardize(states, 400)
    train, dev, test = (
        Examples(rows, tags[rows]) for rows in torch.arange(600).split([400, 100, 100])
    )

    def accuracy(hidden):
        model, _ = fit(states, train, dev, 2, Recipe(hidden, epochs=10))
        return (model.predict(states, test.rows) == test.tags).float().mean()

    assert accuracy(0) < 0.7 < 0.9 < accuracy(100)  # No line separates these.


def test_fitting_does_not_wait_for_dynamo():
    code = """
import sys, torch
from fastnmt.analysis.probing.classifier import Examples, Recipe, fit
examples = Examples(torch.arange(8), torch.arange(8) % 2)
fit(torch.randn(8, 4), examples, examples, 2, Recipe(4, epochs=1))
print("torch._dynamo" in sys.modules)
"""
    assert run_python(code).strip() == "False"


def test_intervals_count_sentences_and_not_words():
    right = np.repeat(np.arange(400) % 2, 10)  # All of a sentence's words, or none.
    found = Bootstrap(np.repeat(np.arange(400), 10), np.zeros(4000, int)).mean(right)
    reach = 100 * 1.96 * 0.5 / 400**0.5
    assert found["interval"] == pytest.approx([50 - reach, 50 + reach], abs=0.6)
    assert found["by_frequency"]["0"]["interval"] == found["interval"]
    assert found["by_frequency"]["1–5"] == {"words": 0, "value": None, "interval": None}


def test_equal_encoders_share_a_control_and_company_changes_nothing(folder, banks):
    save_text_model(folder / "plain.safetensors", "belinkov", attention="summary")
    models = [folder / f"{name}.safetensors" for name in ("word", "plain")]
    options = {"tasks": ["Case"], "layers": ["1"], "recipe": Recipe(8, epochs=2)}
    both, alone, done = Study(models, *banks, **options), Study(models[1:], *banks, **options), []
    probes = summarize(both.run(done.append))["tasks"]["Case"]["probes"]
    assert probes[2:] == summarize(alone.run())["tasks"]["Case"]["probes"]
    assert done == [1, 2, 3] == list(range(1, both.size + 1))


def test_a_decoder_knows_a_word_after_reading_it(folder):
    tags = dict(zip(["un", "deux", "trois", "quatre", "cinq"], TAGS.values(), strict=True))
    banks = [toy(folder / f"fr{n}.conllu", 100, n, tags) for n in (0, 1)]
    sourced = [[replace(one, source="one two") for one in bank] for bank in banks]

    def accuracy(model, banks, state):
        options = {"tasks": ["pos"], "layers": ["1"], "view": View("decoder", state)}
        study = Study([folder / f"{model}.safetensors"], *banks, recipe=QUICK, **options)
        return accuracies(summarize(study.run())["tasks"]["pos"])["1"]

    assert accuracy("word", sourced, "before") < 70 < 85 < accuracy("word", sourced, "after")
    assert accuracy("lm", banks, "after") > 85


@pytest.mark.parametrize(
    ("model", "options", "complaint"),
    [
        ("lm", {}, "language model, which has no encoder; add --side decoder"),
        ("grconv", {"layers": ["1"]}, "no encoder layer '1'; it has 0. grconv is a grConv"),
        ("word", {"layers": ["3"]}, "it has 0, 1, 2"),
        ("word", {"view": View("decoder")}, "needs the source of each sentence in .*train.conllu"),
        ("word", {"view": View(state="before")}, "needs --side decoder"),
        ("word", {"view": View(pool="max")}, "--pool is 'max'; it must be last or first or mean"),
        ("word", {"tasks": ["xpos"]}, "no tags for the task 'xpos'; it has pos, morphology, Case"),
        ("word", {"recipe": Recipe(batch_size=0)}, "--batch-size is 0"),
    ],
)
def test_what_cannot_be_done_is_refused_before_any_work(folder, banks, model, options, complaint):
    with pytest.raises(InputError, match=complaint):
        Study([folder / f"{model}.safetensors"], *banks, **options)


def test_an_over_long_sentence_is_named(folder, banks):
    long = [line(i + 1, "a.b", "NOUN", "Case=Nom") for i in range(400)]
    test = read_treebank(write(folder / "long.conllu", [long[:1], long]))
    with pytest.raises(InputError, match=r"long.conllu, line 3: .* word's limit of 1,024 tokens"):
        Study([folder / "word.safetensors"], banks[0], test)


@pytest.fixture
def command(monkeypatch, capsys):
    """In this process, which has PyTorch loaded already."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["fastnmt", "probe", "--threads=1", *map(str, arguments)])
        monkeypatch.setattr(torch, "set_flush_denormal", bool)  # It would outlast the test.
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code, *capsys.readouterr()

    return run


class Parsed(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.texts, self.addresses = set(), [], []
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for key, value in attributes if key in ("src", "href")]

    def handle_data(self, text):
        self.texts.append(text)


def test_the_report(folder, command, tmp_path):
    tags = {"one": "$x^$", "two": "<b>", "<script>": "_low", "10 000": "名詞"}
    toy(tmp_path / "a.conllu", 60, 0, tags)
    test = toy(tmp_path / "b.conllu", 20, 1, tags | {"five": "NEW"})
    (tmp_path / "corpus").write_text("one\n" * 7 + "two\n")
    names = ["word", "char", "grconv"]
    code, out, err = command(
        *(f"-m{folder / name}.safetensors" for name in names),
        *(
            "--train",
            tmp_path / "a.conllu",
            "--test",
            tmp_path / "b.conllu",
            "-o",
            tmp_path / "out",
        ),
        *("--corpus", tmp_path / "corpus", "--task", "pos", "--hidden", 16, "--epochs", 3),
    )
    assert code == 0, err
    assert "grconv is a grConv" in err
    assert len(out.splitlines()) == 2 + 3 + 3 + 1

    page = Parsed((tmp_path / "out/report.html").read_text("utf-8"))
    assert not page.tags & {"script", "b"}
    assert {"<script>", *tags.values()} <= set(page.texts)
    assert all(address.startswith("data:image/svg") for address in page.addresses)
    assert len(page.addresses) == len(list(tmp_path.glob("out/*.svg"))) == 4 + len(names)
    assert set(tags.values()) <= set(
        ElementTree.parse(tmp_path / "out/pos-confusion1.svg").getroot().itertext()
    )

    # Every number again, from the predictions and the treebank.
    task = json.loads((tmp_path / "out/report.json").read_bytes())["tasks"]["pos"]
    lines = (tmp_path / "out/predictions.tsv").read_text("utf-8").splitlines()
    table = {
        name: np.array(rest) for name, *rest in zip(*(x.split("\t") for x in lines), strict=True)
    }
    words = [(word.form, word.upos) for sentence in test for word in sentence.words]
    assert list(zip(table["form"], table["pos"], strict=True)) == words
    gold = table["pos"]
    assert task["words_with_new_tags"] == (gold == "NEW").sum() > 0
    right = {}
    for probe in (probe for probe in task["probes"] if probe["trained"]):
        given = table[f"pos:{probe['model']}:{probe['layer']}"]
        right[probe["model"], probe["layer"]] = hits = 100 * (given == gold)
        assert probe["accuracy"]["value"] == round(hits.mean(), 3)
        for bucket, form in ("6–20", "one"), ("1–5", "two"):
            found = probe["accuracy"]["by_frequency"][bucket]["value"]
            assert found == round(hits[table["form"] == form].mean(), 3)
        for tag, row in probe["confusion"].items():
            assert probe["by_tag"][tag] == round(hits[gold == tag].mean(), 3)
            assert row == dict(zip(*np.unique(given[gold == tag], return_counts=True), strict=True))
    paired = [one for one in task["differences"] if one["kind"] != "training"]
    assert len(paired) == 4 + 4
    for one in paired:
        a, b = (right[one[key]["model"], one[key]["layer"]] for key in ("of", "minus"))
        assert one["points"]["value"] == round((a - b).mean(), 3)


def test_the_command_keeps_its_inputs(banks, command, tmp_path):
    test = tmp_path / "predictions.tsv"
    test.write_bytes(text := banks[1][0].path.read_bytes())
    arguments = "--train", banks[0][0].path, "--test", test, "-o", tmp_path
    code, _, err = command(*arguments)
    assert (code, test.read_bytes(), list(tmp_path.iterdir())) == (1, text, [test])
    assert "predictions.tsv is also an input" in err
    assert "add --side decoder" in command(*arguments, "--source-comment", "text_en")[2]
