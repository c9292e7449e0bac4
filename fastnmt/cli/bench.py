"""`fastnmt bench`."""

import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import redirect_stdout
from dataclasses import asdict, replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fastnmt.cli import options
from fastnmt.cli.console import report, waiting
from fastnmt.errors import InputError
from fastnmt.extras import install_command
from fastnmt.stored import require_recurrent
from fastnmt.text.corpus import read_lines
from fastnmt.translator import Translator

if TYPE_CHECKING:
    from fastnmt.benchmark.layers import Comparison, Contest
    from fastnmt.benchmark.shapes import Shape

_INTERRUPTED = 130  # The shell's status for Ctrl-C.

Cell = Annotated[str, typer.Option(help="gru, lstm or grconv.")]
ResetBefore = Annotated[bool, typer.Option("--reset-before", help="Cho's GRU, and not torch's.")]
Device = Annotated[str, typer.Option(help="cpu or cuda.")]
Precision = Annotated[
    str, typer.Option(help="fp32 or int8; on cuda, fp32, fp16 or bf16.", metavar="P")
]
Backward = Annotated[bool, typer.Option("--backward", help="Time forward and backward together.")]
Threads = Annotated[
    list[int] | None,
    typer.Option(help="A thread count to try. May be repeated.", show_default="1, 2, 4, ... all"),
]
Only = Annotated[
    list[str] | None,
    typer.Option(
        help="frozen, live, torch, onnxruntime or openvino; "
        "on cuda, persistent, triton, torch or compile. May be repeated."
    ),
]
Against = Annotated[
    list[str] | None,
    typer.Option(
        metavar="FILE.py:FUNCTION",
        help="Your kernel: FUNCTION(weights, threads) returns a layer, "
        "and layer(x, state) returns (output, state). May be repeated.",
    ),
]
Rounds = Annotated[int, typer.Option(help="Turns that each rival takes.")]
Plot = Annotated[Path | None, typer.Option(help="Draw a chart: FILE.svg, .png or .pdf.")]

bench = typer.Typer(no_args_is_help=True, help="Time fastnmt beside its peers, on this machine.")


@bench.command()
def layer(
    cell: Cell = "gru",
    batch: Annotated[int, typer.Option(help="Rows.")] = 8,
    time: Annotated[int, typer.Option(help="Steps.")] = 50,
    inputs: Annotated[int, typer.Option("--input", help="The input's width.")] = 128,
    hidden: Annotated[int, typer.Option(help="The state's width.")] = 128,
    bidirectional: Annotated[bool, typer.Option("--bidirectional", help="Both ways.")] = False,
    ragged: Annotated[
        bool, typer.Option("--ragged", help="Lengths from a third of --time to all of it.")
    ] = False,
    resets: Annotated[bool, typer.Option("--resets", help="Zero 3% of the states.")] = False,
    reset_before: ResetBefore = False,
    device: Device = "cpu",
    precision: Precision = "fp32",
    backward: Backward = False,
    threads: Threads = None,
    only: Only = None,
    against: Against = None,
    rounds: Rounds = 9,
    as_json: options.Json = False,
    plot: Plot = None,
) -> None:
    """Check and time one shape in fastnmt, torch, ONNX Runtime and OpenVINO, or beside cuDNN."""
    from fastnmt.benchmark.shapes import Shape

    shape = Shape(cell, batch, time, inputs, hidden, bidirectional, ragged, resets, reset_before)
    contest = _contest(device, cell, precision, backward, threads, only, against, rounds)
    _compare(contest, [shape], as_json, plot, detail=True)


@bench.command()
def suite(
    cell: Cell = "gru",
    reset_before: ResetBefore = False,
    device: Device = "cpu",
    precision: Precision = "fp32",
    backward: Backward = False,
    labels: Annotated[
        list[str] | None,
        typer.Option(
            "--shape",
            metavar="B,T,I,H",
            help="Your own shape instead; add ,bidirectional ,ragged or ,resets. May be repeated.",
        ),
    ] = None,
    match: Annotated[
        list[str] | None,
        typer.Option(help="Only shapes whose label has this, such as 1,30, or resets."),
    ] = None,
    random: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Draw this many shapes instead.")
    ] = None,
    seed: Annotated[int, typer.Option(help="For --random.")] = 0,
    detail: Annotated[bool, typer.Option("--detail", help="Show each shape's own table.")] = False,
    threads: Threads = None,
    only: Only = None,
    against: Against = None,
    rounds: Rounds = 5,
    as_json: options.Json = False,
    plot: Plot = None,
) -> None:
    """The same over shapes from real uses, your own or random ones, with geometric means."""
    from fastnmt.benchmark import shapes

    every = [shapes.parse(cell, label) for label in labels or ()]
    every += shapes.random_shapes(cell, random or 0, seed)
    every = [replace(shape, reset_before=reset_before) for shape in every or shapes.suite(cell)]
    chosen = [shape for shape in every if any(text in str(shape) for text in match or [""])]
    if not chosen:
        raise InputError(f"--match fits none of the shapes: {'; '.join(map(str, every))}")
    contest = _contest(device, cell, precision, backward, threads, only, against, rounds)
    _compare(contest, chosen, as_json, plot, detail)


@bench.command()
def translate(
    model: options.Model = None,
    input_path: Annotated[
        Path | None,
        typer.Option("--input", "-i", help="Sentences, one a line.", show_default="made up"),
    ] = None,
    lines: Annotated[int, typer.Option(min=1, help="Use at most this many.")] = 1000,
    beam_size: options.BeamSize = 5,
    device: Device = "cpu",
    precision: options.DevicePrecision = None,
    threads: options.Threads = None,
    rounds: Annotated[int, typer.Option(min=1, help="Turns that each rival takes.")] = 3,
    encoding: options.Encoding = "utf-8",
    as_json: options.Json = False,
) -> None:
    """Time translation, in batches and one at a time, beside the same search in PyTorch."""
    from fastnmt.benchmark import cuda, machine, translation
    from fastnmt.benchmark.report import print_translation

    on_gpu = _is_gpu(device)
    if on_gpu:
        cuda.require()
    require_recurrent(model)
    translator = Translator(model, device, precision, threads)
    text = read_lines(input_path, encoding) if input_path else translation.sample_sentences()
    sentences = list(islice(_translatable(translator, text), lines))
    if not sentences:
        raise InputError(f"{input_path} has no sentences")
    with cuda.enough_memory("translation"):
        results = translation.compare(translator, sentences, beam_size, rounds)
    setting = {
        "model": str(translator.path),
        "sentences": len(sentences),
        "beam_size": beam_size,
        "threads": translator.engine.threads,
        **({"gpu": cuda.describe()} if on_gpu else {}),
    }
    if as_json:
        facts = {"machine": machine.describe(), **setting, "results": list(map(asdict, results))}
        print(json.dumps(facts, indent=2))
    else:
        print_translation(setting, *results)


def _translatable(translator: Translator, lines: Iterable[str]) -> Iterator[str]:
    limit = translator.engine.most_source_tokens
    for number, line in enumerate(lines, 1):
        if not (ids := translator.source_tokenizer.encode_within(line, limit)):
            raise InputError(f"line {number} is longer than the limit of {limit:,} tokens")
        if len(ids) > translator.source_tokenizer.width:
            yield line


def _is_gpu(device: str) -> bool:
    if device not in ("cpu", "cuda"):
        raise InputError(f"device is {device!r}; expected 'cpu' or 'cuda'")
    return device == "cuda"


def _contest(
    device: str,
    cell: str,
    precision: str,
    backward: bool,
    threads: list[int] | None,
    only: list[str] | None,
    against: list[str] | None,
    rounds: int,
) -> "Contest":
    with waiting("loading the rivals"), redirect_stdout(sys.stderr):
        from fastnmt.benchmark.gpu_layers import GpuContest
        from fastnmt.benchmark.layers import Contest

        kind = GpuContest if _is_gpu(device) else Contest
        return kind(cell, precision, backward, threads or (), only or (), against or (), rounds)


def _measure(contest: "Contest", shapes: Sequence["Shape"]) -> list["Comparison"]:
    """After Ctrl-C, those that were finished."""
    comparisons = []
    try:
        for number, shape in enumerate(shapes, 1):
            # A progress bar's thread would disturb the timing.
            report(f"measuring {shape}" + f" ({number} of {len(shapes)})" * (len(shapes) > 1))
            with redirect_stdout(sys.stderr):  # What a user's kernel prints is not a result.
                comparisons.append(contest.compare(shape))
            for name, reason in comparisons[-1].left_out.items():
                report(f"{name} is left out: {reason}")
    except KeyboardInterrupt:
        report(f"interrupted after {len(comparisons)} of {len(shapes)} shapes")
    return comparisons


def _compare(
    contest: "Contest", shapes: Sequence["Shape"], as_json: bool, plot: Path | None, detail: bool
) -> None:
    from fastnmt.benchmark import report as tables

    if plot:
        from fastnmt.benchmark import chart

        chart.check_path(plot)
    if contest.missing:
        report(f"not installed: {', '.join(contest.missing)}. {install_command('bench')}")
    comparisons = _measure(contest, shapes)
    if not comparisons:
        raise typer.Exit(_INTERRUPTED)
    finished = len(comparisons) == len(shapes)

    if as_json:
        print(json.dumps(tables.as_json(contest, comparisons) | {"finished": finished}, indent=2))
    else:
        tables.print_heading(contest)
        for comparison in comparisons if detail or len(comparisons) == 1 else ():
            tables.print_shape(comparison, threads=not contest.on_gpu)
        if len(comparisons) > 1:
            tables.print_suite(comparisons)
    if plot:
        chart.save(plot, f"{tables.title(contest)}\n{contest.headline()}", comparisons)
    wrong = [(c.shape, r) for c in comparisons for r in c.results.values() if not r.agrees]
    for shape, result in wrong:
        report(f"error: {result.name} disagrees at {shape}: {result.finding}")
    failed = [custom.name for custom in contest.customs if custom.has_failed]
    for name in failed:
        report(f"error: {name} failed, as shown above")
    raise typer.Exit(bool(wrong or failed) if finished else _INTERRUPTED)
