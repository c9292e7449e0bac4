import pytest
import torch

from fastnmt import ModelError
from fastnmt.export.pytorch import export_model, load_model
from fastnmt.ops import functional as ops
from tests.support import tiny_model


@pytest.mark.parametrize("preset", ["cgru", "rnnenc", "grconv"])
def test_round_trip(tmp_path, preset):
    model = tiny_model(preset, tie_output=False)
    export_model(model).save(tmp_path / "model.safetensors")
    loaded = load_model(tmp_path)
    assert loaded.config == model.config
    assert loaded.source_embedding is loaded.target_embedding
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("readout", "message"),
    [
        (lambda features: torch.cos(features[0]), "torch's cos"),
        (lambda features: features[0].sqrt(), "Tensor.sqrt"),
        (lambda features: features[0] * 2, "Tensor.__mul__"),
        (lambda features: ops.linear(features[0], torch.ones(19, 41)), "not a model parameter"),
    ],
)
def test_anything_but_an_operation_fails_by_name(readout, message):
    model = tiny_model("cgru")
    model.decoder.readout = readout
    with pytest.raises(ModelError, match=message):
        export_model(model)
