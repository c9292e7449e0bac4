"""A PyTorch model to a model file, and back."""

from collections.abc import Mapping
from dataclasses import asdict, fields
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from fastnmt import _native
from fastnmt.errors import InputError, ModelError
from fastnmt.export.model_file import ModelFile
from fastnmt.models import ModelConfig, Seq2Seq
from fastnmt.ops.recording import Recorder, Symbol
from fastnmt.stored import ModelPath, locate, open_model, refuse_xlm
from fastnmt.text.tokenizer import Tokenizer

# A config may count layers of a part that its model lacks, such as the encoder.
_UNUSED_LAYERS = 256


def export_model(
    model: Seq2Seq,
    tokenizers: tuple[Tokenizer, Tokenizer] | None = None,
    about: Mapping[str, Any] | None = None,
) -> ModelFile:
    """The fp32 file for `model`. Without tokenizers it takes only ids, of which 0 is EOS."""
    tensors = {
        name: (x.float() if x.is_floating_point() else x).detach().cpu().contiguous().numpy()
        for name, x in _stored(model).items()
    }
    manifest: dict[str, Any] = {
        "config": asdict(model.config),
        "about": dict(about or {}),
        "program": record_program(model),
        "length_ratio": model.config.length_ratio,
        "eos": 0,
        "suppressed": [],
    }
    if tokenizers:
        source, target = tokenizers
        manifest.update(eos=target.eos, suppressed=target.suppressed())
        tensors["tokenizer.source"] = np.frombuffer(source.proto, np.uint8)
        if target.proto != source.proto:
            tensors["tokenizer.target"] = np.frombuffer(target.proto, np.uint8)
    return ModelFile(manifest, tensors)


def load_model(path: ModelPath = None) -> Seq2Seq:
    """A stored model as a PyTorch module, in fp32 and evaluation mode."""
    with open_model(path) as reader:
        refuse_xlm(reader)
        _native.Engine(reader, threads=1)  # For its checks on the weights.
    file = ModelFile.load(path).with_precision("fp32")
    try:
        config = _read_config(file)
        with torch.device("meta"):  # Nothing is allocated until the file is known to hold it.
            expected = _stored(Seq2Seq(config))
    except (KeyError, TypeError, InputError, OverflowError, RuntimeError) as error:
        raise ModelError(
            f"cannot load {locate(path)} in PyTorch: its config is damaged, or needs a newer "
            f"fastnmt ({error!s:.200})"
        ) from None
    found = {name: torch.from_numpy(array) for name, array in file.tensors.items()}
    for name, tensor in expected.items():
        dtype = torch.float32 if tensor.is_floating_point() else tensor.dtype
        if name not in found or (found[name].shape, found[name].dtype) != (tensor.shape, dtype):
            raise ModelError(f"cannot load {locate(path)}: {name} does not fit its config")
    with torch.random.fork_rng([]):
        model = Seq2Seq(config)
    for name, tensor in _stored(model).items():
        tensor.data = found[name]
    return model.eval()


def _read_config(file: ModelFile) -> ModelConfig:
    values = file.manifest["config"]
    for field in fields(ModelConfig):
        # ModelConfig checks the range of an integer, but not that it is one.
        if field.type is int and type(values.get(field.name, 0)) is not int:
            raise InputError(f"{field.name} is not an integer")
    config = ModelConfig(**values)
    depth = max(
        config.encoder_layers * (1 + config.encoder_transitions),
        config.decoder_layers * (1 + config.upper_transitions),
        config.decoder_transitions,
        config.self_attention_layers,
        config.highway_layers,
    )
    if depth > len(file.tensors) + _UNUSED_LAYERS:
        raise InputError(f"it has {depth:,} layers, but only {len(file.tensors)} tensors")
    return config


def record_program(model: Seq2Seq) -> dict[str, Any]:
    """Run the model on symbols, which yields the op lists."""
    recorder = Recorder({id(x): name for name, x in _stored(model).items()})
    was_training = model.training
    model.eval()
    try:
        lengths = recorder.symbol("lengths")
        memory, initial = model.encode(recorder.symbol("source"), lengths)
        encode = recorder.take()
        previous = [recorder.symbol(f"state{i}") for i in range(len(initial))]
        step = model.step(model.feed(recorder.symbol("token")), previous, memory, lengths)
        attention = model.attention(step, lengths)
        logits = model.readout(step.features)
    finally:
        model.train(was_training)
    program: dict[str, Any] = {
        "encode": encode,
        "step": recorder.take(),
        "states": [
            {"name": _name(state), "initial": _name(first), "next": _name(following)}
            for state, first, following in zip(previous, initial, step.states, strict=True)
        ],
        "logits": _name(logits),
    }
    if attention is not None:
        program["attention"] = _name(attention)
    if not model.config.read_eos:
        program["reads_eos"] = False
    return program


def _stored(model: Seq2Seq) -> dict[str, Tensor]:
    return dict(model.named_parameters()) | dict(model.named_buffers())


def _name(value: Tensor) -> str:
    return cast(Symbol, value).symbol_name
