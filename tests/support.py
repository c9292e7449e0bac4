"""What the tests and the benchmarks share."""

import os
import random
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from fastnmt import _native
from fastnmt.export.model_file import ModelFile
from fastnmt.export.pytorch import export_model
from fastnmt.models import PRESETS, Seq2Seq
from fastnmt.ops.functional import pad

ROOT = Path(__file__).parent.parent
LAPTOP_PRESETS = [name for name in PRESETS if not name.endswith("-paper")]
# `make sanitize` names those that it has built with checks.
ISAS = os.environ.get("FASTNMT_TEST_ISAS", "").split() or _native.instruction_sets()
COMMAND = [sys.executable, "-m", "fastnmt"]


def data_file(name):
    path = Path(os.environ.get("FASTNMT_DATA", ROOT.parent / "shared")) / name
    if not path.exists():
        pytest.skip(f"needs {name} under FASTNMT_DATA")
    return path


def run_python(code, *arguments, python=sys.executable, **options):
    """The output of a new process that must succeed."""
    command = [python, "-c", code, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def run_cli(*arguments, stdin=b"", **options):
    command = [*COMMAND, *map(str, arguments)]
    done = subprocess.run(command, input=stdin, capture_output=True, timeout=300, **options)
    done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
    assert "Traceback" not in done.stderr, done.stderr
    return done


def tiny_model(preset, vocabulary=50, seed=0, **changes):
    """Awkward sizes, and random weights large enough that every input matters."""
    torch.manual_seed(seed)
    sizes = {
        "source_vocab_size": vocabulary,
        "target_vocab_size": vocabulary,
        "target_alphabet_size": 17,
        "embedding_size": 19,
        "encoder_size": 35,
        "decoder_size": 41,
        "attention_size": 23,
        "maxout_size": 13,
        "character_size": 5,
        "filters": 21,
        "filter_width": 3,
        "word_width": 7,
    }
    wanted = vars(PRESETS[preset]) | changes
    if wanted["start"] in ("copy", "bridge") or wanted["attention"] == "dot":
        sizes["decoder_size"] = 35 if wanted["directions"] == "forward" else 70
    model = Seq2Seq(replace(PRESETS[preset], **sizes | changes)).eval().requires_grad_(False)
    if model.spellings is not None:
        model.spell_targets(torch.randint_like(model.spellings, 17))
    for parameter in model.parameters():
        parameter += 0.1 * torch.randn_like(parameter)
    model.target_embedding *= 4
    return model


def load_engine(model, folder, **options):
    path = folder / "tiny.safetensors"
    export_model(model).save(path)
    return _native.Engine(_native.ModelReader(str(path)), **options)


def random_sources(lengths, vocabulary=50, seed=0):
    """Ids of these lengths, counting the EOS."""
    generator = torch.Generator().manual_seed(seed)
    return [
        [*torch.randint(1, vocabulary, [n - 1], generator=generator).tolist(), 0] for n in lengths
    ]


def source_width(model):
    return model.config.source_width


@torch.no_grad()
def teacher_forcing(model, source, targets):
    """Each target's log-probability, from the forward pass that training uses."""
    lengths = torch.full([len(targets)], len(source) // source_width(model))
    log_probs = model(pad([source] * len(targets)), lengths, pad(targets)).log_softmax(-1)
    chosen = log_probs.gather(1, torch.tensor([[i] for target in targets for i in target]))
    return [float(part.sum()) for part in chosen.split([len(target) for target in targets])]


def save_endless_model(folder):
    """The built-in model, but EOS is never likely."""
    file = ModelFile.load(None)
    file.tensors["output_bias"][file.manifest["eos"]] = -1000
    file.save(folder / "endless.safetensors")
    return folder / "endless.safetensors"


def toy_pairs(count, seed=0):
    """A language pair that takes seconds to learn: two to four digits, spelt out."""
    english, french = (
        ["one", "two", "three", "four", "five"],
        ["un", "deux", "trois", "quatre", "cinq"],
    )
    rng = random.Random(seed)
    numbers = [rng.choices(range(5), k=rng.randint(2, 4)) for _ in range(count)]
    return [(" ".join(english[i] for i in n), " ".join(french[i] for i in n)) for n in numbers]


TOY_SIZES = [
    f"{part}_size=48" for part in ("embedding", "encoder", "decoder", "attention", "maxout")
]
