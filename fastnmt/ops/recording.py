"""Symbolic values. An operation that receives one records itself instead of computing."""

import functools
import inspect
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any, NoReturn, cast

from torch import Tensor
from torch.compiler import is_compiling

from fastnmt.errors import ModelError

KERNELS: ContextVar[object] = ContextVar("kernels", default=None)
"""Its methods, where it has them, stand in for the operations of the same names."""


class Recorder:
    """Collects op lists. `weight_names` maps the id of each parameter to its name in the file."""

    def __init__(self, weight_names: Mapping[int, str]) -> None:
        self._weight_names = weight_names
        self._ops: list[dict[str, Any]] = []
        self._count = 0

    def symbol(self, name: str) -> Tensor:
        """A stand-in for a tensor, typed as one so that models need no second signature."""
        return cast(Tensor, Symbol(self, name))

    def take(self) -> list[dict[str, Any]]:
        """The operations recorded since the last call."""
        ops, self._ops = self._ops, []
        return ops

    def record(self, op: str, arguments: Mapping[str, Any]) -> Tensor:
        self._count += 1
        node: dict[str, Any] = {"op": op, "output": f"{op}{self._count}"}
        for key, value in arguments.items():
            if value is None or key in ("lengths", "dtype"):  # The engine's values know these.
                continue
            if key == "body":
                node[key] = self._body(value)
            elif isinstance(value, Symbol):
                node.setdefault("inputs", {})[key] = value.symbol_name
            elif isinstance(value, Tensor):
                if id(value) not in self._weight_names:
                    raise ModelError(f"cannot export {op}: its {key} is not a model parameter")
                node.setdefault("weights", {})[key] = self._weight_names[id(value)]
            else:
                node.setdefault("attributes", {})[key] = value
        self._ops.append(node)
        return self.symbol(node["output"])

    def _body(self, body: Callable[[Tensor, Tensor], Tensor]) -> dict[str, Any]:
        names = {key: f"{key}{self._count}" for key in ("input", "previous")}
        outer = self.take()
        following = cast(Symbol, body(*map(self.symbol, names.values())))
        ops, self._ops = self._ops, outer
        return {**names, "ops": ops, "next": following.symbol_name}


def _refuse(name: str) -> NoReturn:
    raise ModelError(f"cannot export {name}: models may use only fastnmt.ops.functional")


class Symbol:
    def __init__(self, recorder: Recorder, name: str) -> None:
        self.recorder = recorder
        self.symbol_name = name

    @classmethod
    def __torch_function__(cls, function: Callable[..., Any], *_: Any, **__: Any) -> NoReturn:
        _refuse(f"torch's {function.__name__}")

    def __getattr__(self, name: str) -> NoReturn:
        _refuse(f"Tensor.{name}")


for _name in [
    "add",
    "radd",
    "sub",
    "rsub",
    "mul",
    "rmul",
    "truediv",
    "matmul",
    "neg",
    "pow",
    "getitem",
    "bool",
    "len",
]:
    setattr(Symbol, f"__{_name}__", property(lambda _, name=_name: _refuse(f"Tensor.__{name}__")))  # type: ignore[misc]


def operation[**P](reference: Callable[P, Tensor], is_stored: bool = True) -> Callable[P, Tensor]:
    """Make `reference` an engine operation, stored under its own name and argument names."""
    name, signature = reference.__name__, inspect.signature(reference)

    @functools.wraps(reference)
    def call(*args: P.args, **kwargs: P.kwargs) -> Tensor:
        if not isinstance(args[0], Symbol):
            kernels = None if is_compiling() else KERNELS.get()  # Dynamo cannot read a ContextVar.
            return getattr(kernels, name, reference)(*args, **kwargs)
        if not is_stored:
            return cast(Tensor, args[0])
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return args[0].recorder.record(name, bound.arguments)

    return call


def unrecorded[**P](reference: Callable[P, Tensor]) -> Callable[P, Tensor]:
    """An operation that the engine never sees: a symbol passes through it."""
    return operation(reference, is_stored=False)
