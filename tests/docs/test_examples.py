"""The manual's examples, on tiny files. A new file's name may need a line in stand_ins.py."""

import re
import shlex
import tomllib
from dataclasses import replace
from itertools import pairwise

import pytest
import torch
import typer
from typer.testing import CliRunner

from fastnmt.cli import build_app
from fastnmt.training.loop import Loop
from fastnmt.training.settings import resolve_settings
from tests.docs import stand_ins
from tests.docs.pages import PAGES, blocks
from tests.training.conftest import _no_picture  # noqa: F401

# tests/capi/test_guide.py follows embedding.md.
BLOCKS = [block for page in PAGES if page.name != "embedding.md" for block in blocks(page)]
SHELL = [block for block in BLOCKS if block.language == "sh"]
PYTHON = [block for block in BLOCKS if block.language == "python"]
# These take long or need another toolkit's model, so they are only parsed.
NOT_RUN = ("bench", "convert")
SHORTENED = {"sweep": "--dry-run", "probe": "--task pos --layer 1 --epochs 1"}
OUTPUTS = ("-o", "--predictions")
RUNS = ("run", "nli")  # Outputs of the Python that trains, and otherwise inputs.


@pytest.fixture(autouse=True)
def _brief(tmp_path, monkeypatch):
    """Runs end after one update, and no SVG is rendered. Other tests see to what is left out."""
    monkeypatch.chdir(tmp_path)
    start = Loop.__init__

    def start_briefly(self, task, settings, *others):
        start(self, task, replace(settings, updates=1), *others)

    monkeypatch.setattr(Loop, "__init__", start_briefly)
    for module in ("figures", "page"):
        monkeypatch.setattr(f"fastnmt.analysis.{module}.to_svg", lambda _: "<svg/>")
    monkeypatch.setattr("fastnmt.text.subwords.replacements", lambda: [("\t", " ")])
    # Other tests share this process.
    monkeypatch.setattr("fastnmt.training.workers.tune_process", lambda *_: None)
    monkeypatch.setattr(torch, "set_flush_denormal", lambda _: None)
    monkeypatch.setattr(torch, "set_num_threads", lambda _: None)


def commands(block):
    """The arguments of each `fastnmt`, with the shell variable that takes its output."""
    for line in block.text.replace("\\\n", " ").splitlines():
        assigned = re.fullmatch(r"(\w+)=\$\((.*)\)", line)
        variable, line = assigned.groups() if assigned else (None, line)
        if found := re.search(r"(?:^|-m |\| )fastnmt (.*)", line):
            yield shlex.split(found[1], comments=True), variable


def parse(arguments):
    def disarm(command):
        command.callback = None
        for child in getattr(command, "commands", {}).values():
            disarm(child)
        return command

    disarm(typer.main.get_command(build_app())).main(arguments, standalone_mode=False)


def test_parsing_notices_an_unknown_option():
    with pytest.raises(Exception, match="--cells"):
        parse(["bench", "layer", "--cells", "gru"])


def place(block):
    return f"{block.page.name}:{block.line}"


@pytest.mark.parametrize("block", [one for one in SHELL if any(commands(one))], ids=place)
def test_commands(block):
    variables = {}
    for arguments, variable in commands(block):
        if arguments[0] in NOT_RUN:
            parse(arguments)
            continue
        arguments = [variables[word[1:]] if word.startswith("$") else word for word in arguments]
        inputs = (word for flag, word in pairwise(arguments) if flag not in OUTPUTS)
        stand_ins.provide((word.rpartition("=")[2] for word in inputs), block)
        arguments += SHORTENED.get(arguments[0], "").split()
        result = CliRunner().invoke(build_app(), arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        variables[variable] = result.stdout.strip()


@pytest.mark.parametrize("page", sorted({one.page for one in PYTHON}), ids=lambda page: page.name)
def test_python(page, tmp_path, monkeypatch):
    """A page's blocks run in order and share their names, but each has a folder of its own."""
    names = {}
    for block in (one for one in PYTHON if one.page == page):
        code = compile("\n" * block.line + block.text, page, "exec")
        if page.name == "gpu.md":  # Only compiled.
            continue
        (folder := tmp_path / str(block.line)).mkdir()
        monkeypatch.chdir(folder)
        trains = re.search(r"\btrain\w*\(", block.text)
        quoted = re.findall(r'"(.+?)"', block.text)
        stand_ins.provide((word for word in quoted if not (trains and word in RUNS)), block)
        exec(code, names)


def test_the_settings_file():
    [block] = (one for one in BLOCKS if (one.page.name, one.language) == ("training.md", "toml"))
    values = tomllib.loads(block.text)
    config, settings = resolve_settings(values.pop("preset"), values)
    assert values.items() <= (vars(config) | vars(settings)).items()
