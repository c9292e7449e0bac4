"""A PyTorch model to a model file, and back."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from fastnmt.errors import InputError, ModelError
from fastnmt.export.model_file import ModelFile
from fastnmt.models import ModelConfig, Seq2Seq
from fastnmt.ops.recording import Recorder, Symbol
from fastnmt.stored import ModelPath, locate
from fastnmt.text.tokenizer import Tokenizer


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
    file = ModelFile.load(path).with_precision("fp32")
    try:
        config = ModelConfig(**file.manifest["config"])
    except (KeyError, TypeError, InputError) as error:
        raise ModelError(
            f"cannot load {locate(path)} in PyTorch: its config is damaged, or needs a newer "
            f"fastnmt ({error})"
        ) from None
    with torch.random.fork_rng([]):
        model = Seq2Seq(config)
    for name, tensor in _stored(model).items():
        if name not in file.tensors or file.tensors[name].shape != tensor.shape:
            raise ModelError(f"cannot load {locate(path)}: {name} does not fit its config")
        tensor.data = torch.from_numpy(file.tensors[name])
    return model.eval()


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
