"""`fastnmt sweep`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from fastnmt.cli import options
from fastnmt.cli.console import progress_bar, report
from fastnmt.cli.sitting import INTERRUPTED, need_positive, require_training
from fastnmt.errors import InputError
from fastnmt.text.corpus import Corpus


def sweep(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(help="The baseline, seeds and axes, in TOML.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The sweep's folder: new, or its own to resume.")
    ],
    source: options.Source = None,
    target: options.Target = None,
    pairs: options.Pairs = None,
    valid_source: Annotated[
        Path | None, typer.Option(help="Validation sources.", show_default="held out")
    ] = None,
    valid_target: options.Target = None,
    valid_pairs: options.Pairs = None,
    test_source: Annotated[
        Path | None, typer.Option(help="Where BLEU is measured.", show_default="validation")
    ] = None,
    test_target: options.Target = None,
    test_pairs: options.Pairs = None,
    axes: Annotated[
        list[str] | None,
        typer.Option("--axis", metavar="NAME", help="Run only this axis. May be repeated."),
    ] = None,
    changes: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Change the baseline. May be repeated."),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check everything and list the runs, but do none.")
    ] = False,
    device: Annotated[str, typer.Option(help="For training: cpu or cuda.")] = "cpu",
    threads: options.Threads = None,
    encoding: options.Encoding = "utf-8",
    as_json: options.Json = False,
) -> None:
    """Vary one setting at a time over several seeds. The same command resumes a stopped sweep."""
    need_positive(threads=threads)
    require_training()

    from fastnmt.sweep.plan import read_plan
    from fastnmt.sweep.study import Study
    from fastnmt.sweep.summary import tabulate
    from fastnmt.training.values import read_changes

    plan = read_plan(file, read_changes(changes or []), axes or ())

    def corpus(use: str) -> Corpus | None:
        """The options for one text replace all that the file says of it."""
        keys = [use + side for side in ("source", "target", "pairs")]
        given = context.params if any(context.params[key] for key in keys) else plan.data
        first, second, both = (Path(given[key]) if given.get(key) else None for key in keys)
        prefix = "--" + use.replace("_", "-")
        if second and not first:
            raise InputError(f"{prefix}target needs {prefix}source")
        if first or both:
            return options.open_corpus(first, second, both, encoding, prefix)
        return None

    if (text := corpus("")) is None:
        raise InputError(f"name the training text under [data] in {file}, or with --pairs")
    valid, test = corpus("valid_"), corpus("test_")
    study = Study(plan, output, text, valid, test, device, threads, report, progress_bar)
    if dry_run:
        decodings = plan.decodings()
        for model, seed in study.runs():
            state = "trained" if study.folder.run(model, seed).is_finished() else "to train"
            print(f"{model}\tseed {seed}\t{state}\tdecodings: {len(decodings[model])}")
        return
    try:
        summary = study.run()
    except KeyboardInterrupt:
        report("stopped; the same command goes on")
        raise typer.Exit(INTERRUPTED) from None
    print(json.dumps(summary, indent=2) if as_json else "\n".join(tabulate(summary)))
    report(f"wrote sweep.json and sweep.svg in {output}")
    if failed := summary["failed_runs"]:
        report(f"error: {failed} of {len(study.runs())} runs failed; the same command retries them")
        raise typer.Exit(1)
