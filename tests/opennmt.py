"""Drives the real OpenNMT-py, which `make opennmt` installs. It does not import fastnmt."""

import argparse
import importlib
import json
import sys
import warnings
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import ModuleType

import pytest
import sentencepiece
import torch

FOLDER = Path(__file__).parent.parent / "build" / "opennmt"
# It imports these for data filters that nothing here uses.
_UNUSED = ("ahocorasick", "fasttext", "rapidfuzz", "spacy")


@cache
def _import():
    stand_ins = {name: ModuleType(name) for name in _UNUSED if name not in sys.modules}
    for module in stand_ins.values():
        module.fuzz = module.process = None
    sys.modules.update(stand_ins)
    sys.path.append(str(FOLDER))
    try:
        for name in ("onmt.bin.train", "onmt.bin.translate"):
            importlib.import_module(name)
    finally:
        for name in stand_ins:
            del sys.modules[name]
    return sys.modules["onmt"]


def require():
    if not (FOLDER / "installed").exists():
        pytest.skip("needs OpenNMT-py: run `make opennmt`")


@contextmanager
def running():
    """Gives the package, able to load its checkpoints and quiet about PyTorch's deprecations."""
    require()
    with warnings.catch_warnings(), torch.serialization.safe_globals([argparse.Namespace]):
        warnings.simplefilter("ignore")
        yield _import()


def list_pieces(model):
    """A SentencePiece model's pieces, without the special ones, which OpenNMT-py adds itself."""
    processor = sentencepiece.SentencePieceProcessor(model_file=str(model))
    ids = range(processor.get_piece_size())
    return [
        processor.id_to_piece(i)
        for i in ids
        if not processor.is_control(i) and not processor.is_unknown(i)
    ]


def subword_options(source_model, target_model):
    return (
        f"-transforms sentencepiece -src_subword_model {source_model} "
        f"-tgt_subword_model {target_model}"
    )


def train(folder, pairs, vocabularies, steps, options):
    """Runs `onmt_train`, and returns the path of its checkpoint."""
    files = [folder / name for name in ("source.txt", "target.txt", "source.list", "target.list")]
    for path, lines in zip(files, (*zip(*pairs, strict=True), *vocabularies), strict=True):
        path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    data = {"corpus": {"path_src": str(files[0]), "path_tgt": str(files[1])}}
    arguments = (
        f"-src_vocab {files[2]} -tgt_vocab {files[3]} -save_model {folder / 'model'} "
        f"-train_steps {steps} -bucket_size {len(pairs)} -num_workers 0 -seed 1 {options}"
    )
    with running() as onmt:
        parser = onmt.bin.train._get_parser()
        onmt.bin.train.train(parser.parse_args(["-data", json.dumps(data), *arguments.split()]))
    return folder / f"model_step_{steps}.pt"


class Translator:
    """The engine behind `onmt_translate`."""

    def __init__(self, checkpoint, options=""):
        output = checkpoint.with_suffix(".out")
        with running() as onmt:
            parser = onmt.bin.translate._get_parser()
            parsed = parser.parse_args(
                f"-model {checkpoint} -src unused -output {output} {options}".split()
            )
            parser.validate_translate_opts(parsed)
            parser._get_all_transform_translate(parsed)
            parser._validate_transforms_opts(parsed)
            parser.validate_translate_opts_dynamic(parsed)
            self._engine = onmt.inference_engine.InferenceEnginePY(parsed)

    def translate(self, lines):
        with running():
            return [best for best, *_ in self._engine.infer_list(lines)[1]]

    def score(self, sources, targets):
        """Each target's log-probability, EOS included."""
        engine = self._engine
        with running() as onmt:
            batches = onmt.inputters.dynamic_iterator.build_dynamic_dataset_iter(
                engine.opt,
                engine.transforms_cls,
                engine.vocabs,
                task=onmt.constants.CorpusTask.INFER,
                src=sources,
                tgt=targets,
            )
            scores = {}
            for batch, bucket in batches:  # What `onmt_translate -tgt` reports as GOLD SCORE.
                gold = engine.translator.translate_batch(batch, attn_debug=False)["gold_score"]
                places = ((bucket, index) for index in batch["ind_in_bucket"])
                scores.update(zip(places, gold.tolist(), strict=True))
        return [scores[place] for place in sorted(scores)]
