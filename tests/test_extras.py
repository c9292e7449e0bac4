import shlex
from importlib import metadata

from fastnmt.extras import install_command
from tests.support import ROOT

DECLARED = [
    "numpy>=1.26",
    'torch>=2.10; extra == "torch"',
    'fastnmt[torch]; extra == "gpu"',
    'triton>=3.6; sys_platform == "linux" and extra == "gpu"',
    'fastnmt[gpu,torch]; extra == "all"',
]


def test_the_command_names_the_packages_themselves(monkeypatch):
    monkeypatch.setattr(metadata, "requires", lambda _: DECLARED)
    assert install_command("torch") == "pip install 'torch>=2.10'"
    assert install_command("all") == "pip install 'torch>=2.10' 'triton>=3.6'"


def test_a_checkout_that_is_not_installed_names_its_folder(monkeypatch):
    def missing(name):
        raise metadata.PackageNotFoundError(name)

    monkeypatch.setattr(metadata, "requires", missing)
    assert shlex.split(install_command("train")) == ["pip", "install", f"{ROOT}[train]"]
