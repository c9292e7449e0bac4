import pytest

from fastnmt.training import run


@pytest.fixture(autouse=True)
def _no_picture(request, monkeypatch):
    """Drawing takes longer than a toy run does."""
    if "picture" not in request.node.name:
        monkeypatch.setattr(run, "draw_curve", lambda *_: None)
