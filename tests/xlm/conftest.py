from tests.training.conftest import _no_picture  # noqa: F401
