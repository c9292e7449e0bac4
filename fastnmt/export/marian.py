"""Marian's `s2s` models, as the cgru architecture."""

import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from fastnmt.errors import ModelError
from fastnmt.export.importing import Options, Weights, assemble, rearranging
from fastnmt.export.marian_weights import Rearranger
from fastnmt.export.model_file import ModelFile
from fastnmt.export.pytorch import export_model
from fastnmt.models import ModelConfig
from fastnmt.models.config import Residual
from fastnmt.text.subwords import Subwords

_OPTIONS = "special:model.yml"
_DIRECTIONS: dict[str, Any] = {
    "bidirectional": "separate",
    "alternating": "alternating",
    "bi-unidirectional": "first",
}
_IMPLEMENTED = {
    "type": ("s2s",),
    "enc-type": tuple(_DIRECTIONS),
    "enc-cell": ("gru", "lstm"),
    "dec-cell": ("gru", "lstm"),
    "right-left": (False,),
    "factors-dim-emb": (0,),
    "lemma-dim-emb": (0,),
    "ulr": (False,),
}


def convert_marian(
    model: Path, vocab: Path, target_vocab: Path | None = None, source_language: str = "en"
) -> ModelFile:
    arrays = _read_arrays(model)
    options = _read_options(model, arrays)
    paths = vocab, target_vocab or vocab
    source, target = map(_read_vocab, paths)
    for path, tokenizer, size in zip(
        paths, (source, target), options.get("dim-vocabs"), strict=True
    ):
        if len(tokenizer) != size:
            raise ModelError(
                f"{path} has {len(tokenizer):,} pieces where {model} expects {size:,}; "
                "check --vocab and --target-vocab"
            )
    weights = Weights(model, arrays)
    with rearranging(weights):
        config = _config(options, len(source), len(target))
        state = Rearranger(weights, config).everything(options.get("output-omit-bias", False))
        result = assemble(config, state)
    about = {"source_language": source_language, "note": "Converted from Marian."}
    return export_model(result, (source, target), about)


def _read_arrays(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            return dict(archive)
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise ModelError(f"{path} is not a whole Marian .npz model: {error}") from None


def _read_options(path: Path, arrays: dict[str, Any]) -> Options:
    try:
        values = dict(yaml.safe_load(bytes(arrays.pop(_OPTIONS)).rstrip(b"\0")))
    except (KeyError, TypeError, ValueError, yaml.YAMLError):
        raise ModelError(f"{path} is not a Marian model: it has no readable {_OPTIONS}") from None
    options = Options(path, values, "--")
    options.allow_only(_IMPLEMENTED)
    sizes = options.get("dim-vocabs")
    if not isinstance(sizes, list) or list(map(type, sizes)) != [int, int]:
        options.refuse([f"dim-vocabs {sizes} (only one source and one target)"])
    return options


def _read_vocab(path: Path) -> Subwords:
    try:
        return Subwords(path.read_bytes())
    except ModelError as error:
        raise ModelError(f"{path}: {error}; give the .spm file, not a word list") from None


def _config(options: Options, source_size: int, target_size: int) -> ModelConfig:
    size, depth = options.count("dim-rnn"), options.count("enc-depth", 1)
    # With one layer the three are the same, and "both" makes one product of the two directions'.
    directions: Any = _DIRECTIONS[options.get("enc-type", "bidirectional")] if depth > 1 else "both"
    tie_all = options.get("tied-embeddings-all", False)
    residual: Residual = "upper" if options.get("skip") else "none"
    return ModelConfig(
        source_vocab_size=source_size,
        target_vocab_size=target_size,
        embedding_size=options.count("dim-emb"),
        tie_source=bool(tie_all or options.get("tied-embeddings-src")),
        tie_output=bool(tie_all or options.get("tied-embeddings")),
        layer_norm=bool(options.get("layer-normalization")),
        encoder_cell=options.get("enc-cell", "gru"),
        encoder_size=size,
        encoder_layers=depth,
        encoder_transitions=options.count("enc-cell-depth", 1) - 1,
        encoder_residual=residual,
        directions=directions,
        decoder_cell=options.get("dec-cell", "gru"),
        decoder_size=size,
        decoder_layers=options.count("dec-depth", 1),
        decoder_transitions=options.count("dec-cell-base-depth", 2, least=2) - 2,
        upper_transitions=options.count("dec-cell-high-depth", 1) - 1,
        decoder_residual=residual,
        attention_size=size if directions == "first" else 2 * size,
    )
