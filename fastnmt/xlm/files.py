"""XLM models in the model file. docs/model-file.md describes the format."""

from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch

from fastnmt.errors import InputError, ModelError
from fastnmt.export.model_file import ModelFile
from fastnmt.stored import ModelPath, locate
from fastnmt.text.tokenizer import load_tokenizer
from fastnmt.xlm.description import is_names, noun
from fastnmt.xlm.models import Classifier, EncoderDecoder, Model, Pretrained
from fastnmt.xlm.transformer import Config

_KINDS = {kind.KIND: kind for kind in (Pretrained, Classifier, EncoderDecoder)}
_TOKENIZER = "tokenizer.source"


def save_model(model: Model, path: Path) -> None:
    tensors = {name: weight.cpu().numpy() for name, weight in model.state_dict().items()}
    tensors[_TOKENIZER] = np.frombuffer(model.tokenizer.proto, np.uint8)
    manifest = {"config": asdict(model.config), "xlm": {"kind": model.KIND, **model.facts()}}
    ModelFile(manifest, tensors).save(path)


def load_model[M: Model](path: ModelPath, kind: type[M]) -> M:
    """On the CPU and in eval mode. A `kind` of `Model` takes any."""
    return build_model(ModelFile.load(path).with_precision("fp32"), kind, path)


def build_model[M: Model](file: ModelFile, kind: type[M], path: ModelPath) -> M:
    """It shares the file's fp32 tensors. `path` is for messages."""
    try:
        if "xlm" not in file.manifest:
            raise ModelError(f"it is not {noun(kind.KIND)}; `fastnmt xlm` makes those")
        model = _build(file)
        if not isinstance(model, kind):
            raise ModelError(f"it is {noun(model.KIND)}, and this needs {noun(kind.KIND)}")
    except InputError as error:
        raise ModelError(f"cannot load {locate(path)}: {error}") from None
    return model.eval()


def _build(file: ModelFile) -> Model:
    tensors = dict(file.tensors)
    try:
        facts = dict(file.manifest["xlm"])
        kind, config = _KINDS[facts.pop("kind")], Config(**file.manifest["config"])
        tokenizer = load_tokenizer(tensors.pop(_TOKENIZER).tobytes())
        lists = [value for key, value in facts.items() if key != "directions"]
        if not all(map(is_names, lists)) or config.layers > len(tensors):
            raise TypeError
        with torch.device("meta"):  # The config is believed only once the weights fit it.
            model: Model = kind(config, tokenizer, **facts)
        if any(tensor.dtype != np.float32 for tensor in tensors.values()):
            raise TypeError
        model.load_state_dict({k: torch.from_numpy(v) for k, v in tensors.items()}, assign=True)
    except InputError:
        raise
    except (KeyError, TypeError, ValueError, RuntimeError, OverflowError):
        raise ModelError("its description does not fit its weights") from None
    return model
