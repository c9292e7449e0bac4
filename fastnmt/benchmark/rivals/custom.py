"""The user's own kernel."""

import importlib.util
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fastnmt.benchmark.problem import Problem
from fastnmt.benchmark.rivals.entry import Entry, on_arrays, on_tensors
from fastnmt.errors import InputError

_CONTRACT = (
    "function(weights, threads) should return a layer, and layer(x, state) an output and a state"
)


class Custom:
    """Named by `file.py:function`. `function(weights, threads)` gives a layer to call like ours."""

    def __init__(self, target: str) -> None:
        file, _, function = target.rpartition(":")
        path, self.name = Path(file), f"{Path(file).name}:{function}"
        spec = importlib.util.spec_from_file_location(f"_against_{path.stem}", path)
        if not (spec and spec.loader and function):
            raise InputError(f"--against is {target!r}; expected FILE.py:FUNCTION")
        if not path.is_file():
            raise InputError(f"--against: there is no file {file}")
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        sys.path.append(str(path.resolve().parent))  # For the modules beside it.
        with self._blamed("while it was imported"):
            spec.loader.exec_module(module)
        if not callable(getattr(module, function, None)):
            raise InputError(f"--against: {file} has no function {function!r}")
        self._prepare = getattr(module, function)

    def entries(self, problem: Problem, precision: str, threads: int) -> Iterator[Entry]:
        own = problem.private_copy()  # So that what it overwrites harms no other rival.
        with self._blamed(f"on the shape {problem.shape} ({_CONTRACT})"):
            if problem.backward or problem.on_gpu:
                tensors = own.parameters()
                calls = on_tensors(own, self._prepare(dict(tensors), threads), tensors)
            else:
                calls = on_arrays(own, self._prepare(own.weights, threads))
            entry = Entry(
                self.name, threads, *calls, "", precision, problem.backward, problem.on_gpu
            )
            for result in entry.results().values():
                result.astype(float)
            if any((own.state[name] != given).any() for name, given in problem.state.items()):
                raise ValueError("it overwrote the initial state, which the next call needs")
        yield entry

    @contextmanager
    def _blamed(self, when: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise InputError(
                f"{self.name} failed {when}: {type(error).__name__}: {error}"
            ) from error
