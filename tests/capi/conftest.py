import pytest

from tests.capi.library import Library


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    return Library.install(tmp_path_factory.mktemp("library"))
