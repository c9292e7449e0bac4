import pickle
from pathlib import Path

import pytest
from typer.testing import CliRunner

from fastnmt import ModelError, Translator
from fastnmt.cli import build_app
from fastnmt.stored import BUILT_IN, MODEL_NAME, locate


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_built_in_model_has_a_name():
    translator = Translator(["built-in", Path("built-in")], threads=1)
    assert translator.paths == [BUILT_IN, BUILT_IN]
    assert str(BUILT_IN).encode() not in pickle.dumps(translator)


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        (["translate", "-m", "built-in", "I like dogs."], "J'aime les chiens."),
        (["info", "built-in"], BUILT_IN.name),
    ],
)
def test_commands_take_the_name(command, expected):
    done = CliRunner().invoke(build_app(), command)
    assert done.exit_code == 0
    assert expected in done.stdout


@pytest.mark.parametrize(
    ("make", "found"),
    [
        (Path.touch, Path("built-in")),
        (Path.mkdir, Path("built-in", MODEL_NAME)),
        (lambda path: path.symlink_to("gone"), Path("built-in")),
    ],
)
def test_a_file_of_that_name_wins_even_if_it_is_no_model(make, found):
    make(Path("built-in"))
    assert (locate("built-in"), locate(None)) == (found, BUILT_IN)
    with pytest.raises(ModelError, match="cannot load built-in"):
        Translator("built-in")
