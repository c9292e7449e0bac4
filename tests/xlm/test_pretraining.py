import math
from collections import Counter
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
import torch

from fastnmt.errors import InputError
from fastnmt.ops.functional import NO_TOKEN
from fastnmt.text.tokenizer import learn_tokenizer
from fastnmt.training.token_store import TokenStore, write_store
from fastnmt.xlm import pretraining
from fastnmt.xlm.files import load_model, save_model
from fastnmt.xlm.initialization import start_local
from fastnmt.xlm.mixture import streams
from fastnmt.xlm.models import Pretrained
from fastnmt.xlm.perplexity import measure, measure_lines
from fastnmt.xlm.settings import PRESETS, PretrainingSettings, TranslationSettings, resolve_settings
from fastnmt.xlm.transformer import Config, Text
from tests.training.support import Killed, at_update, contents, kill, tensors, train, validations
from tests.xlm import toy
from tests.xlm.support import (
    LINES,
    TINY,
    assert_rate,
    encoder_decoder,
    pretrained,
    started,
    tokenizer,
)

EVERYTHING = toy.TEXT | toy.PAIRS
ALL = ["clm", "mlm", "tlm"]


def pretrain(folder, text=toy.TEXT, valid=None, settings=None, **options):
    options.setdefault("vocabulary", toy.vocabulary())
    settings = toy.SHORT | (settings or {})
    return pretraining.pretrain(text, folder, valid, settings=settings, **options)


@pytest.fixture
def task(tmp_path):
    return lambda *text, **options: started(
        pretraining.PretrainingTask, lambda: pretrain(tmp_path, *text, **options)
    )


def test_a_mix_reports_each_language_and_resumes_to_the_same_weights(tmp_path):
    options = {"objectives": ALL, "settings": {"updates": 9, "accumulate": 2}}
    whole = pretrain(tmp_path / "whole", EVERYTHING, **options)
    parts = {key: value for key, value in whole.best.items() if key.startswith("perplexity/")}
    assert {key.partition("/")[2] for key in parts} == {
        "clm en", "clm fr", "mlm en", "mlm fr", "tlm en-fr"
    }  # fmt: skip
    assert whole.best["perplexity"] == pytest.approx(np.mean(list(parts.values())), abs=0.01)
    assert whole.log[-1]["limit"] == "updates"
    assert load_model(whole.folder, Pretrained).facts() == {
        "languages": ["en", "fr"],
        "objectives": ALL,
    }

    with pytest.raises(Killed):
        pretrain(tmp_path / "cut", EVERYTHING, control=at_update(5, kill), **options)
    pretrain(tmp_path / "cut", dict(reversed(EVERYTHING.items())), **options)
    torch.testing.assert_close(tensors(tmp_path / "cut"), tensors(whole.folder), atol=0, rtol=0)
    assert validations(tmp_path / "cut") == validations(whole.folder)


def test_objectives_take_turns_and_draw_their_languages(task):
    text = {"en": toy.lines("en", 900, 1), "fr": toy.lines("fr", 100, 2)} | toy.PAIRS
    found = task(text, {"en": toy.TEXT["en"]}, objectives=ALL, settings={"accumulate": 2})
    lessons = [batch.content[0] for batch in islice(found.batches(None), 3600)]
    assert lessons[::2] == lessons[1::2]  # An update has one loss.
    assert [lesson.objective for lesson in lessons[::2]] == ALL * 600
    names = Counter(lesson.name for lesson in lessons[::2])
    assert_rate(names["fr"], 1200, 0.1**0.7 / (0.1**0.7 + 0.9**0.7))


def test_a_batch_counts_its_answers_and_reaches_every_weight(task):
    """Several processes need both."""
    found = task(EVERYTHING, objectives=ALL)
    for batch in islice(found.batches(None), 9):
        assert (found.example(batch.content)[1] != NO_TOKEN).sum() == batch.examples
        torch.autograd.grad(found.loss(batch.content, False), list(found.model.parameters()))


def test_rare_tokens_are_masked_by_the_root_of_their_counts(task):
    text = {"en": [" ".join(["cat"] * 16 + ["dog"])] * 400}
    found = task(
        text, text, settings={"mask_share": 0.01, "batch_tokens": 7200, "stream_length": 18}
    )
    batches = islice(found.batches(None), 40)
    answers = torch.cat([found.example(batch.content)[1].flatten() for batch in batches])
    cats, dogs = ((answers == i).sum() for i in toy.vocabulary().encode("cat dog")[:2])
    assert_rate(dogs, cats + dogs, 1 / (1 + 16**0.5))


def test_held_out_sentences_are_in_no_training_corpus(task):
    rows = toy.pairs(200, 5)
    found = task({"en-fr": rows, "en": [en for en, _ in rows], "fr": [fr for _, fr in rows]})

    def sentences(stores):
        sides = (side for s in stores.values() for side in s.padded(np.arange(len(s))))
        return {tuple(row[row != NO_TOKEN]) for side in sides for row in side}

    assert len(sentences(found.stores.valid)) >= 18
    assert not sentences(found.stores.valid) & sentences(found.stores.training)


@pytest.mark.parametrize(("tokens", "length"), [(103, 10), (3, 8)])
def test_an_epoch_cuts_the_text_into_streams_once(tmp_path, tokens, length):
    write_store(tmp_path / "s", [[[list(range(tokens))]]], 1, tokens)
    store = TokenStore(tmp_path / "s", 1, tokens)
    batches = list(islice(streams(store, length, 4, 0, None), 9))
    first = np.concatenate([store.stream(b.content, length) for b in batches if b.epochs <= 1])
    assert (np.diff(first) % tokens == 1).all()
    assert len(set(first.flatten())) == min(tokens, first.size) > tokens - length
    resumed = next(streams(store, length, 4, 0, batches[4].position))
    assert list(resumed.content) == list(batches[5].content)


@pytest.mark.parametrize("length", [5, 64])
def test_perplexity_predicts_every_token_once(length):
    model = pretrained(["clm"], replace(TINY, stream_length=length))
    ids = [model.eos, *(i for line in LINES for i in tokenizer().encode(line))]
    expected = 0.0
    for start in range(0, len(ids) - 1, length):
        stream = torch.tensor(ids[start : start + length + 1])
        logits = model(Text.of(stream[None, :-1], 1), causal=True)[0]
        expected += logits.log_softmax(1).gather(1, stream[1:, None]).sum().item()
    found = measure_lines(model, [LINES[0], "", *LINES[1:]], "fr", "clm")
    assert (found["tokens"], found["lines"]) == (len(ids) - 1, 3)
    assert found["perplexity"] == pytest.approx(math.exp(-expected / (len(ids) - 1)), rel=1e-5)
    characters = len("\n".join(LINES)) + 1
    assert found["bits_per_character"] == pytest.approx(-expected / math.log(2) / characters)


def test_masked_perplexity_is_the_same_each_time():
    sentences = [tokenizer().encode(line) for line in LINES * 9]
    first, second = (measure(pretrained(), sentences, "en", "mlm") for _ in range(2))
    assert first == second
    assert first.tokens == round(0.15 * sum(map(len, sentences)))


def test_the_local_start_aims_each_head_at_a_neighbour():
    network = Pretrained(Config(), tokenizer(), ["en"], ["mlm"]).eval().network
    start_local(network)
    x = network.embed(Text.of(torch.randint(300, (1, 512)), 0))
    query, keys, _ = network.heads(network.blocks[0].attention.first(x), 1)
    offsets = (query @ keys.mT)[0].argmax(-1) - torch.arange(512)
    assert offsets.mode().values.tolist() == [-1, 1, -2, 2]
    assert (offsets == offsets.mode(keepdim=True).values).float().mean() > 0.9


def test_going_on_from_a_model_keeps_its_languages_and_starts_with_its_weights(tmp_path):
    save_model(old := pretrained(), tmp_path / "model.safetensors")
    valid = {"de": LINES * 3}
    result = pretraining.pretrain(
        {"fr": LINES * 3}, tmp_path / "run", valid, init_from=tmp_path, settings={"updates": 1}
    )
    expected = measure_lines(old, valid["de"], "de", "mlm")["perplexity"]
    assert validations(result.folder)[0]["perplexity"] == pytest.approx(expected, abs=0.01)
    assert load_model(result.folder, Pretrained).languages == ["en", "fr", "de"]


@pytest.mark.parametrize("kind", [PretrainingSettings, TranslationSettings])
@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset_resolves(kind, preset):
    config, settings = resolve_settings(kind, preset, {"layers": "5"}, None, False)
    assert (config.layers, config.width) == (5, {"laptop": 256, "small": 128}.get(preset, 1024))
    assert settings.initialization == ("paper" if "paper" in preset else "local")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"text": {}}, "no text to train on"),
        ({"text": {"e n": LINES}}, "'e n' is neither a language"),
        ({"text": {"en": toy.pairs(3, 0)}}, "en needs one sentence, but line 1"),
        ({"text": {"en-fr": LINES}}, "en-fr needs a source and a target"),
        ({"text": toy.PAIRS | {"fr-en": []}}, "one pair of languages"),
        ({"text": toy.TEXT | {"de": ["", " "]}}, "no de training sentence is usable"),
        ({"objectives": ["nsp"]}, "'nsp' is no objective"),
        ({"objectives": ["mlm", "tlm"]}, "tlm needs --pairs"),
        ({"text": EVERYTHING, "objectives": ["mlm"]}, "no objective reads the en-fr text"),
        ({"valid": {"de": LINES}}, "validation text in de, but no training text"),
        ({"vocabulary": None}, "give --vocab"),
        ({"preset": "cgru"}, "no XLM preset 'cgru'"),
        ({"settings": {"heads": 5}}, "5 heads do not divide"),
        ({"settings": {"width": 2**62}}, "width is .* from 1 to 1,048,576"),
        ({"vocabulary": learn_tokenizer(LINES, 20, "word")}, "without byte_fallback"),
        ({"settings": {"stream_length": 513}}, "the model has 512 positions"),
        ({"settings": {"mask_shar": 0.1}}, "the nearest is 'mask_share'"),
        ({"init_from": "lm"}, "the given vocabulary does not match that of lm"),
        ({"init_from": "lm", "vocabulary": None}, "width cannot be set"),
        ({"init_from": "lm", "vocabulary": None, "text": {"es": LINES}}, "lm: .* language 'es'"),
        ({"init_from": "mt", "vocabulary": None}, "mt is an XLM translator, and this needs a pre"),
    ],
)
def test_mistakes_are_named_and_leave_nothing(tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    save_model(pretrained(), tmp_path / "lm")
    save_model(encoder_decoder(), tmp_path / "mt")
    with pytest.raises(InputError, match=message):
        pretrain(tmp_path / "run", **options)
    assert not [path for path in tmp_path.glob("run/*") if path.name != ".lock"]


def test_a_folder_with_another_run_is_refused_untouched(tmp_path):
    pretrain(tmp_path)
    before = contents(tmp_path)
    assert pretrain(tmp_path).was_finished
    for options, message in [
        ({"text": toy.TEXT | {"de": LINES}}, "the list of corpora was"),
        ({"text": toy.TEXT | {"fr": LINES}}, "the fr training text was"),
        ({"objectives": ["clm"]}, "objectives was mlm and is now clm"),
        ({"vocabulary": tokenizer()}, "the vocabulary was"),
    ]:
        with pytest.raises(InputError, match=message):
            pretrain(tmp_path, **options)
    with pytest.raises(InputError, match="holds a different run"):
        train(tmp_path)
    assert contents(tmp_path) == before
