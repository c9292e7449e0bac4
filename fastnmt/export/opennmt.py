"""OpenNMT-py's recurrent checkpoints, as the stacked architecture."""

import argparse
import pickle
import re
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from fastnmt.errors import ModelError
from fastnmt.export.importing import Options, Weights, assemble, rearranging
from fastnmt.export.model_file import ModelFile
from fastnmt.export.opennmt_weights import rearrange
from fastnmt.export.pytorch import export_model
from fastnmt.text.base import EOS, UNK, Tokenizer
from fastnmt.text.subwords import load_processor
from fastnmt.text.words import from_list

_IMPLEMENTED = {
    "model_task": ("seq2seq",),
    "encoder_type": ("rnn", "brnn"),
    "decoder_type": ("rnn",),
    "rnn_type": ("LSTM", "GRU"),
    "global_attention": ("general", "dot", "mlp"),
    "global_attention_function": ("softmax",),
    "generator_function": ("softmax",),
    "context_gate": (None,),
    "copy_attn": (False,),
    "coverage_attn": (False,),
    "position_encoding": (False,),
    "n_src_feats": (0,),
    "src_vocab_threshold": (0,),
    "tgt_vocab_threshold": (0,),
}
# These only filter or perturb the training data. Any other changes the text to translate too.
_TRAINING_TRANSFORMS = {"filtertoolong", "clean", "switchout", "tokendrop", "tokenmask"}
# What OpenNMT-py adds to a list: specials, placeholders, and padding to a multiple of eight.
_ADDED = re.compile(r"<.*>|｟.*｠|averyunlikelytoken\d+")


def convert_opennmt(
    model: Path,
    vocab: Path | None = None,
    target_vocab: Path | None = None,
    source_language: str = "en",
) -> ModelFile:
    """`vocab` and `target_vocab` are SentencePiece models. Without, tokens are split at spaces."""
    checkpoint = _read_checkpoint(model)
    options = Options(model, vars(checkpoint["opt"]), "-")
    options.allow_only(_IMPLEMENTED)
    transforms = set(options.get("_all_transform") or ()) - _TRAINING_TRANSFORMS
    options.refuse(f"transforms {name}" for name in sorted(transforms - {"sentencepiece"}))
    if not vocab and (transforms or target_vocab):
        raise ModelError(
            f"{model} needs its source's SentencePiece model "
            f"({options.get('src_subword_model') or 'a .spm or .model file'}); name it with --vocab"
        )
    lists = [_read_list(model, checkpoint["vocab"], side) for side in ("src", "tgt")]
    source, target = _tokenizers(model, lists, [vocab, target_vocab or vocab] if vocab else [])
    start = checkpoint["vocab"].get("decoder_start_token", "<s>")
    start_id = lists[1].index(start) if start in lists[1] else target.unk
    weights = Weights(model, _read_weights(model, checkpoint))
    with rearranging(weights):
        result = assemble(*rearrange(weights, options, (len(source), len(target)), start_id))
    about = {"source_language": source_language, "note": "Converted from OpenNMT-py."}
    return export_model(result, (source, target), about)


def weights_file(model: Path) -> Path:
    """The checkpoint itself, unless it was saved with `-save_format safetensors`."""
    return _weights_file(model, _read_checkpoint(model))


def _weights_file(path: Path, checkpoint: dict[str, Any]) -> Path:
    return path if isinstance(checkpoint.get("model"), dict) else path.with_suffix(".safetensors")


def _read_checkpoint(path: Path) -> dict[str, Any]:
    with path.open("rb") as file, torch.serialization.safe_globals([argparse.Namespace]):
        try:
            checkpoint = torch.load(file, map_location="cpu", weights_only=True)
        except Exception as error:  # A damaged pickle can raise almost anything.
            is_refusal = isinstance(error, pickle.UnpicklingError)
            if is_refusal and (name := re.search(r"GLOBAL ([\w.]+)", str(error))):
                raise ModelError(
                    f"{path} would run code ({name[1]}), which fastnmt never does. If it is from "
                    "OpenNMT-py 1 or 2 and you trust it, upgrade it with that project's "
                    "tools/convertv2_v3.py"
                ) from None
            raise ModelError(
                f"{path} is not a whole PyTorch checkpoint, in the zip format of 1.6 and later"
            ) from None
    if not (
        isinstance(checkpoint, dict)
        and isinstance(checkpoint.get("opt"), argparse.Namespace)
        and isinstance(checkpoint.get("vocab"), dict)
    ):
        raise ModelError(f"{path} is not an OpenNMT-py 3 checkpoint: it lacks opt or vocab")
    return checkpoint


def _read_weights(path: Path, checkpoint: dict[str, Any]) -> dict[str, Any]:
    if (beside := _weights_file(path, checkpoint)) != path:
        try:
            return safetensors.torch.load_file(beside)
        except (OSError, safetensors.SafetensorError) as error:
            raise ModelError(f"{path} keeps its weights in {beside}: {error}") from None
    generator = checkpoint.get("generator") or {}
    # Upgraded checkpoints number the generator's layers.
    renamed = {f"generator.{name.removeprefix('0.')}": value for name, value in generator.items()}
    return {**checkpoint["model"], **renamed}


def _read_list(path: Path, vocabularies: dict[str, Any], side: str) -> list[str]:
    entries = vocabularies.get(side)
    if not isinstance(entries, list) or not all(isinstance(entry, str) for entry in entries):
        raise ModelError(f"{path} is not an OpenNMT-py 3 checkpoint: it has no {side} word list")
    for special in (EOS, UNK):
        if special not in entries:
            raise ModelError(f"{path}: its {side} word list lacks {special}")
    return entries


def _tokenizers(model: Path, lists: list[list[str]], paths: list[Path]) -> list[Tokenizer]:
    protos: list[bytes | None] = [path.read_bytes() for path in paths] or [None, None]
    if paths:
        strangers = [_strangers(*pair) for pair in zip(lists, paths, strict=True)]
        if lists[0] == lists[1]:  # A shared list may join the pieces of two models.
            strangers = [strangers[0] & strangers[1]] * 2
        for path, found in zip(paths, strangers, strict=True):
            if found:
                raise ModelError(
                    f"{path} cannot produce {len(found):,} of the tokens of {model}, such as "
                    f"{min(found)!r}; check --vocab and --target-vocab"
                )
    return [
        from_list(entries, entries.index(EOS), entries.index(UNK), proto)
        for entries, proto in zip(lists, protos, strict=True)
    ]


def _strangers(entries: list[str], path: Path) -> set[str]:
    """The entries that are neither pieces of this model nor runs of characters unknown to it."""
    try:
        processor = load_processor(path.read_bytes())
    except ModelError as error:
        raise ModelError(f"{path}: {error}; a word list needs no --vocab") from None
    pieces = set(processor.id_to_piece(list(range(processor.get_piece_size()))))
    return {
        entry
        for entry in entries
        if entry not in pieces and not pieces.isdisjoint(entry) and not _ADDED.fullmatch(entry)
    }
