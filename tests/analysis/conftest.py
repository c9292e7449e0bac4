import pytest
from typer.testing import CliRunner

from fastnmt import InputError
from fastnmt.cli import build_app


@pytest.fixture
def analyze(tmp_path, monkeypatch):
    """Runs `fastnmt analyze` in `tmp_path`, and in this process, which has imported matplotlib."""
    monkeypatch.chdir(tmp_path)

    def analyze(*arguments):
        result = CliRunner().invoke(build_app(), ["analyze", *arguments], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    return analyze


@pytest.fixture
def refusal(analyze):
    def refusal(*arguments):
        with pytest.raises(InputError) as raised:
            analyze(*arguments)
        return str(raised.value)

    return refusal
