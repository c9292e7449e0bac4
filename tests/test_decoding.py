"""The decoding options, on text. tests/engine/test_options.py checks the search under them."""

import pickle

import numpy as np
import pytest

from fastnmt import InputError, ModelError, TooLongError, Translator
from fastnmt.alignment import align, stand_in
from tests.engine.plain_search import beam_search, next_log_probs
from tests.text_models import save_text_model

LINES = ["I like dogs.", "", "Where is the station?", "She doesn't know how to swim."]


def test_an_ensemble_of_architectures_and_source_tokenizers(tmp_path):
    paths, text = [tmp_path / "a", tmp_path / "b"], "two one, five"
    models = save_text_model(paths[0], "rnnenc"), save_text_model(paths[1], source="character")
    sources = [Translator(path).source_tokenizer.encode(text) for path in paths]
    ensemble, after = Translator(paths), next_log_probs(list(zip(models, sources, strict=True)))
    result = ensemble.translate(text, max_length=6, min_length=3, replace_unk=True)
    ids, log_prob, _ = beam_search(after, 6, 5, min_length=3)[0]
    assert (len(result.tokens), result.log_prob) == (len(ids), pytest.approx(log_prob, abs=1e-4))
    assert result.source_tokens == [*"▁two▁one,▁five", "</s>"]
    assert result.attention.shape == (len(ids), len(sources[1]))

    target = ensemble.target_tokenizer.encode("deux un")
    expected = sum(after(tuple(target[:i]))[token] for i, token in enumerate(target))
    assert ensemble.score(text, "deux un") == pytest.approx(expected, abs=1e-4)
    with pytest.raises(TooLongError) as raised:
        ensemble.translate(["three " * 200, "one", "one " * 2000])
    assert raised.value.indices == (0, 2)


@pytest.mark.parametrize("changes", [{"source": "spelling"}, {"read_eos": False}], ids=str)
def test_limits_and_attention_go_by_tokens(tmp_path, changes):
    save_text_model(tmp_path / "plain", eos_bias=-50)
    save_text_model(tmp_path / "model", eos_bias=-50, **changes)
    for models in ["model"], ["model", "plain"]:
        translator = Translator([tmp_path / name for name in models])
        result, empty = translator.translate(["Zoé, two", " "])
        assert (result.source_tokens, empty.tokens) == (["▁Zoé", ",", "▁two", "</s>"], [])
        assert result.attention.shape == (12, 4)
        np.testing.assert_allclose(result.attention.sum(axis=1), 1, atol=1e-5)
        assert translator.translate("a " * 1024, max_length=1).attention.shape == (1, 1025)
        with pytest.raises(TooLongError):
            translator.translate("a " * 1025)


def test_an_ensemble_of_copies_is_the_model(translator):
    doubled = Translator([None, translator.path]).translate(LINES)
    for ours, alone in zip(doubled, translator.translate(LINES), strict=True):
        assert (ours.text, ours.log_prob) == (alone.text, pytest.approx(alone.log_prob, abs=1e-4))


def test_different_target_vocabularies_are_named(tmp_path, translator):
    save_text_model(tmp_path / "toy")
    with pytest.raises(ModelError, match=f"{translator.path} and .*toy have different target"):
        Translator([None, tmp_path / "toy"])


def test_each_sentence_has_its_own_prefix(translator):
    prefixes = ["", "Rien", "Dites-moi où", "Cette"]
    results = translator.translate(LINES, prefix=prefixes)
    assert results[:2] == translator.translate(LINES[:2])
    for line, prefix, result in zip(LINES[2:], prefixes[2:], results[2:], strict=True):
        assert result.text.startswith(prefix + " ")
        assert result == translator.translate(line, prefix=prefix)
        assert result.log_prob == translator.score(line, result.text)


def test_a_prefix_keeps_its_unknown_words(tmp_path):
    save_text_model(tmp_path / "model", unk_bias=50)
    translator, prefix = Translator(tmp_path / "model"), "un (Zoé) Noël"
    result = translator.translate("Bob", prefix=prefix, max_length=7)
    assert result.text.startswith(f"{prefix} ")
    assert "<unk>" not in result.text
    assert len(result.alignment) == 5
    result = translator.translate("Bob", prefix=prefix, replace_unk=True, max_length=6)
    assert result.text == "un (Zoé) Noël Bob"


def test_lengths_blocking_and_gnmt(translator):
    short = translator.translate(LINES[3], max_length=2)
    assert (len(short.tokens), short.hit_length_limit) == (2, True)
    long = translator.translate(LINES[0], min_length=40, no_repeat_ngram=1)
    assert len(set(long.tokens)) == len(long.tokens) > 40
    best = translator.translate(LINES[0], length_penalty=0.6, gnmt=True)
    assert best.score == pytest.approx(best.log_prob / ((4 + len(best.tokens)) / 6) ** 0.6)


def test_samples_go_by_the_seed_and_the_place_in_the_input(translator):
    options = {"sample": True, "temperature": 3.0, "top_k": 50, "min_length": 8}
    results = translator.translate(LINES, n_best=3, seed=7, **options)
    assert [len(one.alternatives) for one in results] == [2, 0, 2, 2]
    assert translator.translate(LINES[3], n_best=3, seed=7, indices=[3], **options) == results[3]
    assert translator.translate(LINES[3], n_best=3, seed=7, **options) != results[3]
    assert translator.translate(LINES, **options) != translator.translate(LINES, **options)
    document = translator.translate_text(LINES[0], seed=7, max_length=200, **options | {"top_k": 2})
    assert (
        document
        == translator.translate(LINES[0], seed=7, max_length=200, **options | {"top_k": 2}).text
    )


@pytest.mark.parametrize("source", ["word", "character", "spelling"])
def test_unk_becomes_the_most_attended_word(tmp_path, source):
    save_text_model(tmp_path / "model", source=source, unk_bias=50)
    translator, words = Translator(tmp_path / "model"), ["Zoé", "two", "Quimper", "Bob"]
    text, options = " ".join(words), {"max_length": 4, "prefix": "un"}
    result = translator.translate(text, replace_unk=True, **options)
    word_of = np.cumsum([token.startswith("▁") for token in result.source_tokens[:-1]]) - 1
    expected = [words[i] for i in word_of[result.attention[1:, :-1].argmax(1)]]
    assert result.text.split() == ["un", *expected]

    dictionary = {expected[0]: "pomme de terre"}
    looked_up = translator.translate(text, dictionary=dictionary, **options)
    assert looked_up.text == " ".join(["un", *(dictionary.get(word, word) for word in expected)])
    assert [j for _, j in looked_up.alignment] == list(range(len(looked_up.text.split())))
    bare = translator.translate(text, replace_unk=True, attention=False, **options)
    assert (bare.text, bare.attention) == (result.text, None)


@pytest.mark.parametrize(
    ("source", "attended", "before", "expected"),
    [
        (["▁O", "ba", "ma", ",", "▁hi"], 1, "▁de", "▁Obama"),
        (["▁O", "ba", "ma", ",", "▁hi"], 3, "", "▁,"),
        (["▁a", "▁", "", "é", "t", "é"], 1, "▁l", "▁été"),
        (["▁a", "▁", "", "é", "t", "é"], 2, "'", "été"),
        (["▁(", "Zoé", ")"], 1, "▁(", "Zoé"),
        (["▁(", "▁Zoé", "▁)"], 1, "▁(", "▁Zoé"),
        (["▁", "我", "爱", "你"], 2, "▁I", "▁爱"),
        (["▁Zoé"], 0, "爱", "Zoé"),
    ],
)
def test_a_stand_in_is_a_whole_word_with_its_spacing(source, attended, before, expected):
    assert stand_in(source, np.eye(len(source))[attended], before, {}) == expected


def test_alignment_sums_over_the_tokens_of_both_words():
    source, target = ["▁a", "b", "▁", "c"], ["▁", "x", "<0x20>", "y", "z", "▁"]
    weights = [
        [0.0, 0.0, 0.0, 0.1, 0.9],
        [0.3, 0.3, 0.0, 0.4, 0.0],
        [0.0, 0.0, 0.0, 0.0, 1.0],
        [0.6, 0.0, 0.2, 0.2, 0.0],
        [0.2, 0.0, 0.4, 0.4, 0.0],
        [1.0, 0.0, 0.0, 0.0, 0.0],
    ]
    assert align(source, target, weights) == [(0, 0), (1, 1)]


def test_alignments_link_words_that_mean_the_same(translator):
    source, empty = "Tom has a red car.", translator.translate("")
    result = translator.translate(source, prefix="Tom a une voiture rouge.")
    assert {(0, 0), (4, 3)} <= set(result.alignment)
    assert [j for _, j in result.alignment] == [0, 1, 2, 3, 4]
    assert (empty.alignment, translator.translate(source, attention=False).alignment) == ([], None)


def test_a_result_pickles_without_its_tokenizer(translator):
    result = translator.translate("I like 🍕.")
    data = pickle.dumps(result)
    assert len(data) < 5000
    assert "".join(pickle.loads(data).source_tokens) == "▁I▁like▁🍕.</s>"


def test_replacement_needs_attention(tmp_path):
    save_text_model(tmp_path / "model", "rnnenc")
    with pytest.raises(InputError, match=r"needs attention, and .*model has none"):
        Translator(tmp_path / "model").translate("one", replace_unk=True)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"topk": 3}, TypeError, "'topk' is not a decoding option; .* top_k"),
        ({"temperature": 0.5}, InputError, "temperature is only for sampling"),
        ({"seed": 0}, InputError, "seed is only for sampling"),
        ({"sample": True, "seed": -1}, InputError, "seed is -1"),
        ({"prefix": ["a", "b"]}, InputError, "1 sentences but 2 prefixes"),
        ({"prefix": [None]}, TypeError, "prefix at index 0 is None"),
        ({"prefix": "un deux trois", "max_length": 2}, TooLongError, "prefix .* limit of 2 tokens"),
        ({"dictionary": "words.txt"}, TypeError, "dictionary is a str"),
    ],
)
def test_bad_options_are_named(translator, options, error, message):
    with pytest.raises(error, match=message):
        translator.translate("Go.", **options)
