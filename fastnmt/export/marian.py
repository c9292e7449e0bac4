"""Marian's shallow `s2s` models, as the cgru architecture."""

import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml
from torch import Tensor

from fastnmt.errors import ModelError
from fastnmt.export.model_file import ModelFile
from fastnmt.export.pytorch import export_model
from fastnmt.models import ModelConfig, Seq2Seq
from fastnmt.text.tokenizer import Tokenizer

_OPTIONS = "special:model.yml"
# The only value that we implement for each. Marian leaves some out when they have that value.
_REQUIRED = {
    "type": "s2s",
    "enc-type": "bidirectional",
    "enc-cell": "gru",
    "enc-depth": 1,
    "enc-cell-depth": 1,
    "dec-cell": "gru",
    "dec-depth": 1,
    "dec-cell-base-depth": 2,
    "layer-normalization": False,
    "right-left": False,
    "factors-dim-emb": 0,
    "lemma-dim-emb": 0,
    "ulr": False,
}


def convert_marian(
    model: Path, vocab: Path, target_vocab: Path | None = None, source_language: str = "en"
) -> ModelFile:
    arrays = _read_arrays(model)
    options = _read_options(model, arrays)
    paths = vocab, target_vocab or vocab
    source, target = map(_read_vocab, paths)
    for path, tokenizer, size in zip(paths, (source, target), options["dim-vocabs"], strict=False):
        if len(tokenizer) != size:
            raise ModelError(
                f"{path} has {len(tokenizer):,} pieces where {model} expects {size:,}; "
                "check --vocab and --target-vocab"
            )
    tie_all = options.get("tied-embeddings-all", False)
    config = ModelConfig(
        source_vocab_size=len(source),
        target_vocab_size=len(target),
        embedding_size=options["dim-emb"],
        encoder_size=options["dim-rnn"],
        decoder_size=options["dim-rnn"],
        attention_size=2 * options["dim-rnn"],
        tie_source=tie_all or options.get("tied-embeddings-src", False),
        tie_output=tie_all or options.get("tied-embeddings", False),
    )
    result = Seq2Seq(config)
    weights = _Weights(model, arrays)
    try:
        result.load_state_dict(_rearrange(weights, config, options.get("output-omit-bias", False)))
    except RuntimeError as error:
        raise ModelError(f"{model}: its weights do not fit its options: {error}") from None
    if unused := sorted(set(arrays) - weights.used):
        raise ModelError(
            f"{model} has weights that fastnmt does not implement: {', '.join(unused)}"
        )
    about = {"source_language": source_language, "note": "Converted from Marian."}
    return export_model(result, (source, target), about)


def _read_arrays(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            return dict(archive)
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise ModelError(f"{path} is not a whole Marian .npz model: {error}") from None


def _read_options(path: Path, arrays: dict[str, Any]) -> dict[str, Any]:
    try:
        options = dict(yaml.safe_load(bytes(arrays.pop(_OPTIONS)).rstrip(b"\0")))
    except (KeyError, TypeError, ValueError, yaml.YAMLError):
        raise ModelError(f"{path} is not a Marian model: it has no readable {_OPTIONS}") from None
    refused = [
        f"--{key} {options[key]} (only {value})".lower()
        for key, value in _REQUIRED.items()
        if options.get(key, value) != value
    ]
    if refused:
        raise ModelError(f"{path} uses what fastnmt does not implement: {', '.join(refused)}")
    if missing := {"dim-vocabs", "dim-emb", "dim-rnn"} - options.keys():
        raise ModelError(f"{path}: its options lack {', '.join(sorted(missing))}")
    return options


def _read_vocab(path: Path) -> Tokenizer:
    try:
        return Tokenizer(path.read_bytes())
    except ModelError as error:
        raise ModelError(f"{path}: {error}") from None


class _Weights:
    """Marian multiplies row vectors from the left, so its matrices are ours transposed."""

    def __init__(self, path: Path, arrays: dict[str, Any]) -> None:
        self._path, self._arrays = path, arrays
        self.used: set[str] = set()

    def __contains__(self, name: str) -> bool:
        return name in self._arrays

    def __getitem__(self, name: str) -> Tensor:
        if name not in self:
            raise ModelError(f"{self._path} has no weight named {name}")
        self.used.add(name)
        weight = torch.from_numpy(self._arrays[name]).float()
        if not weight.isfinite().all():
            raise ModelError(f"{self._path}: {name} holds NaN or infinity")
        return weight

    def matrix(self, *names: str) -> Tensor:
        return torch.cat([self[name].T for name in names])

    def vector(self, *names: str) -> Tensor:
        return torch.cat([self[name].flatten() for name in names])


def _rearrange(weights: _Weights, config: ModelConfig, omit_bias: bool) -> dict[str, Tensor]:
    matrix, vector = weights.matrix, weights.vector
    ahead, back = "encoder_bi_", "encoder_bi_r_"
    first, second, readout = "decoder_cell1_", "decoder_cell2_", "decoder_ff_logit_l1_"
    source = weights["Wemb" if config.tie_source else "encoder_Wemb"]
    target = weights["Wemb" if config.tie_source else "decoder_Wemb"]
    if config.tie_output:
        output = target
    elif "decoder_ff_logit_l2_W" in weights:  # Older Marians store it this way round.
        output = matrix("decoder_ff_logit_l2_W")
    else:
        output = weights["decoder_ff_logit_l2_Wt"]
    no_bias = torch.zeros(3 * config.decoder_size)
    readout_bias = vector(readout + "b0") + vector(readout + "b1") + vector(readout + "b2")
    return {
        "source_embedding": source,
        "target_embedding": target,
        "output_weight": output,
        "output_bias": torch.zeros(len(output)) if omit_bias else vector("decoder_ff_logit_l2_b"),
        "encoder.towers.0.layers.0.gates.weight": matrix(
            ahead + "W", ahead + "Wx", back + "W", back + "Wx"
        ),
        "encoder.towers.0.layers.0.gates.bias": vector(
            ahead + "b", ahead + "bx", back + "b", back + "bx"
        ),
        "encoder.towers.0.layers.0.cells.0.weight": matrix(ahead + "U", ahead + "Ux"),
        "encoder.towers.0.layers.0.cells.0.bias": no_bias,
        "encoder.towers.0.layers.0.cells.1.weight": matrix(back + "U", back + "Ux"),
        "encoder.towers.0.layers.0.cells.1.bias": no_bias,
        "decoder.initial.linear.weight": matrix("decoder_ff_state_W"),
        "decoder.initial.linear.bias": vector("decoder_ff_state_b"),
        "decoder.attention.memory.weight": matrix(
            "decoder_Wc_att", second + "W", second + "Wx", readout + "W2"
        ),
        "decoder.attention.memory.bias": torch.cat(
            [vector("decoder_b_att"), no_bias, torch.zeros_like(readout_bias)]
        ),
        "decoder.feed.weight": matrix(first + "W", first + "Wx", readout + "W0"),
        "decoder.feed.bias": torch.cat([vector(first + "b", first + "bx"), readout_bias]),
        "decoder.first.weight": matrix(first + "U", first + "Ux"),
        "decoder.first.bias": no_bias,
        "decoder.attention.query.weight": matrix("decoder_W_comb_att"),
        "decoder.attention.score": vector("decoder_U_att"),
        "decoder.cell.weight": matrix(second + "U", second + "Ux"),
        "decoder.cell.bias": vector(second + "b", second + "bx"),  # This cell resets its bias too.
        "decoder.hidden.linear.weight": matrix(readout + "W1"),
    }
