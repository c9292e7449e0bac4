import gzip
import math
import unicodedata

import matplotlib.image
import pytest
import sacrebleu
import safetensors.torch
import torch

from fastnmt import InputError, LanguageModel, Translator
from fastnmt.export.model_file import ModelFile
from fastnmt.export.pytorch import load_model
from fastnmt.models import PRESETS
from fastnmt.stored import BUILT_IN
from fastnmt.text.corpus import Corpus
from fastnmt.training.trainer import Control
from fastnmt.training.translation import TranslationTask
from tests.support import teacher_forcing, toy_pairs
from tests.training.support import VALID, at_update, read_log, train, validations, write_pairs

SMALL = {"filters": 48, "word_width": 8, "filter_width": 3, "character_size": 8}
SUBWORDS = {"source_vocabulary": "subword", "target_vocabulary": "subword"}
TRANSLATORS = [name for name in PRESETS if "-paper" not in name and not name.startswith("lm")]


def assert_engine_equals_teacher_forcing(folder, source, target):
    translator = Translator(folder)
    ids = translator.source_tokenizer.encode(source), translator.target_tokenizer.encode(target)
    model = load_model(folder)
    lengths = torch.tensor([len(ids[0]) // translator.source_tokenizer.width])
    with torch.no_grad():
        logits = model(torch.tensor([ids[0]]), lengths, torch.tensor([ids[1]]))
    expected = -torch.nn.functional.cross_entropy(logits, torch.tensor(ids[1]), reduction="sum")
    assert translator.score(source, target) == pytest.approx(float(expected), abs=1e-3)


@pytest.mark.parametrize(
    ("preset", "changes"),
    [*((name, {}) for name in TRANSLATORS), ("belinkov", {"target_input": "characters"})],
    ids=str,
)
def test_every_preset_learns(tmp_path, preset, changes):
    settings = SMALL | changes | {"epochs": 12, "valid_every": 9999, "dropout": 0}
    train(tmp_path / "run", toy_pairs(800), preset=preset, **settings)
    folder = (tmp_path / "run").rename(tmp_path / "elsewhere")
    sources, targets = zip(*toy_pairs(100, seed=1), strict=True)
    results = Translator(folder).translate(sources)
    assert sum(r.text == target for r, target in zip(results, targets, strict=True)) >= 80
    assert_engine_equals_teacher_forcing(folder, "two one five", "trois un un deux")


def test_a_language_model_nears_the_texts_entropy(tmp_path):
    text, valid = ([[target] for _, target in toy_pairs(n, seed=n)] for n in (1000, 300))
    result = train(tmp_path, text, valid, "lm", epochs=12, batch_sentences=20, valid_every=9999)
    # One of three lengths, then one of five words each time.
    words = sum(len(line.split()) for [line] in valid)
    entropy = (len(valid) * math.log(3) + words * math.log(5)) / (words + len(valid))
    assert result.best["perplexity"] == pytest.approx(math.exp(entropy), rel=0.03)
    model = LanguageModel(tmp_path)
    lines = [line for [line] in valid]
    assert model.perplexity(lines) == pytest.approx(result.best["perplexity"], abs=0.01)
    [expected] = teacher_forcing(load_model(tmp_path), [0], [model.tokenizer.encode("un deux")])
    assert model.score("un deux") == pytest.approx(expected, abs=1e-3)
    assert [2 <= len(one["sample"].split()) <= 4 for one in result.log[-1]["samples"]] == [True] * 3


def test_the_log_has_the_kept_models_figures_and_there_is_a_picture(tmp_path):
    valid = toy_pairs(100, seed=2)
    result = train(tmp_path, toy_pairs(300), valid, epochs=3, valid_every=0)
    assert result.log == read_log(tmp_path)
    assert len(validations(tmp_path)) == 10 + 1
    assert result.best["bleu"] == max(check["bleu"] for check in validations(tmp_path)) > 20

    translator, (sources, targets) = Translator(tmp_path), zip(*valid, strict=True)
    outputs = [output.text for output in translator.translate(sources, beam_size=1)]
    assert result.best["bleu"] == round(sacrebleu.corpus_bleu(outputs, [targets]).score, 2)
    tokens = sum(len(target.split()) + 1 for target in targets)
    loss = -sum(translator.score(sources, targets)) / tokens
    assert result.best["loss"] == pytest.approx(loss, abs=1e-3)
    sample = result.log[-1]["samples"][0]
    assert sample["output"] == translator.translate(sample["source"]).text
    assert matplotlib.image.imread(tmp_path / "curve.png").std() > 0.05


def test_patience_ends_a_run_and_an_early_model_is_kept(tmp_path):
    wrong = [(source, "un un") for source, _ in toy_pairs(30, seed=2)]
    result = train(tmp_path, toy_pairs(300), wrong, epochs=99, patience=4, valid_metric="loss")
    assert result.log[-1]["limit"] == "patience"
    assert [check["best"] for check in validations(tmp_path)[-6:]] == [True] + [False] * 5
    loss = -sum(Translator(tmp_path).score(*zip(*wrong, strict=True))) / (3 * len(wrong))
    assert loss == pytest.approx(min(check["loss"] for check in validations(tmp_path)), abs=1e-3)


def test_an_average_is_kept_when_it_is_better(tmp_path, monkeypatch):
    # Whether it really is depends on chance, so every new candidate beats the one on record.
    monkeypatch.setattr(TranslationTask, "merit", lambda _, figures: ("best" not in figures,))
    result = train(tmp_path, toy_pairs(200), epochs=3, average=4, schedule="constant")
    assert result.best["averaged"] == [c["updates"] for c in validations(tmp_path)[-5:-1]]
    parts = [safetensors.torch.load_file(path) for path in tmp_path.glob("kept/weights-*")]
    assert len(parts) == 4
    for name, parameter in load_model(tmp_path).named_parameters():
        mean = torch.stack([part[f"model/{name}"] for part in parts]).mean(0)
        torch.testing.assert_close(parameter.data, mean)


def test_unusable_pairs_are_skipped_and_counted(tmp_path):
    bad = [("", "un"), ("one", " "), ("one " * 101, "un " * 101), ("one", "un " * 30)]
    start = train(tmp_path, toy_pairs(50) + bad).log[0]
    assert (start["pairs"], start["skipped"]) == (50, {"empty": 2, "too_long": 1, "unequal": 1})


def test_characters_against_words_are_not_unequal(tmp_path):
    pairs = [(f"{a} {b} {c}", f"{x} {y} {z}") for (a, x), (b, y), (c, z) in [toy_pairs(3)]] * 20
    result = train(tmp_path, pairs, tie_source=False, target_vocabulary="character")
    assert result.log[0]["pairs"] == 20


def test_training_lines_that_are_validated_on_are_kept_and_counted(tmp_path):
    pairs = list(dict(toy_pairs(100)).items())
    start = train(tmp_path, pairs, [*pairs[:3], ("?", "!")], updates=1).log[0]
    assert (start["pairs"], start["also_valid"], start["held_out"]) == (len(pairs), 3, 0)


def test_held_out_sources_are_not_trained_on(tmp_path):
    pairs = [(f"word{i}", f"mot{i}") for i in range(100)]
    start = train(tmp_path, pairs * 2, None, epochs=0.1).log[0]
    assert (start["pairs"], start["held_out"], start["valid_pairs"]) == (190, 10, 5)
    assert len(Translator(tmp_path).target_tokenizer) == 2 * 95 + 2


def test_files_as_people_save_them_give_the_same_model(tmp_path):
    pairs = [(f"it's {source} !", f"c'est déjà {target} !") for source, target in toy_pairs(60)]
    clean = write_pairs(tmp_path / "clean.tsv", pairs)
    text = clean.read_text().replace("'", "’").replace(" !", "\u00a0!").replace("\n", "\r\n")
    dirty = tmp_path / "dirty.tsv.gz"
    dirty.write_bytes(gzip.compress(unicodedata.normalize("NFD", text[:-2]).encode("utf-8-sig")))
    for path in (clean, dirty):
        train(tmp_path / path.name[:5], Corpus(path, tabs=True), None, epochs=3, **SUBWORDS)
    first, second = (path.read_bytes() for path in tmp_path.glob("*/model.safetensors"))
    assert first == second
    assert validations(tmp_path / "clean") == validations(tmp_path / "dirty")
    unseen = Translator(tmp_path / "clean").translate("it's 🙂 नमस्ते !")
    assert unseen.text
    assert not {"⁇", "<unk>"} & {*unseen.text, *unseen.tokens, *unseen.source_tokens}


def test_chinese_as_the_target(tmp_path):
    digits = dict(zip(["one", "two", "three", "four", "five"], "一二三四五", strict=True))
    pairs = [(s, "，".join(map(digits.get, s.split())) + "！") for s, _ in toy_pairs(330)]
    settings = {"epochs": 3, "tie_source": False, "target_vocabulary": "character"}
    result = train(tmp_path, pairs[30:], pairs[:30], valid_every=99, **settings)
    sources, targets = zip(*pairs[:30], strict=True)
    outputs = [r.text for r in Translator(tmp_path).translate(sources, beam_size=1)]
    assert all("，" in output and output.endswith("！") for output in outputs)
    bleu = sacrebleu.corpus_bleu(outputs, [targets], tokenize="zh").score
    assert result.best["bleu"] == round(bleu, 2) > 20


def test_markup_and_odd_separators_stay_text_in_the_log(tmp_path):
    odd = [("<script> $x$ ||| [bold]\u2028\x85\f\rone", "un $x$ |||")]
    train(tmp_path, toy_pairs(20) + odd, odd)
    start, *_, end = read_log(tmp_path)
    assert (start["pairs"] + start["skipped"]["unequal"], start["valid_pairs"]) == (21, 1)
    assert end["samples"][0]["source"] == odd[0][0]


@pytest.mark.parametrize(
    ("pairs", "valid", "message"),
    [
        ([], VALID, "no sentences are left"),
        ([("one", "un")], None, "no sentences are left"),
        ([("one " * 101, "un")], VALID, "no training sentence is usable.*1 too long"),
        (VALID, [("", "")], "no validation sentence is usable.*1 empty"),
        ([("un",)], VALID, "needs a source and a target"),
    ],
)
def test_text_that_cannot_be_trained_on(tmp_path, pairs, valid, message):
    with pytest.raises(InputError, match=message):
        train(tmp_path, pairs, valid)
    assert train(tmp_path, epochs=0.1).is_finished  # The folder is still free.


def test_unequal_files_are_refused_before_any_work(tmp_path):
    (tmp_path / "a").write_text("1\n2\n3\n")
    (tmp_path / "b").write_text("1\n2\n")
    with pytest.raises(InputError, match=r"a has 3 lines but .*b has 2"):
        train(tmp_path / "run", Corpus(tmp_path / "a", tmp_path / "b"))
    assert not (tmp_path / "run").exists()


def test_fine_tuning_the_built_in_model(tmp_path):
    pairs = [("Thank you.", "Mille fois merci.")] * 20
    before = Translator(precision="fp32")
    result = train(tmp_path, pairs, pairs[:1], init_from=BUILT_IN, dropout=0.0, valid_every=99)
    tokens = len(before.target_tokenizer.encode(pairs[0][1]))
    assert result.log[1]["updates"] == 0
    assert result.log[1]["loss"] == pytest.approx(-before.score(*pairs[0]) / tokens, abs=1e-3)
    after = Translator(tmp_path)
    assert before.translate("Thank you.").text != after.translate("Thank you.").text == pairs[0][1]
    assert "chat" in after.translate("I have a cat.").text
    assert before.about["note"] in after.about["note"]


def test_fine_tuning_a_run_starts_where_it_ended(tmp_path):
    spelt = SMALL | {"target_input": "characters", "source_language": "de"}
    first = train(tmp_path / "first", preset="belinkov-char", **spelt)
    second = train(tmp_path / "second", init_from=tmp_path / "first", learning_rate=0.005)
    assert second.log[1]["loss"] == first.best["loss"] > second.best["loss"]
    assert Translator(tmp_path / "second").about["source_language"] == "de"
    with pytest.raises(InputError, match="holds a different run"):
        train(tmp_path / "first", init_from=tmp_path / "first")


def test_fine_tuning_a_language_model(tmp_path):
    text, valid = ([[target] for _, target in pairs] for pairs in (toy_pairs(100), VALID))
    first = train(tmp_path / "first", text, valid, "lm", epochs=0.2)
    second = train(tmp_path / "second", text, valid, init_from=tmp_path / "first")
    assert second.log[1]["loss"] == first.best["loss"] > second.best["loss"]
    assert second.log[0]["settings"]["label_smoothing"] == 0
    assert LanguageModel(tmp_path / "second").score("un deux") < 0


@pytest.mark.parametrize(
    ("change", "message"),
    [({"heads": 8}, "newer fastnmt.*heads"), ({"decoder_size": 7}, "does not fit its config")],
)
def test_fine_tuning_needs_a_config_that_fits(tmp_path, change, message):
    file = ModelFile.load(BUILT_IN)
    file.manifest["config"] |= change
    file.save(tmp_path / "odd")
    with pytest.raises(InputError, match=message):
        train(tmp_path / "run", init_from=tmp_path / "odd")


def test_running_out_of_memory_is_explained(tmp_path):
    with pytest.raises(InputError, match="ran out of memory"):
        train(tmp_path, control=at_update(1, lambda _: torch.empty(2**50)))


def test_runs_of_different_seeds_form_an_ensemble(tmp_path):
    pairs = [(f"{a} s{i}", f"{b} t{i}") for i, (a, b) in enumerate(toy_pairs(100))]
    runs = [
        train(tmp_path / str(seed), pairs, None, seed=seed, vocab_sample=60, epochs=0.1)
        for seed in (1, 2)
    ]
    assert runs[0].best["loss"] != runs[1].best["loss"]
    assert Translator([run.folder for run in runs]).score(*pairs[0]) < 0


def test_bf16_learns_and_is_recorded(tmp_path):
    exact, mixed = (train(tmp_path / p, epochs=2, precision=p) for p in ("fp32", "bf16"))
    assert (exact.log[0]["precision"], mixed.log[0]["precision"]) == ("fp32", "bf16")
    assert mixed.best["loss"] == pytest.approx(exact.best["loss"], abs=0.2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "gpu"}, "cpu, cuda or cuda:N"),
        ({"device": "cuda:99"}, "cannot use cuda:99"),
        ({"control": Control(minutes=math.nan)}, "minutes is nan"),
        ({"init_from": BUILT_IN, "embedding_size": 8}, "embedding_size cannot be set"),
        ({"init_from": BUILT_IN, "vocab_size": 500}, "vocab_size cannot be set"),
    ],
)
def test_bad_options(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        train(tmp_path, **options)


def test_a_target_of_characters_is_not_cut_short(tmp_path):
    kinds = {"source_vocabulary": "word", "target_vocabulary": "character"}
    train(tmp_path, tie_source=False, epochs=12, **kinds)
    result = Translator(tmp_path).translate("three four")
    assert len(result.tokens) > 3 * len(result.source_tokens)
    assert not result.hit_length_limit
