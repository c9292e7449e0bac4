import os
from pathlib import Path

import pytest

from tests.capi.library import Library


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    if home := os.environ.get("FASTNMT_TEST_HOME"):  # `make sanitize` installs its own there.
        return Library(Path(home))
    return Library.install(tmp_path_factory.mktemp("library"))
