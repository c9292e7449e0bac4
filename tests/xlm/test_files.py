import pytest
import torch

from fastnmt.errors import ModelError
from fastnmt.export.model_file import ModelFile
from fastnmt.xlm.files import load_model, save_model
from fastnmt.xlm.models import Classifier, EncoderDecoder, Model, Pretrained
from tests.xlm.support import LANGUAGES, TINY, encoder_decoder, pretrained, tokenizer


def classifier():
    return Classifier(TINY, tokenizer(), LANGUAGES, ["yes", "no"])


@pytest.mark.parametrize("make", [pretrained, classifier, encoder_decoder])
def test_a_model_comes_back_whole(tmp_path, make):
    model = make()
    save_model(model, tmp_path / "model.safetensors")
    loaded = load_model(tmp_path, Model)
    assert (type(loaded), loaded.config, loaded.facts()) == (type(model), TINY, model.facts())
    assert loaded.tokenizer.proto == model.tokenizer.proto
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), atol=0, rtol=0)


def test_the_wrong_kind_is_named(tmp_path):
    save_model(pretrained(), tmp_path / "model.safetensors")
    with pytest.raises(ModelError, match="is a pretrained XLM model, and this needs an XLM transl"):
        load_model(tmp_path, EncoderDecoder)
    with pytest.raises(ModelError, match=r"en-fr\.safetensors: it is not a pretrained XLM model"):
        load_model(None, Pretrained)


@pytest.mark.parametrize(
    ("part", "key", "value"),
    [
        ("config", "layers", 10**9),
        ("config", "layers", 1),
        ("config", "width", 3 * 10**15),
        ("config", "heads", 5),
        ("config", "heads", 1.5),
        ("config", "dropout", "x"),
        ("config", "other", 1),
        ("xlm", "kind", "other"),
        ("xlm", "kind", []),
        ("xlm", "languages", ["en"]),
        ("xlm", "languages", "abc"),
        ("xlm", "languages", [["a"], ["b"], ["c"]]),
        ("xlm", "directions", [["en"]]),
        ("xlm", "directions", [["en", "xx"]]),
        ("xlm", "directions", []),
    ],
)
def test_a_description_that_does_not_fit_is_refused(tmp_path, part, key, value):
    save_model(encoder_decoder(), path := tmp_path / "model.safetensors")
    file = ModelFile.load(path)
    file.manifest[part][key] = value
    file.save(path)
    with pytest.raises(ModelError, match=r"cannot load .*model\.safetensors"):
        load_model(path, Model)
