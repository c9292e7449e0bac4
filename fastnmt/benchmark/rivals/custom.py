"""The user's own kernel."""

import importlib.util
import pkgutil
import sys
import traceback
from collections.abc import Iterator, Sequence
from itertools import combinations
from pathlib import Path
from typing import Any

from fastnmt.benchmark.problem import Problem
from fastnmt.benchmark.rivals.entry import Entry, LeftOut, on_arrays, on_tensors
from fastnmt.errors import InputError

_RESULTS = {"gru": "(output, h)", "lstm": "(output, (h, c))", "grconv": "the roots"}


class Custom:
    """Named by `file.py:function`. `function(weights, threads)` gives a layer to call like ours."""

    def __init__(self, target: str) -> None:
        file, _, function = target.rpartition(":")
        path = Path(file)
        self.name = f"{path.name if path.is_absolute() else path}:{function}"
        self.folder = path.parent
        spec = importlib.util.spec_from_file_location(f"_against_{path.stem}", path)
        if not (spec and spec.loader and function):
            raise InputError(f"--against is {target!r}; expected FILE.py:FUNCTION")
        if not path.is_file():
            raise InputError(f"--against: there is no file {file}")
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        sys.path.append(str(path.resolve().parent))  # For the modules beside it.
        self._file = spec.origin
        self.has_failed = False  # On some shape, and not by declining it.
        try:
            spec.loader.exec_module(module)
        except Exception as error:
            raise InputError(f"{file} cannot be imported: {self._explain(error)}") from error
        if not callable(getattr(module, function, None)):
            raise InputError(f"--against: {file} has no function {function!r}")
        self._prepare = getattr(module, function)

    def entries(self, problem: Problem, precision: str, threads: int) -> Iterator[Entry]:
        try:
            entry = self._tried(problem, precision, threads)
        except Exception as error:
            if not isinstance(error, NotImplementedError):
                self.has_failed = True
            reason = f"with {threads} threads, " * (threads > 1) + self._explain(error)
            raise LeftOut(self.name, reason) from error
        yield entry

    def _tried(self, problem: Problem, precision: str, threads: int) -> Entry:
        own = problem.private_copy()  # So that what it overwrites harms no other rival.
        on_torch = problem.backward or problem.on_gpu
        weights: dict[str, Any] = own.parameters() if on_torch else own.weights
        if not callable(layer := self._prepare(dict(weights), threads)):
            raise TypeError(f"it should return a layer to call, not {type(layer).__name__}")
        run, read = on_tensors(own, layer, weights) if on_torch else on_arrays(own, layer)
        entry = Entry(self.name, threads, run, read, "", precision, own.backward, own.on_gpu)
        with entry.watch.context():
            returned = run()
        try:
            for result in read(returned).values():
                result.astype(float)
        except (TypeError, ValueError) as error:
            wanted = _RESULTS[problem.shape.cell]
            raise TypeError(f"the layer should return {wanted}: {error}") from error
        entry.results()  # Some faults show only in a later call.
        if any((own.state[name] != given).any() for name, given in problem.state.items()):
            raise ValueError("it overwrote the initial state, which the next call needs")
        return entry

    def _explain(self, error: Exception) -> str:
        """With the last line of the user's file that ran."""
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f"line {frame.lineno}: " for frame in frames if frame.filename == self._file]
        return f"{''.join(lines[-1:])}{type(error).__name__}: {error}".removesuffix(": ")


def refuse_shared_modules(customs: Sequence[Custom]) -> None:
    """A process has one module of a name, so two kernels would time the same code."""
    for one, other in combinations({c.folder.resolve(): c.folder for c in customs}.values(), 2):
        first, second = ({m.name for m in pkgutil.iter_modules([str(x)])} for x in (one, other))
        if shared := first & second & sys.modules.keys():
            raise InputError(
                f"--against: {one} and {other} both have a module {min(shared)}, and only one "
                "can be imported; rename one"
            )
