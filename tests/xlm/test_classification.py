import gzip
import json
import random
import threading
from dataclasses import replace

import pytest
import torch
from typer.testing import CliRunner

from fastnmt.cli import build_app
from fastnmt.errors import InputError, TooLongError
from fastnmt.text.tokenizer import learn_tokenizer
from fastnmt.training import run as running
from fastnmt.training.loop import Control
from fastnmt.xlm.classification import train_classifier
from fastnmt.xlm.files import load_model, save_model
from fastnmt.xlm.models import Classifier, Pretrained
from fastnmt.xlm.prediction import Prediction, Tally, Trial
from fastnmt.xlm.transformer import Text
from tests.xlm.support import LANGUAGES, TINY, pretrained, randomized, tokenizer

WORDS = {"en": ["cat", "dog", "the", "a", "sees"], "fr": ["chat", "chien", "le", "un", "voit"]}
ONCE = {"updates": 1, "learning_rate": 1e-9}


def toy(count, language="en", seed=0):
    """The label says whether there are two cats. Either sentence alone gives 79% right."""
    rng, words = random.Random(seed), WORDS[language]

    def sentence(animal):
        return " ".join([words[animal], *rng.choices(words[2:], k=rng.randint(0, 4))])

    animals = [(rng.random() > 0.7, rng.random() > 0.7) for _ in range(count)]
    return [(sentence(a), sentence(b), "other" if a or b else "two") for a, b in animals]


def write(path, rows):
    path.write_text("".join("\t".join(row) + "\n" for row in rows))
    return path


def classify(*arguments):
    command = ["xlm", "classify", "--threads", 1, *arguments]
    return CliRunner().invoke(build_app(), list(map(str, command)), catch_exceptions=False)


@pytest.fixture(autouse=True)
def _quick_and_harmless(monkeypatch):
    monkeypatch.setattr(running, "draw_curve", lambda *_: None)
    monkeypatch.setattr("fastnmt.training.workers.tune_process", lambda _: None)


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    model = Pretrained(replace(TINY, dropout=0.0), tokenizer(), LANGUAGES, ["mlm"])
    save_model(model, tmp_path / "start")
    save_model(classifier(), tmp_path / "done")
    write(tmp_path / "train", toy(60))
    return tmp_path


def classifier():
    return randomized(Classifier(TINY, tokenizer(), LANGUAGES, ["other", "two"]))


def test_it_learns_two_languages_and_is_used_again(here):
    arguments = ["--set", "updates=120", "--set", "learning_rate=0.004", "--set", "valid_every=60"]
    tests = []
    for code in WORDS:
        arguments += ["--train", f"{code}={write(here / f'train.{code}', toy(800, code))}"]
        arguments += ["--valid", f"{code}={write(here / f'valid.{code}', toy(50, code, 1))}"]
        tests += ["--test", f"{code}={write(here / f'test.{code}', toy(100, code, 2))}"]
    done = classify(*arguments, *tests, "--init-from", "start", "-o", "run", "--json")
    found = json.loads(done.stdout)
    assert [row["language"] for row in found["tests"]] == ["en", "fr"]
    assert all(row["accuracy"] >= 95 > 65 > row["majority"] for row in found["tests"])
    assert "other (" in done.stderr
    assert json.loads(classify("-m", "run", *tests, "--json").stdout) == found
    assert classify("-m", "run", *tests).stdout.splitlines()[-1].startswith("mean  accuracy")


def test_resuming_equals_an_unbroken_run(tmp_path):
    text, valid = {code: toy(100, code) for code in WORDS}, {"en": toy(20, seed=1)}
    sizes = {"width": 16, "layers": 1, "heads": 2, "updates": 30, "valid_every": 10}
    stop = threading.Event()

    def train(name, **control):
        options = {"vocabulary": tokenizer(), "settings": sizes, "control": Control(**control)}
        return train_classifier(text, tmp_path / name, valid, **options)

    whole = train("whole")
    stopped = train("parts", stop=stop, on_progress=lambda done: done > 0.4 and stop.set())
    assert not stopped.is_finished
    resumed = train("parts")
    assert "resume" in [record["event"] for record in resumed.log]
    losses = [[r["loss"] for r in result.log if "loss" in r] for result in (whole, resumed)]
    assert losses[0] == losses[1]
    models = [(tmp_path / name / "model.safetensors").read_bytes() for name in ("whole", "parts")]
    assert models[0] == models[1]


def plain_chances(model, row, language):
    """`</s> premise </s> hypothesis </s>`, alone in its batch."""
    first, second = (model.tokenizer.encode(text)[:-1] for text in row[:2])
    ids = torch.tensor([[model.eos, *first, model.eos, *second, model.eos]])
    text = Text(ids, torch.tensor(LANGUAGES.index(language)), torch.arange(ids.shape[1]))
    with torch.no_grad():
        return model.head(model.network(text)[0]).softmax(0)


def test_predictions_and_validation_read_the_papers_input(here):
    rows, model = toy(20, "fr"), classifier()
    chances = [plain_chances(model, row, "fr") for row in rows]
    for one, wanted in zip(Trial(rows, "fr").predict(model), chances, strict=True):
        assert one.label == model.labels[wanted.argmax()]
        assert one.probability == pytest.approx(float(wanted.max()), abs=1e-4)
    result = train_classifier({"en": toy(20)}, "run", {"fr": rows}, init_from="done", settings=ONCE)
    right = torch.stack([p[model.labels.index(r[2])] for p, r in zip(chances, rows, strict=True)])
    first = next(record for record in result.log if record["event"] == "validation")
    assert first["updates"] == 0
    assert first["loss"] == pytest.approx(-float(right.log().mean()), abs=1e-3)
    assert first["accuracy/fr"] == pytest.approx(100 * float((right > 0.5).float().mean()))


def test_it_starts_from_the_pretrained_network_and_counts_what_it_leaves_out(here):
    save_model(pretrained(), here / "start")
    rows = [(f"cat {n}", word, word) for n in range(40) for word in ("cat", "dog", "a")]
    rows += [("", "", ""), ("", "cat", "cat"), ("dog " * 40, "cat", "cat")]
    result = train_classifier({"en": rows}, "run", init_from="start", settings=ONCE)
    counts = result.log[0]["corpora"]["en"]
    assert counts["skipped"] == {"empty": 2, "too_long": 1, "unequal": 0}
    assert counts["held_out"] == 3 * counts["valid_pairs"] == 6  # A premise goes with all its rows.
    model = load_model("run", Classifier)
    assert (model.labels, model.languages) == (["a", "cat", "dog"], list(LANGUAGES))
    torch.testing.assert_close(model.network.state_dict(), pretrained().network.state_dict())


def test_predictions_are_line_for_line_however_the_file_was_saved(here):
    rows = toy(3)
    lines = ["\t".join(rows[0][:2]), "", *("\t".join(row[:2]) for row in rows[1:])]
    (here / "new.gz").write_bytes(gzip.compress(("\ufeff" + "\r\n".join(lines)).encode()))
    tests = ["--test", "en=new.gz", "--test", f"en={write(here / 'test', rows)}"]
    done = classify("-m", "done", *tests, "--predictions", "out")
    wanted = [f"{p.label}\t{p.probability:.4f}" for p in Trial(rows, "en").predict(classifier())]
    assert (here / "out").read_text().splitlines() == [wanted[0], "", *wanted[1:], *wanted]
    assert len(done.stdout.splitlines()) == 1


def test_translate_test_reads_the_translation_in_its_language(here, translator):
    rows = [("I see a cat. It is big.", "The dog runs.", "other"), ("A dog.", "A dog.", "two")]
    write(here / "test.en", rows)
    write(here / "test.fr", [(*map(translator.translate_text, row[:2]), row[2]) for row in rows])
    classify("-m", "done", "--test", "fr=test.fr", "--predictions", "wanted")
    way = "--translator", "en-fr=built-in"
    done = classify("-m", "done", "--test", "en=test.en", *way, "--predictions", "found")
    assert (here / "found").read_text() == (here / "wanted").read_text()
    assert done.stdout.startswith("en into fr  accuracy")


def test_a_sentence_that_is_too_long_to_translate_is_named():
    def refuse(lines):
        raise TooLongError("", (lines.index("long"),), "is too long")

    trial = Trial([("a", "a", "two"), ("a", "long", "two")], "en", "test", refuse)
    with pytest.raises(InputError, match="test, line 2: a sentence is too long"):
        list(trial.predict(classifier()))


def test_wilsons_interval_solves_the_score_equation():
    tally = Tally()
    for label, answer in ["aa"] * 50 + ["bb"] * 31 + ["ab"] * 182:
        tally.add(Prediction(label, 1.0, answer))
    figures = tally.figures()
    assert (figures["accuracy"], figures["majority"]) == (100 * 81 / 263, 100 * 213 / 263)
    for end, z in (figures["low"] / 100, 1.96), (figures["high"] / 100, -1.96):
        assert (81 / 263 - end) / (end * (1 - end) / 263) ** 0.5 == pytest.approx(z)


GOOD = "cat\tdog\tother\n"


@pytest.mark.parametrize(
    ("arguments", "content", "message"),
    [
        ("--test es=bad", GOOD, "bad: the model does not know the language 'es'"),
        ("--valid es=bad", GOOD, "does not know the language 'es'"),
        ("--test en=bad", GOOD + "a\tb\tTwo\n", "bad, line 2: the label 'Two' is not one of"),
        ("--valid en=train --valid en=bad", "\na\tb\tc\n", "bad, line 2: the label 'c'"),
        ("--train en=bad", GOOD + "a\tb\n", "bad, line 2: expected 3 columns"),
        ("--test en=bad", "a\tb\t\n", "bad, line 1: expected 3 columns"),
        ("--test en=bad", "1\t" + GOOD, "bad, line 1: .* found 4"),
        ("--test en=bad --predictions out", "a\tb\n" + GOOD, "bad, line 2: expected 2 columns"),
        ("--test en=bad", "\n", "bad is empty"),
        ("--test en=bad", "a " * 31 + "\t" + "a " * 31 + "\ttwo", "line 1: .* than the 61 tokens"),
        ("--test en=gone", "", "gone"),
        ("--train fr=bad", GOOD, "several languages needs --valid"),
        ("--train en=bad", "".join(f"a\tb\t{n}\n" for n in range(300)), "more than 256 labels"),
        ("--test en=bad --predictions train", GOOD, "train is also an input; .* --predictions"),
        ("--test en=bad --predictions start", GOOD, "start is also an input"),
        ("--test en=bad --predictions no/out", GOOD, "no/out"),
        ("--test en=bad --translator fr-en=built-in", GOOD, "no --test in fr"),
        ("--test fr=bad --translator fr-en=built-in", GOOD, "translates en-fr, and not fr-en"),
        ("--test fr=bad --translator fr-en=gone", GOOD, "gone"),
        ("--vocab other", "", "the vocabulary of other does not match that of start"),
        ("-m done", "", "-m trains nothing"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_input_is_refused_before_any_training(here, arguments, content, message):
    (here / "bad").write_text(content)
    if "other" in arguments:
        (here / "other").write_bytes(learn_tokenizer(["something else"] * 5, 300).proto)
    with pytest.raises((InputError, OSError), match=message):
        classify("--train", "en=train", "--init-from", "start", "-o", "run", *arguments.split())
    assert not (here / "run").exists()


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([("a", "b", "two")], "has only 'two'"),
        ([("a", "b", "two"), ("a", "b", "")], "en training text, line 2: the label is empty"),
        ([("a", "b")], "needs two sentences and a label, but line 1"),
    ],
)
def test_bad_rows_are_refused(tmp_path, rows, message):
    with pytest.raises(InputError, match=message):
        train_classifier({"en": rows}, tmp_path / "run", vocabulary=tokenizer())


def test_a_model_that_is_no_classifier_is_named(here):
    with pytest.raises(InputError, match="is a pretrained XLM model, and this needs an XLM class"):
        classify("-m", "start", "--test", "en=train")
