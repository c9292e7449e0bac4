import pytest

from tests.training.conftest import _no_picture  # noqa: F401


@pytest.fixture(autouse=True)
def _untuned(monkeypatch):
    """Commands run in this process, whose threads and denormals other tests rely on."""
    monkeypatch.setattr("fastnmt.training.workers.tune_process", lambda _: None)
