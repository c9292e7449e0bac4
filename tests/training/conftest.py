import pytest

from fastnmt.training import trainer


@pytest.fixture(autouse=True)
def _no_picture(request, monkeypatch):
    """Drawing takes longer than a toy run does."""
    if "picture" not in request.node.name:
        monkeypatch.setattr(trainer, "draw_curve", lambda *_: None)
