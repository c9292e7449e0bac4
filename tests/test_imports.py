"""Imports point one way, as docs/architecture.md lays out. Those inside functions count too."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent

# From the top. A part may import itself and the rows below, but not its neighbours in a row.
ROWS = [
    "__main__",
    "cli",
    "sweep rescoring benchmark",
    "analysis xlm",
    "training __init__",
    "export",
    "models nn",
    "ops",
    "kernels",
    "translator language_model network frozen",
    "loaded translation",
    "stored alignment",
    "text xlm.description cuda decoding metrics extras skipping",
    "errors atomic _native",
]
DEPTH = {part: depth for depth, row in enumerate(ROWS) for part in row.split()}


def imported_names(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"line {node.lineno} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def longest_prefix(name, known):
    while name and name not in known:
        name = name.rpartition(".")[0]
    return name


def part_of(module):
    """A new part, which no row has yet, is the empty string."""
    return longest_prefix(module.partition(".")[2] or "__init__", DEPTH)


@pytest.fixture(scope="module")
def imports():
    """For each module, those of the package that it imports."""
    files = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
        for pattern in ("*.py", "*.pyi")
        for path in (ROOT / "fastnmt").rglob(pattern)
    }
    return {
        module: {longest_prefix(name, files) for name in imported_names(path.read_bytes())} - {""}
        for module, path in files.items()
    }


def test_the_rows_hold_every_part_and_no_other(imports):
    assert [module for module in imports if not part_of(module)] == []
    assert set(map(part_of, imports)) == set(DEPTH)


def test_the_only_upward_import_loads_an_xlm_translator(imports):
    upward = {
        (module, target)
        for module, targets in imports.items()
        for target in targets
        if part_of(module) != part_of(target) and DEPTH[part_of(module)] >= DEPTH[part_of(target)]
    }
    assert upward == {("fastnmt.loaded", "fastnmt.xlm.engine")}


def test_no_modules_import_each_other_in_a_circle(imports):
    assert set(TopologicalSorter(imports).static_order()) == set(imports)  # Or it names a circle.
