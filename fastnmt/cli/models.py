"""`fastnmt info`, `export` and `convert`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from fastnmt import _native
from fastnmt.cli import options
from fastnmt.cli.console import refuse_overwriting, report, writing
from fastnmt.errors import InputError
from fastnmt.network import Network
from fastnmt.stored import locate, open_model
from fastnmt.text.tokenizer import load_tokenizer, read_tokenizers
from fastnmt.xlm.description import describe

ModelOutput = Annotated[Path, typer.Option("--output", "-o", help="The model file to write.")]
TargetVocab = Annotated[Path | None, typer.Option(help="The target's, if it differs.")]
SourceLanguage = Annotated[
    str, typer.Option(help="A code that chooses the sentence splitter's rules.")
]

convert = typer.Typer(no_args_is_help=True, help="Convert another toolkit's model.")


def info(
    path: Annotated[Path | None, typer.Argument(metavar="[MODEL]", help="The same as -m.")] = None,
    model: options.Model = None,
    as_json: options.Json = False,
) -> None:
    """Check a model, and describe it and how this machine runs it."""
    if path and model:
        raise InputError("name one model")
    path = locate(path or model)
    with open_model(path) as file:
        manifest = json.loads(file.manifest)
        if "network" in manifest:
            network = Network(path.read_bytes())
            isa, threads = network.isa, 1
            own = {key: getattr(network, key) for key in ("inputs", "outputs", "state_size")}
            own["operations"] = [op["op"] for op in manifest["network"]["ops"]]
        elif xlm := describe(file):
            isa, threads = _native.Kernels().isa, _native.usable_cores()
            own = {"kind": f"XLM {xlm.kind}", **xlm.facts, "vocabulary": _vocabulary(file)}
            if xlm.directions:
                own["directions"] = ["-".join(pair) for pair in xlm.directions]
        else:
            engine = _checked_engine(file)
            isa, threads = engine.isa, engine.threads
            own = {"most_source_tokens": engine.most_source_tokens}
    facts: dict[str, Any] = {
        "file": str(path),
        "bytes": path.stat().st_size,
        "format_version": manifest["format_version"],
        "parameters": file.parameters,
        "precision": file.precision,
        **own,
        **manifest.get("about", {}),
        **({} if "network" in manifest else {"config": manifest.get("config", {})}),
        "machine": {
            "instruction_set": isa,
            "available": _native.instruction_sets(),
            "threads": threads,
        },
    }
    with writing(None) as write:
        write([json.dumps(facts, indent=2)] if as_json else _describe(facts))


def _checked_engine(file: _native.ModelReader) -> _native.Engine:
    engine = _native.Engine(file)
    if "tokenizer.source" in file:
        read_tokenizers(file, engine)
    return engine


def _vocabulary(file: _native.ModelReader) -> int:
    return len(load_tokenizer(file.read_bytes("tokenizer.source")))


def _describe(facts: dict[str, Any], indent: str = "") -> list[str]:
    lines = []
    for key, value in facts.items():
        if isinstance(value, dict):
            lines += [f"{indent}{key}", *_describe(value, indent + "  ")]
            continue
        if isinstance(value, list):
            value = ", ".join(map(str, value))
        text = f"{value:,}" if type(value) is int else str(value)
        lines.append(f"{indent + key:21} {text if text.isprintable() else repr(text)}")
    return lines


def export(
    output: ModelOutput,
    model: options.Model = None,
    precision: options.Precision = None,
    note: Annotated[
        str | None, typer.Option(help="Text for `info` to show, such as the data's credit.")
    ] = None,
) -> None:
    """Write a model as one file, in fp32 or int8."""
    from fastnmt.export.model_file import ModelFile

    file = ModelFile.load(model)
    # A new checksum must not vouch for a damaged model.
    with open_model(model) as reader:
        if "network" in file.manifest:
            Network(locate(model).read_bytes())
        elif describe(reader):
            _vocabulary(reader)
        else:
            _checked_engine(reader)
    refuse_overwriting(output, locate(model), *locate(model).parent.glob("checkpoint.safetensors"))
    if note is not None:
        file.manifest["about"] = {**file.manifest.get("about", {}), "note": note}
    (file.with_precision(precision) if precision else file).save(output)
    _report_written(output)


@convert.command()
def marian(
    model: Annotated[Path, typer.Argument(metavar="MODEL.npz", help="A model of type s2s.")],
    vocab: Annotated[Path, typer.Option(help="The source's SentencePiece vocabulary (.spm).")],
    output: ModelOutput,
    target_vocab: TargetVocab = None,
    precision: options.Precision = None,
    source_language: SourceLanguage = "en",
) -> None:
    """Convert a recurrent model trained by Marian."""
    from fastnmt.export.marian import convert_marian

    refuse_overwriting(output, model, vocab, target_vocab)
    file = convert_marian(model, vocab, target_vocab, source_language)
    file.with_precision(precision or "fp32").save(output)
    _report_written(output)


@convert.command()
def opennmt(
    model: Annotated[Path, typer.Argument(metavar="MODEL.pt", help="An RNN checkpoint.")],
    output: ModelOutput,
    vocab: Annotated[
        Path | None, typer.Option(help="The source's SentencePiece model, if it was used.")
    ] = None,
    target_vocab: TargetVocab = None,
    precision: options.Precision = None,
    source_language: SourceLanguage = "en",
) -> None:
    """Convert a recurrent model trained by OpenNMT-py 3, without running any code from it."""
    from fastnmt.export.opennmt import convert_opennmt, weights_file

    refuse_overwriting(output, model, weights_file(model), vocab, target_vocab)
    file = convert_opennmt(model, vocab, target_vocab, source_language)
    file.with_precision(precision or "fp32").save(output)
    _report_written(output)


def _report_written(path: Path) -> None:
    report(f"wrote {path} ({path.stat().st_size / 1e6:.1f} MB)")
