"""Installs the last commit as a wheel, an sdist and a git URL, each in a new environment.

It compiles three times and needs a package index, so it is a script and not a test. CMAKE_ARGS
applies as it does to any install. Only the wheel gets the CUDA module, if nvcc is on the PATH.
"""

import os
import shlex
import shutil
import subprocess
import tempfile
import venv
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

WITH_TORCH = """
from copy import deepcopy
import {}
import {}
assert fastnmt.Translator().translate("Where is the station?").text == "Où est la gare ?"
torch.set_num_threads(2)
layer, x = torch.nn.GRU(64, 128), torch.randn(20, 16, 64)
results = []
for module in (layer, fastnmt.accelerate(deepcopy(layer))):
    out, _ = module(x)
    results.append([out, *torch.autograd.grad(out.square().mean(), module.parameters())])
assert isinstance(module, fastnmt.nn.GRU)
torch.testing.assert_close(*results)
"""


class Environment:
    """Its commands run in its own folder, and cannot see the checkout."""

    def __init__(self, folder, *requirements):
        venv.create(folder, with_pip=True)
        self.folder = folder
        self.variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        self.variables["PATH"] = f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}"
        self.run("pip", "install", "--quiet", *requirements)

    def run(self, *command, **options):
        print(f"{self.folder.name}$", *(str(word).strip().split("\n")[0] for word in command))
        options = {"check": True, "text": True, "cwd": self.folder, **options}
        return subprocess.run(command, env=self.variables, **options)


def build(folder):
    """The sdist, and the wheel that is built from it and has passed auditwheel."""
    subprocess.run(["git", "clone", "--quiet", ROOT, folder / "clone"], check=True)
    tools = Environment(folder / "tools", "-r", ROOT / "requirements-installs.txt")
    tools.run("python", "-m", "build", "--quiet", "--outdir", folder / "built", folder / "clone")
    [sdist], [wheel] = (list(folder.glob(f"built/*.{end}")) for end in ("gz", "whl"))
    tools.run("auditwheel", "show", wheel)
    tools.run("auditwheel", "repair", "--wheel-dir", folder / "repaired", wheel)
    [repaired] = folder.glob("repaired/*manylinux*.whl")
    names = zipfile.ZipFile(repaired).namelist()
    grafted = [name for name in names if ".libs/" in name]
    assert not grafted, f"the wheel needs more than the system's runtimes: {grafted}"
    print(repaired.name, *(name for name in names if name.endswith(".so")))
    if shutil.which("nvcc") and os.environ.get("FASTNMT_CUDA") != "0":
        assert any(name.startswith("fastnmt/_cuda.") for name in names), "nvcc failed"
    for system in ("linux", "macos"):
        listing = "--platform", system, "--print-build-identifiers"
        tools.run("cibuildwheel", *listing, cwd=folder / "clone")
    return sdist, repaired


def check_with_torch(user, wheel):
    """torch comes from the command that an error message suggests."""
    refusal = user.run(
        *shlex.split("fastnmt convert marian a --vocab b -o c"), check=False, capture_output=True
    )
    advice = shlex.split(refusal.stderr[refusal.stderr.index("pip install") :])
    pinned = "--quiet", "--constraint", ROOT / "requirements-dev.txt"
    user.run(*advice, *pinned)
    for order in (("torch", "fastnmt._native"), ("fastnmt._native", "torch")):
        user.run("python", "-c", WITH_TORCH.format(*order))
    # Extras that name other extras must not send pip to the index for fastnmt.
    user.run("pip", "install", "--dry-run", *pinned, f"{wheel}[train]")


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        sdist, wheel = build(folder)
        os.environ["FASTNMT_CUDA"] = "0"
        for kind, source in {"wheel": wheel, "sdist": sdist, "git": f"git+{ROOT.as_uri()}"}.items():
            user = Environment(folder / kind, source)
            user.run("python", ROOT / "tests" / "platforms" / "installed.py")
            if kind == "wheel":
                check_with_torch(user, wheel)
    print("Every install works.")


if __name__ == "__main__":
    main()
