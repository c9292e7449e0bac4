"""The fuzzer's first inputs, made from tiny models. file_maker.h describes their form."""

import json
import re
from functools import partial

from torch import nn

from fastnmt import _native, save_layers
from fastnmt import nn as fused
from fastnmt.export.model_file import ModelFile
from fastnmt.export.pytorch import export_model
from tests.models.variants import VARIANTS, variant

_TYPES = {"float32": "F32", "int8": "I8", "int32": "I32"}
# Sizes that agree, so that most rewirings still fit. The mutator makes them awkward.
_PARTS = ("embedding", "encoder", "attention", "maxout", "character", "location")
_SIZES = {f"{part}_size": 6 for part in _PARTS} | {"filters": 6, "word_width": 4}
_VALUE_KEYS = ("output", "input", "previous", "next", "name", "initial", "logits", "attention")


def small_model(name):
    config = variant(name).config
    width = 12 if config.decoder_size == 2 * config.encoder_size else 6
    return variant(name, vocabulary=11, decoder_size=width, **_SIZES)


def chains():
    """The widths give each recurrent layer both of its kernels, and both precisions."""
    curves = [nn.PReLU(), nn.ReLU6(), nn.ELU(), nn.Softplus(), nn.GELU(), nn.Tanh(), nn.Softmax(-1)]
    yield [nn.Linear(3, 6), *curves, nn.LayerNorm(6), nn.Linear(6, 2), nn.Sigmoid()]
    for inputs, units in (6, 6), (70, 6), (6, 70):
        for cell in nn.GRU, nn.LSTM, partial(fused.GRU, reset_after=False):
            yield [nn.SiLU(), cell(inputs, units), nn.Mish(), nn.Linear(units, 6), nn.Hardswish()]


def describe(file):
    """A manifest whose tensors' names say what they are, with an operation on each line."""
    values = {"source": "source", "token": "token", "input": "input"}

    def value(name):
        return values.setdefault(name, f"v{len(values)}")

    def tensor(name):
        stored = file.tensors[name]
        shape, number = "x".join(map(str, stored.shape)), list(file.tensors).index(name)
        return f"{_TYPES[stored.dtype.name]}:{shape}:0#{number}"

    def rename(item, key=None):
        if isinstance(item, list):
            return [rename(one) for one in item]
        if key in ("inputs", "weights") and isinstance(item, dict):
            return {k: (value if key == "inputs" else tensor)(v) for k, v in item.items()}
        if isinstance(item, dict):
            return {k: rename(item[k], k) for k in sorted(item, key=lambda k: k != "output")}
        return value(item) if key in _VALUE_KEYS else item

    manifest = {"format_version": _native.FORMAT_VERSION} | file.manifest
    manifest = {key: item for key, item in manifest.items() if key not in ("config", "about")}
    text = json.dumps(rename(manifest), separators=(",", ":"))
    return re.sub(r'(?=\{"output")', "\n", text)


def write_seeds(folder):
    for kind, write in ("programs", write_programs), ("networks", write_networks):
        (folder / kind).mkdir(parents=True, exist_ok=True)
        write(folder / kind)


def write_programs(folder):
    for i, name in enumerate(VARIANTS):
        file = export_model(small_model(name)).with_precision("int8" if i % 3 else "fp32")
        file.manifest["suppressed"] = [1]
        (folder / f"{name}.json").write_text(describe(file))
        if name in ("cgru", "lm", "belinkov-target"):
            file.save(folder / f"{name}.safetensors")


def write_networks(folder):
    path = folder / "network.safetensors"
    for i, modules in reversed(list(enumerate(chains()))):  # The smallest stays.
        save_layers(modules, path, "int8" if i % 2 else "fp32")
        (folder / f"network{i}.json").write_text(describe(ModelFile.load(path)))
