import random
from dataclasses import replace
from itertools import islice, product

import pytest
import torch

from fastnmt.errors import DivergedError, InputError
from fastnmt.ops.functional import NO_TOKEN, pad
from fastnmt.xlm.decoding import translate_ids
from fastnmt.xlm.files import load_model, save_model
from fastnmt.xlm.mixture import Lesson
from fastnmt.xlm.models import EncoderDecoder, Pretrained
from fastnmt.xlm.pretraining import pretrain
from fastnmt.xlm.settings import TranslationSettings
from fastnmt.xlm.syllabus import Syllabus
from fastnmt.xlm.translation import train_translator
from fastnmt.xlm.translation_task import TranslationTask
from fastnmt.xlm.vocabulary import learn_vocabulary
from tests.training.support import Killed, at_update, kill, tensors, validations
from tests.xlm import toy
from tests.xlm.support import LINES, TINY, encoder_decoder, pretrained, started


def train(folder, text=toy.TEXT, valid=None, settings=None, **options):
    options.setdefault("vocabulary", toy.vocabulary())
    return train_translator(text, folder, valid, settings=toy.SHORT | (settings or {}), **options)


def test_a_language_pair_is_learnt_without_parallel_text(tmp_path):
    """No meaning is in both languages' text. They share only numerals, which the test lacks."""
    english = "red blue green black cat dog bird fish eats sees hears wants tea milk rice bread"
    french = "rouge bleu vert noir chat chien oie thon mange voit entend veut thé lait riz pain"
    words = {"en": english.split(), "fr": french.split()}
    draw, meanings = random.Random(0), list(product(*(range(i, i + 4) for i in range(0, 16, 4))))
    draw.shuffle(meanings)

    def sentence(code, meaning, numbered=0.0):
        return " ".join(words[code][i] + f" {i}" * (draw.random() < numbered) for i in meaning)

    text = {
        code: [sentence(code, meaning, 0.4) for meaning in own * 8]
        for code, own in {"en": meanings[:100], "fr": meanings[100:200]}.items()
    }
    sizes = {"width": 32, "layers": 1, "heads": 2, "dropout": 0, "precision": "fp32"}
    shared = sizes | {
        "batch_tokens": 256,
        "updates": 400,
        "valid_every": 400,
        "learning_rate": 0.01,
    }
    masking = {"updates": 500, "stream_length": 16, "mask_share": 0.3, "mask_alpha": 0}
    vocabulary = learn_vocabulary(text, 500)
    pretrain(text, tmp_path / "lm", vocabulary=vocabulary, settings=shared | masking)
    train_translator(text, tmp_path / "mt", init_from=tmp_path / "lm", settings=shared)
    model = load_model(tmp_path / "mt", EncoderDecoder)
    for pair in model.directions:
        sources, targets = ([sentence(code, one) for one in meanings[200:]] for code in pair)
        found = translate_ids(model, vocabulary.encode_many(sources), pair)
        outputs = [" ".join(filter(str.isalpha, vocabulary.decode(ids).split())) for ids in found]
        right = sum(map(str.__eq__, outputs, targets))
        assert right >= 0.9 * len(targets)  # Guessing gets one in 256.


@pytest.mark.parametrize(
    ("corpora", "directions", "expected"),
    [
        (["en", "fr"], [], "denoise en, denoise fr, back-translate en-fr, back-translate fr-en"),
        (["fr-en"], [], "supervised en-fr, supervised fr-en"),
        (["fr-en"], ["en-fr"], "supervised en-fr"),
        (["en", "ro-en"], [], "supervised en-ro, supervised ro-en, back-translate ro-en"),
        (
            ["de", "en", "en-fr"],
            [],
            "denoise de, denoise en, supervised en-fr, supervised fr-en, "
            "back-translate de-en, back-translate en-de, back-translate fr-en",
        ),
    ],
)
def test_the_text_chooses_the_losses(corpora, directions, expected):
    assert ", ".join(map(str, Syllabus(corpora, directions).lessons)) == expected


def test_denoising_fades_and_then_stops():
    syllabus, settings = Syllabus(["en", "fr"]), TranslationSettings()
    for iteration, weight in [(0, 1), (50_000, 0.55), (100_000, 0.1), (200_000, 0.05)]:
        lessons, weights = zip(
            *(syllabus.turn(settings, 4 * iteration + i) for i in range(4)), strict=True
        )
        assert list(lessons) == syllabus.lessons
        assert weights == pytest.approx([weight, weight, 1, 1])
    later = [syllabus.turn(settings, 1_200_000 + i) for i in range(4)]
    assert later == [(lesson, 1) for lesson in syllabus.lessons[2:]] * 2


@pytest.mark.parametrize("text", [toy.TEXT, toy.TEXT | toy.PAIRS])
def test_a_killed_run_resumes_to_the_same_weights(tmp_path, text):
    whole = train(tmp_path / "whole", text)
    with pytest.raises(Killed):
        train(tmp_path / "cut", text, control=at_update(3, kill))
    train(tmp_path / "cut", text)
    torch.testing.assert_close(tensors(tmp_path / "cut"), tensors(whole.folder), atol=0, rtol=0)
    assert validations(tmp_path / "cut") == validations(whole.folder)
    if "en-fr" in text:
        assert {"bleu/en-fr", "bleu/fr-en"} < whole.best.keys()
    else:  # Nothing can tell a better model, so the last is kept.
        assert [record["best"] for record in validations(whole.folder)] == [True] * 3


def test_each_lesson_reads_and_writes_its_own_languages(tmp_path, monkeypatch):
    text = {"fr-en": [(f"{fr} chat chat", en) for en, fr in toy.PAIRS["en-fr"]], "de": LINES * 9}
    task = started(TranslationTask, lambda: train(tmp_path, text | toy.TEXT))
    seen, loss = [], task.model.loss
    monkeypatch.setattr(task.model, "loss", lambda *given: seen.append(given) or loss(*given))
    words = toy.WORDS | {"de": " ".join(LINES).split()}
    for batch in islice(task.batches(None), len(task.syllabus.lessons)):
        # Several processes need every weight's gradient, and the count of answers.
        torch.autograd.grad(task.loss(batch.content, False), list(task.model.parameters()))
        (source, target, pair, *_), (objective, name) = seen.pop(), batch.content[0]
        assert (target != NO_TOKEN).sum() == batch.examples
        assert "-".join(dict.fromkeys(pair)) == name
        for side, code in list(zip((source, target), pair, strict=True))[
            objective != "supervised" :
        ]:
            written = task.model.tokenizer.decode(side[side > 0].tolist()).split()
            assert {word for word in written if word.isalpha()} <= set(words[code]) or code == "de"


def test_back_translation_is_greedy_by_the_present_model_within_its_limit(tmp_path):
    task = started(TranslationTask, lambda: train(tmp_path))
    task.model = model = encoder_decoder().train()
    target = pad([[5, 6, 7, 8, 9, 10, 11, 12, 13, model.eos], [9, model.eos]])
    source, same, pair = task.example(Lesson("back-translate", "en-fr"), [target])
    assert (same is target, pair, model.training) == (True, ("en", "fr"), True)
    assert source.shape[1] == 13 + 5 + 1
    for found, original in zip(source, target, strict=True):
        found, original = found[found >= 0], original[original >= 0]
        logits = model.eval()(original[None], found[None], ("fr", "en"))
        logits[:, model.tokenizer.suppressed()] = -torch.inf
        assert (logits.argmax(1)[:-1].tolist(), found[-1]) == (found[:-1].tolist(), model.eos)


@pytest.mark.parametrize(
    ("options", "encoder", "decoder"),
    [
        ({"init_from": "a"}, "a", "a"),
        ({"init_from": "a", "decoder_from": "b"}, "a", "b"),
        ({"encoder_from": "b"}, "b", None),
        ({"decoder_from": "b", "embeddings_only": True}, None, "b"),
        ({"init_from": "mt"}, "mt", "mt"),
    ],
)
def test_each_half_starts_from_its_model(tmp_path, monkeypatch, options, encoder, decoder):
    monkeypatch.chdir(tmp_path)
    olds = {"a": pretrained(seed=1), "b": pretrained(["clm"], seed=2), "mt": encoder_decoder()}
    for name, old in olds.items():
        save_model(old, tmp_path / name)
    text = {"de": LINES * 9, "fr": [f"{line}s" for line in LINES] * 9}
    model = started(TranslationTask, lambda: train_translator(text, "run", **options)).model
    assert (model.config, model.languages) == (TINY, ["de", "fr"])

    def taken(half, name):
        old = olds[name]
        theirs = (old.network if isinstance(old, Pretrained) else getattr(old, half)).state_dict()
        theirs["languages"] = theirs["languages"][[2, 1]]
        ours = getattr(model, half).state_dict()
        return {key for key in theirs if torch.equal(ours[key], theirs[key])}, set(theirs)

    for half, source in {"encoder": encoder, "decoder": decoder}.items():
        for name in olds:
            same, every = taken(half, name)
            wanted = {"tokens"} if "embeddings_only" in options else every
            assert same == (wanted if name == source else set())
    is_whole = decoder and "embeddings_only" not in options
    assert torch.equal(model.output_bias, olds[decoder or "b"].output_bias) == bool(is_whole)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"text": {"en": LINES}}, "at least two languages"),
        ({"directions": ["en-de"]}, "cannot teach 'en-de'; its directions are en-fr, fr-en"),
        ({"directions": ["en-fr"]}, "only along with fr-en"),
        ({"text": toy.TEXT | toy.PAIRS, "directions": ["en-fr"]}, "nothing would read the en"),
        ({"valid": {"en-de": toy.pairs(3, 0)}}, "validation pairs for en-de"),
        ({"valid": {"de": LINES}}, "validation text in de"),
        ({"text": toy.TEXT | toy.PAIRS, "valid": toy.TEXT}, "validation needs pairs"),
        ({"embeddings_only": True}, "needs a model"),
        ({"init_from": "lm"}, "the given vocabulary does not match that of lm"),
        ({"init_from": "lm", "decoder_from": "toy", "vocabulary": None}, "of toy does not match"),
        ({"init_from": "lm", "decoder_from": "deep", "vocabulary": None}, "layers is 3 in deep"),
        ({"init_from": "lm", "vocabulary": None, "text": {"en-ro": []}}, "language 'ro'"),
        ({"init_from": "toy", "encoder_from": "toy", "decoder_from": "toy"}, "no half for --init"),
        ({"settings": {"patience": 2}}, "patience needs --valid-pairs"),
        ({"init_from": "missing"}, "cannot load missing"),
        ({"init_from": "built-in"}, "not an XLM model"),
    ],
)
def test_mistakes_are_named_before_any_work(tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    save_model(pretrained(), tmp_path / "lm")
    save_model(pretrained(config=replace(TINY, layers=3)), tmp_path / "deep")
    save_model(Pretrained(TINY, toy.vocabulary(), ["en", "fr"], ["mlm"]), tmp_path / "toy")
    with pytest.raises(InputError, match=message):
        train(tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("valid_every", [1, 100])
def test_divergence_is_named_wherever_decoding_meets_it(tmp_path, valid_every):
    settings = {"learning_rate": 1e30, "warm_up": 0, "valid_every": valid_every}
    with pytest.raises(DivergedError, match="lower learning_rate"):
        train(tmp_path, settings=settings | {"denoising_falls": 0, "denoising_ends": 0})
