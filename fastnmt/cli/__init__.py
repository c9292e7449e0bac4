"""The `fastnmt` command. Each command imports what it needs when it runs, to start quickly."""

import warnings
from typing import Annotated

import typer

import fastnmt
from fastnmt.cli import (
    analyze,
    bench,
    evaluate,
    language_model,
    models,
    probe,
    rescore,
    sweep,
    train,
    translate,
    xlm,
)
from fastnmt.cli.console import report
from fastnmt.errors import InputError, InputWarning
from fastnmt.extras import install_command

# The extra that installs each optional module.
_EXTRAS = {
    "conllu": "analysis",
    "torch": "torch",
    "yaml": "torch",
    "sacrebleu": "evaluate",
    "matplotlib": "bench",
}

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
app.command()(translate.translate)
app.command()(evaluate.score)
app.command()(evaluate.evaluate)
app.command()(language_model.perplexity)
app.command()(language_model.sample)
app.command()(train.train)
app.command()(sweep.sweep)
app.command()(probe.probe)
app.command()(models.info)
app.command()(models.export)
app.add_typer(rescore.rescore, name="rescore")
app.add_typer(models.convert, name="convert")
app.add_typer(analyze.analyze, name="analyze")
app.add_typer(xlm.xlm, name="xlm")
app.add_typer(bench.bench, name="bench")


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"fastnmt {fastnmt.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Translate with recurrent networks, fast. Try: fastnmt translate "Where is the station?" """


def main() -> None:
    usual = warnings.formatwarning
    warnings.formatwarning = lambda message, category, *place, **more: (
        f"fastnmt: warning: {message}\n"
        if category is InputWarning
        else usual(message, category, *place, **more)
    )
    try:
        app(prog_name="fastnmt")
    except InputError as error:
        report(f"error: {error}")
    except OSError as error:
        report(
            f"error: {error.filename}: {error.strerror}" if error.filename else f"error: {error}"
        )
    except ModuleNotFoundError as error:
        if (package := str(error.name).partition(".")[0]) not in _EXTRAS:
            raise
        report(f"error: this needs {package}: {install_command(_EXTRAS[package])}")
    raise SystemExit(1)
