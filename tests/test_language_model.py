import json
import math

import pytest

from fastnmt import InputError, LanguageModel, ModelError, Translator
from fastnmt.cli.batches import MOST_LINES
from tests.support import run_cli, teacher_forcing
from tests.text_models import save_text_model

LINES = ["un deux trois", "", "cinq, Zoé (quatre)."]


@pytest.fixture
def path(tmp_path):
    save_text_model(tmp_path / "lm", "lm")
    return tmp_path / "lm"


def test_scores_and_perplexity_equal_pytorch(path):
    in_pytorch, model = save_text_model(path, "lm"), LanguageModel(path)
    expected = teacher_forcing(in_pytorch, [0], list(map(model.tokenizer.encode, LINES)))
    assert model.score(LINES) == pytest.approx(expected, abs=1e-4)
    assert model.score(LINES[0]) == model.score(LINES)[0]
    perplexity = pytest.approx(math.exp(-(expected[0] + expected[2]) / (4 + 8)), rel=1e-4)
    assert model.perplexity(iter(LINES)) == perplexity
    assert LanguageModel([path, path]).perplexity(LINES) == perplexity


def test_samples_continue_the_prefix_and_go_by_the_seed(path):
    model = LanguageModel(path)
    samples = model.sample("un Zoé", 20, seed=1, min_length=6)
    assert all(one.text.startswith("un Zoé") and len(one.tokens) > 6 for one in samples)
    assert len({one.text for one in samples}) > 15
    assert model.sample("un Zoé", 2, seed=1, min_length=6, first=5) == samples[5:7]
    assert model.sample("un Zoé", 20, seed=2, min_length=6) != samples
    [greedy] = model.sample(top_k=1, max_length=5)
    assert model.sample(temperature=1e-4, max_length=5, seed=1) == [greedy]


def test_an_endless_sample_stops_and_says_so(path):
    save_text_model(path, "lm", eos_bias=-50)
    [sample] = LanguageModel(path).sample()
    assert (len(sample.tokens), sample.hit_length_limit) == (256, True)
    assert "2 of 2 lines reached --max-length" in run_cli("sample", "-m", path, "-n", 2).stderr


def test_the_perplexity_command(path, tmp_path):
    model, text = LanguageModel(path), "\n".join([*LINES, "un " * 2000]).encode()
    done = run_cli("perplexity", "-m", path, "--json", "-o", tmp_path / "scores", stdin=text)
    facts = json.loads(done.stdout)
    assert (facts["perplexity"], facts["tokens"]) == (model.perplexity(LINES), 12)
    assert (done.returncode, "line 4:" in done.stderr) == (1, True)
    scores = (tmp_path / "scores").read_text().splitlines()
    assert scores == [*(f"{score:.6f}" for score in model.score(LINES)), ""]
    assert f"{model.perplexity(LINES):.2f}" in run_cli("perplexity", "-m", path, *LINES).stdout


def test_the_sample_command(path):
    count, flags = MOST_LINES + 3, "--prefix un --seed 4 --temperature 2 --top-k 6 --max-length 5"
    done = run_cli("sample", "-m", path, "--count", count, *flags.split())
    expected = LanguageModel(path).sample("un", count, seed=4, temperature=2, top_k=6, max_length=5)
    assert done.stdout.splitlines() == [one.text for one in expected]


def test_the_wrong_kind_of_model_is_named(path, translator):
    with pytest.raises(ModelError, match=f"{path}: it is a language model, not a translator"):
        Translator([translator.path, path])
    with pytest.raises(ModelError, match="it is a translator, not a language model"):
        LanguageModel(translator.path)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.perplexity(["", " "]), "no text"),
        (lambda model: model.sample(count=-1), "count is -1"),
        (lambda model: model.sample("un " * 300), "prefix .* limit of 256 tokens"),
        (lambda model: model.sample(temperature=0), "temperature is 0"),
    ],
)
def test_bad_arguments_are_named(path, call, message):
    with pytest.raises(InputError, match=message):
        call(LanguageModel(path))
