import pickle
import unicodedata

import numpy as np
import pytest

from fastnmt import InputError, TooLongError, Translation, Translator
from fastnmt.export.pytorch import load_model
from fastnmt.metrics import corpus_metrics
from fastnmt.stored import BUILT_IN
from fastnmt.text.corpus import read_pairs
from tests.support import data_file, save_endless_model, teacher_forcing

FIVE = ["Dr. Smith is here.", "Is he tired?", "I don't know!", "It is late.", "Let's go home."]


def test_a_string_gives_one_result_and_a_list_gives_a_list(translator):
    one = translator.translate("I like dogs.")
    assert one.text == str(one) == "J'aime les chiens."
    assert "".join(one.tokens) == "▁J'aime▁les▁chiens.</s>"
    assert one.score == one.log_prob / len(one.tokens)
    assert (one.alternatives, one.hit_length_limit) == ([], False)
    assert (
        translator.translate(iter(["I like dogs."])) == [one] == [pickle.loads(pickle.dumps(one))]
    )
    assert translator.translate([]) == []


def test_empty_lines_give_empty_results_in_place(translator):
    empty, results = Translation("", [], 0.0, 0.0), translator.translate(["", FIVE[1], " \t"])
    assert results == [empty, translator.translate(FIVE[1]), empty]


def test_alternatives_and_attention(translator):
    best = translator.translate(FIVE[0], n_best=4)
    ranked = [best, *best.alternatives]
    assert len({tuple(one.tokens) for one in ranked}) == 4
    assert [one.score for one in ranked] == sorted((one.score for one in ranked), reverse=True)
    for one in ranked:
        assert one.attention.shape == (len(one.tokens), len(one.source_tokens))
        np.testing.assert_allclose(one.attention.sum(axis=1), 1, atol=1e-5)
    assert translator.translate(FIVE[0], attention=False).attention is None


def test_scores_equal_the_model_loaded_into_pytorch():
    translator, targets = Translator(precision="fp32"), ["Il est tard.", "", "Tard 🙂"]
    encode = translator.source_tokenizer.encode
    expected = teacher_forcing(load_model().double(), encode(FIVE[3]), list(map(encode, targets)))
    scores = translator.score([FIVE[3]] * 3, targets)
    assert scores == pytest.approx(expected, abs=1e-3)
    assert translator.score(FIVE[3], targets[0]) == scores[0]


def test_a_document_keeps_its_lines_and_indentation(translator):
    each = [result.text for result in translator.translate(FIVE)]
    document = f"\t  {'  '.join(FIVE)}\r\n\r\n{FIVE[1]}\n"
    assert translator.translate_text(document) == f"\t  {' '.join(each)}\r\n\r\n{each[1]}\n"


def test_typography_changes_nothing(translator):
    clean = "Dr. Smith isn't at the café. He's at home. I'm here."
    fancy = unicodedata.normalize("NFD", clean).replace("'", "’").replace(" ", "\u00a0")
    assert translator.translate_text("\ufeff" + fancy) == translator.translate_text(clean)


def test_unseen_scripts_leave_no_unknown_marker(translator):
    for result in translator.translate(["I like 🍕.", "नमस्ते दुनिया", "你好"]):
        assert "<unk>" not in result.tokens
        assert "⁇" not in result.text


def test_every_over_long_sentence_is_named_before_any_work(translator):
    long = "cat dog " * 1000
    with pytest.raises(TooLongError, match=r"index 1 .* 1,024 tokens") as raised:
        translator.translate(["Hi.", long, "", long])
    assert raised.value.indices == pickle.loads(pickle.dumps(raised.value)).indices == (1, 3)
    with pytest.raises(TooLongError, match="line 3"):
        translator.translate_text(f"Hi. Bye.\n\n{long}")
    with pytest.raises(TooLongError, match="target at index 0"):
        translator.score(["Hi."], [long])


def test_the_length_limit_is_reported(tmp_path):
    endless = Translator(save_endless_model(tmp_path))
    result = endless.translate("I like dogs.")
    assert result.hit_length_limit
    assert len(result.tokens) == 3 * len(result.source_tokens)
    with pytest.warns(UserWarning, match="line 2: .*length limit"):
        endless.translate_text("\nI like dogs.")


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda t: Translator(device="tpu"), InputError, "device"),
        (lambda t: Translator(precision="fp16"), InputError, "fp16"),
        (lambda t: Translator(threads=0), InputError, "threads is 0"),
        (lambda t: t.translate("", beam_size=300), InputError, "beam_size is 300"),
        (lambda t: t.translate(["Hi.", None]), TypeError, "index 1 is None"),
        (lambda t: t.translate(b"Hi."), TypeError, "not bytes"),
        (lambda t: t.translate("caf\udce9"), InputError, "encoding"),
        (lambda t: t.translate_text(["Hi."]), TypeError, "document is a list"),
        (lambda t: t.score(["a", "b", "c"], ["a", "b"]), InputError, "3 sources but 2 targets"),
    ],
)
def test_bad_arguments_are_named(translator, call, error, message):
    with pytest.raises(error, match=message):
        call(translator)


def test_the_built_in_model_is_small_and_credited(translator):
    assert BUILT_IN.stat().st_size <= 12e6
    assert translator.engine.precision == "int8"
    assert "tatoeba.org" in translator.about["note"]


def test_the_built_in_model_is_good(translator):
    sources, references = read_pairs(data_file("data/tatoeba/test.en-fr.tsv.gz"))
    bleu, _ = corpus_metrics([r.text for r in translator.translate(sources)], [references])
    assert bleu.score >= 38


def test_a_build_without_cuda_says_so(monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(InputError, match="built without CUDA; install it again with nvcc"):
        Translator(device="cuda")
