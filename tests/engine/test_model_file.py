import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

from fastnmt import ModelError, Translator, _native
from fastnmt.export.model_file import ModelFile
from fastnmt.export.pytorch import export_model
from fastnmt.stored import BUILT_IN
from tests.engine.hostile import load
from tests.support import ISAS, tiny_model


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "not a fastnmt model"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1", "not a fastnmt model"),
        (lambda data: data[:100], "truncated"),
        (lambda data: data[:-1], "truncated"),
        (lambda data: data + b"\n", "its tensors end after"),
        (lambda data: data[:99_999] + bytes([data[99_999] ^ 1]) + data[100_000:], "checksum"),
        (lambda data: data.replace(b"tanh", b"relu", 1), "checksum"),
        (lambda data: safetensors.numpy.save({"a": np.zeros(3)}), "safetensors file, but not"),
    ],
)
def test_damage_is_named(path, damage, message):
    path.write_bytes(damage(BUILT_IN.read_bytes()))
    with pytest.raises(ModelError, match=f"cannot load {path}: .*{message}"):
        Translator(path)


def test_a_missing_model_is_named(tmp_path):
    with pytest.raises(ModelError, match=r"model\.safetensors: No such file"):
        Translator(tmp_path)


@pytest.mark.parametrize(("version", "advice"), [(99, "upgrade"), (1, "train it again")])
def test_another_format_says_what_to_do(path, monkeypatch, version, advice):
    monkeypatch.setattr(_native, "FORMAT_VERSION", version)
    export_model(tiny_model("cgru")).save(path)
    with pytest.raises(ModelError, match=f"format version {version}.*{advice}"):
        Translator(path)


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_nan_in_any_weight_is_named(path, precision):
    for name in export_model(tiny_model("cgru")).tensors:
        file = export_model(tiny_model("cgru"))
        file.tensors[name].flat[-1] = np.nan
        file.save(path)
        with pytest.raises(ModelError, match=f"{name} holds NaN"):
            load(path, precision=precision)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"op": "fourier"}, "operation 'fourier' is not known"),
        ({"attributes": {"activation": "none", "gain": 2}}, "argument 'gain' is not known"),
        ({"weights": {"weight": "decoder.attention.query.weight"}}, "does not fit its input"),
        ({"weights": {"weight": "absent"}}, "absent is missing"),
        ({"inputs": {"x": "later"}}, "value 'later' is not known"),
    ],
)
def test_a_wrong_op_list_is_refused(path, change, message):
    file = export_model(tiny_model("cgru"))
    file.manifest["program"]["encode"][1].update(change)
    file.save(path)
    with pytest.raises(ModelError, match=message):
        load(path)


def test_any_rewiring_is_refused_or_runs(path):
    """The checks at load are all that stands between an op list and raw memory."""
    outcomes = set()
    for preset in ("cgru", "grconv"):
        file = export_model(tiny_model(preset))
        nodes = file.manifest["program"]["encode"] + file.manifest["program"]["step"]
        names = [node["output"] for node in nodes] + ["state0"]
        for inputs, key in [(node["inputs"], key) for node in nodes for key in node["inputs"]]:
            right = inputs[key]
            for inputs[key] in names:
                file.save(path)
                try:
                    [[best]] = load(path).search([[3, 4, 0]]).hypotheses()
                    outcomes.add(bool(np.isfinite(best[1])))
                except ModelError:
                    outcomes.add("refused")
            inputs[key] = right
    assert outcomes == {True, "refused"}


@given(place=st.integers(0, 5000), byte=st.integers(1, 255))
def test_any_changed_header_byte_is_refused(tmp_path_factory, place, byte):
    data = bytearray(BUILT_IN.read_bytes())
    data[place] ^= byte
    path = tmp_path_factory.getbasetemp() / "changed.safetensors"
    path.write_bytes(data)
    with pytest.raises(ModelError):
        Translator(path)


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_every_instruction_set_gives_the_same_tokens(translator, precision):
    lines = ["I like tea.", "Where is the station?", "She doesn't know how to swim."]
    sources = [translator.source_tokenizer.encode(line) for line in lines]
    found = [
        load(BUILT_IN, precision=precision, isa=isa).search(sources).hypotheses() for isa in ISAS
    ]
    tokens = [[best[0] for [best] in hypotheses] for hypotheses in found]
    assert tokens == tokens[:1] * len(ISAS)


def test_converting_on_disk_equals_converting_at_load(path):
    sources = [[3, 4, 5, 0]]
    export_model(tiny_model("cgru")).save(path)
    for precision in ("int8", "fp32"):
        at_load = load(path, precision=precision).search(sources).hypotheses()
        ModelFile.load(path).with_precision(precision).save(path)
        assert load(path).precision == precision
        assert load(path).search(sources).hypotheses() == at_load
