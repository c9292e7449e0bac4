"""The `fastnmt` command. Each command imports what it needs when it runs, to start quickly."""

import atexit
import gc
import sys
import warnings
from importlib import import_module
from typing import Annotated

import typer

import fastnmt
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

# Each command or group of commands, and the module that defines it under that name.
_COMMANDS = {
    "translate": "translate",
    "score": "evaluate",
    "evaluate": "evaluate",
    "perplexity": "language_model",
    "sample": "language_model",
    "train": "train",
    "sweep": "sweep",
    "probe": "probe",
    "info": "models",
    "export": "models",
    "rescore": "rescore",
    "convert": "models",
    "analyze": "analyze",
    "xlm": "xlm",
    "bench": "bench",
}


def build_app(wanted: str = "") -> typer.Typer:
    """With only the `wanted` command, if it is one: building the rest would slow its start."""
    app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
    app.callback()(_root)
    for name in [wanted] if wanted in _COMMANDS else _COMMANDS:
        command = getattr(import_module(f"fastnmt.cli.{_COMMANDS[name]}"), name)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command()(command)
    return app


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"fastnmt {fastnmt.__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Translate with recurrent networks, fast. Try: fastnmt translate "Where is the station?" """


def main() -> None:
    # Imports make many objects and little garbage, and the exit need not look for any.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    usual = warnings.formatwarning
    warnings.formatwarning = lambda message, category, *place, **more: (
        f"fastnmt: warning: {message}\n"
        if category is InputWarning
        else usual(message, category, *place, **more)
    )
    try:
        build_app(*sys.argv[1:2])(prog_name="fastnmt")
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
