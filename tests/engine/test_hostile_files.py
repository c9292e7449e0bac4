"""A file with a valid checksum is refused by name, before it can cost more than its size."""

import json
import math
import os
import zlib

import numpy as np
import pytest
import torch

from fastnmt import ModelError, _native, load_layers
from fastnmt.export.model_file import ModelFile
from fastnmt.export.pytorch import record_program
from fastnmt.models import PRESETS, ModelConfig, Seq2Seq
from tests.engine.hostile import least_model, linear, load, op, rewrite

WIDEST = 1 << 16


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "model.safetensors"
    least_model(spare=(5, 4)).save(path)
    return path


def test_the_files_here_are_sound_until_they_are_changed(path):
    rewrite(path)
    assert load(path).search([[1, 0]]).hypotheses()[0]


def entry(dtype, shape, begin, end):
    return {"dtype": dtype, "shape": shape, "data_offsets": [begin, end]}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda header: header.update(twin=header["table"]), "twin overlaps another"),
        (lambda header: header.pop("spare"), "table follows a gap"),
        (lambda header: header.update(far=entry("U8", [1 << 28], 164, 164 + (1 << 28))), "trunc"),
        (lambda header: header.update(spare=entry("I8", [80], 0, 80)), "spare is not a matrix"),
        (lambda header: header.update(spare=entry("I8", [20, 4], 0, 80)), "spare.scale is missing"),
        (lambda header: header.update({"": header.pop("spare")}), "a tensor has no name"),
        (lambda header: header.update({"x" * 257: header.pop("spare")}), "over 256 bytes"),
        (lambda header: header.update({"\x1b[2J": header.pop("spare")}), "cannot be printed"),
    ],
)
def test_a_wrong_layout(path, change, message):
    rewrite(path, change)
    with pytest.raises(ModelError, match=message):
        load(path)


def test_scales_of_another_shape(path):
    file = least_model().with_precision("int8")
    file.tensors["table.scale"] = file.tensors["table.scale"][:, None]
    file.save(path)
    with pytest.raises(ModelError, match="table needs a scale for each row"):
        load(path)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        *((bad, "not valid JSON") for bad in ("tru", "nul", "1e", "01", "-", "1.", "+1", "[1,]")),
        ("9" * 5000, "not valid JSON"),
        ('"\n"', "not valid JSON"),
        (r'"\ud800\u0041"', "not valid JSON"),
        ('"\udcff"', "not valid UTF-8"),
        ("[" * 100_000, "nested more than 32 deep"),
        ("[" + "0," * 200_000 + "0]", "more than 131072 JSON values"),
    ],
    ids=lambda text: ascii(text[:12]),
)
def test_a_manifest_that_python_could_not_read_or_that_fills_the_memory(path, value, message):
    def change(header):
        metadata = header["__metadata__"]
        metadata["fastnmt"] = f'{{"extra": {value}, {metadata["fastnmt"][1:]}'

    rewrite(path, change)
    with pytest.raises(ModelError, match=message):
        load(path)


@pytest.mark.parametrize("bad", [b"\xff", b"\xc0\x80", b"\xe2\x82", b"\xf4\x90\x80\x80"])
def test_a_header_that_is_not_utf8(path, bad):
    rewrite(path, text=lambda text: text.replace(b"spare", bad))
    with pytest.raises(ModelError, match="not valid UTF-8"):
        load(path)


def test_all_that_python_writes_is_read(path):
    about = {"note": "é€😀\n\udcff" * 999, "é": [-0.0, 1e-300, 1.5e300, -(10**30), True, None, {}]}
    file = least_model()
    file.manifest["about"] = about
    file.save(path)
    assert json.loads(_native.ModelReader(str(path)).manifest)["about"] == about


def test_spellings_without_a_name_are_not_taken_for_none(path):
    """The ids of a larger vocabulary would then index the table."""
    file = least_model(output=(5000, 4))
    file.tensors[""] = np.zeros((5000, 1), np.int32)
    embed, output = file.manifest["program"]["step"]
    embed["weights"]["spellings"], output["weights"]["weight"] = "", "output"
    file.save(path)
    with pytest.raises(ModelError, match="a tensor has no name"):
        load(path)


def test_an_argument_in_the_wrong_group_is_not_ignored(path):
    least_model([op("increment", "y", attributes={"x": 2}, x="s")]).save(path)
    with pytest.raises(ModelError, match="argument 'x' is not known"):
        load(path)


def test_an_object_is_not_taken_for_a_list(path):
    file = least_model()
    file.manifest["suppressed"] = {"a": 1}
    file.save(path)
    with pytest.raises(ModelError, match="expected a list"):
        load(path)


def test_an_eos_that_is_suppressed(path):
    file = least_model()
    file.manifest["suppressed"] = [0]
    file.save(path)
    with pytest.raises(ModelError, match="its EOS is suppressed"):
        load(path)


def widen(name, times):
    """The last value is wide_NAME, 4 * 2 ** times wide."""
    names = [name, *(f"{name}{i}" for i in range(1, times)), f"wide_{name}"]
    return [op("concat", names[i + 1], a=names[i], b=names[i]) for i in range(times)]


def repeated(count, kind, *arguments, **inputs):
    return [op(kind, f"{kind}{i}", *arguments, **inputs) for i in range(count)]


def with_states(count):
    zeros = op("zeros", "zeros", attributes={"size": WIDEST})
    file = least_model([zeros])
    states = [{"name": f"h{i}", "initial": "zeros", "next": f"h{i}"} for i in range(count)]
    file.manifest["program"]["states"] = states
    return file


def with_vocabulary(size):
    file = least_model()
    file.tensors["table"] = np.zeros((size, 1), np.float32)
    return file


def scan(ops):
    body = {"input": "x", "previous": "h", "next": "h", "ops": ops}
    return op("scan", "scan", attributes={"size": 4, "reverse": False}, x="s") | {"body": body}


TOO_MUCH = "values need over 2.. MiB"
COSTLY = {
    "wide tokens": (lambda: least_model(widen("s", 14)), TOO_MUCH),
    "many tokens": (lambda: least_model(repeated(5000, "increment", x="s")), TOO_MUCH),
    "wide rows": (
        lambda: least_model(step=widen("t", 12) + repeated(50, "increment", x="wide_t")),
        TOO_MUCH,
    ),
    "wide sentences": (
        lambda: least_model(repeated(50, "zeros", None, {"size": WIDEST})),
        TOO_MUCH,
    ),
    "a wide body": (
        lambda: least_model([scan(widen("x", 14) + repeated(50, "increment", x="wide_x"))]),
        TOO_MUCH,
    ),
    "many states": (lambda: with_states(5), TOO_MUCH),
    "many readings of one memory": (
        lambda: least_model(
            widen("s", 10),
            widen("t", 10) + repeated(50, "dot_scores", query="wide_t", keys="wide_s"),
        ),
        TOO_MUCH,
    ),
    "logits": (lambda: with_vocabulary(400_000), TOO_MUCH),
    "one tensor packed often": (
        lambda: least_model(
            step=widen("t", 7) + [linear(f"y{i}", "wide_t", "big") for i in range(100)],
            big=(512, 512),
        ),
        "packed weights need over 68 MiB.* big are used too often",
    ),
    "many windows": (
        lambda: least_model(
            [*widen("s", 7), op("convolve", "y", {"weight": "table"}, {"step": 1}, x="wide_s")]
        ),
        "in y, its window has more than 256 places",
    ),
}


@pytest.mark.parametrize("name", COSTLY)
def test_a_small_file_that_would_cost_much(path, name):
    make, message = COSTLY[name]
    make().save(path)
    assert path.stat().st_size < 2e6
    with pytest.raises(ModelError, match=message):
        load(path)


def chain(inputs, ops, shapes):
    for before, operation in zip([{"output": "input"}, *ops], ops, strict=False):
        operation["inputs"] = {"x": before["output"]}
    tensors = {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}
    return ModelFile({"network": {"inputs": inputs, "ops": ops}}, tensors)


def test_a_network_with_many_wide_operations(path):
    chain(WIDEST, repeated(1000, "gelu"), {}).save(path)
    with pytest.raises(ModelError, match=TOO_MUCH):
        load_layers(path)


def test_a_network_whose_matrices_are_mostly_padding(path):
    shapes = {f"w{i}": (4096, 1) if i % 2 else (1, 4096) for i in range(400)}
    chain(4096, [linear(name, "", name) for name in shapes], shapes).save(path)
    with pytest.raises(ModelError, match="too few rows"):
        load_layers(path)


_NORMED = {"layer_norm": True, "encoder_transitions": 3, "decoder_transitions": 3}
_DENSE = {"encoder_residual": "dense", "decoder_residual": "dense", "decoder": "stack"}
_SMALL = {f"{part}_size": 32 for part in ("embedding", "encoder", "decoder", "attention")}
REAL = PRESETS | {
    "deep": ModelConfig(encoder_layers=16, decoder_layers=16, **_NORMED, **_DENSE),
    "deep and thin": ModelConfig(encoder_layers=16, decoder_layers=16, **_NORMED, **_SMALL),
    "a million tokens": ModelConfig(10**6, 10**6, **_SMALL),
    "long words": ModelConfig(source_input="characters", tie_source=False, word_width=256),
}


def save_hollow(model, path):
    """In int8, as a sparse file of zeros, but for a NaN in the first tensor that a load reads."""
    program = record_program(model)
    manifest = {"program": program, "length_ratio": 3, "eos": 0, "suppressed": []}
    manifest["format_version"] = _native.FORMAT_VERSION
    header, end = {"__metadata__": {"fastnmt": json.dumps(manifest)}}, 0
    tensors = {"checksum": ("U8", [4]), "output_bias": None}
    for name, x in model.named_parameters():
        tensors[name] = "I8" if x.ndim == 2 else "F32", list(x.shape)
        if x.ndim == 2:
            tensors[name + ".scale"] = "F32", [len(x)]
    for name, (dtype, shape) in tensors.items():
        size = math.prod(shape) * (4 if dtype == "F32" else 1)
        header[name], end = entry(dtype, shape, end, end + size), end + size
    text = json.dumps(header).encode()
    before, nan = len(text).to_bytes(8, "little") + text, np.float32("nan").tobytes()
    crc, zeros = zlib.crc32(before + nan), memoryview(bytes(1 << 20))
    for at in range(8, end, len(zeros)):
        crc = zlib.crc32(zeros[: end - at], crc)
    path.write_bytes(before + crc.to_bytes(4, "little") + nan)
    os.truncate(path, len(before) + end)


@pytest.mark.parametrize("name", REAL)
def test_real_models_are_within_the_limits(path, name):
    """The NaN is met after every check of the program, and saves packing gigabytes."""
    with torch.device("meta"):
        save_hollow(Seq2Seq(REAL[name]), path)
    with pytest.raises(ModelError, match="output_bias holds NaN"):
        load(path)
